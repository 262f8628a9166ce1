//! Secrets from Secrets Manager, SSM and S3, as moto serves them when it checks every signature.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};

use crate::kit::servers::Moto;
use crate::kit::*;

tests![secrets_are_read_from_aws_by_their_arns, parameters_are_read_in_tens_and_throttling_is_waited_out];

fn secrets_are_read_from_aws_by_their_arns() {
    let moto = Moto::start();
    let manager = |action: &str, body| moto.call("secretsmanager", &format!("secretsmanager.{action}"), &body);
    let first = manager("CreateSecret", json!({"Name": "prod/db", "SecretString": r#"{"password": "c4nary-old"}"#}));
    manager("PutSecretValue", json!({"SecretId": "prod/db", "SecretString": r#"{"password": "c4nary-new"}"#}));
    moto.call(
        "ssm",
        "AmazonSSM.PutParameter",
        &json!({"Name": "/prod/key", "Value": "c4nary-key", "Type": "SecureString"}),
    );
    moto.call("ssm", "AmazonSSM.PutParameter", &json!({"Name": "/prod/key", "Value": "c4nary-2", "Overwrite": true}));
    manager(
        "CreateSecret",
        json!({"Name": "prod/login", "SecretString": r#"{"username": "a", "password": "c4nary"}"#}),
    );
    let place = format!(
        "<CreateBucketConfiguration><LocationConstraint>{}</LocationConstraint></CreateBucketConfiguration>",
        Moto::REGION
    );
    moto.send("s3", "PUT /shop", "Content-Type: text/xml\r\n", &place);
    moto.send("s3", "PUT /shop/prod/app.env", "Content-Type: text/plain\r\n", "FROM_S3=c4nary-s3\r\n");
    let (key, secret) = moto.demand_signatures();

    let mut host = Host::new();
    host.environment
        .extend([("AWS_ENDPOINT_URL", format!("http://{}", moto.address)), ("RUST_LOG", "trace".to_owned())]);
    host.write(".aws/config", format!("[default]\nregion = {}\n", Moto::REGION));
    host.write(".aws/credentials", format!("[default]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"));
    host.start();
    let arn = text(&first["ARN"]);
    let job = |references: &[String]| {
        let secrets: Value = references
            .iter()
            .zip('A'..)
            .map(|(from, name)| json!({"name": name.to_string(), "valueFrom": from}))
            .collect();
        let files = json!([{"type": "s3", "value": "arn:aws:s3:::shop/prod/app.env"}]);
        let login = json!({"credentialsParameter": "prod/login"});
        let named = json!({"secrets": secrets, "environmentFiles": files, "repositoryCredentials": login});
        task([sh("main", "echo $A $B $C $D $E $F $FROM_S3").with(named)])
    };
    let all = [
        arn.to_owned(),
        format!("{arn}:password::"),
        format!("{arn}:password:AWSPREVIOUS:"),
        format!("{arn}:password::{}", text(&first["VersionId"])),
        "/prod/key:1".to_owned(),
        "/prod/key".to_owned(),
    ];
    let expected = "{\"password\": \"c4nary-new\"} c4nary-new c4nary-old c4nary-old c4nary-key c4nary-2 c4nary-s3\n";
    assert_eq!(host.run("job", &job(&all)).exits(0).stdout, expected);
    host.run("job", &job(&["/prod/key", "/prod/lost"].map(String::from)))
        .exits(125)
        .says("secret /prod/lost")
        .says("AWS has no such parameter");
    let output = host.all_output();
    assert!(!output.contains("c4nary") && !output.contains(&secret));

    host.environment.extend([("AWS_ACCESS_KEY_ID", key), ("AWS_SECRET_ACCESS_KEY", "wrong".to_owned())]);
    host.start();
    host.run("job", &job(&all)).exits(125).says("SignatureDoesNotMatch");
}

/// moto neither throttles nor takes an ARN in `GetParameters`, so this endpoint is the test's own.
fn parameters_are_read_in_tens_and_throttling_is_waited_out() {
    const ARN: &str = "arn:aws:ssm:eu-west-1:123456789012:parameter";
    let calls = Arc::new(Mutex::new(Vec::<Value>::new()));
    let seen = calls.clone();
    let answer = async move |headers: HeaderMap, body: String| {
        assert_eq!(headers["x-amz-target"], "AmazonSSM.GetParameters");
        let (names, mut seen) = (serde_json::from_str::<Value>(&body).unwrap()["Names"].take(), seen.lock().unwrap());
        seen.push(names.clone());
        if seen.iter().filter(|earlier| **earlier == names).count() <= 3 {
            return (
                StatusCode::BAD_REQUEST,
                json!({"__type": "ThrottlingException", "message": "Rate exceeded"}).to_string(),
            );
        }
        let names = names.as_array().unwrap().iter().rev().map(|name| text(name).trim_start_matches(ARN));
        let found: Value = names.map(|name| json!({"Name": name, "Value": name.replace("/app/p", "v")})).collect();
        (StatusCode::OK, json!({"Parameters": found, "InvalidParameters": []}).to_string())
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

    let mut host = Host::new();
    host.environment.extend([
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ACCESS_KEY_ID", "dummy".to_owned()),
        ("AWS_SECRET_ACCESS_KEY", "dummy".to_owned()),
    ]);
    host.start();
    let named = |n: u32| json!({"name": format!("P{n}"), "valueFrom": format!("{ARN}/app/p{n}")});
    let (secrets, files): (Value, Value) = ((0..15).map(named).collect(), (14..20).map(named).collect());
    let main =
        sh("main", "echo $P0 $P9 $P14; cat /run/secrets/P19").with(json!({"secrets": secrets, "secretFiles": files}));
    assert_eq!(host.run("job", &task([main])).exits(0).stdout.trim(), "v0 v9 v14\nv19");
    let sizes: Vec<_> = calls.lock().unwrap().iter().map(|names| names.as_array().unwrap().len()).collect();
    assert_eq!(sizes, [10; 8]);
}
