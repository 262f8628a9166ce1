//! Each test reads a task definition as a user would write it, and checks the JSON that Docker is sent.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use expect_test::expect_file;
use serde_json::{Value, json};

use super::*;
use crate::adapters::docker::Version;
use crate::adapters::docker::testing::{STATE_DIR, container, first_container_of, member, merged, owner, string_map};
use crate::model::Binding;
use crate::ports::secrets::ResolvedSecrets;
use crate::spec::{Cluster, Driver, Protocol, Publication, Role, Ulimit, VolumeMode};

const NETWORK: &str = "longshore-5171a7ed0000";
const RUN_DIR: &str = "/dev/shm/longshore-5171a7ed0000/c14ef10a35e0-1";

/// What a test can vary about the host.
struct Host {
    defaults: Defaults,
    passes_awslogs: bool,
    routing: Routing,
    metadata: BTreeMap<String, String>,
    region: Option<Name>,
}

impl Default for Host {
    fn default() -> Host {
        Host {
            defaults: Defaults {
                api: Some(Version([1, 41, 0])),
                log_driver: "json-file".to_owned(),
                log_options: HashMap::new(),
                open_files: None,
            },
            passes_awslogs: false,
            routing: Routing::Direct,
            metadata: BTreeMap::new(),
            region: None,
        }
    }
}

impl Host {
    fn render(&self, container: &Container) -> Value {
        let owner = owner();
        let context = RenderContext {
            executable: None,
            owner: &owner,
            layout: &Layout::new(Path::new(STATE_DIR)),
            run_files: &RunFiles::new(&owner.host, &Cluster::default()),
            image: container.definition().image.tagged(),
            passes_awslogs: self.passes_awslogs,
            routing: self.routing,
            metadata: self.metadata.clone(),
            defaults: &self.defaults,
            region: self.region.as_ref(),
            name_servers: Default::default(),
        };
        let mut request = json!(super::container(container, &context));
        request.sort_all_objects();
        request
    }
}

fn render(container: &Container) -> Value {
    Host::default().render(container)
}

/// A task's only container, with these fields.
fn single(fields: Value) -> Container {
    container(json!({}), &[fields])
}

/// Docker's name for a container or a volume of the run.
fn docker_name(name: &str) -> String {
    format!("{NETWORK}-shop-c14ef10a35e0-1-{name}")
}

/// Checks the fields of `object` that `expected` names. A `null` means that the field must be absent.
#[track_caller]
fn assert_fields(object: &Value, expected: Value) {
    let found = expected.as_object().unwrap().keys().map(|key| (key.clone(), object[key].clone())).collect();
    assert_eq!(Value::Object(found), expected);
}

#[test]
fn a_task_with_every_field_gives_the_golden_requests() {
    let definition = serde_json::from_str(include_str!("../../../../tests/fixtures/every-field.json")).unwrap();
    let mut run = first_container_of(&definition);
    run.cgroup = Some("/longshore/c14ef10a35e0-1".to_owned());
    run.assignment.allocated.gpus.insert("db".parse().unwrap(), vec!["GPU-0".into()]);
    let mut members: Vec<_> = (0..run.assignment.task.members().count()).map(|index| member(&run, index)).collect();
    members[0].resolved = Arc::new(ResolvedSecrets {
        defaults: string_map([("FROM_FILE", "file-value")]),
        variables: string_map([("DB", "db-password")]),
        ..Default::default()
    });
    members[2].resolved =
        Arc::new(ResolvedSecrets { variables: string_map([("FIRELENS_0", "log-token")]), ..Default::default() });

    let host = Host { region: "eu-west-1".parse().ok(), ..Host::default() };
    let requests: Vec<_> = members.iter().map(|container| host.render(container)).collect();
    expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/docker/every-field.json")]
        .assert_eq(&format!("{:#}\n", json!(requests)));
}

#[test]
fn a_field_that_is_left_out_does_not_override_the_image() {
    let request = render(&single(json!({"command": [], "entryPoint": []})));
    assert_fields(&request, json!({"Cmd": null, "Entrypoint": null, "User": null, "Healthcheck": null, "Env": []}));
    assert_fields(&request["HostConfig"], json!({"Dns": null, "CapAdd": null, "RestartPolicy": {"Name": "no"}}));
}

#[test]
fn only_a_one_off_task_closes_its_input_when_its_client_leaves() {
    for (kind, closes) in [(Kind::Task, true), (Kind::Service, false)] {
        let mut app = single(json!({"interactive": true}));
        app.assignment.kind = kind;
        assert_fields(&render(&app), json!({"OpenStdin": true, "StdinOnce": closes}));
    }
}

#[test]
fn each_network_mode_has_its_network_and_only_bridge_mode_publishes_mapped_ports() {
    let ports = json!({"portMappings": [{"containerPort": 80, "hostPort": 80}]});
    let published = json!({"80/tcp": [{"HostPort": "80"}]});
    let cases = [
        ("bridge", ports.clone(), NETWORK.to_owned(), published.clone()),
        ("bridge", merged(ports.clone(), json!({"dnsServers": ["192.0.2.53"]})), "bridge".to_owned(), published),
        ("bridge", json!({"disableNetworking": true}), "none".to_owned(), Value::Null),
        ("host", ports.clone(), "host".to_owned(), Value::Null),
        ("none", json!({}), "none".to_owned(), Value::Null),
        ("awsvpc", ports, format!("container:{}", pause_name()), Value::Null),
    ];
    for (mode, fields, network, bindings) in cases {
        let request = render(&container(json!({"networkMode": mode}), &[fields]));
        assert_fields(&request["HostConfig"], json!({"NetworkMode": network, "PortBindings": bindings}));
    }
}

fn pause_name() -> String {
    let app = container(json!({"networkMode": "awsvpc"}), &[json!({})]);
    docker_name(app.assignment.task.member(1).name.as_str())
}

#[test]
fn the_port_address_applies_only_to_ports_that_docker_picks() {
    let mut app = single(json!({"portMappings": [
        {"containerPort": 80, "hostPort": 8080},
        {"containerPort": 81},
        {"containerPortRange": "53-54", "protocol": "udp"},
    ]}));
    app.assignment.port_address = "127.0.0.1".parse().ok();
    let request = render(&app);
    let picked = json!([{"HostIp": "127.0.0.1"}]);
    assert_eq!(
        request["HostConfig"]["PortBindings"],
        json!({"80/tcp": [{"HostPort": "8080"}], "81/tcp": picked, "53/udp": picked, "54/udp": picked})
    );
    assert_eq!(request["ExposedPorts"], json!({"80/tcp": {}, "81/tcp": {}, "53/udp": {}, "54/udp": {}}));
}

#[test]
fn the_pause_container_of_an_awsvpc_task_has_the_ports_and_names_of_the_others() {
    let containers = [json!({"portMappings": [{"containerPort": 80}]}), json!({})];
    let mut pause = member(&container(json!({"networkMode": "awsvpc"}), &containers), 2);
    let address = "192.0.2.1".parse().ok();
    let publication = Publication { address, host_port: Some(8080), container_port: 80, protocol: Protocol::Tcp };
    Arc::make_mut(&mut pause.assignment.task).publish.push(publication);

    let request = render(&pause);
    assert_eq!(
        request["NetworkingConfig"]["EndpointsConfig"][NETWORK]["Aliases"],
        json!(["c0.shop", "c1.shop", "shop"])
    );
    assert_fields(
        &request["HostConfig"],
        json!({
            "PortBindings": {"80/tcp": [{"HostIp": "192.0.2.1", "HostPort": "8080"}]},
            "CapDrop": ["ALL"],
            "ReadonlyRootfs": true,
            "LogConfig": {"Type": "none", "Config": {}},
        }),
    );

    pause.assignment.allocated.cni = true;
    assert_fields(&render(&pause)["HostConfig"], json!({"NetworkMode": "none", "PortBindings": null}));
}

#[test]
fn a_workloads_name_resolves_to_the_containers_that_map_ports_or_else_to_the_first_essential_one() {
    let (plain, optional) = (json!({}), json!({"essential": false}));
    let serving = json!({"portMappings": [{"containerPort": 80}]});
    let cases = [
        (Kind::Service, [&plain, &plain], json!([["c0.shop", "shop"], ["c1.shop"]])),
        (Kind::Service, [&optional, &plain], json!([["c0.shop"], ["c1.shop", "shop"]])),
        (Kind::Daemon, [&plain, &serving], json!([["c0.shop"], ["c1.shop", "shop"]])),
        (Kind::Task, [&plain, &serving], json!([[], []])),
    ];
    for (kind, containers, expected) in cases {
        let mut run = container(json!({}), &containers.map(Value::clone));
        run.assignment.kind = kind;
        let aliases =
            |index| render(&member(&run, index))["NetworkingConfig"]["EndpointsConfig"][NETWORK]["Aliases"].take();
        assert_eq!(json!([aliases(0), aliases(1)]), expected);
    }
}

#[test]
fn links_are_set_where_the_containers_network_reads_them() {
    let links = json!([format!("{}:store", docker_name("c1"))]);
    let request = render(&container(json!({}), &[json!({"links": ["c1:store"]}), json!({})]));
    assert_eq!(request["NetworkingConfig"]["EndpointsConfig"][NETWORK]["Links"], links);

    let own_resolver = json!({"dnsServers": ["192.0.2.53"]});
    let request = render(&container(json!({}), &[json!({"links": ["c1:store"]}), own_resolver]));
    assert_fields(&request["HostConfig"], json!({"NetworkMode": "bridge", "Links": links}));
}

#[test]
fn each_kind_of_volume_has_its_kind_of_mount() {
    let owner_labels = json!({"longshore.host": "5171a7ed0000", "longshore.state-dir": STATE_DIR});
    let mount = |kind: &str, source: &str| json!({"Type": kind, "Source": source, "Target": "/data", "ReadOnly": true});
    let task_options = json!({"VolumeOptions": {"Labels": owner_labels, "DriverConfig": {"Options": {}}}});
    let shared = json!({"scope": "shared", "driver": "nfs", "driverOpts": {"o": "soft"}, "labels": {"team": "a"}});
    let shared_options = json!({"VolumeOptions": {
        "Labels": merged(owner_labels, json!({"team": "a"})),
        "DriverConfig": {"Name": "nfs", "Options": {"o": "soft"}},
    }});
    let cases = [
        (json!({"host": {"sourcePath": "/srv"}}), json!(["/srv:/data:ro"]), json!([])),
        (json!({"host": {"sourcePath": "/a:b"}}), json!([]), json!([mount("bind", "/a:b")])),
        (json!({}), json!([]), json!([merged(mount("volume", &docker_name("data")), task_options)])),
        (
            json!({"dockerVolumeConfiguration": shared}),
            json!([]),
            json!([merged(mount("volume", "data"), shared_options)]),
        ),
    ];
    for (volume, binds, mounts) in cases {
        let task = json!({"volumes": [merged(json!({"name": "data"}), volume)]});
        let app = json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data", "readOnly": true}]});
        assert_fields(&render(&container(task, &[app]))["HostConfig"], json!({"Binds": binds, "Mounts": mounts}));
    }
}

#[test]
fn a_csi_volume_is_a_bind_mount_or_a_device_and_either_side_can_make_it_read_only() {
    let target = format!("{STATE_DIR}/mounts/disks/vol/c14ef10a35e0-1/target");
    let mount = |read_only| json!([{"Type": "bind", "Source": target, "Target": "/data", "ReadOnly": read_only}]);
    let device = |rights| json!([{"PathOnHost": target, "PathInContainer": "/data", "CgroupPermissions": rights}]);
    let cases = [
        (VolumeMode::Filesystem, false, false, mount(false), json!([])),
        (VolumeMode::Filesystem, true, false, mount(true), json!([])),
        (VolumeMode::Filesystem, false, true, mount(true), json!([])),
        (VolumeMode::Block, false, false, json!([]), device("rw")),
        (VolumeMode::Block, false, true, json!([]), device("r")),
    ];
    for (form, mount_is_read_only, read_only, mounts, devices) in cases {
        let point = json!({"sourceVolume": "data", "containerPath": "/data", "readOnly": mount_is_read_only});
        let mut app = container(json!({"volumes": [{"name": "data"}]}), &[json!({"mountPoints": [point]})]);
        let binding = Binding { volume: "vol".parse().unwrap(), plugin: "disks".parse().unwrap(), form, read_only };
        app.assignment.volumes.insert("data".parse().unwrap(), binding);
        assert_fields(&render(&app)["HostConfig"], json!({"Mounts": mounts, "Devices": devices}));
    }
}

fn csi_driver(role: Role, containers: &[Value]) -> Container {
    let mut driver = container(json!({}), containers);
    let plugin = "disks".parse().unwrap();
    driver.assignment.driver = Some(Driver { role, plugin, hold_upgrade: false, keep_hung: false, make_target: false });
    driver
}

#[test]
fn only_the_serving_container_of_a_node_plugin_may_mount() {
    let socket = json!({"Type": "bind", "Source": format!("{STATE_DIR}/csi/c14ef10a35e0-1"), "Target": "/csi"});
    let root = format!("{STATE_DIR}/mounts/disks");
    let shared = json!({"Type": "bind", "Source": root, "Target": root, "BindOptions": {"Propagation": "rshared"}});
    let may_mount =
        json!({"Mounts": [socket, shared], "CapAdd": ["SYS_ADMIN"], "SecurityOpt": ["apparmor=unconfined"]});
    let may_not = json!({"Mounts": [socket], "CapAdd": null, "SecurityOpt": null});
    let cases = [
        (Role::Node, 0, &may_mount),
        (Role::Both, 0, &may_mount),
        (Role::Node, 1, &may_not),
        (Role::Controller, 0, &may_not),
    ];
    for (role, index, expected) in cases {
        let driver = member(&csi_driver(role, &[json!({}), json!({})]), index);
        assert_fields(&render(&driver)["HostConfig"], expected.clone());
    }

    let confined = csi_driver(Role::Node, &[json!({"dockerSecurityOptions": ["apparmor:own"]})]);
    assert_eq!(render(&confined)["HostConfig"]["SecurityOpt"], json!(["apparmor=own"]));
}

#[test]
fn a_csi_driver_gets_its_endpoint_and_node_id_in_arguments_and_variables() {
    let fields = json!({
        "entryPoint": ["driver", "--node=$(CSI_NODE_ID)"],
        "command": ["--endpoint=$(CSI_ENDPOINT)"],
        "environment": [{"name": "CSI_NODE_ID", "value": "own"}],
    });
    assert_fields(
        &render(&csi_driver(Role::Both, &[fields])),
        json!({
            "Entrypoint": ["driver", "--node=5171a7ed0000"],
            "Cmd": ["--endpoint=unix:///csi/csi.sock"],
            "Env": ["CSI_NODE_ID=own", "CSI_ENDPOINT=unix:///csi/csi.sock"],
        }),
    );
}

#[test]
fn a_container_has_its_own_limits_or_else_those_of_its_task() {
    const MIB: i64 = 1 << 20;
    let swap = json!({"memory": 64, "linuxParameters": {"maxSwap": 32, "swappiness": 10}});
    let cases = [
        (json!({}), json!({}), json!({"Memory": null, "MemorySwap": null, "CpuQuota": null, "CpuShares": 2})),
        (json!({}), json!({"memory": 64}), json!({"Memory": 64 * MIB, "MemorySwap": null})),
        (json!({}), json!({"memoryReservation": 32}), json!({"Memory": null, "MemoryReservation": 32 * MIB})),
        (json!({}), swap, json!({"MemorySwap": 96 * MIB, "MemorySwappiness": 10})),
        (json!({"memory": 128}), json!({}), json!({"Memory": 128 * MIB, "MemorySwap": 128 * MIB})),
        (json!({"memory": 128}), json!({"memory": 64}), json!({"Memory": 64 * MIB, "MemorySwap": 64 * MIB})),
        (json!({"cpu": 512}), json!({}), json!({"CpuPeriod": 100_000, "CpuQuota": 50_000})),
        (json!({}), json!({"cpu": 512}), json!({"CpuQuota": null, "CpuShares": 512})),
    ];
    for (task, fields, expected) in cases {
        assert_fields(&render(&container(task, &[fields]))["HostConfig"], expected);
    }
}

#[test]
fn containers_divide_their_tasks_cpu_unless_they_are_in_its_cgroup() {
    let cases: [(&[u32], bool, &[u32]); 6] = [
        (&[0, 0], false, &[512, 512]),
        (&[256, 0, 0], false, &[256, 384, 384]),
        (&[128, 384], false, &[256, 768]),
        (&[1024, 0], false, &[1024, 2]),
        (&[256, 0], true, &[256, 2]),
        (&[0], true, &[1024]),
    ];
    for (stated, has_cgroup, expected) in cases {
        let containers: Vec<_> = stated.iter().map(|cpu| json!({"cpu": cpu})).collect();
        let mut run = container(json!({"cpu": 1024}), &containers);
        run.cgroup = has_cgroup.then(|| "/task".to_owned());
        let shares = (0..stated.len()).map(|index| render(&member(&run, index))["HostConfig"]["CpuShares"].take());
        assert_eq!(shares.collect::<Value>(), json!(expected), "{stated:?}");
    }
}

#[test]
fn the_open_files_limit_is_raised_unless_the_container_states_one() {
    let mut host = Host::default();
    host.defaults.open_files = Some(Ulimit::open_files(65_535, 524_288));
    let raised = json!({"Name": "nofile", "Soft": 65_535, "Hard": 524_288});
    let cases = [
        ("nofile", json!([{"Name": "nofile", "Soft": 10, "Hard": 20}])),
        ("nproc", json!([{"Name": "nproc", "Soft": 10, "Hard": 20}, raised])),
    ];
    for (name, expected) in cases {
        let app = single(json!({"ulimits": [{"name": name, "softLimit": 10, "hardLimit": 20}]}));
        assert_eq!(host.render(&app)["HostConfig"]["Ulimits"], expected);
    }
}

#[test]
fn linux_parameters_reach_the_host_config() {
    let device =
        |path, rights| json!([{"PathOnHost": "/dev/fuse", "PathInContainer": path, "CgroupPermissions": rights}]);
    let renamed = json!({"hostPath": "/dev/fuse", "containerPath": "/dev/f", "permissions": ["read"]});
    let cases = [
        (json!({}), json!({"Privileged": false, "CapAdd": null, "CapDrop": null, "Init": null, "Devices": []})),
        (
            json!({"capabilities": {"add": ["NET_ADMIN"], "drop": ["ALL"]}}),
            json!({"CapAdd": ["NET_ADMIN"], "CapDrop": ["ALL"]}),
        ),
        (json!({"devices": [{"hostPath": "/dev/fuse"}]}), json!({"Devices": device("/dev/fuse", "rwm")})),
        (json!({"devices": [renamed]}), json!({"Devices": device("/dev/f", "r")})),
        (json!({"tmpfs": [{"containerPath": "/t", "size": 8}]}), json!({"Tmpfs": {"/t": "size=8m"}})),
        (json!({"initProcessEnabled": true, "sharedMemorySize": 1}), json!({"Init": true, "ShmSize": 1 << 20})),
    ];
    for (parameters, expected) in cases {
        assert_fields(&render(&single(json!({"linuxParameters": parameters})))["HostConfig"], expected);
    }
}

#[test]
fn namespaces_that_a_task_shares_are_those_of_its_pause_container() {
    let pause = format!("container:{}", pause_name());
    let cases = [
        (json!({}), json!({"PidMode": null, "IpcMode": null})),
        (json!({"pidMode": "host", "ipcMode": "none"}), json!({"PidMode": "host", "IpcMode": "none"})),
        (json!({"pidMode": "task", "ipcMode": "task"}), json!({"PidMode": pause, "IpcMode": pause})),
    ];
    for (task, expected) in cases {
        assert_fields(&render(&container(task, &[json!({})]))["HostConfig"], expected);
    }
    let pause = member(&container(json!({"ipcMode": "task"}), &[json!({})]), 1);
    assert_fields(&render(&pause)["HostConfig"], json!({"IpcMode": "shareable", "NetworkMode": "none"}));
}

#[test]
fn times_are_rounded_up_to_what_docker_accepts() {
    const MS: i64 = 1_000_000;
    let mut app = single(json!({"healthCheck": {"command": ["CMD", "true"]}}));
    let check = json!({
        "Test": ["CMD", "true"],
        "Interval": 30_000 * MS,
        "Timeout": 5_000 * MS,
        "Retries": 3,
        "StartPeriod": 0,
    });
    assert_eq!(render(&app)["Healthcheck"], check);

    let definition = &mut Arc::make_mut(&mut app.assignment.task).containers[0];
    definition.health_check.as_mut().unwrap().interval = Duration::from_micros(1);
    definition.stop_timeout = Some(Duration::from_millis(1_001));
    let request = render(&app);
    assert_eq!(request["Healthcheck"]["Interval"], MS);
    assert_eq!(request["StopTimeout"], 2);
}

#[test]
fn a_log_driver_gets_defaults_that_keep_it_from_blocking_or_filling_the_disk() {
    let rotated = json!({"max-size": "10m", "max-file": "5"});
    let buffered = |options| merged(json!({"mode": "non-blocking", "max-buffer-size": "10m"}), options);
    let retries = json!({"fluentd-retry-wait": "100ms", "fluentd-max-retries": "12"});
    let cases = [
        ("json-file", json!({}), buffered(rotated)),
        ("json-file", json!({"max-size": "1m"}), buffered(json!({"max-size": "1m"}))),
        ("json-file", json!({"max-file": "2"}), buffered(json!({"max-size": "10m", "max-file": "2"}))),
        ("syslog", json!({"mode": "blocking"}), json!({"mode": "blocking"})),
        ("syslog", json!({"max-buffer-size": "1m"}), json!({"mode": "non-blocking", "max-buffer-size": "1m"})),
        ("fluentd", json!({}), buffered(retries)),
        ("fluentd", json!({"fluentd-max-retries": "1"}), buffered(json!({"fluentd-max-retries": "1"}))),
    ];
    for (driver, options, expected) in cases {
        let app = single(json!({"logConfiguration": {"logDriver": driver, "options": options}}));
        assert_eq!(render(&app)["HostConfig"]["LogConfig"], json!({"Type": driver, "Config": expected}));
    }
}

#[test]
fn dockers_default_log_driver_is_overridden_only_if_it_does_not_rotate() {
    let cases = [
        ("json-file", None, json!({"Type": "json-file", "Config": {"max-size": "10m", "max-file": "5"}})),
        ("json-file", Some("max-file"), json!({"Type": "json-file", "Config": {"max-size": "10m"}})),
        ("json-file", Some("max-size"), Value::Null),
        ("journald", None, Value::Null),
    ];
    for (driver, option, expected) in cases {
        let mut host = Host::default();
        host.defaults.log_driver = driver.to_owned();
        host.defaults.log_options.extend(option.map(|key| (key.to_owned(), "3".to_owned())));
        assert_eq!(host.render(&single(json!({})))["HostConfig"]["LogConfig"], expected);
    }
}

#[test]
fn awslogs_is_a_local_log_unless_the_host_passes_it_to_docker() {
    let options = json!({"awslogs-group": "shop", "awslogs-stream-prefix": "web", "mode": "blocking"});
    let app = single(json!({"logConfiguration": {"logDriver": "awslogs", "options": options}}));
    let passed = json!({"awslogs-group": "shop", "awslogs-stream": "web/c0/c14ef10a35e0", "mode": "blocking"});
    let cases = [(false, "json-file", json!({"max-size": "10m", "max-file": "5"})), (true, "awslogs", passed)];
    for (passes_awslogs, driver, options) in cases {
        let request = Host { passes_awslogs, ..Host::default() }.render(&app);
        assert_eq!(request["HostConfig"]["LogConfig"], json!({"Type": driver, "Config": options}));
    }
}

/// A container that logs through FireLens. Its task's second container is the router.
fn routed(mode: &str, router: &str) -> Container {
    let logs = json!({"logDriver": "awsfirelens", "options": {"log-driver-buffer-limit": "4096"}});
    let containers = [json!({"logConfiguration": logs}), json!({"firelensConfiguration": {"type": router}})];
    container(json!({"networkMode": mode}), &containers)
}

#[test]
fn firelens_output_goes_to_the_routers_socket_and_is_queued_only_while_nothing_listens() {
    for (routing, is_async) in [(Routing::Direct, "false"), (Routing::Queued, "true")] {
        let request = Host { routing, ..Host::default() }.render(&routed("bridge", "fluentbit"));
        let logs = &request["HostConfig"]["LogConfig"];
        assert_eq!(logs["Type"], "fluentd");
        assert_fields(
            &logs["Config"],
            json!({
                "fluentd-address": format!("unix://{RUN_DIR}/sockets/fluent.sock"),
                "fluentd-async": is_async,
                "fluentd-buffer-limit": "4096",
                "tag": "c0-firelens-c14ef10a35e0",
            }),
        );
    }
}

#[test]
fn a_routed_container_is_told_where_its_router_listens() {
    let cases = [
        ("bridge", "fluentbit", 0, json!(["FLUENT_HOST=c1", "FLUENT_PORT=24224"])),
        ("awsvpc", "fluentbit", 0, json!(["FLUENT_HOST=127.0.0.1", "FLUENT_PORT=24224"])),
        ("host", "fluentbit", 0, json!([])),
        ("bridge", "fluentbit", 1, json!([])),
        ("bridge", "fluentd", 1, json!(["FLUENT_UID=0"])),
    ];
    for (mode, router, index, expected) in cases {
        assert_eq!(render(&member(&routed(mode, router), index))["Env"], expected, "{mode} {router}");
    }
}

#[test]
fn interface_sysctls_move_to_the_endpoint_from_api_1_46_on() {
    let controls = ["net.core.somaxconn", "net.ipv6.conf.eth0.forwarding", "net.ipv4.conf.eth0.forwarding"];
    let fields = json!({"systemControls": controls.map(|name| json!({"namespace": name, "value": "1"}))});
    let all: Value = controls.into_iter().map(|name| (name, "1")).collect();
    let moved = json!({
        "com.docker.network.endpoint.sysctls": "net.ipv4.conf.IFNAME.forwarding=1,net.ipv6.conf.IFNAME.forwarding=1",
    });
    let cases = [
        (45, "bridge", all.clone(), Value::Null),
        (46, "bridge", json!({"net.core.somaxconn": "1"}), moved),
        (46, "awsvpc", all, Value::Null),
    ];
    for (minor, mode, sysctls, endpoint_options) in cases {
        let mut host = Host::default();
        host.defaults.api = Some(Version([1, minor, 0]));
        let request = host.render(&container(json!({"networkMode": mode}), std::slice::from_ref(&fields)));
        assert_eq!(request["HostConfig"]["Sysctls"], sysctls);
        assert_eq!(request["NetworkingConfig"]["EndpointsConfig"][NETWORK]["DriverOpts"], endpoint_options);
    }
}

#[test]
fn secrets_override_the_definition_which_overrides_files_which_override_the_agent() {
    let mut app = single(json!({"environment": [{"name": "C", "value": "stated"}, {"name": "D", "value": "stated"}]}));
    app.resolved = Arc::new(ResolvedSecrets {
        defaults: string_map([("B", "file"), ("C", "file")]),
        variables: string_map([("D", "secret")]),
        ..Default::default()
    });
    let host = Host { metadata: string_map([("A", "agent"), ("B", "agent")]), ..Host::default() };
    assert_eq!(host.render(&app)["Env"], json!(["A=agent", "B=file", "C=stated", "D=secret"]));
}

#[test]
fn the_hosts_region_is_given_only_to_a_container_that_names_none() {
    let host = Host { region: "eu-west-1".parse().ok(), ..Host::default() };
    let cases = [
        (json!([]), json!(["AWS_DEFAULT_REGION=eu-west-1", "AWS_REGION=eu-west-1"])),
        (json!([{"name": "AWS_DEFAULT_REGION", "value": "own"}]), json!(["AWS_DEFAULT_REGION=own"])),
    ];
    for (environment, expected) in cases {
        assert_eq!(host.render(&single(json!({"environment": environment})))["Env"], expected);
    }
}

#[test]
fn no_secret_or_private_value_reaches_a_label() {
    let volume = json!({"name": "data", "dockerVolumeConfiguration": {"driverOpts": {"o": "hush-volume"}}});
    let fields = json!({
        "environment": [{"name": "PLAIN", "value": "hush-plain"}],
        "secrets": [{"name": "TOKEN", "valueFrom": "token"}],
        "secretFiles": [{"name": "key", "valueFrom": "key"}],
        "mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}],
        "logConfiguration": {
            "logDriver": "splunk",
            "options": {"splunk-url": "hush-url"},
            "secretOptions": [{"name": "splunk-token", "valueFrom": "splunk"}],
        },
    });
    let mut app = container(json!({"volumes": [volume]}), &[fields]);
    app.resolved = Arc::new(ResolvedSecrets {
        defaults: string_map([("FROM_FILE", "hush-default")]),
        variables: string_map([("TOKEN", "hush-token")]),
        files: [("key".to_owned(), b"hush-key".to_vec())].into(),
        log_options: string_map([("splunk-token", "hush-splunk")]),
        ..Default::default()
    });

    let request = render(&app);
    assert!(!request["Labels"].to_string().contains("hush"), "{}", request["Labels"]);
    assert!(!request.to_string().contains("hush-key"));
    assert_eq!(request["Env"], json!(["FROM_FILE=hush-default", "PLAIN=hush-plain", "TOKEN=hush-token"]));
    assert_eq!(request["HostConfig"]["LogConfig"]["Config"]["splunk-token"], "hush-splunk");
    assert_eq!(
        request["HostConfig"]["Mounts"][1],
        json!({"Type": "bind", "Source": format!("{RUN_DIR}/secrets-0"), "Target": "/run/secrets", "ReadOnly": true})
    );
}

#[test]
fn a_users_label_cannot_replace_one_of_the_agents() {
    let mut app = single(json!({"dockerLabels": {"team": "a"}}));
    let labels = &mut Arc::make_mut(&mut app.assignment.task).containers[0].docker_labels;
    labels.insert("longshore.host".to_owned(), "other".to_owned());
    assert_fields(&render(&app)["Labels"], json!({"team": "a", "longshore.host": "5171a7ed0000"}));
}
