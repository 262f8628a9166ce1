//! Amounts of CPU, memory and time, in the units of ECS.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// CPU units: 1024 are one core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cpu(pub u32);

impl Cpu {
    pub const CORE: Cpu = Cpu(1024);
}

/// Mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Memory(pub u32);

impl Memory {
    pub fn bytes(self) -> i64 {
        i64::from(self.0) << 20
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidAmount {
    #[error("{0:?} is not an amount of CPU; write whole units (1024 to a core) or cores, as in 256 or \"0.5 vCPU\"")]
    Cpu(String),
    #[error("{0:?} is not an amount of memory; write whole MiB or add a unit, as in 512, \"512MiB\" or \"2GB\"")]
    Memory(String),
    #[error("{0:?} is not a duration; write seconds or add a unit, as in 500ms, 30s or 5m")]
    Duration(String),
}

/// Reads seconds, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration, InvalidAmount> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let with_unit = || humantime::parse_duration(text.trim()).ok();
    seconds.or_else(with_unit).ok_or_else(|| InvalidAmount::Duration(text.to_owned()))
}

/// Reads a number with one of `units`, each given with its worth. A number without a unit must be whole.
fn amount(text: &str, units: &[(&str, u32)]) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let number: f64 = number.trim().parse().ok()?;
    let value = match unit {
        "" => Some(number).filter(|number| number.fract() == 0.0)?,
        unit => number * f64::from(units.iter().find(|(name, _)| *name == unit)?.1),
    };
    (0.0..=f64::from(u32::MAX)).contains(&value).then_some(value.ceil() as u32)
}

impl FromStr for Cpu {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Cpu, InvalidAmount> {
        let units = [("vcpu", Cpu::CORE.0), ("vcpus", Cpu::CORE.0)];
        amount(text, &units).map(Cpu).ok_or_else(|| InvalidAmount::Cpu(text.to_owned()))
    }
}

impl FromStr for Memory {
    type Err = InvalidAmount;

    /// As in ECS, a GB is 1024 MiB.
    fn from_str(text: &str) -> Result<Memory, InvalidAmount> {
        let units =
            [("m", 1), ("mb", 1), ("mi", 1), ("mib", 1), ("g", 1024), ("gb", 1024), ("gi", 1024), ("gib", 1024)];
        amount(text, &units).map(Memory).ok_or_else(|| InvalidAmount::Memory(text.to_owned()))
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU units", self.0)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_with_and_without_units() {
        assert_eq!("256".parse::<Cpu>().unwrap(), Cpu(256));
        assert_eq!(".25 vCPU".parse::<Cpu>().unwrap(), Cpu(256));
        assert_eq!("256MiB".parse::<Memory>().unwrap(), Memory(256));
        assert_eq!("1.5 GB".parse::<Memory>().unwrap(), Memory(1536));
    }

    #[test]
    fn a_doubtful_amount_is_refused_rather_than_guessed() {
        for text in ["0.5", "-1", "", "lots", "1e3", "99999999999", "2 TB"] {
            assert!(text.parse::<Cpu>().is_err() && text.parse::<Memory>().is_err(), "{text:?}");
        }
    }
}
