//! Splits the response of a `List` operation into pages.
//!
//! A token is the sort key of the last item on its page. So an item that exists throughout is listed exactly once, even
//! if other items come and go between two requests.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::error::{Result, invalid};

const MAX_PAGE_SIZE: usize = 100;

/// The page that a request asks for.
pub struct Page {
    pub size: Option<usize>,
    pub token: Option<String>,
    pub is_descending: bool,
}

impl Page {
    pub fn new(size: Option<usize>, token: Option<String>) -> Page {
        Page { size, token, is_descending: false }
    }

    /// Makes the response, with this page's items under `field`. `items` has them all, each under its sort key.
    pub fn into_response<T: Serialize>(self, field: &str, mut items: BTreeMap<String, T>) -> Result<Value> {
        let size = self.size.unwrap_or(MAX_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&size) {
            return invalid(format!("maxResults: give between 1 and {MAX_PAGE_SIZE}"));
        }
        if let Some(token) = self.token.filter(|token| !token.is_empty()) {
            let Some(last) = hex::decode(token).ok().and_then(|key| String::from_utf8(key).ok()) else {
                return invalid("nextToken: give one that a list has given");
            };
            items.retain(|key, _| if self.is_descending { *key < last } else { *key > last });
        }
        let mut remaining: Vec<_> = items.into_iter().collect();
        if self.is_descending {
            remaining.reverse();
        }
        let next_token = if remaining.len() > size { Some(hex::encode(&remaining[size - 1].0)) } else { None };
        let page: Vec<_> = remaining.iter().take(size).map(|(_, item)| item).collect();
        Ok(json!({field: page, "nextToken": next_token}))
    }
}
