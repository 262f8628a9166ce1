//! Tests of the ECS API, and a client that signs its requests.

mod definitions;
mod deployments;
mod host;
mod mappings;
mod protocol;
mod services;
mod tasks;

use std::time::SystemTime;

use axum::body::Body;
use axum::extract::Request;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::harness::*;
use crate::server::ecs;
use crate::spec::{Config, EcsConfig, EcsKey, Route, TargetGroup};

const KEY_ID: &str = "deploy";
const READER_ID: &str = "reader";
const SECRET_KEY: &str = "dummy-key";

/// Makes a request with a Signature Version 4. This shares no code with the server's verification.
fn signed(key_id: &str, secret_key: &str, at: SystemTime, operation: &str, body: &str) -> Request {
    let hmac = |key: &[u8], data: &str| {
        Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(data).finalize().into_bytes().to_vec()
    };
    let hash = |data: &str| hex::encode(Sha256::digest(data));
    let time = humantime::format_rfc3339_seconds(at).to_string().replace(['-', ':'], "");
    let target = format!("AmazonEC2ContainerServiceV20141113.{operation}");
    let names = "host;x-amz-date;x-amz-target";
    let canonical =
        format!("POST\n/\n\nhost:localhost\nx-amz-date:{time}\nx-amz-target:{target}\n\n{names}\n{}", hash(body));
    let scope = format!("{}/eu-west-3/ecs/aws4_request", &time[..8]);
    let key = scope.split('/').fold(format!("AWS4{secret_key}").into_bytes(), |key, part| hmac(&key, part));
    let signature = hex::encode(hmac(&key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&canonical))));
    let authorization =
        format!("AWS4-HMAC-SHA256 Credential={key_id}/{scope}, SignedHeaders={names}, Signature={signature}");
    Request::post("/")
        .header("host", "localhost")
        .header("x-amz-date", time)
        .header("x-amz-target", target)
        .header("authorization", authorization)
        .body(Body::from(body.to_owned()))
        .unwrap()
}

impl Agent {
    async fn send_to_ecs(&self, request: Request) -> Reply {
        let ecs = EcsConfig {
            access_key_id: Some(KEY_ID.to_owned()),
            secret_access_key: Some(SECRET_KEY.to_owned()),
            keys: [(READER_ID.to_owned(), EcsKey { secret: SECRET_KEY.to_owned(), is_read_only: true })].into(),
            ..EcsConfig::default()
        };
        let route =
            Route { host: "shop.test".to_owned(), path: "/".to_owned(), port: "shop".parse().unwrap(), tls: None };
        let group = TargetGroup { check: Some("/healthz".to_owned()), route: Some(route), ..TargetGroup::default() };
        let mut config = Config { ecs, ..Config::default() };
        config.ingress.target_groups.insert("shop".parse().unwrap(), group);
        config.ingress.service_registries.insert("srv-1".to_owned(), "web.prod.local".to_owned());
        call(self.ecs_routes(&config), request).await
    }

    fn ecs_routes(&self, config: &Config) -> axum::Router {
        let host = ecs::backend::OneHost { engine: self.host.engine.clone(), store: self.host.ports.store.clone() };
        ecs::routes(move || std::sync::Arc::new(host.clone()), config)
    }

    /// Calls an operation of the ECS API.
    pub async fn ecs(&self, operation: &str, body: Value) -> Reply {
        self.send_to_ecs(signed(KEY_ID, SECRET_KEY, SystemTime::now(), operation, &body.to_string())).await
    }

    /// Registers a task definition, and gives its ARN.
    pub async fn register(&self, family: &str, task: Value) -> String {
        let response = self.ecs("RegisterTaskDefinition", task.with(json!({"family": family}))).await.ok();
        text(&response["taskDefinition"]["taskDefinitionArn"])
    }

    /// Calls a `List` operation until it gives no `nextToken`. Gives each page, with each ARN cut down to its last
    /// part.
    async fn pages(&self, operation: &str, field: &str, mut request: Value) -> Vec<Vec<String>> {
        let mut pages = Vec::new();
        loop {
            let mut response = self.ecs(operation, request.clone()).await.ok();
            let arns = items(response[field].take());
            pages.push(arns.iter().map(|arn| ecs::resource_id(&text(arn)).to_owned()).collect());
            match response.get("nextToken") {
                Some(token) => request["nextToken"] = token.clone(),
                None => return pages,
            }
        }
    }
}

fn arn(resource: &str) -> String {
    format!("arn:aws:ecs:us-east-1:000000000000:{resource}")
}

/// A task definition whose one container runs until it is stopped.
fn idle_task() -> Value {
    task([container("main")])
}
