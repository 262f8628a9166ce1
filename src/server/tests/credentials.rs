//! The endpoint of task roles, with a source that counts its calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::harness::*;
use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::model::{RunId, State};
use crate::ports::roles::{Credentials, Roles};
use crate::ports::runtime::MetadataEndpoint;
use crate::ports::store::Write;
use crate::server::credentials;
use crate::spec::{RoleSource, RolesConfig};

const HOUR: Duration = Duration::from_secs(3_600);

struct Source {
    engine: EngineHandle,
    calls: AtomicU32,
    is_down: AtomicBool,
}

#[async_trait]
impl Roles for Source {
    async fn assume(&self, role: &str, _: &str) -> Result<Credentials, String> {
        let number = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
        if self.is_down.load(Ordering::Relaxed) {
            return Err("STS is down".to_owned());
        }
        Ok(Credentials {
            access_key_id: format!("{role}-{number}"),
            secret_access_key: "secret".to_owned(),
            session_token: "token".to_owned(),
            expires_at: Timestamp(self.engine.now().0 + HOUR),
        })
    }
}

/// Takes a task's id for its token.
struct Tokens;

#[async_trait]
impl MetadataEndpoint for Tokens {
    async fn listener(&self, _: bool) -> Option<TcpListener> {
        None
    }

    fn owner(&self, id: &str) -> Option<(RunId, usize)> {
        Some((RunId { task: id.into(), attempt: 1 }, 0))
    }
}

fn with_role(role: &str) -> Value {
    json!({"task": task([container("main")]).with(json!({"taskRoleArn": role}))})
}

async fn start() -> (Agent, Arc<Source>, Router) {
    let services = json!({
        "web": with_role("app-web"),
        "mail": with_role("app-mail"),
        "root": with_role("admin"),
        "plain": idle(),
    });
    let agent = Agent::with_stack(json!({"services": services})).await;
    let engine = agent.host.engine.clone();
    let source = Arc::new(Source { engine: engine.clone(), calls: AtomicU32::new(0), is_down: AtomicBool::new(false) });
    let config =
        RolesConfig { source: Some(RoleSource::Sts), allow: vec!["app-*".to_owned()], ..RolesConfig::default() };
    let routes = credentials::routes(engine, Arc::new(Tokens), source.clone(), config);
    (agent, source, routes)
}

async fn ask(agent: &Agent, routes: &Router, name: &str) -> Reply {
    let token = text(&agent.rows(name).await[0]["id"]);
    call(routes.clone(), Request::get("/credentials").header("authorization", token).body(Body::empty()).unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn a_task_gets_its_own_role_while_it_runs_and_if_that_is_allowed() {
    let (agent, source, routes) = start().await;
    for (name, key) in [("web", "app-web-1"), ("mail", "app-mail-2"), ("web", "app-web-1")] {
        assert_eq!(ask(&agent, &routes, name).await.ok()["AccessKeyId"], key);
    }
    ask(&agent, &routes, "root").await.fails(403, "Forbidden", "roles.allow");
    agent.post("stop", json!({"target": "web"})).await.ok();
    agent.wait_for("web", State::Stopped).await;
    for name in ["plain", "web"] {
        ask(&agent, &routes, name).await.fails(403, "Forbidden", "not that of a running task with a role");
    }
    assert_eq!(source.calls.load(Ordering::Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn credentials_are_renewed_at_half_their_life_and_outlast_an_outage_of_the_source() {
    let (agent, source, routes) = start().await;
    let key_after = async |time| {
        sleep(time).await;
        ask(&agent, &routes, "web").await.ok()["AccessKeyId"].take()
    };
    assert_eq!([key_after(HOUR / 60).await, key_after(HOUR / 3).await], ["app-web-1"; 2]);
    assert_eq!(key_after(HOUR / 3).await, "app-web-2");

    source.is_down.store(true, Ordering::Relaxed);
    assert_eq!([key_after(HOUR * 2 / 3).await, key_after(Duration::ZERO).await], ["app-web-2"; 2]);
    assert_eq!(source.calls.load(Ordering::Relaxed), 3);
    sleep(HOUR / 2).await;
    ask(&agent, &routes, "web").await.fails(503, "ServiceUnavailable", "STS is down");
    source.is_down.store(false, Ordering::Relaxed);
    assert_eq!(key_after(HOUR / 60).await, "app-web-5");
}

#[tokio::test(start_paused = true)]
async fn a_role_that_an_earlier_release_dropped_replaces_no_task_but_a_changed_one_does() {
    let mut agent = Agent::with_stack(json!({"services": {"web": idle()}})).await;
    let first = agent.rows("web").await[0]["id"].take();
    // This is the record as the release that knew no roles has written it.
    let (key, record) = agent.host.ports.store.scan("workload/web".to_owned()).await.unwrap().pop_first().unwrap();
    let old = String::from_utf8(record).unwrap().replace(r#","uses_port_address":true"#, "");
    agent.host.ports.store.commit(vec![Write { key, json: Some(old.into_bytes()) }]).await.unwrap();
    agent.host.restart_agent().await;

    agent.deploy(json!({"services": {"web": with_role("app-web")}})).await;
    assert_eq!(column(&agent.rows("web").await, "id"), [text(&first)]);
    agent.deploy(json!({"services": {"web": with_role("app-mail")}})).await;
    assert_ne!(agent.wait_for("web", State::Running).await["id"], first);
}
