//! Checks on real Docker the contract that the simulated Docker keeps.

use crate::kit::{Host, image};

pub fn check(case: &str) {
    let host = Host::new();
    std::fs::create_dir_all(host.path("state")).unwrap();
    longshore::sim::contract::on_docker(case, image::name(), &host.path("state"));
}
