//! The tests' image: this machine's shell and a few of its tools, so that no registry is needed.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use super::docker::{docker, try_docker};

const TOOLS: [&str; 13] =
    ["sh", "bash", "cat", "getent", "grep", "ls", "mkdir", "readlink", "rm", "seq", "sleep", "stty", "tail"];

static IMPORTED: OnceLock<String> = OnceLock::new();

pub static ARCHIVE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut archive = tar::Builder::new(Vec::new());
    let mut libraries = BTreeSet::new();
    for tool in TOOLS {
        let path = which::which(tool).unwrap_or_else(|_| panic!("the tests need {tool}"));
        archive.append_path_with_name(&path, format!("bin/{tool}")).unwrap();
        let linked = String::from_utf8(Command::new("ldd").arg(path).output().unwrap().stdout).unwrap();
        libraries.extend(linked.split_whitespace().filter_map(|word| word.strip_prefix('/')).map(PathBuf::from));
    }
    for library in libraries {
        archive.append_path_with_name(PathBuf::from("/").join(&library), library).unwrap();
    }
    archive.into_inner().unwrap()
});

/// The shop's file system, which `tests/shop/build-root` has made.
pub fn shop_archive() -> PathBuf {
    let usual = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/shop.tar");
    env::var_os("LONGSHORE_SHOP").map_or_else(|| usual.into(), PathBuf::from)
}

/// A new image, with this line of a Dockerfile. It is named under a closed loopback port, so that a stray pull stays
/// on the machine.
pub fn import(change: &str) -> String {
    let name = format!("127.0.0.1:1/longshore-test:{:016x}", fastrand::u64(..));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &*ARCHIVE).unwrap();
    docker(&["import", "--change", change, file.path().to_str().unwrap(), &name]);
    name
}

pub fn name() -> &'static str {
    IMPORTED.get_or_init(|| import("ENV PATH=/bin"))
}

pub fn exists(name: &str) -> bool {
    try_docker(&["image", "inspect", name]).is_ok()
}

pub fn remove() {
    if let Some(name) = IMPORTED.get() {
        let _ = try_docker(&["rmi", name]);
    }
}

/// An image that is removed when this is dropped. Make it before the host that uses it.
pub struct Temporary(pub String);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = try_docker(&["rmi", "--force", &self.0]);
    }
}
