//! The dashboard's pages, which are static files in the executable. They hold no data, and get all of it from the API.
//!
//! The scripts are plain modules that need no build. `pages/main.js` is where they begin.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("pages/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "actions.js",
    "base.css",
    "client.js",
    "dom.js",
    "drain.js",
    "events.js",
    "format.js",
    "graph.js",
    "hosts.js",
    "icon.svg",
    "index.html",
    "logs.js",
    "main.js",
    "narrow.css",
    "overview.js",
    "pages.css",
    "parts.js",
    "plots.js",
    "problems.js",
    "releases.js",
    "session.js",
    "start.js",
    "state.js",
    "tasks.js",
    "timeline.js",
    "timing.js",
    "trace.js",
    "workload.js",
];

pub fn routes() -> Router {
    let mut routes = Router::new();
    for &(name, content) in FILES {
        let (path, media_type) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css; charset=utf-8"),
            Some("svg") => (name, "image/svg+xml"),
            _ => (name, "text/javascript; charset=utf-8"),
        };
        routes = routes.route(&format!("/{path}"), get(([(header::CONTENT_TYPE, media_type)], content)));
    }
    routes
}
