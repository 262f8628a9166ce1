//! Tests of the executable on real Docker, which check what Docker itself reports.
//!
//! These tests are slow, so a case belongs here only if Docker or a real client adds something to it. Otherwise it goes
//! into `src/server/tests`, which has the API on a simulated Docker, or into `tests/cli.rs`.
//!
//! A test shows as ignored where it lacks Docker, root, or a program that it runs: `docker-registry`, `moto_server`,
//! `aws` with boto3 and OpenTelemetry, the CNI plugins, `promtool`, tmux, dpkg, systemd, Pebble, nginx, Traefik,
//! OpenTofu, Ansible, ecs-deploy, `dockerd`, `nft`, `tini`, etcd, Python's gRPC and WebSockets, sshd, schemathesis,
//! Chromium with Playwright, or the shop's images.
//! `.ci/run` installs them, and sets `LONGSHORE_REQUIRE_DOCKER`, with which such a test fails instead. The slow tests
//! of a fleet, which are all but its everyday ones, run only if `LONGSHORE_SLOW_TESTS` is set, the soak only if
//! `LONGSHORE_SOAK` is, and the upgrade from the last release only if `LONGSHORE_RELEASED` is.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

/// Lists the module's tests for the harness. One that is left out is dead code, which the compiler reports.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

mod applications;
mod aws;
mod awsvpc;
mod certificates;
mod cgroups;
mod cni;
mod compose;
mod contract;
mod copies;
mod daemons;
mod defaults;
mod docker_versions;
mod drain;
mod ecs;
mod fields;
mod firelens;
mod fleet;
mod gpus;
mod ingress;
mod init_system;
mod inquiries;
mod kept_logs;
mod kit;
mod log_reading;
mod logging;
mod metadata;
mod monitoring;
mod names;
mod outages;
mod outcomes;
mod package;
mod ports;
mod preflight;
mod protocols;
mod pulls;
mod real_programs;
mod recipes;
mod registries;
mod releases;
mod remote;
mod reruns;
mod restore;
mod roles;
mod rollouts;
mod schedules;
mod secrets;
mod services;
mod stacks_dir;
mod standalone;
mod storage;
mod streams;
mod targets;
mod tasks;
mod terminals;
mod trace;
mod tutorial;
mod up;
mod upgrades;
mod volumes;
mod writers;

use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};

/// A test, with its path.
type Test = (&'static str, fn());

fn main() -> ExitCode {
    if let Ok(version) = std::env::var(kit::slow_app::VARIABLE) {
        kit::slow_app::run(version);
    }
    if std::env::var_os(kit::lock_app::VARIABLE).is_some() {
        kit::lock_app::run();
    }
    let is_required = std::env::var_os("LONGSHORE_REQUIRE_DOCKER").is_some();
    let (has_docker, may_mount) =
        (is_required || kit::docker::answers(), is_required || rustix::process::geteuid().is_root());
    let anyone = [
        ingress::TESTS,
        outages::TESTS,
        applications::TESTS,
        rollouts::TESTS,
        outcomes::TESTS,
        writers::TESTS,
        copies::TESTS,
        ports::TESTS,
        targets::TESTS,
        awsvpc::TESTS,
        daemons::TESTS,
        defaults::TESTS,
        docker_versions::TESTS,
        fields::TESTS,
        gpus::TESTS,
        init_system::TESTS,
        stacks_dir::TESTS,
        firelens::TESTS,
        reruns::TESTS,
        releases::TESTS,
        schedules::TESTS,
        kept_logs::TESTS,
        compose::running::TESTS,
        secrets::TESTS,
        standalone::TESTS,
        drain::TESTS,
        log_reading::TESTS,
        logging::TESTS,
        metadata::TESTS,
        pulls::TESTS,
        restore::TESTS,
        services::TESTS,
        storage::TESTS,
        streams::TESTS,
        tasks::TESTS,
        trace::TESTS,
        up::TESTS,
        upgrades::TESTS,
    ];
    let mounting =
        [cgroups::TESTS, inquiries::TESTS, names::TESTS, preflight::TESTS, storage::full::TESTS, volumes::TESTS];
    let mut trials = Vec::new();
    let has = |program| has_docker && (is_required || which::which(program).is_ok());
    let has_modules = |modules| is_required || python_imports(modules);
    let has_boto3 = has("aws") && has("curl") && has_modules("boto3, opentelemetry.sdk.extension.aws");
    let has_tools = has_boto3 && ["tofu", "ansible-playbook", "ecs", "traefik"].into_iter().all(has);
    let has_hosts = may_mount && ["dockerd", "nft", "tini"].into_iter().all(has);
    let has_sshd = may_mount && has("sshd") && has("ssh") && has("tmux");
    let has_browser = has_sshd && has("chromium") && has_modules("playwright");
    let has_shop = has_docker && (is_required || kit::image::shop_archive().exists());
    let groups = [
        (remote::browser::TESTS.to_vec(), has_browser),
        (remote::openapi::TESTS.to_vec(), has("schemathesis")),
        (remote::ssh::TESTS.to_vec(), has_sshd),
        (remote::listener::TESTS.to_vec(), has("curl") && has("tmux")),
        (ecs::tools::TESTS.to_vec(), has_tools),
        (real_programs::TESTS.to_vec(), has_shop),
        (anyone.concat(), has_docker),
        (compose::comparison::TESTS.to_vec(), has(compose::PROGRAM)),
        (compose::takeover::TESTS.to_vec(), has(compose::PROGRAM) && has_shop),
        (mounting.concat(), has_docker && may_mount),
        (registries::TESTS.to_vec(), has(kit::servers::REGISTRY)),
        (cni::TESTS.to_vec(), has_docker && may_mount && (is_required || cni::plugin_dir().is_some())),
        (package::TESTS.to_vec(), has("dpkg-shlibdeps") && has("systemd-analyze")),
        (monitoring::TESTS.to_vec(), has("promtool")),
        (terminals::TESTS.to_vec(), has("tmux")),
        (certificates::TESTS.to_vec(), has("curl") && has("pebble") && has("pebble-challtestsrv")),
        (protocols::TESTS.to_vec(), has("curl") && has_modules("grpc, websockets")),
        (recipes::TESTS.to_vec(), has("nginx") && has("traefik")),
        (tutorial::TESTS.to_vec(), has("curl")),
        (ecs::upgrade::TESTS.to_vec(), has_boto3 && may_mount && std::env::var_os(ecs::upgrade::RELEASED).is_some()),
        (ecs::sdk::TESTS.to_vec(), has_boto3),
        (roles::TESTS.to_vec(), has_boto3 && has_hosts && has(kit::servers::MOTO)),
        (aws::TESTS.to_vec(), has(kit::servers::MOTO)),
    ];
    trials.extend(groups.into_iter().flat_map(trials_of));
    for case in longshore::sim::contract::names() {
        trials.push(trial(&format!("contract::{case}"), move || contract::check(case)).with_ignored_flag(!has_docker));
    }

    let has_fleet = has_hosts && has("etcd");
    let wants_faults = std::env::var_os("LONGSHORE_SLOW_TESTS").is_some();
    let fleets = [
        (fleet::everyday::TESTS.to_vec(), has_fleet),
        (fleet::remote::TESTS.to_vec(), has_fleet && has_browser),
        ([fleet::faults::TESTS, fleet::recovery::TESTS].concat(), has_fleet && wants_faults),
        (fleet::soak::TESTS.to_vec(), has_fleet && has_shop && std::env::var_os(fleet::soak::DURATION).is_some()),
        (
            fleet::interfaces::TESTS.to_vec(),
            has_fleet && wants_faults && has_boto3 && has(kit::servers::REGISTRY) && has("pebble"),
        ),
    ];

    let mut arguments = Arguments::from_args();
    // The tests mostly wait. Each takes a network, of which Docker has about 30.
    arguments.test_threads.get_or_insert(4);
    let of_one_host = libtest_mimic::run(&arguments, trials);
    arguments.test_threads = Some(1);
    let of_fleets = libtest_mimic::run(&arguments, fleets.into_iter().flat_map(trials_of).collect());
    kit::image::remove();
    if of_one_host.has_failed() { of_one_host.exit_code() } else { of_fleets.exit_code() }
}

fn python_imports(modules: &str) -> bool {
    Command::new("python3").args(["-c", &format!("import {modules}")]).output().is_ok_and(|it| it.status.success())
}

fn trials_of((tests, can_run): (Vec<Test>, bool)) -> impl Iterator<Item = Trial> {
    let trials = tests.into_iter().map(|(path, test)| trial(path.trim_start_matches("docker::"), test));
    trials.map(move |trial| trial.with_ignored_flag(!can_run))
}

fn trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, move || {
        test();
        Ok(())
    })
}
