//! A container's `restartPolicy`.

use crate::kit::*;

tests![
    the_same_container_is_restarted_until_a_code_that_is_ignored,
    an_exit_that_comes_too_soon_is_final,
    an_exit_while_the_agent_is_dead_is_followed_by_one_restart,
];

fn policy(period: &str) -> Value {
    json!({"restartPolicy": {"enabled": true, "ignoredExitCodes": [7], "restartAttemptPeriod": period}})
}

fn the_same_container_is_restarted_until_a_code_that_is_ignored() {
    let host = Host::started();
    let script = "echo >>/lives; n=$(grep -c '' /lives); echo begin $n; sleep 0.5; echo end $n; [ $n = 3 ] && exit 7; exit $((n - 1))";
    let ran = host.run("job", &task([sh("main", script).with(policy("100ms"))])).exits(7);
    assert_eq!(ran.stdout, "begin 1\nend 1\nbegin 2\nend 2\nbegin 3\nend 3\n");
    assert_eq!((host.containers().len(), &host.row("job")["containers"][0]["restarts"]), (1, &json!(2)));
}

fn an_exit_that_comes_too_soon_is_final() {
    let host = Host::started();
    assert_eq!(host.run("job", &task([sh("main", "echo once; exit 1").with(policy("60s"))])).exits(1).stdout, "once\n");
}

fn an_exit_while_the_agent_is_dead_is_followed_by_one_restart() {
    let mut host = Host::started();
    host.apply(
        &json!({"services": {"web": {"task": task([sh("main", IDLE).with(policy("1ms")), sh("other", IDLE)])}}}),
    );
    let before = host.row("web");
    host.kill();
    docker(&["kill", &runtime_id(&before)]);
    host.start();
    host.row_when("web", |row| row["ready"] == true && row["containers"][0]["restarts"] == 1);
    host.start();
    assert_eq!(host.ready("web")["id"], before["id"]);
    host.ok(&["drain"]);
    host.events.times(2, "die", "web/main");
    assert_eq!(["web/main", "web/other"].map(|who| host.events.count("start", who)), [2, 1]);
}
