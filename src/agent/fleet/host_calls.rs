//! What a manager asks of one host beyond that host's own API: images, the ECS API's tasks, and ACME's challenges.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::agent::certificates::Answerer;
use crate::model::{Annotation, RequestError, RunId, RunTask};
use crate::ports::Ports;
use crate::ports::runtime::RuntimeError;
use crate::ports::secrets::{Login, read_login};
use crate::server::ecs::backend::{Backend, Destination, OneHost, Topic};
use crate::spec::{ContainerDefinition, Image, PinnedImage};

/// The names of images, each with the platform that its container asks for.
pub type WantedImages = Vec<(Image, Option<String>)>;

/// This has no `Debug`, so that no message can print a login.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HostCall {
    /// Gives what each name stands for on the host, if anything.
    FindImages(WantedImages),
    /// Pulls the container's image, and gives it. Without a login from the fleet's secrets, the host reads its own.
    PullImage(Box<ContainerDefinition>, Option<Login>),
    Runs(Option<Vec<RunId>>),
    Events(Topic),
    Run(Box<RunTask>),
    StopRun(RunId, String),
    Annotate(Annotation),
    Protect(Vec<RunId>, Option<Duration>),
    AnswerChallenge {
        host: String,
        token: String,
        text: String,
    },
}

impl HostCall {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(match self {
            HostCall::PullImage(..) => 3_600,
            HostCall::Runs(_) | HostCall::Events(_) => 3,
            _ => 30,
        })
    }
}

/// The host's side of these calls.
#[derive(Clone)]
pub struct Callee {
    pub host: OneHost,
    pub ports: Ports,
    pub answerer: Answerer,
}

fn docker(error: RuntimeError) -> RequestError {
    RequestError::Docker(error.to_string())
}

impl Callee {
    pub async fn answer(&self, call: HostCall) -> Result<Value, RequestError> {
        let host = &self.host;
        Ok(match call {
            HostCall::FindImages(names) => json!(self.find_images(names).await?),
            HostCall::PullImage(container, login) => json!(self.pull_image(&container, login).await?),
            HostCall::Runs(ids) => json!(host.runs(ids).await?),
            HostCall::Events(topic) => json!(host.events(topic).await?),
            HostCall::Run(task) => json!(host.run(*task, Destination::default()).await?),
            HostCall::StopRun(run, reason) => json!(host.stop_run(run, reason).await?),
            HostCall::Annotate(annotation) => json!(host.annotate(annotation).await?),
            HostCall::Protect(runs, period) => json!(host.protect(runs, period).await?),
            HostCall::AnswerChallenge { host, token, text } => {
                json!(self.answerer.answer(&host, &token, &text).await.map_err(RequestError::Unreachable)?)
            }
        })
    }

    pub async fn find_images(&self, names: WantedImages) -> Result<BTreeMap<Image, PinnedImage>, RequestError> {
        let mut found = BTreeMap::new();
        for (name, platform) in names {
            let image = self.ports.runtime.find_image(&name, platform.as_deref()).await.map_err(docker)?;
            found.extend(image.map(|image| (name, image)));
        }
        Ok(found)
    }

    async fn pull_image(
        &self,
        container: &ContainerDefinition,
        mut login: Option<Login>,
    ) -> Result<PinnedImage, RequestError> {
        if let Some(reference) = container.secrets.registry_login.as_ref().filter(|_| login.is_none()) {
            let own = read_login(&*self.ports.secrets, reference).await;
            login = Some(own.map_err(|error| RequestError::Docker(error.to_string()))?);
        }
        self.ports.runtime.pull_image(container, login).await.map_err(docker)?;
        let found = self.ports.runtime.find_image(&container.image, None).await.map_err(docker)?;
        found.ok_or_else(|| RequestError::Docker("it is not there, and the pull policy is never".to_owned()))
    }
}
