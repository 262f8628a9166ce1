//! Redacts secrets from the messages of Docker, CSI drivers and health checks.

use std::collections::BTreeSet;

/// A program may quote, truncate or lower-case a value before it prints it, so any substring of a secret that has this
/// many bytes is redacted too.
const MATCH_BYTES: usize = 6;

/// The secrets to redact, in lower case.
#[derive(Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if !secret.is_empty() {
            self.0.push(secret.to_ascii_lowercase());
        }
    }

    /// Adds a value that may be a secret or an ordinary setting. Short values are skipped, because redacting every `1`
    /// and `true` would make messages unreadable.
    pub fn add_unless_short(&mut self, value: &str) {
        if value.len() >= MATCH_BYTES {
            self.add(value);
        }
    }

    /// Replaces each stretch of `text` that matches a secret with `(hidden)`.
    pub fn redact(&self, text: &str) -> String {
        let lower = text.to_ascii_lowercase();
        let mut is_hidden = vec![false; text.len()];
        for secret in &self.0 {
            let window = MATCH_BYTES.min(secret.len());
            let parts: BTreeSet<_> = secret.as_bytes().windows(window).collect();
            for (start, _) in lower.as_bytes().windows(window).enumerate().filter(|(_, part)| parts.contains(part)) {
                is_hidden[text.floor_char_boundary(start)..text.ceil_char_boundary(start + window)].fill(true);
            }
        }
        let mut redacted = String::new();
        for (index, character) in text.char_indices() {
            if !is_hidden[index] {
                redacted.push(character);
            } else if index == 0 || !is_hidden[index - 1] {
                redacted.push_str("(hidden)");
            }
        }
        redacted
    }
}

impl<S: AsRef<str>> FromIterator<S> for Redactor {
    fn from_iter<I: IntoIterator<Item = S>>(secrets: I) -> Redactor {
        let mut redactor = Redactor::default();
        for secret in secrets {
            redactor.add(secret.as_ref());
        }
        redactor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_also_when_it_is_cut_or_changes_case() {
        let redactor: Redactor = ["tcp://Vault-7.internal:514", "x9", "pässwörter", ""].into_iter().collect();
        assert_eq!(redactor.redact("lookup vault-7.internal: no such host"), "lookup (hidden) no such host");
        assert_eq!(redactor.redact("bad value \"x9\" or é-pässwört"), "bad value \"(hidden)\" or é-(hidden)");
        assert_eq!(Redactor::from_iter(["ééééa"]).redact("ééééa b"), "(hidden) b");
        assert_eq!(redactor.redact("nothing to see: tcp"), "nothing to see: tcp");
    }
}
