//! Amounts of CPU, memory, storage and time, and how users write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An amount of CPU in ECS's units, of which 1024 are one core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Cpu(pub u32);

impl Cpu {
    pub const CORE: Cpu = Cpu(1024);
}

/// An amount of memory in MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

/// Parses a number of seconds, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration, InvalidAmount> {
    if let Ok(seconds) = text.trim().parse()
        && let Ok(duration) = Duration::try_from_secs_f64(seconds)
    {
        return Ok(duration);
    }
    humantime::parse_duration(text.trim()).map_err(|_| InvalidAmount::Duration(text.to_owned()))
}

/// Splits `text` into its number and its unit, which is in lower case and may be empty.
fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    Some((number.trim().parse().ok()?, unit.to_ascii_lowercase()))
}

/// Parses a number with one of `units`, each of which is given with its factor. A number without a unit must be whole.
fn parse_amount(text: &str, units: &[(&str, u32)]) -> Option<u32> {
    let (number, unit) = number_and_unit(text)?;
    let value = if unit.is_empty() && number.fract() == 0.0 {
        number
    } else {
        let (_, factor) = units.iter().find(|(name, _)| *name == unit)?;
        number * f64::from(*factor)
    };
    if (0.0..=f64::from(u32::MAX)).contains(&value) { Some(value.ceil() as u32) } else { None }
}

impl FromStr for Cpu {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Cpu, InvalidAmount> {
        let units = [("vcpu", Cpu::CORE.0), ("vcpus", Cpu::CORE.0)];
        parse_amount(text, &units).map(Cpu).ok_or_else(|| InvalidAmount::Cpu(text.to_owned()))
    }
}

impl FromStr for Memory {
    type Err = InvalidAmount;

    /// As in ECS, a GB is 1024 MiB.
    fn from_str(text: &str) -> Result<Memory, InvalidAmount> {
        let units =
            [("m", 1), ("mb", 1), ("mi", 1), ("mib", 1), ("g", 1024), ("gb", 1024), ("gi", 1024), ("gib", 1024)];
        parse_amount(text, &units).map(Memory).ok_or_else(|| InvalidAmount::Memory(text.to_owned()))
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

/// The size of a volume or of free disk space, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Size(pub i64);

impl FromStr for Size {
    type Err = String;

    /// As with memory, a GB is a GiB. A number without a unit is an error, because other tools variously take it for
    /// bytes, MiB or GiB.
    fn from_str(text: &str) -> Result<Size, String> {
        let invalid = || format!("{text:?} is not a size; write a number with a unit, as in 500MiB or 20GiB");
        let (number, unit) = number_and_unit(text).ok_or_else(invalid)?;
        let power = match unit.trim_end_matches('b').trim_end_matches('i') {
            "k" => 1,
            "m" => 2,
            "g" => 3,
            "t" => 4,
            "p" => 5,
            _ => return Err(invalid()),
        };
        let bytes = number * 1024_f64.powi(power);
        if (1.0..9e18).contains(&bytes) { Ok(Size(bytes.ceil() as i64)) } else { Err(invalid()) }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["KiB", "MiB", "GiB", "TiB", "PiB"];
        let power = (self.0.max(1024).ilog(1024) as usize).min(UNITS.len());
        let number = format!("{:.1}", self.0 as f64 / 1024_f64.powi(power as i32));
        write!(f, "{} {}", number.trim_end_matches(".0"), UNITS[power - 1])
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
    fn a_size_needs_a_unit_and_counts_in_powers_of_1024() {
        assert_eq!("1.5 GB".parse(), Ok(Size(3 << 29)));
        assert_eq!("20Ki".parse(), Ok(Size(20 << 10)));
        assert_eq!(Size(3 << 29).to_string(), "1.5 GiB");
        for text in ["20", "0GiB", "-1GiB", "20B", "GiB", "9000PiB"] {
            assert!(text.parse::<Size>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn an_ambiguous_amount_is_rejected_rather_than_guessed() {
        for text in ["0.5", "-1", "", "lots", "1e3", "99999999999", "2 TB"] {
            assert!(text.parse::<Cpu>().is_err() && text.parse::<Memory>().is_err(), "{text:?}");
        }
    }
}
