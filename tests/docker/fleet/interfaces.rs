//! A fleet among the things that it works with: boto3, a registry, an ACME authority, and an etcd from elsewhere.

use itertools::Itertools;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;
use crate::certificates::{Pebble, is_trusted_by, site};
use crate::ecs::Ecs;
use crate::kit::web::{Public, program};

tests![
    the_ecs_api_of_a_manager_serves_the_fleet,
    every_host_runs_the_image_that_a_release_has_pinned,
    the_leader_orders_a_certificate_that_another_host_is_asked_for,
    etcd_runs_from_an_image_or_elsewhere_with_tls,
];

fn the_ecs_api_of_a_manager_serves_the_fleet() {
    let mut fleet = Fleet::of_strangers(2);
    let python = |fleet: &mut Fleet, function| {
        let ecs = Ecs::on(fleet.lan.hosts.remove(0), 8400, "");
        fleet.lan.in_network(&name(0), || ecs.python("fleet", function));
        fleet.lan.hosts.insert(0, ecs.host);
    };
    python(&mut fleet, "before_the_fleet");
    fleet.ok(&["fleet", "init", "--advertise", &address(0)]);
    fleet.join(1, false);
    fleet.ok(&["host", "label", "h2", "disk=ssd"]);
    fleet.set_secret("word", "open");
    python(&mut fleet, "in_the_fleet");
}

fn every_host_runs_the_image_that_a_release_has_pinned() {
    let fleet = Fleet::start(1, 1);
    let on = |index, words: &[&str]| fleet.lan.spawn(index, words).finish().exits(0).stdout;
    let build = |index, version: &str, name: &str| {
        let changes = ["--change", "ENV PATH=/bin", "--change", &format!("ENV VERSION={version}")];
        on(index, &[&["docker", "import"], &changes[..], &["image.tar", name]].concat());
    };
    let stack = |image: &str| {
        let web = runs(sh("main", IDLE).with(json!({"image": image})));
        json!({"services": {"web": web.with(json!({"count": 2, "rollout": {"settle": 0}}))}})
    };
    let versions = || {
        let version = |index| {
            let id = eventually("one task is left", || fleet.containers(index, "web").into_iter().exactly_one().ok());
            on(index, &["docker", "exec", &id, "sh", "-c", "printf $VERSION"])
        };
        [0, 1].map(version)
    };

    // Docker trusts a registry without TLS only on loopback, so each host has one, on the same folder.
    const IMAGE: &str = "127.0.0.1:5000/web:latest";
    let storage = json!({"filesystem": {"rootdirectory": fleet.files().path("registry")}});
    let _registries = [0, 1].map(|index| {
        let config = json!({"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:5000"}});
        fleet.lan.hosts[index].write("registry.yaml", config);
        let registry = fleet.lan.spawn(index, &[servers::REGISTRY, "serve", "registry.yaml"]);
        until("the registry listens", || registry.stderr().contains("listening on"));
        registry
    });
    let push = |version| {
        build(1, version, IMAGE);
        on(1, &["docker", "push", IMAGE]);
    };
    push("1");
    fleet.apply(&stack(IMAGE));
    push("2");
    fleet.apply(&stack(IMAGE));
    assert_eq!(versions(), ["1", "1"]);
    fleet.try_apply(&stack(IMAGE), &["--pull"]).exits(0).says("imageId");
    assert_eq!(versions(), ["2", "2"]);
    fleet.ok(&["rollback", "--fleet", "test"]);
    assert_eq!(versions(), ["1", "1"]);
    fleet.try_apply(&stack("127.0.0.1:5000/none:1"), &[]).exits(2).says("no host can get image");

    const BUILT: &str = "127.0.0.1:1/built:latest";
    (0..2).for_each(|index| build(index, "3", BUILT));
    fleet.apply(&stack(BUILT));
    build(0, "4", BUILT);
    fleet.try_apply(&stack(BUILT), &[]).exits(2).says("has changed on host h1, and not on h2");
    build(1, "4", BUILT);
    fleet.apply(&stack(BUILT));
    assert_eq!(versions(), ["4", "4"]);
    let rows = fleet.ok(&["ps", "--fleet", "--json", "web"]).json();
    assert!(rows.as_array().unwrap().iter().all(|row| row["release"] == 5), "{rows}");
}

fn the_leader_orders_a_certificate_that_another_host_is_asked_for() {
    let mut fleet = Fleet::start(1, 1);
    let pebble = fleet.lan.in_network(&name(0), || Pebble::validating_at(&address(1), fleet.files(), 80, 3_600));
    fleet.try_apply(&site(json!("acme")), &[]).exits(2).says("accept_terms");
    fleet.files().write("config.toml", &pebble.config);
    fleet.lan.hosts[0].start();
    fleet.apply(&site(json!("acme")));
    for index in 0..2 {
        let is_trusted = || is_trusted_by(fleet.files(), Public { http: 80, https: 443 }, "root.pem");
        fleet.lan.in_network(&name(index), || until("the site is trusted", is_trusted));
    }
    assert_eq!(pebble.orders(), 1);
}

fn etcd_runs_from_an_image_or_elsewhere_with_tls() {
    let fleet = Fleet::of_strangers(2);
    let stack = json!({"services": {"web": idle()}});
    let mut archive = tar::Builder::new(std::fs::File::create(fleet.files().path("etcd.tar")).unwrap());
    archive.append_path_with_name(program("etcd"), "usr/local/bin/etcd").unwrap();
    archive.finish().unwrap();
    fleet.lan.spawn(0, &["docker", "import", "etcd.tar", "127.0.0.1:1/etcd:3"]).finish().exits(0);
    fleet.ok(&["fleet", "init", "--advertise", &address(0), "--etcd-image", "127.0.0.1:1/etcd:3"]);
    fleet.apply(&stack);

    let fleet = Fleet { console: 1, ..fleet };
    let host = &fleet.lan.hosts[1];
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    host.write("etcd.crt", CertificateParams::new([address(1)]).unwrap().signed_by(&key, &authority).unwrap().pem());
    host.write("etcd.key", key.serialize_pem());
    host.write("ca.crt", authority.pem());
    let url = format!("https://{}:2379", address(1));
    let tls = ["--cert-file=etcd.crt", "--key-file=etcd.key", "--trusted-ca-file=ca.crt", "--client-cert-auth"];
    let _etcd = fleet
        .lan
        .spawn(1, &[&["etcd", "--listen-client-urls", &url, "--advertise-client-urls", &url], &tls[..]].concat());
    let init = ["fleet", "init", "--advertise", &address(1), "--etcd", &url];
    fleet.call(&init).exits(2).says("would not have mutual TLS");
    let files = ["--etcd-ca", "ca.crt", "--etcd-cert", "etcd.crt", "--etcd-key", "etcd.key"];
    until("etcd answers", || fleet.call(&[&init[..], &files].concat()).code == Some(0));
    fleet.apply(&stack);
    assert_eq!(fleet.hosts_of("web"), [0, 1]);
}
