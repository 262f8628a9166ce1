//! Takes secrets out of what Docker, a driver or a health check says.

/// A program may quote, cut or lower-case a value before it echoes it, so any piece this long is hidden too.
const PIECE: usize = 6;

#[derive(Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        self.0.extend(Some(secret.trim().to_ascii_lowercase()).filter(|secret| !secret.is_empty()));
    }

    /// For a value that is as likely a setting. Hiding every `1` and `true` would leave nothing to read.
    pub fn add_unless_short(&mut self, value: &str) {
        if value.len() >= PIECE {
            self.add(value);
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let (lower, mut hidden) = (text.to_ascii_lowercase(), vec![false; text.len()]);
        for secret in &self.0 {
            for (start, _) in lower.char_indices() {
                let end = lower.ceil_char_boundary(start + PIECE.min(secret.len()));
                if end - start >= PIECE.min(secret.len()) && secret.contains(&lower[start..end]) {
                    hidden[start..end].fill(true);
                }
            }
        }
        let mut shown = String::new();
        for (at, c) in text.char_indices() {
            match (hidden[at], at > 0 && hidden[at - 1]) {
                (false, _) => shown.push(c),
                (true, false) => shown.push_str("(hidden)"),
                (true, true) => {}
            }
        }
        shown
    }
}

impl<S: AsRef<str>> FromIterator<S> for Redactor {
    fn from_iter<I: IntoIterator<Item = S>>(secrets: I) -> Redactor {
        let mut redactor = Redactor::default();
        secrets.into_iter().for_each(|secret| redactor.add(secret.as_ref()));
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
        assert_eq!(redactor.redact("nothing to see: tcp"), "nothing to see: tcp");
    }
}
