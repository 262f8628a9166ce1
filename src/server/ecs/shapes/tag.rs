//! Tags. They are stored as the JSON that was sent.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::server::ecs::error::{Result, invalid};

const TAGS_MAX: usize = 50;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tag {
    pub key: String,
    #[serde(default)]
    pub value: String,
}

impl Tag {
    pub fn all_in<'a>(stored: impl IntoIterator<Item = &'a Value>) -> Vec<Tag> {
        stored.into_iter().filter_map(|tag| Tag::deserialize(tag).ok()).collect()
    }

    /// Adds tags to stored ones, within ECS's limits. Each replaces the one that has its key.
    pub fn add(stored: &mut Vec<Value>, tags: &[Tag]) -> Result<()> {
        for tag in tags {
            if !(1..=128).contains(&tag.key.chars().count()) || tag.value.chars().count() > 256 {
                return invalid("tags: a key has 1 to 128 characters, and a value at most 256");
            }
            stored.retain(|old| old["key"] != tag.key);
            stored.push(json!(tag));
            if stored.len() > TAGS_MAX {
                return invalid(format!("tags: a resource has at most {TAGS_MAX}"));
            }
        }
        Ok(())
    }

    /// The stored form of a new resource's tags.
    pub fn stored(tags: &[Tag]) -> Result<Vec<Value>> {
        let mut stored = Vec::new();
        Tag::add(&mut stored, tags).map(|()| stored)
    }
}
