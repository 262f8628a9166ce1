//! A running agent on the simulated Docker, for unit tests in other modules.
//!
//! ```ignore
//! #[tokio::test(start_paused = true)]
//! async fn a_service_outlives_its_agent() {
//!     let mut host = TestHost::start().await;
//!     host.apply(stack([], [service(task("web", [Program::server(10).container("app")]), 2)])).await;
//!     host.wait_until_ready().await;
//!     host.restart_agent().await;
//!     assert_eq!(host.running(), ["web", "web"]);
//! }
//! ```
//!
//! Time must be paused, so that `tokio::time::sleep` and every back-off pass at once. Call a router directly and not
//! through a socket, because paused time jumps ahead while a task waits for real I/O.
//!
//! # How a container behaves
//!
//! A container from a plain task definition, with any image and command, starts, prints `up`, passes its health check,
//! listens on its mapped ports, and exits with 0 soon after SIGTERM. Every secret has the value [`FETCHED_SECRET`],
//! until [`Fault::ChangeSecret`] changes the one named `key`.
//!
//! | To have a container that | Do this |
//! |---|---|
//! | exits by itself, is slow to be healthy, or ignores SIGTERM | Use [`Program::container`], or put a [`Program`] as JSON in the variable `PROGRAM`. |
//! | exits now | Call [`TestHost::exit`]. |
//! | turns unhealthy | Give it a health check, and inject [`Fault::Sicken`]. |
//! | cannot be pulled | Put `absent` in the name of its image. |
//! | cannot start | Give it the entry point `/absent`. |
//!
//! A container with the `fluentd` log driver starts only while a daemon named `logs` serves.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

pub use super::fault::{Crash, DiskSpace, Fault};
use super::journal::Entry;
pub use super::program::{ContainerBuilder, FETCHED_SECRET, Program, daemon, name, service, stack, task};
use super::script::Goal;
use super::world::ports::FaultPorts;
use super::world::{HOST_ID, World};
use crate::engine::{EngineHandle, Options};
use crate::model::{Apply, Assignment, Capacity, Snapshot};
use crate::ports::Ports;
use crate::spec::{Config, Cpu, Memory, Stack};

/// How much simulated time a wait may take before the test fails.
const WAIT_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A simulated host with one agent. Nothing restarts a dead agent but [`TestHost::restart_agent`].
pub struct TestHost {
    /// The engine of the present agent. A restart replaces it.
    pub engine: EngineHandle,
    /// The ports of the present agent. Calls on those of a dead agent never return.
    pub ports: Ports,
    config: Config,
    world: World,
}

impl TestHost {
    /// Starts an agent with the default settings, on a host with 4 CPUs and 8 GiB of memory.
    pub async fn start() -> TestHost {
        TestHost::start_with(Config::default(), Capacity { cpu: Cpu(4 * Cpu::CORE.0), memory: Memory(8_192), gpus: 0 })
            .await
    }

    pub async fn start_with(config: Config, capacity: Capacity) -> TestHost {
        TestHost::seeded(1, config, capacity).await
    }

    /// Hosts with different seeds have different timings, and different ids for their tasks.
    pub async fn seeded(seed: u64, config: Config, capacity: Capacity) -> TestHost {
        let world = World::new(seed);
        world.state().capacity = capacity;
        let (engine, ports) = start_agent(&world, &config).await;
        TestHost { engine, ports, config, world }
    }

    /// Restarts the agent on a host that has the capability `ingress`.
    pub async fn turn_on_ingress(&mut self) {
        self.world.state().ingress.is_on = true;
        self.restart_agent().await;
    }

    /// Has the CSI driver know a volume with this id, as one that was made elsewhere.
    pub fn add_csi_volume(&self, id: &str) {
        self.world.state().csi.add_volume(id);
    }

    /// Kills the agent as SIGKILL does. The store and the containers stay.
    pub fn kill_agent(&self) {
        self.world.change(|state| state.kill_agent());
        self.engine.kill();
    }

    /// Kills the agent if it is alive, and starts another on the same store and containers.
    pub async fn restart_agent(&mut self) {
        self.kill_agent();
        (self.engine, self.ports) = start_agent(&self.world, &self.config).await;
    }

    /// Crashes the agent at a later effect, which is a commit or a call on Docker. With `skipped` 0, it is the next.
    pub fn crash_after(&self, skipped: u32, crash: Crash) {
        let mut state = self.world.state();
        let effect = state.effects + skipped;
        state.pending_crashes.push((effect, crash));
    }

    /// Begins a fault, and returns at once. A fault with a duration heals by itself.
    pub async fn inject(&self, fault: Fault) {
        let world = self.world.clone();
        tokio::spawn(async move { fault.inject(&world).await });
        tokio::task::yield_now().await;
    }

    /// Makes every running container of this workload or task family exit with `code`.
    pub fn exit(&self, name: &str, code: i32) {
        self.world.change(|state| {
            let containers = state.docker.running().filter(|(_, it)| it.info.assignment.name.as_str() == name);
            for id in containers.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
                state.exit(&id, code);
            }
        });
    }

    /// Builds every image again under its old name, and prunes the old ones that no container has.
    pub fn move_tags(&self) {
        super::client::move_tags(&self.world);
    }

    /// The workload or task family of each container that Docker runs, sorted, without pause containers.
    pub fn running(&self) -> Vec<String> {
        let state = self.world.state();
        let containers = state.docker.running().filter(|(_, it)| !it.info.is_pause());
        let mut names: Vec<_> = containers.map(|(_, it)| it.info.assignment.name.to_string()).collect();
        names.sort();
        names
    }

    /// The assignment of each container that Docker runs, without pause containers.
    pub fn assignments(&self) -> Vec<Assignment> {
        let state = self.world.state();
        let containers = state.docker.running().filter(|(_, it)| !it.info.is_pause());
        containers.map(|(_, it)| Assignment::clone(&it.info.assignment)).collect()
    }

    /// Cuts the power. The host runs nothing until [`TestHost::restart_agent`].
    pub fn power_off(&self) {
        self.world.change(|state| state.lose_power());
        self.engine.kill();
    }

    /// The keys that each commit so far has written or deleted, oldest commit first.
    pub fn commits(&self) -> Vec<Vec<String>> {
        let mut commits = Vec::new();
        for line in &self.world.state().journal {
            if let Entry::Committed(writes, _) = &line.entry {
                commits.push(writes.iter().map(|write| write.key.clone()).collect());
            }
        }
        commits
    }

    /// Applies a stack with `--prune`, and panics if the engine refuses it.
    pub async fn apply(&self, stack: Stack) {
        let request = Apply { stacks: vec![stack], prune: true, ..Apply::default() };
        self.engine.apply(request).await.expect("the engine accepts the stack");
    }

    /// Waits for a status that meets `condition`, and panics after ten simulated minutes.
    pub async fn wait_until(&self, condition: impl Fn(&Snapshot) -> bool) -> Arc<Snapshot> {
        let met = timeout(WAIT_TIMEOUT, async {
            while !condition(&self.engine.snapshot()) {
                sleep(POLL_INTERVAL).await;
            }
        });
        assert!(met.await.is_ok(), "the condition was never met: {:#?}", self.engine.snapshot().tasks);
        self.engine.snapshot()
    }

    /// Waits until every daemon and service is ready, or a job has failed.
    pub async fn wait_until_ready(&self) -> Arc<Snapshot> {
        self.wait_until(|snapshot| Goal::Ready.is_met(snapshot)).await
    }
}

async fn start_agent(world: &World, config: &Config) -> (EngineHandle, Ports) {
    let ports = FaultPorts::begin(world).expect("the store opens");
    let started = EngineHandle::start(ports.clone(), HOST_ID.into(), Options::of(config)).await;
    let (engine, _) = started.expect("the engine starts");
    // When a fault kills the agent, its open requests must fail and not hang.
    let (world, doomed) = (world.clone(), engine.clone());
    let agent_number = world.state().agent_number;
    tokio::spawn(async move {
        world.wait_until(|state| state.agent_number != agent_number).await;
        doomed.kill();
    });
    (engine, ports)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RequestError;
    use crate::ports::secrets::Secret;
    use crate::spec::{AwsService, ContainerDefinition, SecretRef};

    fn shop() -> Stack {
        let plain = ContainerDefinition::new(name("app"), "nginx:1".parse().unwrap())
            .with(|app| app.entry_point = vec!["nginx".to_owned()])
            .memory(2_000);
        let stats = Program::server(10).container("main").health_check(Duration::from_secs(1));
        stack([daemon(task("stats", [stats]), &[])], [service(task("web", [plain]), 2)])
    }

    #[tokio::test(start_paused = true)]
    async fn a_plain_definition_runs_and_outlives_the_agent() {
        let mut host = TestHost::start().await;
        host.apply(shop()).await;
        host.wait_until_ready().await;
        host.restart_agent().await;
        host.wait_until_ready().await;
        assert_eq!(host.running(), ["stats", "web", "web"]);
        assert!(host.commits().concat().contains(&"workload/web".to_owned()));

        let reference: SecretRef = "key".parse().unwrap();
        let secrets = host.ports.secrets.fetch_each(&[&reference], AwsService::Ssm).await.unwrap();
        assert!(matches!(&secrets[..], [Secret::Exact(value)] if value == FETCHED_SECRET.as_bytes()));
    }

    #[tokio::test(start_paused = true)]
    async fn exits_and_failed_health_checks_reach_the_status() {
        let host = TestHost::start().await;
        host.apply(shop()).await;
        host.wait_until_ready().await;
        host.exit("web", 3);
        host.wait_until(|status| status.tasks.iter().any(|task| task.exit_code == Some(3))).await;
        host.inject(Fault::Sicken(Some("stats"))).await;
        host.wait_until(|status| status.tasks.iter().any(|task| task.name == name("stats") && !task.ready)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_fails_when_the_disk_is_full_or_the_agent_dies() {
        let host = TestHost::start().await;
        let request = || Apply { stacks: vec![shop()], ..Apply::default() };
        host.inject(Fault::Disk(DiskSpace::None, Duration::from_secs(1))).await;
        assert!(matches!(host.engine.apply(request()).await, Err(RequestError::Store(_))));
        sleep(Duration::from_secs(5)).await;
        host.crash_after(0, Crash::KillBefore);
        assert!(matches!(host.engine.apply(request()).await, Err(RequestError::Gone)));
    }
}
