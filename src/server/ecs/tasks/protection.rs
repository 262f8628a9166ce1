//! The operations on scale-in protection, which keeps a service's task from being scaled away or replaced.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::{Kind, RunId, RunView, State};
use crate::server::ecs::batch::{Batch, Failure, check_count};
use crate::server::ecs::error::{Result, invalid};
use crate::server::ecs::shapes::Time;
use crate::server::ecs::{Ecs, resource_id};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GetProtectionRequest {
    #[serde(default)]
    tasks: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UpdateProtectionRequest {
    tasks: Vec<String>,
    protection_enabled: bool,
    expires_in_minutes: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProtectedTask {
    task_arn: String,
    protection_enabled: bool,
    expiration_date: Option<Time>,
}

fn can_be_protected(run: &RunView) -> bool {
    run.assignment.kind == Kind::Service && run.status.stop_reason.is_none() && run.status.state != State::Pending
}

impl Ecs {
    pub async fn get_protection(
        &self,
        GetProtectionRequest { tasks }: GetProtectionRequest,
    ) -> Result<Batch<ProtectedTask>> {
        check_count(100, "tasks", &tasks)?;
        let mut batch = Batch::new("protectedTasks");
        for reference in &tasks {
            let run = self.find_task(reference).await?;
            if let Some(run) = run.as_ref().filter(|run| !can_be_protected(run)) {
                let detail = Some("only a running task of a REPLICA service can be protected".to_owned());
                batch.failures.push(Failure {
                    arn: self.cluster.task(&run.assignment.run),
                    reason: "TASK_NOT_VALID",
                    detail,
                });
                continue;
            }
            let protection = run.map(|run| ProtectedTask {
                task_arn: self.cluster.task(&run.assignment.run),
                protection_enabled: run.protected_until.is_some(),
                expiration_date: run.protected_until.map(Time),
            });
            batch.add(reference, protection, |id| self.cluster.member("task", id));
        }
        Ok(batch)
    }

    pub async fn update_protection(&self, request: UpdateProtectionRequest) -> Result<Batch<ProtectedTask>> {
        let UpdateProtectionRequest { tasks, protection_enabled, expires_in_minutes } = request;
        check_count(10, "tasks", &tasks)?;
        let minutes @ 1..=2_880 = expires_in_minutes.unwrap_or(120) else {
            return invalid("expiresInMinutes: give between 1 and 2880");
        };
        let mut batch = self.get_protection(GetProtectionRequest { tasks }).await?;
        let runs = batch.results.iter().filter_map(|task| RunId::from_long(resource_id(&task.task_arn)));
        let period = protection_enabled.then(|| Duration::from_secs(minutes * 60));
        self.backend.protect(runs.collect(), period).await?;
        // A task whose protection ends may be stopping already, so the answer is not read back.
        let expiration_date = period.map(|period| Time(Timestamp(self.backend.now().0 + period)));
        for task in &mut batch.results {
            (task.protection_enabled, task.expiration_date) = (protection_enabled, expiration_date);
        }
        Ok(batch)
    }
}
