//! Runs the throwaway agent of `run`. That agent has a state directory of its own, and leaves nothing behind. If it is
//! killed, the next one cleans up after it.

use std::collections::BTreeSet;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io};

use backon::{ExponentialBuilder, Retryable};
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
use crate::spec::{
    Bindings, Capability, Config, Cpu, Memory, Mode, TaskDefinition, Update, WritableMounts, second_writer_message,
};

const DIR_PREFIX: &str = "longshore-standalone-";
/// A purge is retried, because a call that the agent had sent may still be creating something, and Docker refuses to
/// remove what is in use. The delays are 0.5 s and 2 s.
const PURGE_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_factor(4.0).with_max_times(2);

/// Starts an agent for `task`, calls `work` with a client of that agent, and then removes all that the agent made.
pub async fn with_agent<T>(
    host_dir: &StateDir,
    config: Config,
    task: &TaskDefinition,
    work: impl AsyncFnOnce(&Client) -> Outcome<T>,
) -> Outcome<T> {
    let config = adapt_config(config, host_dir, task);
    let _log = log::to_stderr(log::Format::Text, LevelFilter::WARN)?;
    clean_up_abandoned(&config).await;
    refuse_second_writer(task).await?;

    let dir = StateDir::new(Some(env::temp_dir().join(format!("{DIR_PREFIX}{:016x}", fastrand::u64(..)))));
    fs::DirBuilder::new()
        .mode(0o700)
        .create(dir.path())
        .map_err(|error| Exit::Failed.because(format!("cannot make {:?}: {error}; set TMPDIR", dir.path())))?;
    let mut agent = match Agent::start(&dir, &config, WithoutDocker::Fail).await {
        Ok(agent) => agent,
        Err(error) => {
            let _ = fs::remove_dir_all(dir.path());
            return Err(error.into());
        }
    };
    // A task runs without these two capabilities, but not as its definition says.
    let degrading = [Capability::Cgroups, Capability::Cni].map(<&str>::from);
    for finding in agent.warnings.iter().filter(|finding| degrading.contains(&finding.check)) {
        output::eprint(format!("warning: {}: {}", finding.check, finding.message));
    }
    agent.listen().await;
    let outcome = work(&Client::new(dir.path())).await;
    agent.engine.kill();
    agent.failure().await;
    clean_up(&dir, &config).await;
    outcome
}

/// Adapts the configuration to an agent with one task. The folders of secrets and of images stay those of `host_dir`.
fn adapt_config(config: Config, host_dir: &StateDir, task: &TaskDefinition) -> Config {
    let mut config = config.without_listeners();
    config.metadata.listen = None;
    // There is no other task to keep resources for.
    config.cpu.get_or_insert(Cpu(u32::MAX));
    config.memory.get_or_insert(Memory(u32::MAX));
    config.secrets.dir.get_or_insert_with(|| host_dir.path().join("secrets"));
    config.images.dir.get_or_insert_with(|| host_dir.path().join("images"));
    let has_shared_limits = task.containers.len() > 1 && (task.cpu.is_some() || task.memory.is_some());
    let uses = [
        (Capability::Cgroups, has_shared_limits),
        (Capability::Cni, config.cni.list.is_some()),
        (Capability::Interfaces, !task.interfaces.is_empty()),
        (Capability::Gpus, task.containers.iter().any(|container| container.linux.gpus.is_some())),
        (Capability::Mounts, false),
        (Capability::Ingress, false),
    ];
    // Detecting a capability takes time, and one that the task does not use needs no warning.
    for (capability, is_used) in uses {
        if !is_used {
            config.capabilities.insert(capability, Mode::Off);
        }
    }
    config
}

/// Fails if the task writes to data that a running daemon or service must be alone in writing to.
///
/// The host's own agent would refuse this too, but that agent may be down while its containers run.
async fn refuse_second_writer(task: &TaskDefinition) -> Outcome {
    let mut special_files = BTreeSet::new();
    for path in task.host_paths() {
        if Linux::is_special_file(Path::new(path)).await {
            special_files.insert(path.clone());
        }
    }
    let no_bindings = Bindings::new();
    let ours = WritableMounts::of(task, &no_bindings, &special_files);
    if ours.first().is_none() {
        return Ok(());
    }
    // An error is ignored, because without Docker the agent's start fails and says why.
    let running = Connection::from_environment().running_assignments().await.unwrap_or_default();
    for other in running.iter().filter(|other| matches!(other.kind, Kind::Daemon | Kind::Service)) {
        let has_replicas = running.iter().any(|replica| {
            replica.name == other.name && replica.workload_ref.as_ref().is_some_and(|workload| workload.replica > 0)
        });
        let overlaps = other.workload_ref.as_ref().is_some_and(|workload| workload.update == Update::Overlap);
        // Such a workload has several writers of its own, so its data can be shared.
        if has_replicas || overlaps {
            continue;
        }
        if let Some(data) =
            ours.same_program_conflict(&WritableMounts::of(&other.task, &other.bindings(), &special_files))
        {
            return Err(Exit::Failed.because(second_writer_message(&format!("{} {}", other.kind, other.name), data)));
        }
    }
    Ok(())
}

/// Cleans up after this user's throwaway agents that were killed.
async fn clean_up_abandoned(config: &Config) {
    for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(DIR_PREFIX)
            && entry
                .metadata()
                .is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw());
        let dir = StateDir::new(Some(entry.path()));
        // An agent takes the lock before it writes its host id, so an id with a free lock means that the agent is dead.
        if is_ours
            && matches!(dir.host_id(), Ok(Some(_)))
            && let Some(_lock) = dir.lock_if_free()
        {
            clean_up(&dir, config).await;
        }
    }
}

/// Removes an agent's containers and sandboxes, and then its directory. After a failure, the directory stays.
async fn clean_up(dir: &StateDir, config: &Config) {
    match (|| purge(dir, config)).retry(PURGE_BACKOFF).await {
        Ok(()) => {
            let _ = fs::remove_dir_all(dir.path());
        }
        Err(error) => output::eprint(format!("warning: cannot clear up ({error}); the next standalone run will")),
    }
}

async fn purge(dir: &StateDir, config: &Config) -> io::Result<()> {
    let Some(host) = dir.host_id()? else { return Ok(()) };
    let sandbox = LinuxSandbox::new(&host, dir.path(), HostCapabilities::default(), Plugins::new(&config.cni), None);
    Docker::new(Connection::from_environment(), host, dir.path(), config, Default::default())
        .purge()
        .await
        .map_err(io::Error::other)?;
    for run in sandbox.list_runs() {
        sandbox.release(&run).await?;
    }
    Ok(())
}
