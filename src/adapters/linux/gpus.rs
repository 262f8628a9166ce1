//! Finds NVIDIA GPUs. The NVML library is loaded at run time, so a host without GPUs does not need it.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::model::GpuId;

/// Why no GPU was found.
#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    #[error("NVIDIA's driver is not installed; install it, or list gpus.devices")]
    NoDriver(#[source] NvmlError),
    #[error("NVML fails ({0}); see `nvidia-smi`, or list gpus.devices")]
    Nvml(#[source] NvmlError),
    #[error("NVIDIA's driver reports none")]
    NoDevices,
}

/// Returns the UUIDs of the host's GPUs, of which there is at least one.
pub fn discover() -> Result<Vec<GpuId>, GpuError> {
    match list_uuids() {
        Ok(uuids) if uuids.is_empty() => Err(GpuError::NoDevices),
        Ok(uuids) => Ok(uuids.iter().map(|uuid| uuid.as_str().into()).collect()),
        Err(error @ NvmlError::LibloadingError(_)) => Err(GpuError::NoDriver(error)),
        Err(error) => Err(GpuError::Nvml(error)),
    }
}

fn list_uuids() -> Result<Vec<String>, NvmlError> {
    // The default name, without a version, exists only where the development files are installed.
    let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init()?;
    (0..nvml.device_count()?).map(|index| nvml.device_by_index(index)?.uuid()).collect()
}
