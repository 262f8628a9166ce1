//! The versions of Docker and of its parts.

use bollard::models::SystemVersion;

/// Major, minor and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 3]);

impl Version {
    /// Distributions add endings of their own, as in `1.6.20~ds1`, so this is not semver.
    pub fn parse(text: &str) -> Option<Version> {
        let numbers = text.trim_start_matches('v').split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let mut parts = numbers.split('.').map(|part| part.parse().ok());
        Some(Version([parts.next()??, parts.next()??, parts.next().flatten().unwrap_or(0)]))
    }
}

pub struct Versions {
    pub api: Option<Version>,
    pub containerd: Option<Version>,
    pub is_podman: bool,
}

impl From<SystemVersion> for Versions {
    fn from(answer: SystemVersion) -> Versions {
        let part = |name: &str| answer.components.iter().flatten().find(|part| part.name == name);
        Versions {
            api: answer.api_version.as_deref().and_then(Version::parse),
            containerd: part("containerd").and_then(|part| Version::parse(&part.version)),
            is_podman: part("Podman Engine").is_some(),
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
