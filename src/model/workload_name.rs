//! The JSON of a workload's name. `name` is always the name in the stack file. A workload that the host knows as
//! `STACK/NAME` also has that as `qualifiedName`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::spec::Name;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fields {
    name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    qualified_name: Option<Name>,
}

pub fn serialize<S: Serializer>(name: &Name, serializer: S) -> Result<S::Ok, S::Error> {
    Fields { name: name.local(), qualified_name: name.is_qualified().then(|| name.clone()) }.serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    let Fields { name, qualified_name } = Fields::deserialize(deserializer)?;
    Ok(qualified_name.unwrap_or(name))
}
