//! Secrets from Secrets Manager, SSM and S3, as moto serves them when it checks every signature.

use crate::kit::servers::Moto;
use crate::kit::*;

tests![secrets_are_read_from_aws_by_their_arns];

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
    let (arn, parameter) =
        (text(&first["ARN"]), format!("arn:aws:ssm:{}:123456789012:parameter/prod/key", Moto::REGION));
    let job = |references: &[String]| {
        let secrets: Value = references
            .iter()
            .zip('A'..)
            .map(|(from, name)| json!({"name": name.to_string(), "valueFrom": from}))
            .collect();
        let files = json!([{"type": "s3", "value": "arn:aws:s3:::shop/prod/app.env"}]);
        task([
            sh("main", "echo $A $B $C $D $E $F $FROM_S3").with(json!({"secrets": secrets, "environmentFiles": files}))
        ])
    };
    let all = [
        arn.to_owned(),
        format!("{arn}:password::"),
        format!("{arn}:password:AWSPREVIOUS:"),
        format!("{arn}:password::{}", text(&first["VersionId"])),
        parameter.clone(),
        "/prod/key".to_owned(),
    ];
    let expected = "{\"password\": \"c4nary-new\"} c4nary-new c4nary-old c4nary-old c4nary-key c4nary-key c4nary-s3\n";
    assert_eq!(host.run("job", &job(&all)).exits(0).stdout, expected);
    host.run("job", &job(&[parameter + "-absent"])).exits(125).says("AWS says ParameterNotFound");
    let told = host.all_it_tells();
    assert!(!told.contains("c4nary") && !told.contains(&secret));

    host.environment.extend([("AWS_ACCESS_KEY_ID", key), ("AWS_SECRET_ACCESS_KEY", "wrong".to_owned())]);
    host.start();
    host.run("job", &job(&all)).exits(125).says("SignatureDoesNotMatch");
}
