//! Real CNI plugins and veth pairs. The agent runs in a network namespace of the test's own, which stands for the host.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::kit::process::Process;
use crate::kit::*;

tests![
    tasks_get_addresses_and_ports_and_leases_equal_live_tasks,
    leases_do_not_pile_up_over_reboots,
    an_agent_that_is_killed_during_add_leaves_one_lease,
    a_hung_plugin_times_out_and_a_failed_del_stays_owed,
    a_task_can_look_up_its_own_host_name,
    a_plugin_that_says_to_try_again_later_is_tried_again,
    plugins_and_their_versions_are_verified_at_start,
    the_newest_version_that_all_the_plugins_speak_is_used,
    a_task_waits_for_its_interface_and_gives_it_back,
    tasks_find_names_and_are_found_if_their_network_reaches_the_name_server,
];

const MAC: &str = "02:00:5e:10:00:07";

/// Finds the CNI plugins in `CNI_PATH` or in one of their usual folders.
pub fn plugin_dir() -> Option<PathBuf> {
    let places = std::env::var("CNI_PATH").into_iter().chain(["/opt/cni/bin", "/usr/lib/cni"].map(String::from));
    places.map(PathBuf::from).find(|dir| dir.join("host-device").exists())
}

struct Net {
    host: Host,
    /// When this process ends, the namespace goes away with its bridge, its veths and its rules.
    _holder: Process,
}

impl Net {
    /// The last plugin in the chain is the test's own. It runs `script`, and then passes on the previous result.
    fn new(script: &str) -> Net {
        let holder = Process::spawn(Command::new("unshare").args([
            "--net",
            "sh",
            "-c",
            "ip link set lo up; echo $$; exec sleep 3600",
        ]));
        let pid = eventually("the namespace is made", || holder.stdout().strip_suffix('\n').map(str::to_owned));
        let mut host = Host::new();
        host.launcher = ["nsenter", "--net", "--target", &pid].map(String::from).into();
        let ipam = json!({"type": "host-local", "dataDir": host.path("leases"), "ranges": [[{"subnet": "10.213.7.0/29"}]], "routes": [{"dst": "0.0.0.0/0"}]});
        let plugins = json!([
            {"type": "bridge", "bridge": "cni-test", "isGateway": true, "ipam": ipam},
            {"type": "portmap", "capabilities": {"portMappings": true}},
            {"type": "firewall", "backend": "iptables"},
            {"type": "own"},
        ]);
        host.write("net.conflist", json!({"cniVersion": "1.0.0", "name": "test", "plugins": plugins}));
        let result = r#"sed 's/.*"prevResult":\(.*\),"type".*/\1/'"#;
        host.write("bin/own", format!("#!/bin/sh\n[ $CNI_COMMAND = VERSION ] && exec echo '{{\"supportedVersions\":[\"1.0.0\"]}}'\n{script}\n{result}\n"));
        fs::set_permissions(host.path("bin/own"), fs::Permissions::from_mode(0o755)).unwrap();
        host.write(
            "config.toml",
            format!("[cni]\nconfig = \"net.conflist\"\nplugin_dirs = [{:?}, \"bin\"]\n", plugin_dir().unwrap()),
        );
        Net { host, _holder: holder }
    }

    fn started(script: &str) -> Net {
        let mut net = Net::new(script);
        net.host.start();
        net
    }

    #[track_caller]
    fn inside(&self, command: &str) -> String {
        let words = &self.host.launcher;
        Process::spawn(Command::new(&words[0]).args(&words[1..]).args(["sh", "-c", command])).finish().exits(0).stdout
    }

    fn leases(&self) -> Vec<String> {
        let files = fs::read_dir(self.host.path("leases/test")).into_iter().flatten().flatten();
        let mut leases: Vec<_> =
            files.map(|file| file.file_name().into_string().unwrap()).filter(|name| name.starts_with("10.")).collect();
        leases.sort();
        leases
    }

    fn addresses(&self) -> Vec<String> {
        let rows = self.host.ok(&["ps", "--json"]).json();
        let mut addresses: Vec<_> =
            rows.as_array().unwrap().iter().map(|row| text(&row["containers"][0]["address"]).to_owned()).collect();
        addresses.sort();
        addresses
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        let folders = fs::read_dir(self.host.path("state/netns")).unwrap().count();
        assert_eq!((self.leases().len(), self.host.mounts().len(), folders), (0, 0, 0));
        let left = self.inside("ip -o link show master cni-test; iptables-save | grep '10.213.7.[2-6]'; :");
        assert_eq!(left, "");
    }
}

fn tasks_get_addresses_and_ports_and_leases_equal_live_tasks() {
    let mut net = Net::started("");
    let ports = json!({"portMappings": [{"containerPort": 80}]});
    let web = awsvpc([builtin("web", &["sample-app", "--port", "80"]).with(ports)]);
    net.host
        .try_apply(&json!({"daemons": {"web": {"task": web, "publish": [80]}}}), &[])
        .exits(2)
        .says("write HOST_PORT:PORT");
    net.host.apply(&json!({"daemons": {"web": {"task": web, "publish": ["8080:80"]}}}));
    let row = net.host.row("web");
    assert_eq!((net.leases(), &row["containers"][0]["ports"][0]["hostPort"]), (net.addresses(), &json!(8080)));
    net.inside(&format!("{} builtin probe tcp://10.213.7.1:8080", env!("CARGO_BIN_EXE_longshore")));
    net.host.run("job", &awsvpc([builtin("probe", &["probe", &format!("tcp://{}:80", net.leases()[0])])])).exits(0);

    net.host.start();
    net.host.ready("web");
    assert_eq!((net.leases().len(), net.leases(), net.host.events.count("start", "web")), (1, net.addresses(), 2));
    net.host.ok(&["drain"]);
    net.assert_nothing_is_left();
}

fn leases_do_not_pile_up_over_reboots() {
    let mut net = Net::started("");
    let stack = json!({"services": {"web": {"task": awsvpc([sh("main", IDLE)]), "count": 3}}});
    // The range has five addresses.
    for _ in 0..3 {
        net.host.apply(&stack);
        assert_eq!((net.leases().len(), net.leases()), (3, net.addresses()));
        net.host.power_off();
        net.host.start();
    }
    net.host.apply(&stack);
    assert_eq!((net.leases().len(), net.host.row("web")["restarts"].as_u64()), (3, Some(0)));
    net.host.ok(&["drain"]);
    net.assert_nothing_is_left();
}

fn an_agent_that_is_killed_during_add_leaves_one_lease() {
    let mut net = Net::started("echo $CNI_COMMAND >>calls; [ -e go ] || sleep 2; echo done >>calls");
    net.host.run_detached("job", &awsvpc([sh("main", IDLE)]));
    until("ADD is under way", || net.host.read("calls") == "ADD\n");
    net.host.kill();
    net.host.write("go", "");
    net.host.start();
    net.host.ready("job");
    assert_eq!((net.leases().len(), net.leases()), (1, net.addresses()));
    assert_eq!(net.host.read("calls"), "ADD\ndone\nDEL\ndone\nADD\ndone\n");

    net.host.kill();
    net.host.running().iter().for_each(|id| drop(docker(&["rm", "--force", id])));
    fs::remove_file(net.host.path("state/store.redb")).unwrap();
    net.host.ok(&["store", "repair"]);
    net.host.start();
    until("what no record knows is released", || !net.host.path("state/netns").read_dir().unwrap().any(|_| true));
    net.assert_nothing_is_left();
}

fn a_hung_plugin_times_out_and_a_failed_del_stays_owed() {
    let mut net = Net::new("[ -e mended ] || { [ $CNI_COMMAND = DEL ] && exit 1; sleep 1000 & echo $! >child; wait; }");
    net.host.environment.insert("LONGSHORE_CNI_TIMEOUT", "5s".to_owned());
    net.host.start();
    net.host.run("job", &awsvpc([sh("main", "")])).exits(125).says("the CNI plugin own did not finish within 5s");
    assert_eq!(
        (text(&net.host.row("job")["stopReason"]["code"]), net.host.events.count("create", "job/main")),
        ("network-failed", 0)
    );
    let child = fs::read_to_string(format!("/proc/{}/stat", net.host.read("child").trim())).unwrap_or_default();
    assert!(!child.contains("(sleep) S"), "{child}");
    until("the agent reports the failed release", || net.host.log().contains("cannot release what a task has left"));
    net.host.write("mended", "");
    until("the release succeeds", || {
        net.host.mounts().is_empty() && net.host.path("state/netns").read_dir().unwrap().count() == 0
    });
    net.assert_nothing_is_left();
}

fn a_task_can_look_up_its_own_host_name() {
    let net = Net::started("");
    let main = sh("main", "cat /etc/hostname /etc/hosts")
        .with(json!({"extraHosts": [{"hostname": "db", "ipAddress": "10.9.9.9"}]}));
    for main in [main.clone(), main.with(json!({"hostname": "shop", "readonlyRootFilesystem": true}))] {
        let printed = net.host.run("job", &awsvpc([main])).exits(0).stdout;
        let address = |name| printed.lines().find(|line| line.split_whitespace().nth(1) == name).unwrap_or_default();
        assert!(address(printed.lines().next()).starts_with("10.213.7."), "{printed}");
        assert!(
            address(Some("db")).starts_with("10.9.9.9") && address(Some("localhost")).starts_with("127."),
            "{printed}"
        );
    }
}

fn a_plugin_that_says_to_try_again_later_is_tried_again() {
    let busy = r#"echo "{\"code\": $(cat code), \"msg\": \"busy\"}"; exit 1"#;
    let net = Net::started(&format!(
        "echo $CNI_COMMAND >>calls; [ $CNI_COMMAND = ADD ] && [ $(grep -c ADD calls) -lt 3 ] && {{ {busy}; }}"
    ));
    for (code, exit, calls) in [(11, 0, "ADD DEL ADD DEL ADD DEL "), (7, 125, "ADD DEL ")] {
        net.host.write("code", code);
        net.host.write("calls", "");
        net.host.run("job", &awsvpc([sh("main", "")])).exits(exit);
        assert_eq!(net.host.read("calls").replace('\n', " "), calls);
        net.assert_nothing_is_left();
    }
}

/// The test's own plugin speaks only 1.0.0.
fn the_newest_version_that_all_the_plugins_speak_is_used() {
    let mut net = Net::new("cat >input; exec <input");
    let list: Value = serde_json::from_str(&net.host.read("net.conflist")).unwrap();
    let versions = json!({"cniVersion": "0.3.1", "cniVersions": ["0.4.0", "1.1.0", "1.0.0", "9.0.0"]});
    net.host.write("net.conflist", list.with(versions));
    net.host.start();
    net.host.run("job", &awsvpc([sh("main", "")])).exits(0);
    assert_eq!(serde_json::from_str::<Value>(&net.host.read("input")).unwrap()["cniVersion"], "1.0.0");
}

fn plugins_and_their_versions_are_verified_at_start() {
    let net = Net::new("");
    let good = net.host.read("net.conflist");
    let cases = [
        (good.replace("1.0.0", "9.0.0"), "and not 9.0.0"),
        (good.replace("host-local", "absent"), "plugin absent is not in"),
        (good[1..].to_owned(), "is not a network configuration list"),
    ];
    for (list, why) in cases {
        net.host.write("net.conflist", list);
        net.host.call(&["agent", "--config", "config.toml", "--set", "capabilities.cni=on"]).exits(78).says(why);
    }
}

fn a_task_waits_for_its_interface_and_gives_it_back() {
    let mut net = Net::new("");
    // The interface comes beside Docker's own network.
    net.host.environment.insert("LONGSHORE_CAPABILITIES_CNI", "off".to_owned());
    net.host.start();
    let (web, claim) =
        (awsvpc([builtin("web", &["sample-app", "--port", "80"])]), format!("{},10.213.8.2/24", MAC.to_uppercase()));
    let impatient = json!({"task": web, "restart": "never", "interfaces": {"mac": MAC, "timeout": "500ms"}});
    net.host
        .try_apply(&json!({"daemons": {"impatient": impatient}}), &[])
        .exits(1)
        .says(&format!("interface {MAC} did not appear within 500ms"));
    net.host.ok(&["remove", "impatient"]);

    let start = |family| net.host.spawn_run(family, &web, &["--detach", "--interface", &claim]).finish().exits(0);
    start("first");
    net.host.row_when("first", |row| row["waiting"]["code"] == "interface" && row["waiting"]["until"].is_string());
    start("second");
    assert_eq!(net.host.containers().len(), 0);
    net.inside(&format!("ip link add near type veth peer name far address {MAC} && ip address add 10.213.8.1/24 dev near && ip link set near up"));
    let (is_back, probe) = (
        |net: &Net| net.inside("ip -o link").contains(MAC),
        format!("{} builtin probe tcp://10.213.8.2:80", env!("CARGO_BIN_EXE_longshore")),
    );
    until("it listens", || net.host.ok(&["logs", "first"]).stdout.contains("listening"));
    net.inside(&probe);
    assert!(!is_back(&net) && text(&net.host.row("second")["waiting"]["message"]).contains("which is held by first"));

    // A veth dies with its namespace, unless that is pinned.
    net.host.kill();
    net.host.running().iter().for_each(|id| drop(docker(&["kill", id])));
    net.host.start();
    net.host.ready("second");
    net.host.ok(&["stop", "second"]);
    assert!(is_back(&net) && net.inside("ip -o link").contains("far@near") && net.host.mounts().is_empty());
}

fn tasks_find_names_and_are_found_if_their_network_reaches_the_name_server() {
    let net = Net::started("");
    let on_cni = json!({"task": awsvpc([sh("main", IDLE)])});
    net.host.apply(&json!({"services": {"bridged": idle(), "isolated": on_cni}}));
    let servers = net.host.ok(&["exec", "isolated", "cat", "/etc/resolv.conf"]).stdout;
    assert!(servers.contains("# unreachable: ") && net.host.log().contains("will find no task by name"), "{servers}");

    // The namespace that stands for the host gets an address on Docker's bridge, as a real host has.
    let (host_id, pid) = (net.host.read("state/host-id").trim().to_owned(), &net.host.launcher[3]);
    let row = net.host.row("bridged");
    let prefix = text(&row["containers"][0]["address"]).rsplit_once('.').unwrap().0.to_owned();
    let network = docker::inspect(&format!("longshore-{host_id}"));
    let length = text(&network["IPAM"]["Config"][0]["Subnet"]).split_once('/').unwrap().1;
    let link = format!("ip link add v{host_id} up master br-{host_id} type veth peer docker netns {pid}");
    Process::spawn(Command::new("sh").args(["-c", &link])).finish().exits(0);
    net.inside(&format!("ip address add {prefix}.100/{length} dev docker && ip link set docker up"));
    net.inside("iptables -t nat -A POSTROUTING -o docker -j MASQUERADE");

    net.host.apply(&json!({"services": {"bridged": idle(), "isolated": on_cni, "routed": on_cni}}));
    let rows = ["bridged", "routed"].map(|name| net.host.row(name));
    for (client, target) in [(&rows[0], &rows[1]), (&rows[1], &rows[0]), (&rows[1], &rows[1])] {
        let found = crate::names::look_up(&runtime_id(client), text(&target["name"]));
        assert_eq!(found, [text(&target["containers"][0]["address"]).to_owned()].into());
    }
}
