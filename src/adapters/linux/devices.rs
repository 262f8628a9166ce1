//! Finds a disk that something else has attached.

use std::fs;
use std::path::Path;

use crate::spec::Device;

pub fn find(device: &Device) -> Option<String> {
    let path = match device {
        Device::Path(path) => fs::canonicalize(path).ok()?,
        Device::Serial(serial) => Path::new("/dev").join(with_serial(Path::new("/sys/block"), serial)?),
    };
    path.exists().then(|| path.to_string_lossy().into_owned())
}

/// NVMe pads a serial with spaces, and EBS leaves out the hyphen of its volume's id.
fn with_serial(disks: &Path, serial: &str) -> Option<String> {
    let plain = |text: &str| text.trim().replace('-', "");
    let has_it = |disk: &Path| {
        ["serial", "device/serial"]
            .iter()
            .any(|file| fs::read_to_string(disk.join(file)).is_ok_and(|it| plain(&it) == plain(serial)))
    };
    fs::read_dir(disks)
        .ok()?
        .flatten()
        .find(|disk| !plain(serial).is_empty() && has_it(&disk.path()))?
        .file_name()
        .into_string()
        .ok()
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
        let found = ["vol-0abc", "data", "vol", ""].map(|serial| with_serial(disks.path(), serial));
        assert_eq!(found, [Some("nvme1n1".to_owned()), Some("vdb".to_owned()), None, None]);
    }
}
