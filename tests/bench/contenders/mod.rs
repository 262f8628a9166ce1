//! Those that do the work, each through its own commands.

mod bare;
mod compose;
mod longshore;
mod nomad;
mod swarm;

use std::process::Command;
use std::time::SystemTime;

use serde_json::Value;

pub use self::longshore::Longshore;
use crate::stage::{Role, Stage};

/// A method may return before its work is done, unless it says otherwise: Docker's events tell when it is.
pub trait Contender {
    fn start_daemon(&mut self);

    /// Returns with the task's exit code.
    fn run_one_off(&mut self) -> Option<i32>;

    /// How many of the `wanted` deaths of the daemon in a row are worth timing.
    fn revivals(&self, wanted: usize) -> usize {
        wanted
    }

    /// Gives the time of its death.
    fn crash_daemon(&mut self, stage: &Stage) -> SystemTime {
        stage.crash(Role::Daemon).1
    }

    fn start_tasks(&mut self, count: u32);

    /// Returns when it has nothing left to do about the tasks.
    fn settle(&mut self) {}

    /// Those that it keeps on a host.
    fn processes(&self) -> Vec<u32> {
        Vec::new()
    }

    /// The processes of the containers that it runs for itself.
    fn own_daemons(&self) -> Option<Vec<u32>> {
        None
    }

    /// Returns when its command has listed the tasks.
    fn list(&mut self);

    fn agent(&mut self) -> Option<&mut dyn Agent> {
        None
    }

    fn drain(&mut self);

    /// Whether `drain` returns only when the drain is over.
    fn awaits_drain(&self) -> bool {
        true
    }
}

pub trait Agent {
    fn kill(&mut self);

    /// Starts it again, and returns when it says that this container has exited and the others run.
    fn recover(&mut self, victim: &Value);
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Settings {
    Default,
    Tuned,
}

type Enter = dyn Fn(&Stage) -> Box<dyn Contender + '_> + Sync;

pub struct Entry {
    pub name: String,
    pub enter: Box<Enter>,
}

impl Entry {
    fn new(name: String, enter: impl Fn(&Stage) -> Box<dyn Contender + '_> + Sync + 'static) -> Entry {
        Entry { name, enter: Box::new(enter) }
    }
}

pub fn entries(tasks: u32) -> Vec<Entry> {
    let both = [Settings::Default, Settings::Tuned];
    let mut entries: Vec<_> =
        both.map(|how| Entry::new(format!("Longshore, {how}"), move |on| Box::new(Longshore::new(on, how)))).into();
    for width in [4, 16].into_iter().filter(|width| *width < tasks).chain([tasks]) {
        entries.push(Entry::new(format!("Docker, {width} at once"), move |on| Box::new(bare::Bare::new(on, width))));
    }
    if is_there("nomad") {
        let enter = |how| Entry::new(format!("Nomad, {how}"), move |on| Box::new(nomad::Nomad::new(on, how)));
        entries.extend(both.map(enter));
    }
    if is_there("docker-compose") {
        let enter = |how| Entry::new(format!("Compose, {how}"), move |on| Box::new(compose::Compose::new(on, how)));
        entries.extend(both.map(enter));
    }
    let enter = |how| Entry::new(format!("Swarm, {how}"), move |on| Box::new(swarm::Swarm::new(on, how)));
    entries.extend(both.map(enter));
    entries
}

/// Also tells which version it is, or why it is left out.
fn is_there(program: &str) -> bool {
    let Ok(output) = Command::new(program).arg("--version").env("CHECKPOINT_DISABLE", "1").output() else {
        eprintln!("{program} is not on the PATH, and is skipped");
        return false;
    };
    let said = String::from_utf8_lossy(&output.stdout);
    let version = said.lines().next().unwrap_or(program);
    // Some distributions still ship Compose 1, which is another program and reads the file otherwise.
    let is_obsolete = version.starts_with("docker-compose version 1.");
    eprintln!("{version}{}", if is_obsolete { ": skipped; put Compose 2 or later first on the PATH" } else { "" });
    !is_obsolete
}
