use serde_json::json;

use crate::engine::commands::restart::restart_workload;
use crate::engine::policy::{drain, drivers, workload_status};
use crate::engine::state::{Conditions, OrphanCheck, State, WorkloadRecord};
use crate::engine::testing::{Host, daemon, job, name, needing, service, stack, task, task_of_size, task_with};
use crate::model::{DrainState, Presence, RunReport, VolumeReport, WorkloadState};
use crate::spec::{Daemon, DeploymentLimits, Restart, RestartPolicy, Service, Update, Workload};

const NONE: [&str; 0] = [];

fn workload<'a>(host: &'a Host, of: &str) -> &'a WorkloadRecord {
    host.state.workload(&name(of)).unwrap()
}

fn state_of(host: &Host, of: &str) -> WorkloadState {
    workload_status::of(&host.state, workload(host, of)).state
}

mod replicas {
    use super::*;

    #[test]
    fn a_service_is_kept_at_its_count() {
        let mut host = Host::with([service("web", "1", 2)]);
        assert_eq!(host.runs(), ["web:1 run", "web:1 run"]);
        host.apply([service("web", "1", 3)]);
        assert_eq!(host.runs(), ["web:1 run"; 3]);
        host.apply([service("web", "1", 1)]);
        assert_eq!(host.runs(), ["web:1 run", "web:1 stop", "web:1 stop"]);
    }

    #[test]
    fn a_task_beyond_the_count_serves_until_the_one_that_stays_is_back() {
        let mut host = Host::with([service("web", "1", 3)]);
        let first = RunReport::clone(&host.state.runs().oldest_first(|_| true)[0].report);
        host.report(RunReport { ready: false, ..first });
        host.apply([service("web", "1", 1)]);
        assert_eq!(host.runs(), ["web:1 run", "web:1 waits for health", "web:1 stop"]);
        host.exit("web:1 stop", 0);
        host.exit("web:1 run", 1);
        assert_eq!(host.runs(), ["web:1 waits for health", "web:1 waits for backoff"]);
        host.pass_time(2);
        assert_eq!(host.runs(), ["web:1 stop", "web:1 run"]);
    }

    #[test]
    fn a_task_beyond_the_count_gets_no_replacement_in_a_rollout() {
        let mut host = Host::with([service("web", "1", 4)]);
        for _ in 0..3 {
            host.exit("web:1 run", 1);
        }
        host.apply([service("web", "2", 4)]);
        host.report(RunReport { ready: false, ..RunReport::clone(&host.newest("web").report) });
        host.apply([service("web", "2", 3)]);
        let runs_created = host.state.next_seq();
        host.pass_time(10);
        assert_eq!(host.runs(), ["web:1 waits for health", "web:2 run", "web:2 run", "web:2 run"]);
        assert_eq!(host.state.next_seq(), runs_created);
    }

    #[test]
    fn a_task_beyond_the_count_stops_if_the_one_that_stays_needs_its_room() {
        let web = |mib, count| Workload::Service(Service::new(task_of_size("web", mib), count));
        let mut host = Host::with([web(400, 2)]);
        host.exit("web", 1);
        host.apply([web(800, 1)]);
        assert_eq!(host.runs(), ["web:1 stop", "web:1 waits for room"]);
    }

    #[test]
    fn a_run_that_fails_is_restarted_after_a_back_off() {
        let mut host = Host::with([daemon("logs", "1")]);
        let first = host.newest("logs").id().clone();
        host.exit("logs", 1);
        assert_eq!(host.runs(), ["logs:1 waits for backoff"]);
        host.pass_time(2);
        assert_eq!(host.runs(), ["logs:1 run"]);
        let second = host.newest("logs").id();
        assert_eq!((&second.task, second.attempt), (&first.task, 2), "a daemon keeps its id");
    }

    #[test]
    fn the_restart_policy_decides_whether_there_is_another_run() {
        use RestartPolicy::{Always, Never, OnFailure};
        use WorkloadState::{Converging, Failed, Finished};
        let cases = [(Always, 0, Converging), (OnFailure, 1, Converging), (OnFailure, 0, Finished), (Never, 1, Failed)];
        for (policy, code, expected) in cases {
            let restart = Restart { policy, ..Restart::default() };
            let mut host = Host::with([Workload::Daemon(Daemon { restart, ..Daemon::new(task("logs", "1")) })]);
            host.exit("logs", code);
            assert_eq!(state_of(&host, "logs"), expected, "{policy:?} after {code}");
            assert_eq!(host.runs().len(), usize::from(expected == Converging));
        }
    }

    #[test]
    fn an_unhealthy_run_is_stopped_and_is_replaced_only_once_it_has_exited() {
        let mut host = Host::with([service("web", "1", 1)]);
        let report = RunReport::clone(&host.newest("web").report);
        host.report(RunReport { ready: false, health_error: Some("main is unhealthy".into()), ..report });
        assert_eq!(host.runs(), ["web:1 stop"]);
        host.exit("web", 0);
        assert_eq!(host.runs(), ["web:1 waits for backoff"]);
    }

    #[test]
    fn a_job_that_has_succeeded_does_not_run_again() {
        let mut host = Host::with([job("migrate", "1")]);
        host.exit("migrate", 0);
        host.apply([job("migrate", "1")]);
        assert_eq!(host.runs(), NONE);
        host.apply([job("migrate", "2")]);
        assert_eq!(host.runs(), ["migrate:2 run"]);
    }
}

mod admission {
    use super::*;

    #[test]
    fn a_task_waits_for_what_it_needs() {
        let cases = [
            (daemon("need", "sick"), service("web", "1", 1), "web:1 waits for daemon"),
            (service("need", "sick", 1), needing(service("web", "1", 1), "need"), "web:1 waits for service"),
            (job("need", "1"), needing(service("web", "1", 1), "need"), "web:1 waits for job"),
            (daemon("need", "1"), service("web", "1", 1), "web:1 run"),
            (service("other", "sick", 1), service("web", "1", 1), "web:1 run"),
        ];
        for (first, web, expected) in cases {
            let runs = Host::with([first, web]).runs();
            assert!(runs.iter().any(|run| run == expected), "{expected}: {runs:?}");
        }
    }

    #[test]
    fn a_task_waits_for_capacity_and_lets_a_smaller_one_pass() {
        let mut host = Host::new();
        for (family, mib) in [("first", 600), ("large", 600), ("small", 300)] {
            host.run(task_of_size(family, mib));
        }
        assert_eq!(host.runs(), ["first:1 run", "large:1 waits for room", "small:1 run"]);
        host.exit("first", 0);
        assert_eq!(host.runs(), ["large:1 run", "small:1 run"]);
    }

    #[test]
    fn a_task_that_was_passed_claims_its_capacity_but_not_for_ever() {
        let mut host = Host::new();
        for (family, mib) in [("first", 600), ("large", 800), ("small", 300)] {
            host.run(task_of_size(family, mib));
        }
        host.exit("first", 0);
        host.run(task_of_size("late", 100));
        assert_eq!(host.runs(), ["large:1 waits for room", "small:1 run", "late:1 waits for room"]);
        host.pass_time(10);
        assert_eq!(host.runs(), ["large:1 waits for room", "small:1 run", "late:1 run"]);
    }

    #[test]
    fn a_daemon_keeps_its_capacity_while_it_backs_off() {
        let logs = Workload::Daemon(Daemon { required: false, ..Daemon::new(task_of_size("logs", 400)) });
        let mut host = Host::with([logs]);
        host.run(task_of_size("first", 500));
        host.exit("logs", 1);
        host.run(task_of_size("second", 500));
        assert_eq!(host.runs(), ["first:1 run", "logs:1 waits for backoff", "second:1 waits for room"]);
    }

    #[test]
    fn each_gpu_goes_to_one_task() {
        let with_gpu = |family| {
            task_with(family, "1", json!({"resourceRequirements": [{"type": "GPU", "value": "1"}]}), json!([]))
        };
        let gpu_of =
            |host: &Host, family| host.newest(family).assignment().allocated.gpus[&name("main")][0].to_string();
        let mut host = Host::new();
        for family in ["one", "two", "three"] {
            host.run(with_gpu(family));
        }
        assert_eq!([gpu_of(&host, "one"), gpu_of(&host, "two")], ["gpu-a", "gpu-b"]);
        assert_eq!(host.runs()[2], "three:1 waits for room");
        host.exit("two", 0);
        assert_eq!(gpu_of(&host, "three"), "gpu-b");
    }

    #[test]
    fn nothing_is_admitted_while_a_container_runs_that_the_store_does_not_know() {
        let mut host = Host::new();
        let orphans = OrphanCheck::Done { orphans: ["c1".into()].into() };
        host.state = State::new(host.now, Host::info(), None, orphans);
        host.apply([daemon("logs", "1")]);
        assert_eq!(host.runs(), ["logs:1 waits for store"]);
        host.state.check_for_orphans(&[]);
        host.settle();
        assert_eq!(host.runs(), ["logs:1 run"]);
    }
}

mod rollout {
    use super::*;
    use crate::spec::DeploymentLimits;

    #[test]
    fn a_service_is_replaced_in_steps_of_one_one_and_two() {
        let mut host = Host::with([service("web", "1", 4)]);
        host.apply([service("web", "2", 4)]);
        let count = |host: &Host, line: &str| host.runs().iter().filter(|run| *run == line).count();
        let settle = workload(&host, "web").spec().rollout().settle.as_secs();
        for (new, stopping) in [(1, 0), (2, 1), (4, 2), (4, 4)] {
            assert_eq!((count(&host, "web:2 run"), count(&host, "web:1 stop")), (new, stopping));
            host.pass_time(settle);
        }
        assert!(workload(&host, "web").status.is_stable);
    }

    #[test]
    fn a_replica_that_is_added_in_mid_rollout_keeps_within_the_maximum() {
        let mut host = Host::with([service("web", "1", 1)]);
        host.apply([service("web", "2", 1)]);
        let bounds = DeploymentLimits { minimum_healthy_percent: Some(50), maximum_percent: Some(100) };
        host.apply([Workload::Service(Service { bounds, ..Service::new(task("web", "2"), 2) })]);
        assert_eq!(host.runs(), ["web:1 run", "web:2 run", "web:2 waits for predecessor"]);
        host.pass_time(workload(&host, "web").spec().rollout().settle.as_secs());
        host.exit("web:1", 0);
        assert_eq!(host.runs(), ["web:2 run", "web:2 run"]);
    }

    #[test]
    fn an_old_task_stops_first_when_the_two_cannot_run_together() {
        let port = json!({"portMappings": [{"containerPort": 80, "hostPort": 8080}]});
        let mount = json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]});
        let data = json!([{"name": "data", "host": {"sourcePath": "/srv/data"}}]);
        let cases = [
            (json!({}), json!([]), Some(Update::Replace), Some("it has `update: replace`")),
            (port, json!([]), None, Some("only one can have host port")),
            (mount.clone(), data.clone(), None, Some("only one can write to host path /srv/data")),
            (json!({"memory": 600}), json!([]), None, Some("one more task needs 600 MiB")),
            (mount, data, Some(Update::Overlap), None),
        ];
        for (container, volumes, update, why) in cases {
            let version = |tag| {
                let task = task_with("db", tag, container.clone(), volumes.clone());
                Workload::Service(Service { update, ..Service::new(task, 1) })
            };
            let mut host = Host::with([version("1")]);
            let told = host.apply([version("2")]).changes.remove(0).stops_first;
            match why {
                Some(why) => {
                    assert!(told.as_ref().is_some_and(|told| told.starts_with(why)), "{why}: {told:?}");
                    assert_eq!(host.runs()[0], "db:1 stop", "{why}");
                    assert!(host.newest("db").is_pending(), "{why}");
                    host.exit("db:1", 0);
                    assert_eq!(host.runs(), ["db:2 run"]);
                }
                None => assert_eq!((told, host.runs()), (None, vec!["db:1 run".into(), "db:2 run".into()])),
            }
        }
    }

    #[test]
    fn a_compose_service_stops_first_only_if_the_new_container_is_to_get_its_files() {
        let version = |tag, is_read_only| {
            let mut task = task_with("web", tag, json!({"readonlyRootFilesystem": is_read_only}), json!([]));
            std::sync::Arc::make_mut(&mut task).containers[0].docker = Some(Box::default());
            Workload::Service(Service::new(task, 1))
        };
        for (is_read_only, old) in [(false, "web:1 stop"), (true, "web:1 run")] {
            let mut host = Host::with([version("1", is_read_only)]);
            host.execute(|state, now| restart_workload(state, now, &name("web"))).unwrap();
            assert_eq!((&*host.runs()[0], host.newest("web").is_pending()), (old, !is_read_only));
        }
        let mut host = Host::with([version("1", false)]);
        host.apply([version("2", false)]);
        assert_eq!(host.runs(), ["web:1 run", "web:2 run"]);
    }

    #[test]
    fn a_daemon_stops_first_unless_it_may_overlap() {
        let cases = [
            (Update::Replace, "2", ["logs:1 stop", "logs:2 waits for predecessor"]),
            (Update::Overlap, "2", ["logs:1 stop", "logs:2 run"]),
            (Update::Overlap, "sick", ["logs:1 run", "logs:sick run"]),
        ];
        for (update, tag, expected) in cases {
            let version = |tag| Workload::Daemon(Daemon { update, ..Daemon::new(task("logs", tag)) });
            let mut host = Host::with([version("1")]);
            host.apply([version(tag)]);
            assert_eq!(host.runs(), expected, "{update:?}");
        }
    }
}

mod rollback {
    use super::*;

    fn reason(host: &Host, of: &str) -> Option<String> {
        workload(host, of).status.rollback.as_ref().map(|rollback| rollback.reason.to_string())
    }

    #[test]
    fn a_rollout_gives_up_at_the_second_failure_and_keeps_what_was_asked_for() {
        let mut host = Host::with([service("web", "1", 1)]);
        host.apply([service("web", "2", 1)]);
        host.exit("web:2", 1);
        assert_eq!(reason(&host, "web"), None);
        host.pass_time(2);
        host.exit("web:2", 1);
        assert_eq!(reason(&host, "web").unwrap(), "container main exited with code 1");
        assert_eq!(host.runs(), ["web:1 run"]);
        let web = workload(&host, "web");
        assert_eq!((&web.desired.spec, web.spec()), (&service("web", "2", 1), &service("web", "1", 1)));
    }

    #[test]
    fn a_rollout_gives_up_at_its_timeout_which_does_not_run_while_docker_is_away() {
        let mut host = Host::with([service("web", "1", 1)]);
        host.apply([service("web", "sick", 1)]);
        let spec = workload(&host, "web").spec();
        let timeout = spec.rollout().timeout_for(spec.task()).as_secs();
        for docker_error in [Some("it is down".to_owned()), None] {
            host.state.set_conditions(Conditions { docker_error, ..Conditions::default() });
            host.settle();
            host.pass_time(timeout - 1);
            assert_eq!(reason(&host, "web"), None);
        }
        host.pass_time(1);
        assert!(reason(&host, "web").unwrap().starts_with("it was not ready within its rollout.timeout"));
        assert_eq!(host.runs(), ["web:1 run", "web:sick stop"]);
    }

    #[test]
    fn a_rollout_gives_up_when_a_job_that_it_needs_fails() {
        let release = |tag| [job("migrate", tag), needing(service("web", tag, 1), "migrate")];
        let mut host = Host::with(release("1"));
        host.exit("migrate", 0);
        host.pass_time(60);
        host.apply(release("2"));
        host.exit("migrate", 1);
        assert_eq!(reason(&host, "web").unwrap(), "job migrate, which it needs, has failed");
        assert_eq!(host.runs(), ["web:1 run"]);
    }

    #[test]
    fn a_first_definition_has_nothing_to_go_back_to() {
        let mut host = Host::new();
        host.apply([service("web", "1", 1)]);
        for _ in 0..2 {
            host.exit("web", 1);
            host.pass_time(3);
        }
        assert_eq!((reason(&host, "web"), host.runs()), (None, vec!["web:1 run".into()]));
    }

    #[test]
    fn a_first_definition_is_gone_back_to_only_if_one_of_its_tasks_has_settled() {
        for (seconds, has_fallback) in [(2, false), (3, true)] {
            let mut host = Host::new();
            host.apply([service("web", "1", 2)]);
            host.report(RunReport { ready: false, ..RunReport::clone(&host.newest("web").report) });
            host.pass_time(seconds);
            assert!(!workload(&host, "web").status.is_stable);
            host.apply([service("web", "2", 2)]);
            assert_eq!(workload(&host, "web").is_rolling_out(), has_fallback, "after {seconds} s");
        }
    }

    #[test]
    fn a_task_that_an_apply_takes_back_has_settled_no_sooner_for_that() {
        let mut host = Host::with([service("web", "1", 1)]);
        let bounds = DeploymentLimits { maximum_percent: Some(300), ..DeploymentLimits::default() };
        for tag in ["2", "3", "2"] {
            host.apply([Workload::Service(Service { bounds, ..Service::new(task("web", tag), 1) })]);
        }
        assert_eq!(host.runs()[..2], ["web:1 run", "web:2 run"]);
        assert!(!workload(&host, "web").status.is_stable);
        host.pass_time(3);
        assert!(workload(&host, "web").status.is_stable);
    }

    #[test]
    fn a_new_task_settles_only_once_an_inspection_has_found_it_ready() {
        let mut host = Host::with([service("web", "1", 1)]);
        host.apply([service("web", "hung", 1)]);
        host.pass_time(60);
        assert_eq!(host.runs(), ["web:1 run", "web:hung run"]);
        assert!(!workload(&host, "web").status.is_stable);

        let new = host.newest("web");
        host.report(RunReport { inspected_at: new.inspection_requested_at, ..RunReport::clone(&new.report) });
        assert_eq!(host.runs(), ["web:1 stop", "web:hung run"]);
        assert!(workload(&host, "web").status.is_stable);
    }
}

mod draining {
    use super::*;

    fn progress(host: &Host) -> DrainState {
        drain::status(&host.state, host.now).unwrap().state
    }

    #[test]
    fn each_workload_stops_after_those_that_need_it_and_daemons_stop_last() {
        let mut host = Host::with([
            daemon("disks", "1"),
            needing(daemon("logs", "1"), "disks"),
            service("db", "1", 1),
            needing(service("web", "1", 1), "db"),
        ]);
        host.drain(600);
        for next in ["web", "db", "logs", "disks"] {
            let stopping: Vec<_> = host.runs().into_iter().filter(|run| !run.ends_with("waits for users")).collect();
            assert_eq!((stopping, progress(&host)), (vec![format!("{next}:1 stop")], DrainState::Draining));
            host.exit(next, 0);
        }
        assert_eq!(progress(&host), DrainState::Drained);
    }

    #[test]
    fn a_task_is_killed_at_the_deadline_and_if_it_is_stuck_holds_only_the_daemons_that_it_needs() {
        let mut host = Host::with([daemon("logs", "1"), daemon("proxy", "1"), needing(service("web", "1", 1), "logs")]);
        host.drain(30);
        host.pass_time(30);
        assert_eq!(host.runs(), ["logs:1 waits for users", "proxy:1 waits for users", "web:1 kill"]);
        host.pass_time(10);
        assert_eq!(host.runs(), ["logs:1 waits for users", "proxy:1 stop", "web:1 kill"]);
        host.exit("proxy", 0);
        assert_eq!((progress(&host), host.state.drain().unwrap().killed.len()), (DrainState::Stuck, 1));
    }

    #[test]
    fn it_waits_for_the_removal_of_the_network_only_on_a_host_without_workloads() {
        let cases = [(Host::with([service("web", "1", 0)]), DrainState::Drained), (Host::new(), DrainState::Draining)];
        for (mut host, expected) in cases {
            host.drain(60);
            assert!(super::super::begin_network_removal(&mut host.state));
            assert_eq!(progress(&host), expected);
        }
    }

    #[test]
    fn a_daemon_that_dies_before_its_turn_is_restarted() {
        let mut host = Host::with([daemon("logs", "1"), service("web", "1", 1)]);
        host.drain(600);
        host.exit("logs", 1);
        host.pass_time(1);
        assert_eq!(host.runs(), ["web:1 stop", "logs:1 waits for users"]);
    }
}

mod volumes {
    use super::*;

    /// An on-demand driver, and a service with one of its volumes.
    fn host_with_a_volume() -> Host {
        let csi = serde_json::from_value(json!({"plugin": "local", "role": "both"})).unwrap();
        let driver = Daemon { csi, on_demand: true, required: false, ..Daemon::new(task("disks", "1")) };
        let mount = json!({"mountPoints": [{"sourceVolume": "own", "containerPath": "/data"}]});
        let task = task_with("db", "1", mount, json!([{"name": "own", "configuredAtLaunch": true}]));
        let db = Service { volumes: [(name("own"), name("data"))].into(), ..Service::new(task, 1) };
        let mut stack = stack([Workload::Daemon(driver), Workload::Service(db)]);
        stack.volumes.insert(name("data"), serde_json::from_value(json!({"driver": "local"})).unwrap());
        let mut host = Host::new();
        host.try_apply(stack).unwrap();
        host
    }

    fn report(host: &mut Host, report: VolumeReport) {
        let seq = host.state.volumes()["data"].assignment().map(|assignment| assignment.seq);
        host.state.record_volume_report(&name("data"), VolumeReport { seq, ..report });
        host.settle();
    }

    #[test]
    fn a_volume_starts_its_driver_on_demand_and_its_user_runs_once_it_is_published() {
        let mut host = host_with_a_volume();
        assert_eq!(host.runs(), ["db:1 waits for volume"]);
        assert_eq!(drivers::presence(&host.state, &name("local")), Presence::NeverStarted);

        report(&mut host, VolumeReport { needs: Some(crate::spec::Role::Node), ..VolumeReport::default() });
        assert_eq!(host.runs(), ["db:1 waits for volume", "disks:1 run"]);
        assert_eq!(drivers::presence(&host.state, &name("local")), Presence::Ready);
        let assignment = host.state.volumes()["data"].assignment().unwrap();
        assert!(assignment.node.is_some() && assignment.users.len() == 1, "{assignment:?}");

        let published = [host.newest("db").id().clone()].into();
        report(&mut host, VolumeReport { published, is_on_host: true, ..VolumeReport::default() });
        assert_eq!(host.runs(), ["db:1 run", "disks:1 run"]);
    }

    #[test]
    fn a_temporary_volume_is_kept_while_a_rollback_may_need_it() {
        let mut host = host_with_a_volume();
        host.state.update_workload(&name("db"), |db| {
            db.begin_rollout(true);
            db.desired.spec = service("db", "2", 1);
        });
        let user = host.newest("db").id().clone();
        host.state.forget_run(&user);
        host.state.volume_mut(&name("data")).unwrap().record.deleted_after = Some(user.task);
        host.settle();
        let record = &host.state.volumes()["data"].record;
        assert_eq!((&record.deleted_after, record.is_being_removed), (&None, false));
    }

    #[test]
    fn a_user_that_has_lost_its_volume_is_stopped() {
        let mut host = host_with_a_volume();
        let user = host.newest("db").id().clone();
        report(&mut host, VolumeReport { published: [user.clone()].into(), ..VolumeReport::default() });
        report(
            &mut host,
            VolumeReport { failed: [(user, "its mount is gone".into())].into(), ..VolumeReport::default() },
        );
        let reason = host.newest("db").requested_stop().unwrap();
        assert_eq!(reason.message.to_string(), "volume data: its mount is gone");
    }
}

mod retention {
    use super::*;

    #[test]
    fn the_newest_fifty_one_offs_are_kept_and_the_others_for_a_minute() {
        let mut host = Host::new();
        for _ in 0..53 {
            host.run(task("once", "1"));
            host.exit("once", 0);
        }
        host.pass_time(59);
        assert_eq!(host.state.runs().all().count(), 53);
        host.pass_time(1);
        let kept: Vec<_> = host.state.runs().oldest_first(|_| true).iter().map(|run| run.record.seq).collect();
        assert_eq!(kept, Vec::from_iter(3..53));
    }

    #[test]
    fn a_slot_keeps_only_its_last_ended_run() {
        let mut host = Host::with([daemon("logs", "1")]);
        for _ in 0..3 {
            host.exit("logs", 1);
            host.pass_time(10);
        }
        assert_eq!(host.state.runs().all().map(|run| run.id().attempt).collect::<Vec<_>>(), [3, 4]);
    }

    #[test]
    fn a_removed_workload_is_forgotten_once_its_runs_are() {
        let mut host = Host::with([service("web", "1", 1), service("old", "1", 1)]);
        host.apply([service("web", "1", 1)]);
        assert_eq!(state_of(&host, "old"), WorkloadState::Removing);
        host.exit("old", 0);
        assert!(host.state.workload(&name("old")).is_none());
        assert_eq!(host.state.runs().all().count(), 1);
    }
}

#[test]
fn a_pass_over_a_settled_host_changes_no_run_and_sets_no_timer() {
    let mut host = Host::with([daemon("logs", "1"), service("web", "1", 2)]);
    for _ in 0..3 {
        host.run(task_of_size("large", 600));
    }
    host.state.take_changed_runs();
    host.settle();
    assert_eq!((host.state.take_changed_runs().len(), host.state.next_wake()), (0, None));
}
