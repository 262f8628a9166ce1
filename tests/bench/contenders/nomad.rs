//! Nomad, with a server and a client of its own. Tuned, it collects no logs, restarts with no delay, and migrates all
//! tasks at once.
//!
//! By default Nomad probes cloud metadata addresses and removes containers and images that it does not know. So those
//! parts are switched off, and it runs in a network namespace that has only a loopback interface.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};

use super::{Agent, Contender, Settings};
use crate::docker::try_docker;
use crate::image;
use crate::process::{self, Background, succeed};
use crate::stage::{Role, Stage, pause, until};

const SERVER: u16 = 4646;
const CLIENT: u16 = 5646;
const SETTLING: Duration = Duration::from_secs(3);

pub struct Nomad<'a> {
    stage: &'a Stage,
    settings: Settings,
    folder: PathBuf,
    server: Option<Background>,
    client: Option<Background>,
    count: u32,
    one_offs: u32,
}

impl Nomad<'_> {
    /// Moves the calling thread into the namespace for good.
    pub fn new(stage: &Stage, settings: Settings) -> Nomad<'_> {
        isolate();
        let folder = stage.new_folder();
        let mut nomad = Nomad { stage, settings, folder, server: None, client: None, count: 0, one_offs: 0 };
        nomad.server = Some(nomad.launch("server", "server {\n enabled = true\n bootstrap_expect = 1\n}"));
        until("a leader", || get(SERVER, "status/leader").filter(|leader| leader != ""));
        nomad.start_client();
        until("a node", || node().filter(|it| it["Status"] == "ready" && it["Drivers"]["docker"]["Healthy"] == true));
        nomad
    }

    fn start_client(&mut self) {
        self.client =
            Some(self.launch("client", &format!("ports {{ http = {CLIENT} }}\n{}", include_str!("client.hcl"))));
    }

    fn launch(&self, name: &str, own: &str) -> Background {
        let (data, file) = (self.folder.join(name), format!("{name}.hcl"));
        let config = format!("name = {name:?}\ndata_dir = {data:?}\n{}\n{own}\n", include_str!("agent.hcl"));
        fs::write(self.folder.join(&file), config).unwrap();
        Background::start(&mut self.command(&["agent", "-config", &file]))
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("nomad");
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "DOCKER_HOST"));
        command.env("HOME", &self.folder).env("TMPDIR", &self.folder).env("CHECKPOINT_DISABLE", "1");
        command.current_dir(&self.folder).args(args);
        command
    }

    fn submit(&self, id: &str, role: Role, count: u32) {
        let is_tuned = self.settings == Settings::Tuned;
        let config = json!({
            "image": image::name(),
            "entrypoint": role.command(),
            "labels": [self.stage.labels(role)],
            "network_mode": self.stage.name,
        });
        let task = json!({
            "Name": "main",
            "Driver": "docker",
            "Config": config,
            "Resources": {"CPU": 20, "MemoryMB": 32},
            "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1, "Disabled": is_tuned},
        });
        let mut group = json!({"Name": "group", "Count": count, "EphemeralDisk": {"SizeMB": 10}, "Tasks": [task]});
        if role == Role::OneOff {
            group["RestartPolicy"] = json!({"Attempts": 0, "Mode": "fail"});
            group["ReschedulePolicy"] = json!({"Attempts": 0, "Unlimited": false});
        } else if is_tuned {
            group["RestartPolicy"] = json!({"Attempts": 100, "Delay": 0, "Mode": "delay"});
        }
        if role == Role::Task && is_tuned {
            let second = Duration::from_secs(1).as_nanos();
            group["Migrate"] = json!({"MaxParallel": count, "MinHealthyTime": second});
            group["Update"] = json!({"MinHealthyTime": second});
        }
        let kind = match role {
            Role::Daemon => "system",
            Role::Task => "service",
            Role::OneOff => "batch",
        };
        let job = json!({"Job": {"ID": id, "Type": kind, "TaskGroups": [group]}});
        fs::write(self.folder.join("job.json"), job.to_string()).unwrap();
        succeed(&mut self.command(&["job", "run", "-detach", "-json", "job.json"]));
    }

    /// What the client has started, whether or not it still lives.
    fn helpers(&self) -> Vec<u32> {
        let agents: Vec<_> = self.server.iter().chain(&self.client).map(Background::id).collect();
        process::descendants(std::process::id()).into_iter().filter(|id| !agents.contains(id)).collect()
    }
}

impl Contender for Nomad<'_> {
    fn start_daemon(&mut self) {
        self.submit("daemon", Role::Daemon, 1);
    }

    fn run_one_off(&mut self) -> Option<i32> {
        self.one_offs += 1;
        let id = format!("once-{}", self.one_offs);
        self.submit(&id, Role::OneOff, 1);
        until("an exit", || exit_code(allocations(&id).first()?)).try_into().ok()
    }

    /// The default delay is 15 s.
    fn revivals(&self, wanted: usize) -> usize {
        if self.settings == Settings::Tuned { wanted } else { 1 }
    }

    fn start_tasks(&mut self, count: u32) {
        self.count = count;
        self.submit("tasks", Role::Task, count);
    }

    fn settle(&mut self) {
        let is_well = |it: &&Value| it["ClientStatus"] == "running" && it["DeploymentStatus"]["Healthy"] == true;
        until("healthy tasks", || {
            (allocations("tasks").iter().filter(is_well).count() == self.count as usize).then_some(())
        });
        pause(SETTLING);
    }

    /// The server is left out, as it may be on another host.
    fn processes(&self) -> Vec<u32> {
        self.client.iter().map(Background::id).chain(self.helpers()).collect()
    }

    fn list(&mut self) {
        succeed(&mut self.command(&["job", "status", "tasks"]));
    }

    fn agent(&mut self) -> Option<&mut dyn Agent> {
        Some(self)
    }

    /// By default one task stops and the rest wait for the deadline, as they have nowhere to go. So that is now.
    fn drain(&mut self) {
        let (node, deadline) =
            (node().unwrap(), if self.settings == Settings::Tuned { "-deadline=1h" } else { "-force" });
        succeed(&mut self.command(&[
            "node",
            "drain",
            "-enable",
            "-yes",
            "-detach",
            deadline,
            node["ID"].as_str().unwrap(),
        ]));
    }

    fn awaits_drain(&self) -> bool {
        false
    }
}

impl Agent for Nomad<'_> {
    fn kill(&mut self) {
        self.client = None;
        // The next client waits for ever for a helper that is left as a zombie.
        self.helpers().into_iter().for_each(process::reap_when_done);
    }

    fn recover(&mut self, victim: &Value) {
        let (dead, all) = (&victim["Config"]["Labels"]["com.hashicorp.nomad.alloc_id"], allocations("tasks"));
        let events = |allocation: &Value| allocation["TaskStates"]["main"]["Events"].as_array().cloned();
        let last_news = |allocation: &Value| events(allocation)?.last()?["Time"].as_u64();
        let known = all.iter().find(|it| it["ID"] == *dead).and_then(last_news);
        self.start_client();
        for id in all.iter().filter(|it| it["ID"] != *dead).filter_map(|it| it["ID"].as_str()) {
            until("the client's answer", || get(CLIENT, &format!("client/allocation/{id}/stats")));
        }
        // It tells of the death as an exit or as a new start.
        let tells = |event: &Value| {
            event["Time"].as_u64() > known
                && ["Terminated", "Restarting", "Started"].iter().any(|it| event["Type"] == *it)
        };
        let route = format!("allocation/{}", dead.as_str().unwrap());
        until("news of the death", || events(&get(SERVER, &route)?)?.into_iter().find(tells));
    }
}

impl Drop for Nomad<'_> {
    fn drop(&mut self) {
        (self.client, self.server) = (None, None);
        for helper in self.helpers() {
            process::kill(helper);
            process::reap_when_done(helper);
        }
        self.stage.clear();
        // Each task's secrets are on a tmpfs.
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let points = mounts.lines().rev().filter_map(|line| line.split(' ').nth(1).map(PathBuf::from));
        for point in points.filter(|point| point.starts_with(&self.folder)) {
            let _ = rustix::mount::unmount(point, rustix::mount::UnmountFlags::DETACH);
        }
    }
}

fn isolate() {
    let holder = Background::start(Command::new("unshare").args(["--net", "sleep", "60"]));
    let is_bare = |process: &str| {
        let interfaces = fs::read_to_string(format!("/proc/{process}/net/dev")).unwrap();
        interfaces.lines().skip(2).all(|line| line.trim_start().starts_with("lo:"))
    };
    let path = format!("/proc/{}/ns/net", holder.id());
    until("a namespace", || (fs::read_link(&path).ok()? != fs::read_link("/proc/self/ns/net").ok()?).then_some(()));
    move_into_link_name_space(File::open(path).unwrap().as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    assert!(is_bare("thread-self"), "the namespace has more than a loopback interface");
    succeed(Command::new("ip").args(["link", "set", "lo", "up"]));
    try_docker(&["version"]).expect("Nomad can reach Docker only by a Unix socket");
}

fn get(port: u16, route: &str) -> Option<Value> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    stream.write_all(format!("GET /v1/{route} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| serde_json::from_str(body).ok())?
}

fn node() -> Option<Value> {
    get(SERVER, "nodes")?.get(0).cloned()
}

fn allocations(job: &str) -> Vec<Value> {
    get(SERVER, &format!("job/{job}/allocations")).and_then(|all| all.as_array().cloned()).unwrap_or_default()
}

fn exit_code(allocation: &Value) -> Option<i64> {
    let events = allocation["TaskStates"]["main"]["Events"].as_array()?;
    events.iter().find(|event| event["Type"] == "Terminated")?["ExitCode"].as_i64()
}
