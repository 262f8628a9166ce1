//! What a service's name leads to, as the C library in a container finds it.

use std::collections::BTreeSet;

use hickory_proto::op::Message;
use hickory_proto::rr::{RData, Record};

use crate::kit::*;

tests![
    a_name_leads_only_to_ready_tasks_but_peers_find_each_other,
    tasks_without_a_resolver_go_on_finding_every_name,
    outside_names_resolve_while_the_network_daemon_is_dead,
];

type Addresses = BTreeSet<String>;

pub fn look_up(container: &str, name: &str) -> Addresses {
    let found = docker::try_docker(&["exec", container, "getent", "ahostsv4", name]).unwrap_or_default();
    found.lines().filter_map(|line| line.split(' ').next().map(str::to_owned)).collect()
}

fn address(row: &Value) -> String {
    text(&row["containers"][0]["address"]).to_owned()
}

/// Each task of `db` is ready once the shared folder has a file with its container's name, and is slow to exit.
fn stack(host: &Host, version: u32) -> Value {
    let script =
        format!("trap 'until [ -e /shared/exit ]; do sleep 0.1; done; exit' TERM; : {version}; sleep 1000 & wait");
    let task = host.sharing([sh("main", &script).with(checked("[ -e /shared/$(cat /etc/hostname) ]"))]);
    json!({"services": {"client": idle(), "db": {"task": task, "count": 2}}})
}

fn running_tasks(host: &Host, count: usize) -> Vec<Value> {
    eventually("the tasks run", || {
        let mut rows = host.rows("db");
        rows.retain(|row| row["state"] == "running");
        (rows.len() == count).then_some(rows)
    })
}

fn make_ready(host: &Host, task: &Value) {
    host.write(&format!("shared/{:.12}", runtime_id(task)), "");
    until("the task is ready", || host.rows("db").iter().any(|row| row["id"] == task["id"] && row["ready"] == true));
}

fn a_name_leads_only_to_ready_tasks_but_peers_find_each_other() {
    let mut host = Host::started();
    host.apply_detached(&stack(&host, 1));
    let (client, tasks) = (runtime_id(&host.ready("client")), running_tasks(&host, 2));
    let both: Addresses = tasks.iter().map(address).collect();
    until("the peers find each other", || look_up(&runtime_id(&tasks[0]), "db") == both);
    assert_eq!((look_up(&client, "db"), look_up(&client, "main.db")), (Addresses::new(), both.clone()));

    make_ready(&host, &tasks[0]);
    assert_eq!(look_up(&client, "db"), [address(&tasks[0])].into());
    make_ready(&host, &tasks[1]);
    host.kill();
    assert_eq!([look_up(&client, "db"), look_up(&client, "db.test.internal")], [both.clone(), both]);

    host.start();
    let _restart = host.spawn(&["restart", text(&tasks[0]["id"])]);
    host.events.times(1, "kill", "db");
    assert_eq!(look_up(&client, "db"), [address(&tasks[1])].into());
}

/// With the capability off, an agent makes containers as those of release 0.1.0 are.
fn tasks_without_a_resolver_go_on_finding_every_name() {
    let host = Host::new().configured("[capabilities]\ningress = \"off\"\n");
    host.apply(&json!({"name": "old", "services": {"old": idle()}}));
    assert_eq!(host.owned(&["ps"]).len(), 1);
    let host = host.configured("");
    host.apply_detached(&stack(&host, 1));
    let (old, new, tasks) = (host.ready("old"), host.ready("client"), running_tasks(&host, 2));
    make_ready(&host, &tasks[0]);

    assert_eq!(look_up(&runtime_id(&old), "db"), tasks.iter().map(address).collect());
    assert_eq!(look_up(&runtime_id(&new), "db"), [address(&tasks[0])].into());
    assert_eq!(look_up(&runtime_id(&new), "old"), [address(&old)].into());
    assert_eq!(host.events.count("start", "old"), 1);
}

/// The agent gets a `resolv.conf` of its own, which names a server of the test's on the bridge of the host's network.
fn outside_names_resolve_while_the_network_daemon_is_dead() {
    let mut host = Host::started();
    host.apply(&json!({"services": {"first": idle()}}));
    let network = host.owned(&["network", "ls"]).remove(0);
    let gateway = docker(&["network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", &network]);
    let server = std::net::UdpSocket::bind((gateway.as_str(), 53)).unwrap();
    server.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    host.write("resolv.conf", format!("nameserver {gateway}\n"));
    let script = r#"mount --bind resolv.conf /etc/resolv.conf && exec "$0" "$@""#;
    host.launcher = ["unshare", "--mount", "sh", "-c", script].map(String::from).into();
    host.start();
    host.apply(&json!({"services": {"first": idle(), "client": idle()}}));
    let (client, daemon) = (runtime_id(&host.row("client")), host.system_container("longshore-network"));
    host.kill();
    docker(&["kill", &daemon]);

    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((size, from)) = server.recv_from(&mut query) {
            let mut message = Message::from_vec(&query[..size]).unwrap().into_response();
            let answer = Record::from_rdata(
                message.queries[0].name.clone(),
                1,
                RData::from(std::net::IpAddr::from([192, 0, 2, 7])),
            );
            message.metadata.recursion_available = true;
            server.send_to(&message.add_answer(answer).to_vec().unwrap(), from).unwrap();
        }
    });
    assert_eq!(look_up(&client, "outside.test."), ["192.0.2.7".to_owned()].into());
}
