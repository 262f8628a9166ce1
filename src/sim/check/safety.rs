//! What must hold at every instant, whatever goes wrong.

use std::collections::BTreeSet;
use std::time::Duration;

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::model::Kind;
use crate::sim::fault::{Crash, Fault};
use crate::sim::journal::{ContainerRef, DockerCall, Entry, Line, Transition};
use crate::sim::program::{Client, DATA, FETCHED_SECRET, Program, SECRET};
use crate::sim::world::MEMORY;
use crate::spec::{Condition, Name, Workload};

/// The longest default deadline of any simulated stack, and then each of its daemons stuck in turn.
const LONGEST_DRAIN: Duration = Duration::from_secs(160);

/// `seen` is everything before `line`.
pub fn check(observed: &Observed, Line { at, entry }: &Line) -> Verdict {
    ensure!(!(observed.has_settled && entry.is_activity()), "the host does not stay still");
    match entry {
        Entry::GaveUp(what) => Err(format!("the work is not done: it never came about that {what}")),
        Entry::StillDraining => {
            ensure!(*at < observed.drain_counts_from + LONGEST_DRAIN, "the drain neither ends nor says what blocks it");
            Ok(())
        }
        Entry::Called(DockerCall::Create, Some(subject)) => {
            is_on_record(observed, subject)?;
            has_its_daemons(observed, subject)?;
            has_backed_off(observed, *at, subject)
        }
        Entry::Called(DockerCall::Start, Some(subject)) => {
            is_on_record(observed, subject)?;
            has_its_daemons(observed, subject)?;
            has_its_client(observed, *at, subject)?;
            has_its_dependencies(observed, subject)
        }
        Entry::Called(verb @ (DockerCall::Stop | DockerCall::Kill), Some(subject))
            if subject.id.iter().any(|id| observed.running.contains_key(id)) =>
        {
            has_a_reason(observed, subject)?;
            has_no_dependant(observed, subject)?;
            is_last_down(observed, subject)?;
            if *verb == DockerCall::Kill { has_had_its_grace(observed, *at, subject) } else { Ok(()) }
        }
        Entry::Happened(subject, Transition::Started) => {
            is_not_a_double(observed, subject)?;
            is_the_only_writer(observed, subject)?;
            fits(observed, subject)
        }
        Entry::AgentFailed(_) if !observed.is_disk_failing => was_made_to_panic(observed),
        Entry::Message(message) => {
            ensure!(![SECRET, FETCHED_SECRET].iter().any(|it| message.detail.contains(it)), "a secret is in the trace");
            if message.panicked { was_made_to_panic(observed) } else { Ok(()) }
        }
        _ => Ok(()),
    }
}

fn was_made_to_panic(observed: &Observed) -> Verdict {
    let injected =
        observed.faults.iter().filter(|fault| matches!(fault, Fault::Crash(Crash::PanicBefore | Crash::PanicAfter)));
    ensure!(observed.panics < injected.count(), "an actor has failed by itself");
    Ok(())
}

/// Intent before effect: a create is preceded by the run's admission and its progress, and a start by the container's id.
fn is_on_record(observed: &Observed, subject: &ContainerRef) -> Verdict {
    let holds = |kind, words: &str| {
        observed.stored.get(&format!("{kind}/{}", subject.run())).is_some_and(|json| json.contains(words))
    };
    let intent = subject.id.as_ref().map_or("creating", |id| id.as_str());
    ensure!(
        holds("run", r#""admitted":true"#) && holds("progress", intent),
        "an effect on {subject} comes before its commit"
    );
    Ok(())
}

/// The daemons that a run needs: those that it names, or for a task that names none, every required one.
fn needs<'a>(observed: &'a Observed, subject: &'a ContainerRef) -> BTreeSet<&'a Name> {
    let named = subject.assignment.workload_ref.iter().flat_map(|workload_ref| &workload_ref.needs);
    let required =
        observed.daemons.iter().filter(|(_, workload)| workload.daemon().is_some_and(|daemon| daemon.required));
    named.chain(required.map(|(name, _)| name).filter(|_| !subject.is_daemon())).collect()
}

fn has_its_daemons(observed: &Observed, subject: &ContainerRef) -> Verdict {
    // One that the user has removed or pruned is no longer waited for.
    let is_waited_for = |name: &&Name| {
        observed.wanted.get(*name).is_some_and(|it| !matches!(it, Workload::Job(_))) && observed.removed.is_empty()
    };
    for daemon in needs(observed, subject).into_iter().filter(is_waited_for) {
        ensure!(observed.have_served.contains(daemon), "{subject} goes ahead before {daemon} has been ready");
    }
    Ok(())
}

fn has_backed_off(observed: &Observed, at: Duration, subject: &ContainerRef) -> Verdict {
    let name = &subject.assignment.name;
    if let (Some(failed_at), Some(daemon)) = (observed.failed_at.get(name), observed.daemons.get(name)) {
        let is_successor = !observed.runs.contains_key(subject.run());
        ensure!(
            !is_successor || at >= *failed_at + daemon.restart().delay,
            "{subject} is restarted before its delay is over"
        );
    }
    Ok(())
}

/// A client that asked to attach misses no output, and one that has died is waited for as long as the manual says.
fn has_its_client(observed: &Observed, at: Duration, subject: &ContainerRef) -> Verdict {
    let Some(client) = Program::of(subject.definition()).client else { return Ok(()) };
    let may_start = observed.runs[subject.run()].containers.get(&subject.index).is_some_and(|container| match client {
        Client::Attaches => container.is_attached,
        Client::Dies => at >= container.created_at + Duration::from_secs(30),
    });
    ensure!(may_start, "{subject} is started before its client has attached");
    Ok(())
}

fn has_its_dependencies(observed: &Observed, subject: &ContainerRef) -> Verdict {
    if let Some(pause) = subject.assignment.task.pause().filter(|_| !subject.is_pause()) {
        let has_started = observed.runs[subject.run()].containers.get(&pause).is_some_and(|pause| pause.has_started);
        ensure!(has_started, "{subject} is started before its pause container");
    }
    for dependency in &subject.definition().depends_on {
        let index = subject.assignment.task.containers.iter().position(|other| other.name == dependency.container_name);
        let is_met = index.and_then(|index| observed.runs[subject.run()].containers.get(&index)).is_some_and(|other| {
            match dependency.condition {
                Condition::Start => other.has_started,
                Condition::Healthy => other.has_served,
                Condition::Complete => other.exit_code.is_some(),
                Condition::Success => other.exit_code == Some(0),
            }
        });
        ensure!(
            is_met,
            "{subject} is started before {} has reached {}",
            dependency.container_name,
            dependency.condition
        );
    }
    Ok(())
}

/// So neither a restart of the agent nor an outage of Docker stops anything.
fn has_a_reason(observed: &Observed, subject: &ContainerRef) -> Verdict {
    let run = &observed.runs[subject.run()];
    ensure!(
        run.is_unwanted
            || subject.assignment.task.max_runtime.is_some()
            || run.has_failed
            || run.drained_by.is_some()
            || observed.is_deaf_driver(subject),
        "{subject} is stopped for no reason"
    );
    Ok(())
}

fn has_no_dependant(observed: &Observed, subject: &ContainerRef) -> Verdict {
    for other in observed.running.values().filter(|other| other.run() == subject.run()) {
        let depends = other.definition().depends_on.iter().any(|on| on.container_name == subject.definition().name);
        ensure!(!depends && (!subject.is_pause() || other.is_pause()), "{subject} is stopped while {other} runs");
    }
    Ok(())
}

/// In a drain a daemon outlives every task, and the daemons that come after it. A task that Docker will not let go of
/// holds only the daemons that it needs.
fn is_last_down(observed: &Observed, subject: &ContainerRef) -> Verdict {
    if !subject.is_daemon() || !observed.is_only_drained(subject) {
        return Ok(());
    }
    let may_be_stuck = observed.faults.iter().any(|fault| {
        use Fault::*;
        matches!(fault, DockerDown(_) | DockerHung(_) | DockerSlow(_) | Freeze(..) | Disk(..))
    });
    for other in observed.running.values() {
        let leans = needs(observed, other).contains(&subject.assignment.name) || (!other.is_daemon() && !may_be_stuck);
        ensure!(!leans, "{subject} is drained while {other} runs");
    }
    Ok(())
}

fn has_had_its_grace(observed: &Observed, at: Duration, subject: &ContainerRef) -> Verdict {
    let run = &observed.runs[subject.run()];
    let signalled_at = run.containers.get(&subject.index).and_then(|container| container.signalled_at);
    let is_overdue = signalled_at.is_some_and(|signalled_at| at >= signalled_at + subject.definition().grace());
    ensure!(
        is_overdue || observed.is_deaf_driver(subject) || (run.drained_by.is_some() && !subject.is_daemon()),
        "{subject} is killed before its time"
    );
    Ok(())
}

fn is_not_a_double(observed: &Observed, subject: &ContainerRef) -> Verdict {
    let earlier = observed.runs[subject.run()].containers.get(&subject.index);
    ensure!(earlier.is_none_or(|earlier| !earlier.has_started || earlier.may_rerun), "{subject} runs a second time");
    let name = &subject.assignment.name;
    let others =
        observed.running.values().filter(|other| other.assignment.name == *name && other.run() != subject.run());
    let hands_over = observed.daemons.get(name).is_some_and(Workload::overlaps)
        && others.clone().all(|other| other.assignment.task != subject.assignment.task);
    let replica = |of: &ContainerRef| of.assignment.workload_ref.as_ref().map(|workload_ref| workload_ref.replica);
    let (outdated, present): (Vec<_>, Vec<_>) = others.partition(|other| observed.runs[other.run()].is_unwanted);
    let has_twin = present
        .iter()
        .any(|other| replica(other) == replica(subject) && other.assignment.task == subject.assignment.task);
    let others: BTreeSet<_> = outdated.iter().chain(&present).map(|other| other.run()).collect();
    let fits = || {
        let most = observed.most[name] + u32::from(hands_over);
        others.len() < most.max(if outdated.is_empty() { 0 } else { observed.most_in_rollout[name] }) as usize
    };
    ensure!(subject.assignment.kind == Kind::Task || (!has_twin && fits()), "{subject} is one too many");
    Ok(())
}

/// Every container that mounts this folder stands for a database, whatever its name and its kind.
fn is_the_only_writer(observed: &Observed, subject: &ContainerRef) -> Verdict {
    match observed.running.values().find(|other| subject.writes_data() && other.writes_data()) {
        Some(other) => Err(format!("{subject} writes to {DATA} while {other} does")),
        None => Ok(()),
    }
}

fn fits(observed: &Observed, subject: &ContainerRef) -> Verdict {
    let all = || observed.running.values().map(|other| other.definition()).chain([subject.definition()]);
    let memory: u32 = all().filter_map(|container| container.memory).map(|memory| memory.0).sum();
    ensure!(memory <= MEMORY.0, "with {subject}, {memory} MiB are in use");
    let mut ports = BTreeSet::new();
    for port in all().flat_map(|container| &container.port_mappings).filter_map(|mapping| mapping.host_port) {
        ensure!(ports.insert(port), "with {subject}, port {port} has two holders");
    }
    Ok(())
}
