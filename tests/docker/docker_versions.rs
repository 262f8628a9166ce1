//! Other versions of Docker, imitated by a proxy.

use std::io::{Read, Write};
use std::time::Duration;

use crate::kit::docker::inspect;
use crate::kit::proxy::{Proxy, SAMPLE};
use crate::kit::*;

tests![
    a_pull_that_only_repeats_itself_has_stalled,
    a_pull_that_unpacks_in_silence_has_not_stalled,
    a_tarball_is_loaded_once_although_the_id_is_not_its_configs,
    free_space_is_measured_where_containerd_keeps_images,
    with_containerd_2_a_container_may_open_many_files,
    a_sysctl_of_the_interface_goes_where_each_api_takes_it,
    a_limit_that_docker_drops_is_reported,
    an_oom_kill_that_docker_misses_is_found_in_the_kernels_log,
    doctor_says_what_podman_and_rootless_docker_lack,
];

const STREAM: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

fn chunk(report: Value) -> String {
    format!("{:x}\r\n{report}\n\r\n", report.to_string().len() + 1)
}

fn from(image: &str) -> Value {
    task([sh("main", "echo $VERSION").with(json!({"image": image}))])
}

fn has_part(proxy: &Proxy, name: &'static str, version: &'static str) {
    proxy.edit("GET /version", move |it| it["Components"] = json!([{"Name": name, "Version": version}]));
}

/// The containerd image store reports each layer that has begun on a ticker.
fn a_pull_that_only_repeats_itself_has_stalled() {
    let (host, proxy) = Host::configured_behind_proxy("[images]\nstall_timeout = \"300ms\"\n");
    proxy.serve("POST /images/create", |mut agent| {
        agent.write_all(STREAM.as_bytes())?;
        loop {
            let report = json!({"status": "Downloading", "id": "a", "progressDetail": {"current": 1, "total": 9}});
            agent.write_all(chunk(report).as_bytes())?;
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    host.run("job", &from("127.0.0.1:1/absent:1")).exits(125).says("it made no progress for 300ms");
}

/// On Docker 26 and 27 the containerd image store says nothing while it unpacks.
fn a_pull_that_unpacks_in_silence_has_not_stalled() {
    let (host, proxy) = Host::configured_behind_proxy("[images]\nstall_timeout = \"1s\"\n");
    proxy.serve("POST /images/create", |mut agent| {
        agent.write_all((STREAM.to_owned() + &chunk(json!({"status": "Download complete", "id": "a"}))).as_bytes())?;
        // The unpacking takes this long, unless the agent hangs up.
        agent.set_read_timeout(Some(Duration::from_secs(3)))?;
        let _ = agent.read_to_end(&mut Vec::new());
        agent.write_all(chunk(json!({"errorDetail": {"message": "no space left for the last file"}})).as_bytes())
    });
    host.run("job", &from("127.0.0.1:1/absent:1")).exits(125).says("no space left for the last file");
}

fn a_tarball_is_loaded_once_although_the_id_is_not_its_configs() {
    let [image, newer] = ["ENV VERSION=1", "ENV VERSION=2"].map(|change| image::Temporary(image::import(change)));
    let (host, proxy) = Host::configured_behind_proxy("[images]\npull = \"always\"\n");
    proxy.rewrite("GET /images/127", |answer| answer.replace(r#""Id":"sha256:"#, r#""Id":"sha256:0"#));
    std::fs::create_dir_all(host.path("state/images")).unwrap();
    let save = |file| docker(&["save", "--output", host.path("state/images").join(file).to_str().unwrap(), &image.0]);
    let run = || (host.run("job", &from(&image.0)).exits(0).stdout, proxy.count("POST /images/load"));
    save("1.tar");
    assert_eq!([run(), run()], [("1\n".to_owned(), 1), ("1\n".to_owned(), 1)]);

    let older = image::Temporary(text(&inspect(&image.0)["Id"]).to_owned());
    docker(&["tag", &newer.0, &image.0]);
    save("2.tar");
    docker(&["tag", &older.0, &image.0]);
    assert_eq!([run(), run()], [("2\n".to_owned(), 2), ("2\n".to_owned(), 2)]);
    drop(host);
}

fn free_space_is_measured_where_containerd_keeps_images() {
    let (host, proxy) = Host::behind_proxy();
    let store_is = |status: Value, address: &'static str| {
        proxy.edit("GET /info", move |info| {
            (info["DriverStatus"], info["Containerd"]) = (status.clone(), json!({"Address": address}))
        });
        host.finding(&[], "image disk").message
    };
    let snapshotter = json!([["driver-type", "io.containerd.snapshotter.v1"]]);
    assert!(store_is(snapshotter.clone(), "/run/containerd/containerd.sock").contains("containerd\""));
    assert_eq!(store_is(snapshotter, "/var/run/docker/containerd/containerd.sock"), "");
    assert_eq!(store_is(json!([]), "/run/containerd/containerd.sock"), "");
    let absent = host.finding(&["--set", "images.disk=/absent"], "image disk");
    assert!(absent.level == "warning" && absent.message.starts_with("there is no"), "{absent:?}");
}

fn with_containerd_2_a_container_may_open_many_files() {
    let (mut host, proxy) = Host::behind_proxy();
    let mut asked = |containerd, dockers_default: Value, fields| {
        has_part(&proxy, "containerd", containerd);
        proxy.edit(&format!("{SAMPLE}/json"), move |it| it["HostConfig"]["Ulimits"] = dockers_default.clone());
        host.start();
        let printed = host.run("job", &task([sh("main", "ulimit -Sn").with(fields)])).exits(0).stdout;
        let limits = inspect(&runtime_id(&host.row("job")))["HostConfig"]["Ulimits"].take();
        host.ok(&["remove", "job"]);
        (limits, printed.trim().parse::<u64>().unwrap())
    };
    let (untouched, _) = asked("1.7.29", json!(null), json!({}));
    // The agent takes the proxy for Docker, so it reads the limits of this process.
    let hard = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum.unwrap();
    let soft = hard.min(65_535);
    assert_eq!(
        asked("v2.1.5", json!(null), json!({})),
        (json!([{"Name": "nofile", "Soft": soft, "Hard": hard}]), soft)
    );
    assert_eq!(asked("v2.1.5", json!([{"Name": "nofile", "Soft": 9, "Hard": 9}]), json!({})).0, untouched);
    let own = json!({"ulimits": [{"name": "nofile", "softLimit": 77, "hardLimit": 99}]});
    assert_eq!(asked("v2.1.5", json!(null), own), (json!([{"Name": "nofile", "Soft": 77, "Hard": 99}]), 77));
}

fn a_sysctl_of_the_interface_goes_where_each_api_takes_it() {
    let (mut host, proxy) = Host::behind_proxy();
    let controls = [("net.ipv4.conf.eth0.log_martians", "1"), ("net.core.somaxconn", "345")];
    let controls = json!({"systemControls": controls.map(|(key, value)| json!({"namespace": key, "value": value}))});
    let job = |script, dns| task([sh("main", script).with(controls.clone()).with(json!({"dnsServers": dns}))]);
    let script = "cd /proc/sys/net; cat ipv4/conf/eth0/log_martians core/somaxconn";
    assert_eq!(host.run("job", &job(script, json!([]))).exits(0).stdout, "1\n345\n");

    proxy.edit("GET /version", |it| it["ApiVersion"] = "1.48".into());
    host.start();
    for (family, dns) in [("ours", json!([])), ("default-bridge", json!(["127.0.0.1"]))] {
        host.run_detached(family, &job(IDLE, dns));
        let created = inspect(&runtime_id(&host.ready(family)));
        let endpoint = created["NetworkSettings"]["Networks"].as_object().unwrap().values().next().unwrap();
        let moved = &endpoint["DriverOpts"]["com.docker.network.endpoint.sysctls"];
        assert_eq!(moved, "net.ipv4.conf.IFNAME.log_martians=1");
        assert_eq!(created["HostConfig"]["Sysctls"], json!({"net.core.somaxconn": "345"}));
    }
}

fn a_limit_that_docker_drops_is_reported() {
    let (mut host, proxy) = Host::behind_proxy();
    proxy.edit("POST /containers/create", |created| created["Warnings"] = json!(["Memory swappiness discarded."]));
    host.run("job", &task([sh("main", "").with(json!({"linuxParameters": {"swappiness": 0}}))])).exits(0);
    assert!(host.log().contains("Docker says of container main of job: Memory swappiness discarded."));
    proxy.edit("GET /info", |info| (info["MemoryLimit"], info["CgroupVersion"]) = (json!(false), json!("2")));
    let limits = host.finding(&[], "limits");
    assert_eq!(limits.level, "warning");
    assert!(
        limits.message.starts_with("Docker does not apply memory") && limits.message.contains("swappiness"),
        "{limits:?}"
    );

    host.kill();
    host.start();
    assert_eq!(host.status()["ignoredLimits"], json!(["memory", "swappiness"]));
    let capped = json!({"memory": 32, "linuxParameters": {"maxSwap": 8, "swappiness": 0}});
    host.run("job", &task([sh("main", "").with(capped)])).exits(0).says("job: swappiness has no effect on this host");
    assert_eq!(host.run("plain", &task([sh("main", "")])).exits(0).stderr.matches("no effect").count(), 0);
    let stack = json!({"services": {"web": runs(sh("main", IDLE).with(json!({"memory": 32})))}});
    host.try_apply(&stack, &["--dry-run"]).exits(0).says("web: memory has no effect on this host");
}

/// Docker 28 misses most kills that come just after a start.
fn an_oom_kill_that_docker_misses_is_found_in_the_kernels_log() {
    let (host, proxy) = Host::behind_proxy();
    proxy.rewrite("/json", |answer| answer.replace(r#""OOMKilled":true"#, r#""OOMKilled":false"#));
    let small = |script| task([sh("main", script).with(json!({"memory": 16}))]);
    host.run("hog", &small("exec tail /dev/zero")).exits(137).says("ran out of memory");
    host.run("liar", &small("exit 137")).exits(137);
    assert_eq!(["hog", "liar"].map(|name| host.row(name)["stopReason"]["code"].take()), ["out-of-memory", "exited"]);
}

fn doctor_says_what_podman_and_rootless_docker_lack() {
    let (host, proxy) = Host::behind_proxy();
    assert_eq!(["podman", "rootless"].map(|check| host.finding(&[], check).level), ["", ""]);
    has_part(&proxy, "Podman Engine", "5.4.2");
    proxy.edit("GET /info", |info| info["SecurityOptions"] = json!(["name=rootless"]));
    assert!(host.finding(&[], "podman").message.contains("FireLens"));
    assert!(host.finding(&[], "rootless").message.contains("CSI node drivers"));
    assert_eq!(host.finding(&[], "live-restore").level, "skipped");
}
