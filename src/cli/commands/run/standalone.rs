//! The throwaway agent of `run`. It has a state directory of its own, and leaves nothing behind. If it is killed, the
//! next one clears up after it.

use std::collections::BTreeSet;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io};

use tracing::level_filters::LevelFilter;

use crate::adapters::docker::{Connection, Docker};
use crate::adapters::linux::{Linux, LinuxSandbox, Plugins, StateDir};
use crate::agent::{Agent, WithoutDocker};
use crate::cli::failure::{Exit, Outcome};
use crate::cli::log;
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::{HostCapabilities, Kind};
use crate::ports::sandbox::Sandbox;
use crate::spec::{Bindings, Capability, Config, Cpu, Memory, Mode, TaskDefinition, Update, Writes, second_writer};

const PREFIX: &str = "longshore-standalone-";
/// A call that the agent had sent may still be making something, and Docker refuses to remove what is in use.
const PURGE_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// `usual` lends its folders of secrets and of images.
pub async fn with_agent<T>(
    usual: &StateDir,
    mut config: Config,
    task: &TaskDefinition,
    work: impl AsyncFnOnce(&Client) -> Outcome<T>,
) -> Outcome<T> {
    config = config.without_listeners();
    config.metadata.listen = None;
    // It has one task, so there is no room to keep for another.
    config.cpu.get_or_insert(Cpu(u32::MAX));
    config.memory.get_or_insert(Memory(u32::MAX));
    config.secrets.dir.get_or_insert_with(|| usual.path().join("secrets"));
    config.images.dir.get_or_insert_with(|| usual.path().join("images"));
    let has_limits = task.containers.len() > 1 && (task.cpu.is_some() || task.memory.is_some());
    let wanted = [
        (Capability::Cgroups, has_limits),
        (Capability::Cni, config.cni.list.is_some()),
        (Capability::Interfaces, !task.interfaces.is_empty()),
        (Capability::Gpus, task.containers.iter().any(|container| container.linux.gpus.is_some())),
        (Capability::Mounts, false),
    ];
    // Looking takes time, and the lack of what the task does not use is no news.
    config
        .capabilities
        .extend(wanted.into_iter().filter(|(_, is_wanted)| !is_wanted).map(|(name, _)| (name, Mode::Off)));
    let _log = log::to_stderr(log::Format::Text, LevelFilter::WARN)?;
    clear_abandoned(&config).await;
    refuse_second_writer(task).await?;

    let dir = StateDir::new(Some(env::temp_dir().join(format!("{PREFIX}{:016x}", fastrand::u64(..)))));
    fs::DirBuilder::new()
        .mode(0o700)
        .create(dir.path())
        .map_err(|error| Exit::Failed.because(format!("cannot make {:?}: {error}; set TMPDIR", dir.path())))?;
    let mut agent =
        Agent::start(&dir, &config, WithoutDocker::Fail).await.inspect_err(|_| drop(fs::remove_dir_all(dir.path())))?;
    let lacking =
        agent.warnings.iter().filter(|it| [Capability::Cgroups, Capability::Cni].map(<&str>::from).contains(&it.check));
    lacking.for_each(|finding| output::tell(format!("warning: {}: {}", finding.check, finding.message)));
    agent.listen().await;
    let outcome = work(&Client::new(dir.path())).await;
    agent.engine.kill();
    agent.failure().await;
    clear(&dir, &config).await;
    outcome
}

/// The host's own agent would refuse this too, but it may be away while its containers run.
async fn refuse_second_writer(task: &TaskDefinition) -> Outcome {
    let (unbound, mut special) = (Bindings::new(), BTreeSet::new());
    for path in task.host_paths() {
        special.extend(Linux::is_special_file(Path::new(path)).await.then(|| path.clone()));
    }
    let ours = Writes::of(task, &unbound, &special);
    if ours.first().is_none() {
        return Ok(());
    }
    // Without Docker, the agent's start fails and says why.
    let running = Connection::from_environment().running_orders().await.unwrap_or_default();
    for order in running.iter().filter(|order| matches!(order.kind, Kind::Daemon | Kind::Service)) {
        let has_replicas =
            running.iter().any(|it| it.name == order.name && it.workload_ref.as_ref().is_some_and(|it| it.replica > 0));
        let shares = has_replicas || order.workload_ref.as_ref().is_some_and(|origin| origin.update == Update::Overlap);
        if let Some(data) = ours.doubled_with(&Writes::of(&order.task, &order.bindings(), &special)).filter(|_| !shares)
        {
            return Err(Exit::Failed.because(second_writer(&format!("{} {}", order.kind, order.name), data)));
        }
    }
    Ok(())
}

async fn clear_abandoned(config: &Config) {
    for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw());
        let dir = StateDir::new(Some(entry.path()));
        // An agent takes the lock before it writes its id.
        if is_ours
            && matches!(dir.host_id(), Ok(Some(_)))
            && let Some(_lock) = dir.lock_if_free()
        {
            clear(&dir, config).await;
        }
    }
}

async fn clear(dir: &StateDir, config: &Config) {
    let mut pauses = PURGE_PAUSES.into_iter();
    while let Err(error) = purge(dir, config).await {
        match pauses.next() {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return output::tell(format!("warning: cannot clear up ({error}); the next standalone run will")),
        }
    }
    let _ = fs::remove_dir_all(dir.path());
}

async fn purge(dir: &StateDir, config: &Config) -> io::Result<()> {
    let Some(host) = dir.host_id()? else { return Ok(()) };
    let kernel = LinuxSandbox::new(&host, dir.path(), HostCapabilities::default(), Plugins::new(&config.cni), None);
    Docker::new(Connection::from_environment(), host, dir.path(), config).purge().await.map_err(io::Error::other)?;
    for run in kernel.holders() {
        kernel.release(&run).await?;
    }
    Ok(())
}
