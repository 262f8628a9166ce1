//! `run`: records a one-off task. It has one run and no slot, so nothing ever follows it.

use super::{Core, MountFacts, RunRecord};
use crate::base::clock::Now;
use crate::base::text::suggestion;
use crate::model::{Assignment, DesiredState, Kind, Readiness, RequestError, ResourceKind, RunTask, TaskId};
use crate::spec::{Name, Problem, Problems, Resources, Writes};

impl Core {
    pub fn run(
        &mut self,
        now: Now,
        RunTask { task, needs, volumes, token, attach, ecs_metadata }: RunTask,
        facts: &MountFacts,
    ) -> Result<TaskId, RequestError> {
        if let Some(earlier) = self.runs().find(|run| token.is_some() && run.token == token) {
            return Ok(earlier.assignment.run.task.clone());
        }
        let mut problems = task.check();
        problems.extend(needs.iter().filter_map(|need| self.unknown_need(need)));
        let absent = attach.iter().filter(|name| task.containers.iter().all(|container| container.name != **name));
        problems.extend(
            absent.map(|name| Problem::new("attach", format!("the task has no container {name}; leave it out"))),
        );
        let known = self.volume_records().filter(|it| !it.is_being_removed).map(|it| (&it.name, &*it.spec)).collect();
        problems.extend(task.check_bindings(&volumes, 1, Some(&known)));
        problems.extend(self.shared_volumes(facts).check(&task, None));
        Problems::none(problems)?;
        self.learn_paths(facts);
        if let Some(why) = self.doubled_writer(&Writes::of(&task, &volumes, &self.special_paths)) {
            return Err(RequestError::InUse(why));
        }
        let incapable = self.incapable(&task, None).map(|why| (ResourceKind::Capability, why));
        if let Some((lack, why)) = incapable.or_else(|| self.never_fits(&Resources::of(&task))) {
            return Err(RequestError::Unfit(lack, why));
        }
        if self.host.drain.is_some() {
            return Err(RequestError::Drained);
        }

        let volumes = self.bind(&task, &volumes).unwrap_or_default();
        let (id, name) = (self.new_task(), task.family.clone());
        let assignment = Assignment {
            run: id.clone(),
            kind: Kind::Task,
            name,
            task,
            readiness: Readiness::Healthy,
            workload_ref: None,
            driver: None,
            volumes,
            allocated: Default::default(),
            attach,
            port_address: Some(self.setting.port_address),
            desired: DesiredState::Wait,
        };
        let (needs, peers) = self.sort_needs(&needs);
        self.track(
            now,
            RunRecord { token, ecs_metadata, needs, peers, ..RunRecord::new(now, assignment, self.next_seq) },
            None,
        );
        Ok(id.task)
    }

    fn unknown_need(&self, need: &Name) -> Option<Problem> {
        if self.workloads.contains_key(need) {
            return None;
        }
        let fix = suggestion(need.as_str(), self.workloads.keys().map(Name::as_str));
        let fix = fix.as_deref().unwrap_or("apply its stack first");
        Some(Problem::new("needs", format!("there is no daemon, service or job named {need}; {fix}")))
    }
}
