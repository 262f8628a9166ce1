//! Parses the versions of Docker and of its components.

use bollard::models::SystemVersion;

/// A version's major, minor and patch numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 3]);

impl Version {
    /// Reads the numbers at the start of the text. A semver parser would not do, because distributions add suffixes of
    /// their own, as in `1.6.20~ds1`.
    pub fn parse(text: &str) -> Option<Version> {
        let numbers = text.trim_start_matches('v').split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let mut parts = numbers.split('.').map(|part| part.parse().ok());
        Some(Version([parts.next()??, parts.next()??, parts.next().flatten().unwrap_or(0)]))
    }
}

/// The parts of Docker's `/version` response on which this adapter's behaviour depends.
pub struct Versions {
    pub api: Option<Version>,
    pub containerd: Option<Version>,
    pub is_podman: bool,
}

impl From<SystemVersion> for Versions {
    fn from(response: SystemVersion) -> Versions {
        let component = |name: &str| response.components.iter().flatten().find(|component| component.name == name);
        Versions {
            api: response.api_version.as_deref().and_then(Version::parse),
            containerd: component("containerd").and_then(|containerd| Version::parse(&containerd.version)),
            is_podman: component("Podman Engine").is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_as_distributions_write_it() {
        let read = ["1.41", "v2.1.5", "1.6.20~ds1", "1.3.0-rc.2", "N/A"].map(|text| Some(Version::parse(text)?.0));
        assert_eq!(read, [Some([1, 41, 0]), Some([2, 1, 5]), Some([1, 6, 20]), Some([1, 3, 0]), None]);
    }
}
