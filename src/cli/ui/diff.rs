//! Shows one changed field of a definition.

use crate::spec::Difference;

/// An indented line that begins with `+` for a new field, `-` for one that has gone, and otherwise `~`.
pub fn line(Difference { field, from, to }: &Difference) -> String {
    if from.is_null() {
        format!("  + {field}: {to}")
    } else if to.is_null() {
        format!("  - {field}: {from}")
    } else {
        format!("  ~ {field}: {from} -> {to}")
    }
}
