//! How messages name a run, a workload or a volume.

use std::fmt;

use crate::model::{Kind, TaskId};
use crate::spec::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Label {
    /// As in `daemon logs`. The run of a daemon or of a job is named like its workload.
    Workload(Kind, Name),
    /// A service's task or a one-off, as in `web (3f9a61c07be2)`.
    Task(Name, TaskId),
    /// Several tasks of one name, as in `web (3 tasks)`.
    Tasks(Name, usize),
    Volume(Name),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Label::Workload(kind, name) => write!(f, "{kind} {name}"),
            Label::Task(name, id) => write!(f, "{name} ({id})"),
            Label::Tasks(name, count) => write!(f, "{name} ({count} tasks)"),
            Label::Volume(name) => write!(f, "volume {name}"),
        }
    }
}
