//! Finds NVIDIA GPUs. Their library is loaded at run time, so a host without it needs nothing.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::model::GpuId;

/// An error says why there are none.
pub fn discover() -> Result<Vec<GpuId>, String> {
    // The name without a version comes only with the development files.
    let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init();
    let ids = nvml.and_then(|nvml| {
        (0..nvml.device_count()?).map(|index| nvml.device_by_index(index)?.uuid()).collect::<Result<Vec<_>, _>>()
    });
    match ids {
        Ok(ids) if ids.is_empty() => Err("NVIDIA's driver reports none".to_owned()),
        Ok(ids) => Ok(ids.iter().map(|id| id.as_str().into()).collect()),
        Err(NvmlError::LibloadingError(_)) => {
            Err("NVIDIA's driver is not installed; install it, or list [gpus] devices".to_owned())
        }
        Err(error) => Err(format!("NVML fails ({error}); see `nvidia-smi`, or list [gpus] devices")),
    }
}
