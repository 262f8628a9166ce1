//! Resolves a target of `logs`, which may name something that the engine has forgotten.
//!
//! The meanings and their order are those of the engine's selector. Here, the kept logs and the events stand in for
//! its records.

use std::collections::BTreeSet;

use crate::archive::KeptLog;
use crate::base::text::listed;
use crate::model::fleet::ETCD_DAEMON;
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON};
use crate::model::{Event, RequestError, RunId, Selection, Snapshot, Subject, TaskId, TaskStatus, WorkloadStatus};
use crate::spec::Name;

/// A task or a workload, as a kept log, an event or the status names it.
#[derive(Clone, Copy)]
pub struct Mention<'a> {
    pub kind: Subject,
    pub name: &'a Name,
    pub stack: Option<&'a Name>,
    pub task: Option<&'a TaskId>,
}

impl<'a> Mention<'a> {
    pub fn of_log(log: &'a KeptLog) -> Mention<'a> {
        Mention { kind: log.kind.into(), name: &log.name, stack: log.stack.as_ref(), task: Some(&log.run.task) }
    }

    pub fn of_event(event: &'a Event) -> Option<Mention<'a>> {
        let name = event.name.as_ref().filter(|_| event.kind != Subject::Volume)?;
        Some(Mention { kind: event.kind, name, stack: None, task: event.task.as_ref() })
    }

    pub fn of_task(task: &'a TaskStatus) -> Mention<'a> {
        Mention { kind: task.kind.into(), name: &task.name, stack: None, task: Some(&task.id) }
    }

    fn of_workload(workload: &'a WorkloadStatus) -> Mention<'a> {
        Mention { kind: workload.kind.into(), name: &workload.name, stack: Some(&workload.stack), task: None }
    }

    fn is_one_off(&self) -> bool {
        self.kind == Subject::Task
    }
}

/// What a target stands for.
pub enum Target {
    /// Everything but the system daemons.
    Host,
    /// A daemon, a service or a job, with its stack if that is known. Its name may have been another stack's before.
    Workload(Name, Option<Name>),
    Family(Name),
    /// A stack and its workloads. An event does not say which stack it is about.
    Stack(Name, BTreeSet<Name>),
    Task(TaskId),
}

impl Target {
    pub fn includes(&self, mention: Mention<'_>) -> bool {
        match self {
            Target::Host => {
                mention.is_one_off() || ![NETWORK_DAEMON, PROXY_DAEMON, ETCD_DAEMON].contains(&mention.name.as_str())
            }
            Target::Workload(..) if mention.is_one_off() => false,
            Target::Workload(name, stack) => match mention.stack.zip(stack.as_ref()) {
                Some((own, stack)) => own == stack && mention.name.local() == name.local(),
                None => mention.name == name,
            },
            Target::Family(name) => mention.is_one_off() && mention.name == name,
            Target::Stack(stack, workloads) => match mention.stack {
                Some(own) => own == stack,
                None => !mention.is_one_off() && workloads.contains(mention.name),
            },
            Target::Task(id) => mention.task == Some(id),
        }
    }
}

/// A target as the user has typed it.
#[derive(Clone, Copy)]
pub struct Typed<'a> {
    prefix: Option<&'a str>,
    name: &'a str,
}

impl<'a> Typed<'a> {
    pub fn new(text: &'a str) -> Typed<'a> {
        match text.rsplit_once('/') {
            Some((prefix, name)) => Typed { prefix: Some(prefix), name },
            None => Typed { prefix: None, name: text },
        }
    }

    /// Whether this is the name of something on record. Such a name outranks all that is gone.
    pub fn is_on_record(self, snapshot: &Snapshot) -> bool {
        let names_workload = snapshot.host.all_workloads().any(|workload| {
            self.names_workload(Mention::of_workload(workload))
                || (self.allows("stack") && workload.stack.as_str() == self.name)
        });
        names_workload || snapshot.tasks.iter().any(|task| self.names_family(Mention::of_task(task)))
    }

    /// Widens what the engine has selected to all that the target has ever stood for.
    pub fn widen(self, selection: &Selection, snapshot: &Snapshot) -> Option<Target> {
        if let Some(id) = selection.tasks.first() {
            let family = snapshot.tasks.iter().find(|task| self.names_family(Mention::of_task(task)));
            return Some(family.map_or_else(|| Target::Task(id.clone()), |task| Target::Family(task.name.clone())));
        }
        let first = snapshot.host.all_workloads().find(|workload| selection.workloads.contains(&workload.name))?;
        let is_only_workload = selection.workloads.len() == 1 && self.names_workload(Mention::of_workload(first));
        if first.stack.as_str() == self.name && !is_only_workload {
            return Some(Target::Stack(first.stack.clone(), selection.workloads.iter().cloned().collect()));
        }
        Some(Target::Workload(first.name.clone(), Some(first.stack.clone())))
    }

    pub fn find_by_name(self, mentions: &[Mention<'_>]) -> Result<Option<Target>, RequestError> {
        let workloads: Vec<_> = mentions.iter().filter(|mention| self.names_workload(**mention)).collect();
        let owners: BTreeSet<_> = workloads.iter().filter_map(|mention| mention.stack).collect();
        self.only(owners.iter().map(|stack| format!("{stack}/{}", self.name)).collect())?;
        if let Some(mention) = workloads.iter().find(|mention| mention.stack.is_some()).or(workloads.first()) {
            return Ok(Some(Target::Workload(mention.name.clone(), mention.stack.cloned())));
        }
        if let Some(mention) = mentions.iter().find(|mention| self.names_family(**mention)) {
            return Ok(Some(Target::Family(mention.name.clone())));
        }
        let mut stacks = mentions.iter().filter_map(|mention| mention.stack);
        let Some(stack) = stacks.find(|stack| self.allows("stack") && stack.as_str() == self.name) else {
            return Ok(None);
        };
        let members = mentions.iter().filter(|mention| mention.stack == Some(stack));
        Ok(Some(Target::Stack(stack.clone(), members.map(|mention| mention.name.clone()).collect())))
    }

    pub fn find_by_id(self, mentions: &[Mention<'_>]) -> Result<Option<Target>, RequestError> {
        if self.name.is_empty() || !self.allows("task") {
            return Ok(None);
        }
        let from_ecs_id = RunId::from_long(self.name);
        let start = from_ecs_id.as_ref().map_or(self.name, |run| run.task.as_str());
        let ids = mentions.iter().filter_map(|mention| mention.task).filter(|id| id.as_str().starts_with(start));
        Ok(self.only(ids.collect())?.cloned().map(Target::Task))
    }

    fn allows(self, prefix: &str) -> bool {
        self.prefix.is_none_or(|own| own == prefix)
    }

    /// Before a workload's name can stand its kind, its stack, or both.
    fn names_workload(self, mention: Mention<'_>) -> bool {
        if mention.is_one_off() || mention.name.local().as_str() != self.name {
            return false;
        }
        let stack = mention.stack.map(Name::as_str).or(mention.name.qualifier());
        self.allows(&mention.kind.to_string())
            || stack.is_some_and(|stack| self.allows(stack) || self.allows(&format!("{}/{stack}", mention.kind)))
    }

    fn names_family(self, mention: Mention<'_>) -> bool {
        mention.is_one_off() && self.allows("family") && mention.name.as_str() == self.name
    }

    fn only<T: std::fmt::Display + Ord>(self, mut found: BTreeSet<T>) -> Result<Option<T>, RequestError> {
        if found.len() > 1 {
            let message = format!("{:?} fits several things; write one of {}", self.name, listed(found));
            return Err(RequestError::NotFound(message));
        }
        Ok(found.pop_first())
    }
}
