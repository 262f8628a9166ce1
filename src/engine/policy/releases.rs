//! Finds the release that a user means, and says which releases are recent enough to keep their images.

use crate::base::text::{listed, suggestion};
use crate::engine::state::{RELEASES_KEPT, Release, State, WorkloadRecord};
use crate::model::{ReleaseNumber, ReleaseState, RequestError};
use crate::spec::{Name, Stack};

/// The images of this many of a stack's last successful releases are spared by the image collector.
const RELEASES_WITH_IMAGES: usize = 5;

/// The series of releases that a user means by a name, which is a stack's or that of a service of the ECS API.
pub fn series_named(state: &State, name: &Name) -> Result<Name, RequestError> {
    if name.as_str() == Stack::OF_ECS {
        let services = listed(state.workloads_of_stack(name).map(|service| &service.name));
        let message = format!("each service of the ECS API has releases of its own; name one of [{services}]");
        return Err(RequestError::NotFound(message));
    }
    let of_ecs = state.workload(name).map(WorkloadRecord::series).filter(Name::is_qualified);
    Ok(of_ecs.filter(|_| state.releases().latest(name).is_none()).unwrap_or_else(|| name.clone()))
}

/// The stack's latest release.
pub fn latest<'a>(state: &'a State, stack: &Name) -> Result<&'a Release, RequestError> {
    state.releases().latest(stack).ok_or_else(|| {
        let fix = match state.workloads().values().find(|workload| workload.name.local() == *stack) {
            Some(workload) => format!("{} is in stack {}", workload.label(), workload.stack),
            None => suggestion(stack.as_str(), state.workloads().values().map(|workload| workload.stack.as_str()))
                .unwrap_or_else(|| "`longshore status` shows what there is".to_owned()),
        };
        RequestError::NotFound(format!("there is no stack {stack}; {fix}"))
    })
}

pub fn find<'a>(state: &'a State, stack: &Name, number: ReleaseNumber) -> Result<&'a Release, RequestError> {
    let latest = latest(state, stack)?.number;
    state.releases().get(stack, number).ok_or_else(|| {
        let problem = match (ReleaseNumber::FIRST..latest).contains(&number) {
            true => {
                format!("release {number} of stack {stack} is no longer kept, as only the last {RELEASES_KEPT} are")
            }
            false => format!("stack {stack} has no release {number}, and its latest is {latest}"),
        };
        RequestError::NotFound(format!("{problem}; `longshore history {stack}` shows what there is"))
    })
}

/// The release that a rollback goes to by default: the last one before the latest that has succeeded, or else the last
/// that is not known to have failed.
pub fn previous<'a>(state: &'a State, stack: &Name) -> Result<&'a Release, RequestError> {
    latest(state, stack)?;
    let last_in = |wanted| state.releases().of_stack(stack).rev().skip(1).find(|release| release.state == wanted);
    last_in(ReleaseState::Succeeded).or_else(|| last_in(ReleaseState::Superseded)).ok_or_else(|| {
        RequestError::NotFound(format!(
            "stack {stack} has no earlier release that worked; see `longshore history {stack}`, and choose one \
             with --to"
        ))
    })
}

/// The releases whose images are kept, so that a rollback to one of them needs no registry. One that replaced no task,
/// as a change of a count does not, uses the images of the one before, and so does not count.
pub fn recent<'a>(state: &'a State, stack: &Name) -> Vec<&'a Release> {
    let mut recent = Vec::new();
    let mut successes = 0;
    for release in state.releases().of_stack(stack).rev() {
        if successes == RELEASES_WITH_IMAGES {
            break;
        }
        let has_succeeded = release.state == ReleaseState::Succeeded;
        if has_succeeded || recent.len() < RELEASES_WITH_IMAGES {
            recent.push(release);
        }
        successes +=
            usize::from(has_succeeded && release.members.values().any(|member| member.since == release.number));
    }
    recent
}
