//! Runs a format's reader over one document, and gathers the result with its problems and notes.

use std::cell::RefCell;
use std::path::Path;

use super::document::Document;
use super::field::Field;
use super::findings::{Findings, NoteKind, Read};
use crate::spec::{Problem, Problems};

/// Calls `reader` with the root of the `loaded` document. Problems name `path` as their file, and relative paths in the
/// document start from its folder.
pub fn read_document<T>(
    path: &Path,
    loaded: Result<Document, Problem>,
    reader: impl FnOnce(&Field<'_>) -> Option<T>,
) -> Result<Read<T>, Problems> {
    let mut findings = Findings { files: vec![path.into()], ..Findings::default() };
    let Document { root, warning, placeholders } = loaded.map_err(|problem| findings.locate(problem))?;
    if let Some(warning) = warning {
        findings.add_note(NoteKind::Warning, warning);
    }

    let findings = RefCell::new(findings);
    let is_unparsed = root.is_null() && !placeholders.is_empty();
    let value = if is_unparsed { None } else { reader(&Field::root(&findings, &root)) };

    let mut findings = findings.into_inner();
    findings.add_placeholders(placeholders);
    findings.finish(value)
}
