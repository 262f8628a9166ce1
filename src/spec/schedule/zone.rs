//! Finds a time zone by its name, in the host's `tzdata` or, on a host without that, in the executable's own copy.

use std::str::FromStr;

use jiff::tz::{self, TimeZone};

use crate::base::text::suggestion;

/// The rules of a time zone. They are read when its name is parsed, so that the engine's decisions need no I/O.
#[derive(Clone, Debug)]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Zone {
        Zone(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Zone, String> {
        if let Ok(zone) = tz::db().get(name)
            && !zone.is_unknown()
        {
            return Ok(Zone(zone));
        }
        let known: Vec<_> = tz::db().available().collect();
        let fix = suggestion(name, known.iter().map(|name| name.as_str()));
        let fix = fix.as_deref().unwrap_or("write a name from the IANA database, such as Europe/Berlin or UTC");
        Err(format!("there is no time zone {name:?}; {fix}"))
    }
}
