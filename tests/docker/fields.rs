//! What the fields of a task definition do, as seen from inside a container.

use crate::kit::docker::inspect;
use crate::kit::proxy::Reply;
use crate::kit::servers::http;
use crate::kit::*;

tests![
    limits_and_rights_take_effect,
    a_terminal_and_an_open_stdin_are_given,
    names_and_name_servers_take_effect,
    links_lead_to_a_sibling_on_either_network,
    volumes_from_shares_a_volume_of_a_container_that_has_exited,
    every_port_of_a_range_gets_a_host_port,
    pid_and_ipc_modes_share_what_they_say,
    orphans_in_a_shared_process_namespace_are_reaped,
    what_this_host_cannot_show_is_asked_of_docker,
    max_runtime_stops_a_task_also_across_a_restart_of_the_agent,
    run_overrides_the_command_and_the_environment,
    a_health_check_that_hangs_is_not_started_again_until_it_has_ended,
];

#[track_caller]
fn prints(host: &Host, script: &str, fields: Value) -> String {
    host.run("job", &task([sh("main", script).with(fields)])).exits(0).stdout.trim().to_owned()
}

fn limits_and_rights_take_effect() {
    let host = Host::started();
    let linux = |parameters| json!({"linuxParameters": parameters});
    let cases = [
        (
            "ulimit -Sn; ulimit -Hn",
            json!({"ulimits": [{"name": "nofile", "softLimit": 77, "hardLimit": 99}]}),
            "77\n99",
        ),
        (
            "cat /proc/sys/net/core/somaxconn",
            json!({"systemControls": [{"namespace": "net.core.somaxconn", "value": "345"}]}),
            "345",
        ),
        (
            "grep CapBnd /proc/self/status",
            linux(json!({"capabilities": {"drop": ["ALL"], "add": ["net_admin"]}})),
            "0000000000001000",
        ),
        ("grep NoNewPrivs /proc/self/status", json!({"dockerSecurityOptions": ["no-new-privileges"]}), "\t1"),
        ("mkdir /new 2>&1 || :", json!({"readonlyRootFilesystem": true}), "Read-only file system"),
        ("cat /proc/1/comm", linux(json!({"initProcessEnabled": true})), "docker-init"),
        ("grep /dev/shm /proc/mounts", linux(json!({"sharedMemorySize": 7})), "size=7168k"),
        (
            "grep /fast /proc/mounts",
            linux(json!({"tmpfs": [{"containerPath": "/fast", "size": 3, "mountOptions": ["ro"]}]})),
            "tmpfs ro,nosuid,nodev,noexec,relatime,size=3072k",
        ),
        (
            "ls -l /dev/void",
            linux(json!({"devices": [{"hostPath": "/dev/null", "containerPath": "/dev/void"}]})),
            " 1, 3 ",
        ),
        ("grep ^Uid /proc/self/status", json!({"user": "1234:5"}), "\t1234"),
        ("pwd", json!({"workingDirectory": "/bin"}), "/bin"),
    ];
    for (script, fields, expected) in cases {
        let printed = prints(&host, script, fields.clone());
        assert!(printed.contains(expected), "{fields}: {printed}");
    }
    let swap = "cd /sys/fs/cgroup; cat memory.swap.max || echo $(($(cat memory/memory.memsw.limit_in_bytes) - $(cat memory/memory.limit_in_bytes)))";
    assert_eq!(prints(&host, swap, linux(json!({"maxSwap": 5})).with(json!({"memory": 32}))), (5 << 20).to_string());
}

fn a_terminal_and_an_open_stdin_are_given() {
    let host = Host::started();
    let streams = "readlink /proc/self/fd/0 /proc/1/fd/1";
    assert!(prints(&host, streams, json!({})).starts_with("/dev/null\npipe:"));
    assert!(prints(&host, streams, json!({"interactive": true})).starts_with("pipe:"));
    assert!(prints(&host, streams, json!({"pseudoTerminal": true})).ends_with("\n/dev/pts/0"));
}

fn names_and_name_servers_take_effect() {
    let host = Host::started();
    let fields = json!({
        "hostname": "kiosk",
        "extraHosts": [{"hostname": "printer", "ipAddress": "192.0.2.7"}],
        "dnsServers": ["192.0.2.53"],
        "dnsSearchDomains": ["shop.test"],
    });
    let printed = prints(&host, "cat /proc/sys/kernel/hostname /etc/hosts /etc/resolv.conf", fields);
    for expected in ["kiosk\n127.0.0.1", "192.0.2.7\tprinter", "nameserver 192.0.2.53", "search shop.test"] {
        assert!(printed.contains(expected), "{expected}: {printed}");
    }
    let has_eth0 = |fields| prints(&host, "cat /proc/net/dev", fields).contains("eth0");
    assert_eq!([has_eth0(json!({})), has_eth0(json!({"disableNetworking": true}))], [true, false]);
}

fn links_lead_to_a_sibling_on_either_network() {
    let host = Host::started();
    for dns in [json!([]), json!(["127.0.0.1"])] {
        let app =
            sh("app", &format!("getent hosts store; {IDLE}")).with(json!({"links": ["db:store"], "dnsServers": dns}));
        host.run_detached("job", &task([app, sh("db", IDLE)]));
        let address = format!("{} ", text(&host.ready("job")["containers"][1]["address"]));
        until("the alias leads to the sibling", || host.ok(&["logs", "job", "-c", "app"]).stdout.starts_with(&address));
        host.ok(&["remove", "job"]);
    }
}

fn volumes_from_shares_a_volume_of_a_container_that_has_exited() {
    let host = Host::started();
    let data = non_essential(sh("data", "echo kept >/data/file"))
        .with(json!({"mountPoints": [{"sourceVolume": "v", "containerPath": "/data"}]}));
    let reader = sh("reader", "cat /data/file; mkdir /data/new").with(after("data", "SUCCESS"));
    let reader = reader.with(json!({"volumesFrom": [{"sourceContainer": "data", "readOnly": true}]}));
    let ran = host.run("job", &task([reader, data]).with(json!({"volumes": [{"name": "v"}]})));
    assert_eq!(ran.exits(1).says("Read-only file system").stdout, "reader | kept\n");
}

fn every_port_of_a_range_gets_a_host_port() {
    let host = Host::started();
    let web = builtin("web", &["sample-app", "--port", "8001"])
        .with(json!({"portMappings": [{"containerPortRange": "8000-8002"}]}));
    host.run_detached("job", &task([web]));
    let ports = host.ready("job")["containers"][0]["ports"].take();
    assert_eq!(
        ports.as_array().unwrap().iter().map(|port| &port["containerPort"]).collect::<Vec<_>>(),
        [8000, 8001, 8002]
    );
    until("it listens", || host.ok(&["logs", "job"]).stdout.contains("listening"));
    assert!(http(&format!("127.0.0.1:{}", ports[1]["hostPort"]), "GET /", "", "").starts_with("Hello"));
}

fn pid_and_ipc_modes_share_what_they_say() {
    let host = Host::started();
    for (field, kind) in [("pidMode", "pid"), ("ipcMode", "ipc")] {
        let link = format!("/proc/self/ns/{kind}");
        let hosts = std::fs::read_link(&link).unwrap().to_string_lossy().into_owned();
        for (mode, expected) in
            [(json!(null), (false, false)), (json!("task"), (true, false)), (json!("host"), (true, true))]
        {
            // Both run at once, as the number of a namespace that has gone is given again.
            let first = sh("first", &format!("readlink {link} >/shared/{kind}; {IDLE}"));
            let second = sh("second", &format!("until [ -s /shared/{kind} ]; do sleep 0.1; done; readlink {link}"));
            host.write(&format!("shared/{kind}"), "");
            let printed = host.run("job", &host.sharing([first, second]).with(json!({field: mode}))).exits(0).stdout;
            let second = printed.trim().trim_start_matches("second | ");
            assert_eq!(
                (host.read(&format!("shared/{kind}")).trim() == second, second == hosts),
                expected,
                "{field} {mode}"
            );
        }
    }
    let without = task([sh("main", "grep /dev/shm /proc/mounts")]).with(json!({"ipcMode": "none"}));
    host.run("job", &without).exits(1);
}

fn orphans_in_a_shared_process_namespace_are_reaped() {
    let script = "orphan=$(sh -c 'sleep 0.2 >/dev/null & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.1; done";
    Host::started().run("job", &task([sh("main", script)]).with(json!({"pidMode": "task"}))).exits(0);
}

/// The container is never started: `awslogs` would look for an instance's credentials.
fn what_this_host_cannot_show_is_asked_of_docker() {
    let (host, proxy) = Host::configured_behind_proxy("[logs]\nawslogs = true\n");
    proxy.on("/start", Reply::Cut);
    let options = json!({"awslogs-group": "shop", "awslogs-region": "eu-west-1", "awslogs-stream-prefix": "ecs", "awslogs-endpoint": "http://127.0.0.1:1"});
    let fields = json!({
        "logConfiguration": {"logDriver": "awslogs", "options": options},
        "dockerSecurityOptions": ["apparmor:shop", "label:level:s0"],
        "privileged": true,
    });
    let id = host.run_detached("job", &task([sh("main", "").with(fields)]));
    proxy.await_call("/start");
    let asked = inspect(&host.containers()[0])["HostConfig"].take();
    assert_eq!(
        (text(&asked["LogConfig"]["Type"]), text(&asked["LogConfig"]["Config"]["awslogs-stream"])),
        ("awslogs", &*format!("ecs/main/{id}"))
    );
    assert_eq!(asked["Privileged"], true);
    assert_eq!(asked["SecurityOpt"].as_array().unwrap()[..2], ["apparmor=shop", "label=level:s0"]);
}

fn max_runtime_stops_a_task_also_across_a_restart_of_the_agent() {
    let mut host = Host::started();
    let endless = task([sh("main", IDLE)]);
    host.spawn_run("flag", &endless, &["--max-runtime", "1s"]).finish().exits(125).says("ran for its maxRuntime of 1s");
    host.run("quick", &task([sh("main", "exit 3")]).with(json!({"maxRuntime": "1h"}))).exits(3);
    host.run_detached("job", &endless.with(json!({"maxRuntime": 4})));
    host.events.times(1, "start", "job");
    host.start();
    assert_eq!(host.stopped("job")["stopReason"]["code"], "max-runtime");
    assert!(host.events.times(1, "kill", "job")[0] - host.events.times(1, "create", "job")[0] >= 4_000_000_000);
}

fn run_overrides_the_command_and_the_environment() {
    let mut host = Host::started();
    host.environment.insert("PASSED", "on".to_owned());
    host.write("flag.env", "\u{FEFF}A=flag-file\r\nB=flag-file\r\nC=flag-file\r\n");
    host.write("own.env", "C=own-file\nD=own-file\n");
    let own = json!({"environment": [{"name": "A", "value": "own"}, {"name": "B", "value": "own"}], "environmentFiles": [{"type": "file", "value": "own.env"}]});
    let job = task([sh("main", "exit 9").with(own), non_essential(sh("other", IDLE))]);
    let flags =
        ["-e", "A=a b;$x", "-e", "PASSED", "--env-file", "flag.env", "--", "sh", "-c", "echo \"$A,$B,$C,$D,$PASSED\""];
    assert_eq!(
        host.spawn_run("job", &job, &flags).finish().exits(0).stdout,
        "main | a b;$x,own,flag-file,own-file,on\n"
    );
    host.spawn_run("job", &job, &["-c", "mian", "--", "ls"]).finish().exits(125).says("choose among main, other");
    host.spawn_run("job", &task([sh("a", ""), sh("b", "")]), &["--", "ls"]).finish().exits(125).says("add --container");
}

fn a_health_check_that_hangs_is_not_started_again_until_it_has_ended() {
    let (host, proxy) = Host::behind_proxy();
    let script =
        "[ -e /shared/go ] && exit 0; echo >>/shared/begun; until [ -e /shared/go ]; do sleep 0.1; done; exit 1";
    let check = json!({"command": ["CMD-SHELL", script], "interval": 300, "timeout": "500ms", "startPeriod": 300});
    host.run_detached("job", &host.sharing([sh("main", IDLE).with(json!({"healthCheck": check}))]));
    until("it has hung for a while", || !host.read("shared/begun").is_empty() && proxy.count("GET /exec/") >= 4);
    assert_eq!(host.read("shared/begun"), "\n");
    host.write("shared/go", "");
    host.ready("job");
}
