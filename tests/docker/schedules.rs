//! Jobs that run on a schedule.

use std::collections::BTreeSet;

use crate::kit::*;

tests![
    each_due_time_runs_once_through_kills_and_none_in_a_drain,
    apply_does_not_run_a_scheduled_job_and_run_job_does,
    a_wrong_schedule_is_refused_with_its_line_and_changes_nothing,
];

fn backup(script: &str, settings: Value) -> Value {
    json!({"jobs": {"backup": runs(sh("main", script)).with(settings)}})
}

/// The messages of the job's events of one kind.
fn messages(host: &Host, kind: &str) -> Vec<String> {
    let events = json_lines(&host.ok(&["events", "--json", "backup"]).stdout);
    events.iter().filter(|event| event["event"] == kind).map(|event| text(&event["message"]).to_owned()).collect()
}

fn each_due_time_runs_once_through_kills_and_none_in_a_drain() {
    let mut host = Host::started();
    host.apply(&backup("sleep 0.2", json!({"schedule": "@every 1s"})));
    for count in 1..=3 {
        host.events.times(count, "start", "backup");
        host.kill();
        host.start();
    }
    host.ok(&["drain"]);
    let before = host.events.count("create", "backup");
    let drained = std::time::Instant::now();
    until("two due times have passed", || drained.elapsed().as_secs() >= 2);
    assert_eq!(host.events.count("create", "backup"), before);

    let missed = messages(&host, "missed").len();
    host.ok(&["resume"]);
    host.events.times(before + 1, "create", "backup");
    host.ok(&["stop", "backup"]);
    let started = messages(&host, "started");
    assert!(messages(&host, "missed").len() > missed);
    assert_eq!(started.iter().collect::<BTreeSet<_>>().len(), host.events.count("start", "backup"), "{started:?}");
    assert_eq!(host.events.most_at_once("backup"), 1);
}

fn apply_does_not_run_a_scheduled_job_and_run_job_does() {
    let host = Host::started();
    let schedule = json!({"schedule": "cron(0 3 1 1 ? 2100)", "timezone": "Asia/Tokyo"});
    host.apply(&backup("echo first; exit 3", schedule.clone()));
    host.ok(&["restart", "backup"]);
    assert_eq!(host.containers().len(), 0);

    assert_eq!(host.call(&["run", "--job", "backup"]).exits(3).stdout, "first\n");
    let status = host.ok(&["status"]).stdout;
    assert!(
        status.contains("2099-12-31T18:00:00Z (in ") && status.contains("ago: container main exited with code 3"),
        "{status}"
    );
    assert_eq!(messages(&host, "failed").len(), 1);

    host.apply(&backup("echo second", schedule));
    assert_eq!(host.ok(&["run", "--job", "backup"]).stdout, "second\n");
    let why = host.ok(&["why", "backup"]).stdout;
    assert!(why.contains("its last run succeeded"), "{why}");
    host.call(&["run", "--job", "backup", "--env", "A=1"]).says("cannot be used with");
    assert_eq!(host.events.count("start", "backup"), 2);
}

fn a_wrong_schedule_is_refused_with_its_line_and_changes_nothing() {
    let host = Host::started();
    for (settings, words) in [
        ("schedule: 0 25 * * *", r#"s.yaml, line 4: jobs.backup.schedule: the hour field "25" is not valid"#),
        (
            "schedule: 0 3 * * *\n    timezone: Europe/Berlni",
            r#"s.yaml, line 5: jobs.backup.timezone: there is no time zone"#,
        ),
        ("schedule: ''", "jobs.backup.schedule: this field is required"),
        ("schedule: @daily", "put the schedule in quotes"),
        ("schedule: */5 * * * *", "put the schedule in quotes"),
        ("overlap: skip", "jobs.backup.overlap: this is for a job that has a schedule"),
    ] {
        host.write("s.yaml", format!("jobs:\n  backup:\n    task: {}\n    {settings}\n", task([sh("main", "true")])));
        for command in ["check", "apply"] {
            host.call(&[command, "s.yaml"]).exits(2).says(words);
        }
    }
    assert_eq!(host.status()["workloads"], json!([]));
}
