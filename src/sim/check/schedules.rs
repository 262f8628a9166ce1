//! Checks on the runs of scheduled jobs.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::base::clock::Timestamp;
use crate::model::RunId;
use crate::ports::store::Write;
use crate::sim::journal::{Answer, ContainerInfo, DockerCall, Entry};
use crate::sim::script::Request;
use crate::spec::Name;

#[derive(Default)]
pub struct Schedules {
    /// The run that each due time of each job has had.
    runs: BTreeMap<(Name, Timestamp), RunId>,
    /// The keys of the runs that the agent has tried to store.
    run_keys: BTreeSet<String>,
    is_drain_asked: bool,
    /// The agent has acknowledged a drain, and has not been asked to resume.
    is_drained: bool,
}

impl Schedules {
    pub fn check_and_follow(&mut self, observed: &Observed, entry: &Entry) -> Verdict {
        match entry {
            Entry::Called(DockerCall::Create, Some(container)) if container.assignment.is_scheduled() => {
                self.check_due_time(observed, container)?;
            }
            Entry::Committed(writes, _) => writes.iter().try_for_each(|write| self.check_write(observed, write))?,
            Entry::Asked(request) => {
                self.is_drain_asked = matches!(request, Request::Drain { .. });
                self.is_drained &= !matches!(request, Request::Resume);
            }
            Entry::Answered(Answer::Done) => self.is_drained |= self.is_drain_asked,
            _ => {}
        }
        Ok(())
    }

    /// Each run of a scheduled job is for a due time that has had no other. So no `apply` and no restart makes a run.
    fn check_due_time(&mut self, observed: &Observed, container: &ContainerInfo) -> Verdict {
        let due = container.assignment.due();
        ensure!(observed, ScheduledRunIsDue, due.is_some(), "{container} is for no due time");
        let Some(due) = due else { return Ok(()) };
        let first = self.runs.entry((container.name().clone(), due)).or_insert_with(|| container.run().clone());
        ensure!(observed, NoDueTimeRunsTwice, first == container.run(), "{container} is for {due}, as {first} was");
        Ok(())
    }

    fn check_write(&mut self, observed: &Observed, Write { key, json }: &Write) -> Verdict {
        match json {
            Some(json) if key.starts_with("run/") => {
                if self.run_keys.insert(key.clone()) && String::from_utf8_lossy(json).contains(r#""due":"#) {
                    ensure!(observed, NothingIsDueInDrain, !self.is_drained, "{key} is created during a drain");
                }
            }
            // A job that is removed and applied again is a new job.
            None => self.runs.retain(|(job, _), _| key.strip_prefix("workload/") != Some(job.as_str())),
            Some(_) => {}
        }
        Ok(())
    }
}
