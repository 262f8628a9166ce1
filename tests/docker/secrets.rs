//! Secrets from a folder and from a command, and all the places that their values must not reach.

use std::os::unix::fs::PermissionsExt;

use crate::kit::proxy::Reply;
use crate::kit::*;

tests![
    secrets_arrive_as_variables_and_as_files_and_nowhere_else,
    a_missing_secret_fails_the_task_before_any_container_starts,
    what_docker_echoes_is_redacted_also_by_the_next_agent,
    what_a_health_check_prints_is_redacted,
    a_repair_takes_no_secret_for_a_plain_value,
    a_daemon_reads_its_secrets_anew_at_each_start,
    an_apply_rolls_for_a_changed_secret_and_only_reports_a_database,
    a_lost_key_a_lost_source_and_a_new_value_at_each_read_are_no_change,
    no_rollback_claims_to_bring_back_a_secret,
];

const VALUE: &str = "c4nary-v4lue";

fn named(name: &str, from: &str) -> Value {
    json!([{"name": name, "valueFrom": from}])
}

fn with_secret() -> Host {
    let mut host = Host::new();
    host.environment.insert("RUST_LOG", "trace".to_owned());
    host.write("vault/db", format!("{VALUE}\n"));
    host.write("ask", "[ \"$1\" = api ] && echo '{\"key\": \"c4nary-asked\"}'\n");
    host.configured("[secrets]\ndir = \"vault\"\ncommand = [\"sh\", \"ask\"]\n")
}

#[track_caller]
fn assert_no_leak(host: &Host) {
    let output = host.all_output();
    assert!(
        !output.contains("c4nary"),
        "{}",
        output.lines().filter(|line| line.contains("c4nary")).collect::<String>()
    );
}

fn secrets_arrive_as_variables_and_as_files_and_nowhere_else() {
    let mut host = with_secret();
    host.write("vault/bucket/app.env", "# settings\nFROM_FILE=c4nary-file\nDB=outranked\n");
    let fields = json!({
        "user": "1234",
        "secrets": [{"name": "DB", "valueFrom": "db"}, {"name": "API", "valueFrom": "api:key::"}],
        "secretFiles": named("password", "db"),
        "environmentFiles": [{"type": "s3", "value": "arn:aws:s3:::bucket/app.env"}],
    });
    let script = format!(
        "echo $DB $API $FROM_FILE; cat /run/secrets/password; grep -o '/run/secrets tmpfs ro' /proc/mounts; {IDLE}"
    );
    host.run_detached("job", &task([sh("main", &script).with(fields)]));
    until("it has them all", || {
        host.ok(&["logs", "job"]).stdout
            == format!("{VALUE} c4nary-asked c4nary-file\n{VALUE}\n/run/secrets tmpfs ro\n")
    });
    assert_no_leak(&host);
    assert_eq!(host.scratch().metadata().unwrap().permissions().mode() & 0o777, 0o700);

    host.kill();
    docker(&["kill", &host.running()[0]]);
    host.start();
    until("the files are gone", || !host.scratch().exists());
}

fn a_missing_secret_fails_the_task_before_any_container_starts() {
    let host = with_secret();
    let absent = [
        json!({"secrets": named("A", "absent")}),
        json!({"secretFiles": named("a", "absent")}),
        json!({"environmentFiles": [{"type": "s3", "value": "arn:aws:s3:::bucket/absent"}]}),
        json!({"repositoryCredentials": {"credentialsParameter": "absent"}}),
        json!({"logConfiguration": {"logDriver": "json-file", "secretOptions": named("tag", "absent")}}),
    ];
    for fields in absent {
        let late = non_essential(sh("late", "")).with(after("main", "START")).with(fields);
        host.run("job", &task([sh("main", IDLE), late]))
            .exits(125)
            .says("container late cannot read the secret")
            .says("absent");
        assert_eq!((text(&host.row("job")["stopReason"]["code"]), host.containers().len()), ("secret-failed", 0));
    }
}

fn what_docker_echoes_is_redacted_also_by_the_next_agent() {
    let logging = |driver, option| {
        task([sh("main", "")
            .with(json!({"logConfiguration": {"logDriver": driver, "secretOptions": named(option, "db")}}))])
    };
    let (mut host, proxy) = Host::behind_proxy();
    host.write("state/secrets/db", VALUE);
    let at_create = host
        .run("create", &logging("json-file", "max-buffer-size"))
        .exits(125)
        .says("cannot be created")
        .says("(hidden)");

    proxy.on("/start", Reply::Withhold);
    host.write("state/secrets/db", format!("unix:///{VALUE}/fluent.sock"));
    host.run_detached("start", &logging("fluentd", "fluentd-address"));
    proxy.await_call("/start");
    host.kill();
    proxy.heal();
    host.start();
    host.row_when("start", |row| text(&row["waiting"]["message"]).contains("(hidden)"));
    assert_no_leak(&host);
    assert!(!at_create.stderr.contains("c4nary"));
}

fn what_a_health_check_prints_is_redacted() {
    let host = with_secret();
    let check = json!({"command": ["CMD-SHELL", "echo no login with $API or $(cat /run/secrets/db); exit 1"], "interval": "200ms", "retries": 1});
    let fields = json!({"secrets": named("API", "api:key::"), "secretFiles": named("db", "db"), "healthCheck": check});
    host.apply_detached(
        &json!({"daemons": {"db": runs(sh("main", IDLE).with(fields)).with(json!({"restart": "never"}))}}),
    );
    assert!(text(&host.stopped("db")["stopReason"]["message"]).ends_with("\"no login with (hidden) or (hidden)\""));
    assert_no_leak(&host);
}

fn a_repair_takes_no_secret_for_a_plain_value() {
    let mut host = with_secret();
    let fields = json!({"environment": [{"name": "DB", "value": "unset"}], "secrets": named("DB", "db")});
    host.apply(&json!({"daemons": {"db": runs(sh("main", IDLE).with(fields))}}));
    host.kill();
    std::fs::remove_file(host.path("state/store.redb")).unwrap();
    host.ok(&["store", "repair"]);
    host.start();
    host.ready("db");
    assert_no_leak(&host);
}

fn a_daemon_reads_its_secrets_anew_at_each_start() {
    let host = with_secret();
    let daemon = runs(sh("main", &format!("echo $DB; {IDLE}")).with(json!({"secrets": named("DB", "later")})));
    host.apply_detached(
        &json!({"daemons": {"db": daemon.with(json!({"restart": {"delay": "100ms", "maxDelay": "500ms"}}))}}),
    );
    host.row_when("db", |row| text(&row["waiting"]["message"]).contains("cannot read the secret later"));
    host.write("vault/later", "first");
    let first = runtime_id(&host.ready("db"));
    host.write("vault/later", "second");
    docker(&["kill", &first]);
    until("it has the new value", || host.ok(&["logs", "db"]).stdout == "second\n");
}

/// A workload that prints the secret `from`, and fails if that is `wrong`.
fn user_of(from: &str) -> Value {
    let script = format!("echo $DB; [ $DB = wrong ] && exit 3; {IDLE}");
    runs(sh("main", &script).with(json!({"secrets": named("DB", from)})))
}

fn an_apply_rolls_for_a_changed_secret_and_only_reports_a_database() {
    let mut host = with_secret();
    let db = sh("main", IDLE).with(json!({"secretFiles": named("password", "db")}));
    let stack = json!({"services": {"web": user_of("db"), "db": {"task": host.sharing([db])}}});
    host.apply(&stack);
    let (old_web, old_db) = (host.ready("web"), host.ready("db"));
    host.kill();
    host.start();

    host.write("vault/db", "c4nary-rotated\n");
    let why = host.ok(&["why"]).stdout;
    assert!(why.contains(&format!("task {} holds an older value of secret db", text(&old_web["id"]))), "{why}");
    let preview = host.try_apply(&stack, &["--dry-run"]).exits(0).stdout;
    assert!(preview.contains("service web would be changed\n  ~ secret db:"), "{preview}");
    let applied = host
        .apply(&stack)
        .says("~ secret db:")
        .says("secret db has changed, but service db keeps the old value")
        .says("`longshore restart db`");
    assert_eq!(applied.stdout, "service db unchanged\nservice web changed\n");
    assert!(![why, preview, applied.stderr].concat().contains("c4nary"));
    until("web has the new value", || host.ok(&["logs", "web"]).stdout == "c4nary-rotated\n");
    assert_eq!(runtime_id(&host.ready("db")), runtime_id(&old_db));

    host.ok(&["restart", "db"]);
    assert_eq!(host.apply(&stack).stdout, "service db unchanged\nservice web unchanged\n");
    assert!(host.ok(&["why"]).stdout.starts_with("Nothing waits"));
    assert_no_leak(&host);
    let key = host.read("state/hash-key");
    assert!(!host.all_output().contains(key.trim()));
    assert_eq!(host.path("state/hash-key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

fn a_lost_key_a_lost_source_and_a_new_value_at_each_read_are_no_change() {
    let host = with_secret();
    host.write("ask", "[ \"$1\" = token ] && cat /proc/sys/kernel/random/uuid\n");
    let stack = json!({"services": {"web": user_of("db"), "api": user_of("token")}});
    host.apply(&stack);
    let running = host.running();

    std::fs::remove_file(host.path("vault/db")).unwrap();
    host.apply(&stack).says("warning: cannot read the secret db").says("it counts as unchanged");
    host.write("vault/db", "another");
    std::fs::remove_file(host.path("state/hash-key")).unwrap();
    assert_eq!(host.apply(&stack).stdout, "service api unchanged\nservice web unchanged\n");
    assert_eq!(host.running(), running);
}

fn no_rollback_claims_to_bring_back_a_secret() {
    let host = with_secret();
    let stack = json!({"services": {"web": user_of("db")}});
    host.apply(&stack);
    let old = runtime_id(&host.ready("web"));

    host.write("vault/db", "wrong");
    host.try_apply(&stack, &[]).exits(1).says("service web was rolled back, except for secret db");
    host.ok(&["rollback", "test", "--to", "1"]).says("secret db has changed since release 1");

    host.write("vault/db", VALUE);
    assert_eq!(host.apply(&stack).stdout, "service web unchanged\n");
    assert_eq!(runtime_id(&host.ready("web")), old);
}
