//! `ui`: serves the dashboard on loopback, and passes its requests on to the agent in this user's name.
//!
//! Every user of this machine can connect to loopback, so the link has a key that lasts as long as this command.

use std::env;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::any;
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::base::random::random_hex;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::api_v1::{ApiError, ErrorCode, PREFIX};
use crate::server::access::{Hosts, bearer_token, for_own_pages_only};
use crate::server::dashboard;
use crate::server::listener::{Limits, serve};

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

pub async fn run(Args { port, no_open }: Args, client: Client) -> Outcome {
    client.status().await?;
    let port = port.unwrap_or_default();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|error| {
        Exit::Failed.because(format!("cannot listen on port {port} ({error}); give another --port"))
    })?;
    let key: Arc<str> = random_hex(24).into();
    // A browser sends no fragment, so the key is in no log and in no `Referer`.
    let link = format!("http://{}/#token={key}", listener.local_addr()?);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    output::print(&link)?;
    output::eprint("whoever has this link can do all that you can; Ctrl-C ends it");
    let _redirect = if no_open {
        None
    } else {
        open(&link).inspect_err(|why| output::eprint(format!("note: open the link yourself, as {why}"))).ok()
    };
    let routes = dashboard::routes().route(&format!("{PREFIX}/{{*route}}"), any(forward).with_state((client, key)));
    tokio::select! {
        () = serve(listener, for_own_pages_only(routes, Hosts::Loopback), Limits::API) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

/// Starts a browser on a private file that leads to the link, because other users can read a program's arguments.
fn open(link: &str) -> io::Result<NamedTempFile> {
    let is_set = |name| env::var_os(name).filter(|value| !value.is_empty());
    let of_desktop = is_set("DISPLAY").or(is_set("WAYLAND_DISPLAY")).map(|_| "xdg-open".into());
    let program = is_set("BROWSER").or(of_desktop).ok_or_else(|| io::Error::other("this machine has no desktop"))?;
    let mut page = tempfile::Builder::new().prefix("longshore-").suffix(".html").tempfile()?;
    writeln!(page, r#"<!doctype html><title>Longshore</title><meta http-equiv="refresh" content="0; url={link}">"#)?;
    let mut browser = Command::new(&program);
    browser.arg(page.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    browser.spawn().map_err(|error| io::Error::other(format!("{program:?} does not start: {error}")))?;
    Ok(page)
}

async fn forward(State((client, key)): State<(Client, Arc<str>)>, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    if !bearer_token(&head.headers).is_some_and(|given| given.as_bytes().ct_eq(key.as_bytes()).into()) {
        return Err(ErrorCode::Unauthorized.because("open the link that `longshore ui` has printed"));
    }
    let route = head.uri.path_and_query().map_or("", |target| &target.as_str()[PREFIX.len() + 1..]);
    let response = client.forward(head.method, route, body).await;
    Ok(response.map_err(|error| ErrorCode::Unavailable.because(error.to_string()))?.map(Body::new))
}
