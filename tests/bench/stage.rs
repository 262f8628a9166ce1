//! What every contender shares: an image, a network, a scratch folder, and Docker's events as the clock.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bollard::Docker;
use bollard::query_parameters::EventsOptionsBuilder;
use futures::StreamExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::docker::{docker, inspect, labelled, try_docker};
use crate::{image, process};

pub const EXIT_CODE: i32 = 7;
const PATIENCE: Duration = Duration::from_secs(900);
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Daemon,
    Task,
    OneOff,
}

impl Role {
    pub fn command(self) -> [String; 3] {
        let script = match self {
            Role::OneOff => format!("exit {EXIT_CODE}"),
            Role::Daemon | Role::Task => "trap 'exit 0' TERM; sleep 86400 & wait".to_owned(),
        };
        ["sh".to_owned(), "-c".to_owned(), script]
    }
}

struct Event {
    at: SystemTime,
    action: String,
    role: Role,
}

pub struct Stage {
    pub runtime: Runtime,
    pub client: Docker,
    /// Of the network, and in a label of every container.
    pub name: String,
    folder: TempDir,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Stage {
    /// An internal network has no route out of the host.
    pub fn set(is_internal: bool) -> Stage {
        let (runtime, name) = (Runtime::new().unwrap(), format!("bench-{:08x}", fastrand::u32(..)));
        let client = runtime.block_on(async { Docker::connect_with_defaults()?.negotiate_version().await }).unwrap();
        let stage = Stage { runtime, client, name, folder: TempDir::new().unwrap(), events: Arc::default() };
        process::adopt_orphans();
        stage.runtime.spawn(async {
            tokio::signal::ctrl_c().await.unwrap();
            IS_INTERRUPTED.store(true, Ordering::Relaxed);
        });
        stage.listen();
        docker(&["network", "create", &format!("--internal={is_internal}"), &stage.name]);
        stage
    }

    fn listen(&self) {
        let filters = HashMap::from([("label", vec![self.label()]), ("type", vec!["container".to_owned()])]);
        let (options, events) = (EventsOptionsBuilder::new().filters(&filters).build(), self.events.clone());
        self.runtime.spawn(self.client.events(Some(options)).for_each(move |message| {
            let message = message.unwrap();
            let at = UNIX_EPOCH + Duration::from_nanos(message.time_nano.unwrap().unsigned_abs());
            let role = message.actor.unwrap().attributes.unwrap()["bench.role"].parse().unwrap();
            events.lock().unwrap().push(Event { at, action: message.action.unwrap(), role });
            std::future::ready(())
        }));
    }

    fn label(&self) -> String {
        format!("bench.run={}", self.name)
    }

    pub fn labels(&self, role: Role) -> Value {
        json!({"bench.run": self.name, "bench.role": role.to_string()})
    }

    /// The same labels as flags of Docker's command line, such as `--label`.
    pub fn label_flags(&self, flag: &str, role: Role) -> [String; 2] {
        [format!("{flag}={}", self.label()), format!("{flag}=bench.role={role}")]
    }

    pub fn new_folder(&self) -> PathBuf {
        TempDir::new_in(&self.folder).unwrap().keep()
    }

    /// Waits for the `nth` such event since a moment, and gives Docker's time for it.
    pub fn nth(&self, nth: u32, role: Role, action: &str, since: SystemTime) -> SystemTime {
        until(&format!("{action} {nth} of a {role}"), || {
            let events = self.events.lock().unwrap();
            let matches = events.iter().filter(|it| it.at >= since && it.role == role && it.action == action);
            let mut times: Vec<_> = matches.map(|event| event.at).collect();
            times.sort();
            times.get(nth as usize - 1).copied()
        })
    }

    pub fn running(&self, role: Role) -> Vec<String> {
        labelled(&["ps", "--no-trunc", "--filter", &format!("label=bench.role={role}")], &self.label())
    }

    /// Kills a container's process behind Docker's back, as `docker kill` would switch its restart policy off. Gives
    /// what Docker knew of it, and the time of its death.
    pub fn crash(&self, role: Role) -> (Value, SystemTime) {
        let (victim, since) = (inspect(&self.running(role)[0]), SystemTime::now());
        process::kill(victim["State"]["Pid"].as_u64().unwrap().try_into().unwrap());
        (victim, self.nth(1, role, "die", since))
    }

    pub fn clear(&self) {
        for _ in 0..50 {
            let ids = labelled(&["ps", "--all"], &self.label());
            if ids.is_empty() {
                return;
            }
            // A removal fails while another of the same container is under way.
            let ids: Vec<_> = ids.iter().map(String::as_str).collect();
            let _ = try_docker(&[&["rm", "--force", "--volumes"], &ids[..]].concat());
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.clear();
        let _ = try_docker(&["network", "rm", &self.name]);
        image::remove();
    }
}

/// Polls less often the longer it waits, so that the polling neither blurs a short time nor slows a long one.
pub fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        assert!(!IS_INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        if let Some(found) = found() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep((began.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

pub fn pause(span: Duration) {
    let began = Instant::now();
    until("time to pass", || (began.elapsed() >= span).then_some(()));
}
