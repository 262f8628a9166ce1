//! The cgroup that caps all of a task's containers together.

use crate::kit::docker::inspect;
use crate::kit::*;

tests![
    two_containers_that_pass_the_limit_together_are_killed,
    a_cgroup_has_the_cpu_limit_and_goes_with_its_task_or_at_restore,
    swap_does_not_get_past_the_memory_of_a_task_of_any_shape,
];

fn two_containers_that_pass_the_limit_together_are_killed() {
    let mut host = Host::started();
    // A tmpfs holds exactly what is written to it, and counts against whoever wrote it.
    let holder = |name, script: &str| {
        let fill = format!("until [ -e /shared/{name} ]; do sleep 0.1; done; seq 5000000 >/hold/numbers && {script}");
        sh(name, &fill).with(json!({"linuxParameters": {"tmpfs": [{"containerPath": "/hold", "size": 100}]}}))
    };
    let second = holder("second", "exit 0").with(after("first", "HEALTHY"));
    let job = host
        .sharing([holder("first", &format!(": >/full; {IDLE}")).with(checked("[ -e /full ]")), second])
        .with(json!({"memory": 64}));
    host.write("shared/first", "");
    let run = host.spawn_run("job", &job, &[]);
    // Docker watches for such kills only from the start's event on.
    host.events.times(2, "start", "job");
    host.write("shared/second", "");
    run.finish().exits(137).says("ran out of memory");
    assert_eq!(host.cgroups().len(), 0);

    host.write("config.toml", "[capabilities]\ncgroups = \"off\"\n");
    host.start();
    host.run("job", &job).exits(0);
}

fn a_cgroup_has_the_cpu_limit_and_goes_with_its_task_or_at_restore() {
    let mut host = Host::started();
    let job = task([sh("a", IDLE), sh("b", IDLE)]).with(json!({"cpu": 256}));
    for family in ["stays", "ends"] {
        host.run_detached(family, &job);
    }
    let [stays, ends] = ["stays", "ends"].map(|family| host.ready(family));
    let parent = |row: &Value, index: usize| {
        inspect(text(&row["containers"][index]["runtimeId"]))["HostConfig"]["CgroupParent"].take()
    };
    assert!(parent(&stays, 0) == parent(&stays, 1) && parent(&stays, 0) != parent(&ends, 0));
    let of = |host: &Host, row: &Value| {
        host.cgroups().into_iter().filter(|it| it.to_string_lossy().contains(text(&row["id"]))).collect::<Vec<_>>()
    };
    let quotas = of(&host, &stays)
        .into_iter()
        .flat_map(|cgroup| ["cpu.cfs_quota_us", "cpu.max"].map(|file| std::fs::read_to_string(cgroup.join(file))));
    assert!(quotas.flatten().any(|quota| quota.starts_with("25000")));

    host.kill();
    let stray = of(&host, &ends)[0].to_string_lossy().replace(text(&ends["id"]), "0123456789ab");
    std::fs::create_dir(&stray).unwrap();
    docker(&["kill", &runtime_id(&ends)]);
    host.start();
    host.stopped("ends");
    until("only the running task has a cgroup", || host.cgroups() == of(&host, &stays));
    assert!(!host.cgroups().is_empty());
}

fn swap_does_not_get_past_the_memory_of_a_task_of_any_shape() {
    let host = Host::started();
    let swapping = sh("b", IDLE).with(json!({"memory": 32, "linuxParameters": {"maxSwap": 8}}));
    host.run_detached("one", &task([sh("a", IDLE)]).with(json!({"memory": 64})));
    host.run_detached("two", &task([sh("a", IDLE), swapping]).with(json!({"memory": 64})));
    assert_eq!(inspect(&runtime_id(&host.ready("one")))["HostConfig"]["MemorySwap"], 64 << 20);
    host.ready("two");
    let has = |file: &str, mebibytes: u64| {
        let read = |cgroup: &std::path::PathBuf| std::fs::read_to_string(cgroup.join(file)).unwrap_or_default();
        host.cgroups().iter().any(|cgroup| read(cgroup).trim() == (mebibytes << 20).to_string())
    };
    assert!(has("memory.memsw.limit_in_bytes", 72) || has("memory.swap.max", 8));
}
