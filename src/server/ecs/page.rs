//! Pages of a list. A token is the key of the last item given, so nothing that stays is skipped or given twice.

use std::collections::BTreeMap;

use serde_json::json;

use super::error::{Result, invalid};

pub struct Page {
    pub size: Option<usize>,
    pub token: Option<String>,
    pub is_descending: bool,
}

impl Page {
    pub fn new(size: Option<usize>, token: Option<String>) -> Page {
        Page { size, token, is_descending: false }
    }

    /// `arns` are by their keys.
    pub fn of(self, field: &str, mut arns: BTreeMap<String, String>) -> Result {
        let size @ 1..=100 = self.size.unwrap_or(100) else { return invalid("maxResults: give between 1 and 100") };
        if let Some(token) = self.token.filter(|token| !token.is_empty()) {
            let Some(last) = hex::decode(token).ok().and_then(|key| String::from_utf8(key).ok()) else {
                return invalid("nextToken: give one that a list has given");
            };
            arns.retain(|key, _| if self.is_descending { *key < last } else { *key > last });
        }
        let mut rest: Vec<_> = arns.into_iter().collect();
        if self.is_descending {
            rest.reverse();
        }
        let token = (rest.len() > size).then(|| hex::encode(&rest[size - 1].0));
        Ok(json!({field: rest.iter().take(size).map(|(_, arn)| arn).collect::<Vec<_>>(), "nextToken": token}))
    }
}
