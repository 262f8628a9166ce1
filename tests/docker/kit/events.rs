//! Docker's events about one host's containers, in the order in which Docker published them.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::SystemTime;

use serde_json::Value;

use super::process::Process;
use super::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub action: String,
    pub id: String,
    /// The daemon's or service's name, or the task's family.
    pub name: String,
    pub container: String,
    pub nanos: u64,
}

impl Event {
    /// `who` is a name, or a name and a container as `name/container`.
    pub fn is(&self, action: &str, who: &str) -> bool {
        self.action == action && (who == self.name || who == format!("{}/{}", self.name, self.container))
    }
}

pub struct Events(Process);

impl Events {
    pub fn subscribe(label: &str) -> Events {
        let since = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
        let mut command = Command::new("docker");
        command.args(["events", "--since", &since, "--format", "{{json .}}", "--filter", "type=container"]);
        Events(Process::spawn(command.args(["--filter", &format!("label={label}")])))
    }

    /// Every event but those of the system daemons, which only a test that names one of them sees.
    pub fn all(&self) -> Vec<Event> {
        self.with_system().into_iter().filter(|event| !event.name.starts_with("longshore-")).collect()
    }

    fn with_system(&self) -> Vec<Event> {
        let event = |event: Value| Event {
            action: text(&event["Action"]).to_owned(),
            id: text(&event["Actor"]["ID"]).to_owned(),
            name: text(&event["Actor"]["Attributes"]["longshore.name"]).to_owned(),
            container: text(&event["Actor"]["Attributes"]["longshore.container"]).to_owned(),
            nanos: event["timeNano"].as_u64().unwrap(),
        };
        self.0.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).map(event).collect()
    }

    /// Waits for at least `count` such events, and gives the time of each.
    #[track_caller]
    pub fn times(&self, count: usize, action: &str, who: &str) -> Vec<u64> {
        super::eventually(&format!("Docker reports {count} × {action} of {who}"), || {
            let times: Vec<_> =
                self.with_system().iter().filter(|event| event.is(action, who)).map(|event| event.nanos).collect();
            (times.len() >= count).then_some(times)
        })
    }

    pub fn count(&self, action: &str, who: &str) -> usize {
        self.times(0, action, who).len()
    }

    /// Checks the order of steps such as `die web`. The last event of a step must precede the first of the next.
    #[track_caller]
    pub fn assert_order(&self, steps: &[&str]) {
        let times = |step: &str| step.split_once(' ').map(|(action, who)| self.times(1, action, who)).unwrap();
        for pair in steps.windows(2) {
            let (later, earlier) = (times(pair[1]), times(pair[0]));
            assert!(earlier.last() < later.first(), "{:?} must come before {:?}: {:#?}", pair[0], pair[1], self.all());
        }
    }

    /// The most containers of `who` that were ever created and had not yet exited.
    pub fn most_at_once(&self, who: &str) -> usize {
        let (mut live, mut most) = (BTreeSet::new(), 0);
        for event in self.all() {
            if event.is("create", who) || event.is("start", who) {
                live.insert(event.id);
            } else if event.is("die", who) || event.is("destroy", who) {
                live.remove(&event.id);
            }
            most = most.max(live.len());
        }
        most
    }
}
