//! The types that several operations take, give or store, as botocore's model of ECS has them.

mod launch;
mod service_record;
mod settings;
mod tag;

use std::time::UNIX_EPOCH;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

pub use self::launch::{
    Launch, LaunchType, Placement, PlacementConstraint, PlacementStrategy, PropagateTags, StrategyItem,
};
pub use self::service_record::{SchedulingStrategy, ServiceRecord};
pub use self::settings::{
    DaemonDeploymentConfiguration, DaemonSettings, DeploymentConfiguration, DeploymentController, LoadBalancer,
    Requested, ServiceConnect, ServiceRegistry, ServiceSettings, VolumeConfiguration,
};
pub use self::tag::Tag;
use super::without_nulls;
use crate::base::clock::Timestamp;

/// A time in the API's format, which is seconds since 1970.
#[derive(Clone, Copy)]
pub struct Time(pub Timestamp);

impl Time {
    fn seconds(self) -> f64 {
        self.0.since(Timestamp(UNIX_EPOCH)).as_micros() as f64 / 1e6
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.seconds())
    }
}

/// The filter `createdAt` of a list.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreatedAt {
    before: Option<f64>,
    after: Option<f64>,
}

impl CreatedAt {
    pub fn includes(&self, at: Timestamp) -> bool {
        let at = Time(at).seconds();
        self.before.is_none_or(|before| at < before) && self.after.is_none_or(|after| at > after)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Switch {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SortOrder {
    Asc,
    Desc,
}

/// Gives `old` with each field that `new` sets. An update leaves the others as they are.
pub fn overlay<T: Serialize + DeserializeOwned>(old: &T, new: &T) -> T {
    let mut fields = json!(old);
    if let (Value::Object(fields), Value::Object(given)) = (&mut fields, without_nulls(json!(new))) {
        fields.extend(given);
    }
    serde_json::from_value(fields).expect("each field comes from a value of the type")
}
