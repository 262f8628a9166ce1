//! The executable on real Docker, judged by what Docker itself reports.
//!
//! Where Docker does not answer, these tests show as ignored. With `LONGSHORE_REQUIRE_DOCKER` set, they fail instead.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

/// Lists the module's tests for the harness. One that is left out is dead code, which the compiler reports.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

mod daemons;
mod drain;
mod kit;
mod restore;
mod services;
mod tasks;
mod up;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let skip = std::env::var_os("LONGSHORE_REQUIRE_DOCKER").is_none() && !kit::docker::answers();
    let all = [daemons::TESTS, drain::TESTS, restore::TESTS, services::TESTS, tasks::TESTS, up::TESTS].concat();
    let trial = |(path, test): (&str, fn())| {
        let run = move || {
            test();
            Ok(())
        };
        Trial::test(path.trim_start_matches("docker::"), run).with_ignored_flag(skip)
    };
    let conclusion = libtest_mimic::run(&Arguments::from_args(), all.into_iter().map(trial).collect());
    kit::image::remove();
    conclusion.exit_code()
}
