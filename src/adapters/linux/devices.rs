//! Finds a block device that something other than a CSI driver has attached to the host.

use std::fs;
use std::path::Path;

use super::files::entries;
use crate::spec::Device;

/// Returns the device's real path, if it exists.
pub fn find(device: &Device) -> Option<String> {
    let path = match device {
        Device::Path(path) => fs::canonicalize(path).ok()?,
        Device::Serial(serial) => Path::new("/dev").join(find_by_serial(Path::new("/sys/block"), serial)?),
    };
    path.exists().then(|| path.to_string_lossy().into_owned())
}

/// Returns the kernel's name for the disk that has this serial number.
fn find_by_serial(sys_block: &Path, serial: &str) -> Option<String> {
    // NVMe pads a serial number with spaces, and EBS leaves out the hyphen of its volume id.
    let normalize = |serial: &str| serial.trim().replace('-', "");
    let wanted = normalize(serial);
    if wanted.is_empty() {
        return None;
    }
    for disk in entries(sys_block) {
        for file in ["serial", "device/serial"] {
            if fs::read_to_string(disk.path().join(file)).is_ok_and(|found| normalize(&found) == wanted) {
                return disk.file_name().into_string().ok();
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_found_by_its_serial_as_clouds_write_it() {
        let disks = tempfile::tempdir().unwrap();
        for (file, serial) in [("vda/serial", ""), ("vdb/serial", "data"), ("nvme1n1/device/serial", "vol0abc     \n")]
        {
            fs::create_dir_all(disks.path().join(file).parent().unwrap()).unwrap();
            fs::write(disks.path().join(file), serial).unwrap();
        }
        let found = ["vol-0abc", "data", "vol", ""].map(|serial| find_by_serial(disks.path(), serial));
        assert_eq!(found, [Some("nvme1n1".to_owned()), Some("vdb".to_owned()), None, None]);
    }
}
