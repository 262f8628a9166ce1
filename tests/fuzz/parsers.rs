//! One target for every parser, so that the crate is linked once. `run` names the parser and gives it a folder.

#![no_main]

use std::env;
use std::sync::LazyLock;

static SETTINGS: LazyLock<[String; 2]> = LazyLock::new(|| ["PARSER", "FOLDER"].map(|name| env::var(name).unwrap()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| longshore::sim::fuzz(&SETTINGS[0], bytes, SETTINGS[1].as_ref()));
