//! `run`: records a one-off task. It has one run and no slot, so nothing ever follows it.

use super::{Core, MountFacts, Run};
use crate::base::clock::Now;
use crate::base::text::suggestion;
use crate::model::{Kind, Lack, Order, Readiness, Refusal, RunTask, TaskId, Want};
use crate::spec::{Name, Problem, Problems, Room, Writes};

impl Core {
    pub fn run(
        &mut self,
        now: Now,
        RunTask { task, needs, volumes, token, attach, provenance }: RunTask,
        facts: &MountFacts,
    ) -> Result<TaskId, Refusal> {
        if let Some(earlier) = self.runs().find(|run| token.is_some() && run.token == token) {
            return Ok(earlier.order.run.task.clone());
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
            return Err(Refusal::InUse(why));
        }
        let incapable = self.incapable(&task, None).map(|why| (Lack::Capability, why));
        if let Some((lack, why)) = incapable.or_else(|| self.never_fits(&Room::of(&task))) {
            return Err(Refusal::Unfit(lack, why));
        }
        if self.host.drain.is_some() {
            return Err(Refusal::Drained);
        }

        let volumes = self.bind(&task, &volumes).unwrap_or_default();
        let (id, name) = (self.new_task(), task.family.clone());
        let order = Order {
            run: id.clone(),
            kind: Kind::Task,
            name,
            task,
            readiness: Readiness::Healthy,
            origin: None,
            driver: None,
            volumes,
            grant: Default::default(),
            attach,
            port_address: Some(self.setting.port_address),
            want: Want::Wait,
        };
        let (needs, peers) = self.sort_needs(&needs);
        self.track(now, Run { token, provenance, needs, peers, ..Run::new(now, order, self.next_seq) }, None);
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
