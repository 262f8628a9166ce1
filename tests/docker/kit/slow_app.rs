//! An application that is hard on a deploy: it takes 50 ms for a POST, and dies at once on SIGTERM.
//!
//! The tests' own executable runs as this application in a container, if `SLOW_APP` is set. It answers each request
//! with its version, and appends the path of each POST to `/shared/posts`, so that a request which is sent twice shows.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::{Host, With};

pub const VARIABLE: &str = "SLOW_APP";
pub const PORT: u16 = 8080;

/// The version `sick` fails `/healthz`, and the version `broken` fails everything else. A POST to `/wait` is answered
/// once `/shared/release` exists.
pub fn run(version: String) -> ! {
    let answer = async move |method: Method, uri: Uri| {
        if method == Method::POST {
            let mut posts = File::options().append(true).create(true).open("/shared/posts").unwrap();
            posts.write_all(format!("{}\n", uri.path()).as_bytes()).unwrap();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        while uri.path() == "/wait" && !Path::new("/shared/release").exists() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let fails = version == if uri.path() == "/healthz" { "sick" } else { "broken" };
        (if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }, version)
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut terminate = signal(SignalKind::terminate()).unwrap();
        let listener = tokio::net::TcpListener::bind(("0.0.0.0", PORT)).await.unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        terminate.recv().await;
        std::process::exit(143)
    })
}

impl Host {
    /// A task that runs this version of the application. The built-in image has the libraries that it needs.
    pub fn slow_app(&self, version: &str) -> Value {
        let mount = |name, path| json!({"sourceVolume": name, "containerPath": path, "readOnly": name == "program"});
        let container = json!({
            "name": "app",
            "image": "longshore/builtin",
            "entryPoint": ["/slow-app"],
            "environment": [{"name": VARIABLE, "value": version}],
            "mountPoints": [mount("shared", "/shared"), mount("program", "/slow-app")],
        });
        let sources = [("shared", self.shared("")), ("program", std::env::current_exe().unwrap())];
        super::task([container])
            .with(json!({"volumes": sources.map(|(name, path)| json!({"name": name, "host": {"sourcePath": path}}))}))
    }
}
