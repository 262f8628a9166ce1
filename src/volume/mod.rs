//! One CSI volume: a pure state machine, and the actor that makes its calls one at a time.
//!
//! ```text
//!  Declared ─ create ─► Created ─ attach ─► Attached ─ stage ─► Staged ─ publish, verify ─► Published
//!           ◄─ delete ─         ◄─ detach ─          ◄─ unstage ─      ◄─ unpublish ───────
//! ```
//!
//! It keeps these promises:
//!
//! - A call is made only once the record says that it may have been. Any answer but OK leaves its inverse owed,
//!   unless it shows that no try can have worked.
//! - Each step waits for the OK of the one before it, in both directions, and no timer overrides that.
//! - A step down that has begun is finished, even if the volume is wanted again.
//! - A target counts as published only when the host has seen it mounted and answering, in this boot.

mod actor;
mod creation;
mod observe;
mod perform;
mod plan;
mod record;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::actor::{Args, Message, VolumeActor};
use self::plan::Op;
pub use self::record::VolumeProgress;
use crate::base::clock::Moment;
use crate::model::{RunId, Usage, VolumeAssignment};
use crate::ports::csi::PluginCapabilities;
use crate::spec::{CsiVolume, Name, Role};

struct Machine {
    assignment: VolumeAssignment,
    progress: VolumeProgress,
    capabilities: PluginCapabilities,
    /// The sides whose present instance has said what it can do.
    described: BTreeSet<Role>,
    verified: BTreeSet<RunId>,
    /// The disk that something else has attached.
    device: Option<String>,
    under_way: Option<Op>,
    /// The definition that the latest call was made with.
    request: Arc<CsiVolume>,
    /// No earlier try of the latest call can have taken effect.
    is_first_try: bool,
    /// The requests for a create that have failed while another is left to try.
    passed_over: Vec<Arc<CsiVolume>>,
    /// The call that last had to be repeated: how often, since when, and when next.
    retry: Option<Retry>,
    given_up: BTreeMap<Goal, String>,
    error: Option<String>,
    usage: Option<Usage>,
    measured: u64,
}

struct Retry {
    op: Op,
    count: u32,
    since: Moment,
    at: Moment,
}

/// Something that is wanted of the volume, and that the driver can refuse.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Goal {
    User(RunId),
    Exist,
    Pin,
    Expand,
    Snapshot(Name),
    Remove,
}
