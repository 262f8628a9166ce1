//! Bringing a volume onto the host and taking it off again, across restarts and reboots.

use super::*;

const DESCRIBE: &str = "describe its node, describe its controller";

#[test]
fn the_steps_up_and_down_follow_the_capabilities_of_the_plugin() {
    let cases = [
        (true, true, "create, attach, stage, publish, verify", "unpublish, unstage, detach"),
        (true, false, "create, attach, publish, verify", "unpublish, detach"),
        (false, true, "create, stage, publish, verify", "unpublish, unstage"),
        (false, false, "create, publish, verify", "unpublish"),
    ];
    for (attaches, stages, up, down) in cases {
        let mut volume = Volume::new(PluginCapabilities { attaches, stages, ..full_plugin() });
        assert_eq!(volume.settle(), "");
        assert_eq!(volume.report().state, VolumeState::Declared);

        assert_eq!(volume.set_user("a", WRITER), format!("{DESCRIBE}, {up}"));
        assert_eq!((volume.report().state, volume.is_published_for("a")), (VolumeState::Published, true));
        assert_eq!(volume.last_call().staging.is_some(), stages);
        assert_eq!(volume.last_call().publish_context.contains_key("lun"), attaches);

        assert_eq!(volume.remove_user("a"), down);
        assert_eq!((volume.report().state, volume.report().is_on_host), (VolumeState::Created, false));
    }
}

#[test]
fn a_plugin_without_a_controller_serves_only_a_volume_with_an_id() {
    let node_only = PluginCapabilities { stages: true, ..PluginCapabilities::default() };
    let mut volume = Volume::new(node_only.clone());
    assert_eq!(volume.set_user("a", WRITER), "describe its node");
    assert_eq!(volume.failure_of("a").unwrap(), "its driver cannot create volumes; give it an id");

    let mut volume = Volume::new(node_only);
    volume.request(|assignment| spec(assignment).id = Some("existing".to_owned()));
    assert_eq!(volume.set_user("a", WRITER), "describe its node, stage, publish, verify");
    assert_eq!(volume.last_call().id, "existing");
}

#[test]
fn the_intent_of_each_call_is_in_the_progress_before_the_call_is_made() {
    let mut volume = Volume::in_use(full_plugin());
    volume.request(|assignment| assignment.snapshots = [name("daily")].into());
    volume.remove_user("a");
    let cases = [
        ("create", "/creation/maybe/driver", json!("disks")),
        ("attach", "/attached", json!("doing")),
        ("attach", "/node", json!("node-1")),
        ("stage", "/staged", json!("doing")),
        ("publish", "/targets/0/1/step", json!("doing")),
        ("snapshot", "/snapshots/daily/is_ready", json!(false)),
        ("unpublish", "/targets/0/1/step", json!("undoing")),
        ("unstage", "/staged", json!("undoing")),
        ("detach", "/attached", json!("undoing")),
    ];
    for (rpc, pointer, intent) in cases {
        let (_, stored) = volume.history.iter().find(|(call, _)| <&str>::from(&call.rpc) == rpc).unwrap();
        assert_eq!(stored.pointer(pointer), Some(&intent), "{rpc}");
    }
}

#[test]
fn a_new_agent_finishes_or_undoes_a_call_whose_outcome_is_unknown() {
    // The interrupted call, what follows if the user is still there, and what follows if it has gone.
    let cases = [
        ("create", "create, attach, stage, publish, verify", "create"),
        ("attach", "attach, stage, publish, verify", "detach"),
        ("stage", "stage, publish, verify", "unstage, detach"),
        ("publish", "publish, verify", "unpublish, unstage, detach"),
    ];
    let without_describes =
        |calls: String| calls.split(", ").filter(|call| !call.starts_with("describe")).collect::<Vec<_>>().join(", ");
    for (call, finish, undo) in cases {
        let interrupted = || {
            let mut volume = Volume::new(full_plugin());
            volume.errors.insert(call, Code::DeadlineExceeded);
            volume.set_user("a", WRITER);
            volume.errors.clear();
            volume.restart_agent(BOOT);
            volume
        };
        assert_eq!(without_describes(interrupted().settle()), finish);
        assert_eq!(without_describes(interrupted().remove_user("a")), undo);
    }
}

#[test]
fn a_call_waits_for_the_side_of_the_plugin_that_serves_it() {
    let mut volume = Volume::in_use(full_plugin());
    volume.assign(|assignment| assignment.controller = None);
    assert_eq!(volume.remove_user("a"), "unpublish, unstage");
    assert_eq!(volume.report().needs, Some(Role::Controller));
    assert_eq!(volume.assign(|assignment| assignment.controller = driver(2)), "describe its controller, detach");
}

#[test]
fn a_second_user_waits_unless_the_access_mode_lets_it_share() {
    let cases = [
        (Access::SingleNodeWriter, true, false),
        (Access::MultiNodeSingleWriter, false, false),
        (Access::MultiNodeSingleWriter, true, true),
        (Access::SingleNodeMultiWriter, false, true),
    ];
    for (access, read_only, shares) in cases {
        let mut volume = Volume::in_use(full_plugin());
        volume.request(|assignment| spec(assignment).access = access);
        volume.set_user("b", Use::Wants { read_only });
        assert_eq!(volume.is_published_for("b"), shares, "{access}, read-only: {read_only}");
        assert_eq!(volume.remove_user("a"), if shares { "unpublish" } else { "unpublish, publish, verify" });
    }
}

#[test]
fn a_teardown_step_that_has_begun_is_finished_before_the_volume_is_used_again() {
    let mut volume = Volume::in_use(full_plugin());
    volume.errors.insert("unstage", Code::Unavailable);
    volume.remove_user("a");
    volume.errors.clear();
    assert_eq!(volume.set_user("b", WRITER), "");
    assert_eq!(volume.advance(200), "unstage, stage, publish, verify");
}

#[test]
fn a_target_is_published_only_once_the_host_sees_it_respond() {
    let mut volume = Volume::created(full_plugin());
    volume.mount = MountState::Unresponsive;
    volume.set_user("a", WRITER);
    assert_eq!((volume.is_published_for("a"), volume.failure_of("a")), (false, None));
    volume.mount = MountState::Healthy;
    assert_eq!(volume.advance(200), "verify");
    assert!(volume.is_published_for("a"));
}

#[test]
fn a_lost_mount_fails_its_user_and_is_unpublished_after_the_user_has_gone() {
    let cases = [
        (MountState::NotMounted, "nothing is mounted there", "unpublish, publish, verify"),
        (MountState::Broken, "its mount has died", "unpublish, unstage, stage, publish, verify"),
    ];
    for (mount, why, recovery) in cases {
        let mut volume = Volume::in_use(full_plugin());
        volume.mount = mount;
        assert_eq!(volume.assign(|assignment| assignment.node = driver(2)), "verify");
        assert!(volume.failure_of("a").unwrap().contains(why), "{mount:?}");
        assert!(!volume.is_published_for("a"), "{mount:?}");

        volume.mount = MountState::Healthy;
        assert_eq!(volume.set_user("b", WRITER), "");
        assert_eq!(volume.remove_user("a"), format!("describe its node, {recovery}"));
    }
}

#[test]
fn a_user_whose_publish_had_begun_when_the_mount_died_gets_a_new_one() {
    let mut volume = Volume::new(full_plugin());
    volume.assign(|assignment| spec(assignment).access = Access::MultiNodeMultiWriter);
    volume.set_user("a", WRITER);
    volume.set_user("a", Use::Holds);
    volume.errors.insert("publish", Code::Unavailable);
    assert_eq!(volume.set_user("b", WRITER), "publish");
    volume.mount = MountState::Broken;
    volume.assign(|assignment| assignment.node = driver(2));

    volume.mount = MountState::Healthy;
    volume.errors.clear();
    volume.remove_user("a");
    assert!(volume.is_published_for("b"));
}

#[test]
fn a_driver_that_has_been_removed_is_not_said_to_be_unable_to_create() {
    let mut volume = Volume::new(full_plugin());
    volume.assign(|assignment| assignment.controller = None);
    assert_eq!(volume.set_user("a", WRITER), "describe its node");
    volume.assign(|assignment| (assignment.node, assignment.declares_controller) = (None, false));
    assert_eq!(volume.failure_of("a"), None);

    volume.assign(|it| (it.node, it.controller, it.declares_controller) = (driver(2), driver(2), true));
    assert!(volume.is_published_for("a"));
}

#[test]
fn a_new_agent_only_verifies_a_published_volume() {
    let mut volume = Volume::in_use(full_plugin());
    volume.restart_agent(BOOT);
    assert!(!volume.is_published_for("a"));
    assert_eq!(volume.settle(), "verify");
    assert!(volume.is_published_for("a"));
}

#[test]
fn after_a_reboot_the_old_target_is_unpublished_and_each_step_is_repeated() {
    let mut volume = Volume::in_use(full_plugin());
    volume.restart_agent("boot-1");
    assert_eq!(volume.failure_of("a").unwrap(), "its mount is gone");
    assert_eq!(
        volume.assign(|assignment| assignment.users = [(user("b"), WRITER)].into()),
        "describe its node, unpublish, describe its controller, attach, stage, publish, verify"
    );
}

#[test]
fn a_mount_without_a_record_is_adopted_and_later_undone() {
    for (attaches, down) in [(true, "unpublish, unstage, detach"), (false, "unpublish, unstage")] {
        let mut volume = Volume::created(PluginCapabilities { attaches, ..full_plugin() });
        assert_eq!(volume.set_user("a", Use::Holds), "verify");
        assert!(volume.is_published_for("a"));
        assert_eq!(volume.remove_user("a"), down);
        assert_eq!(volume.last_call().rpc == Rpc::Detach { node: "node-1".to_owned() }, attaches);
        assert!(!volume.report().is_on_host);
    }
}

#[test]
fn a_disk_that_something_else_attaches_is_awaited_until_its_deadline() {
    let waiting = || {
        let mut volume = Volume::new(full_plugin());
        volume.request(|assignment| {
            spec(assignment).id = Some("existing".to_owned());
            spec(assignment).device = Some(Device::Serial("abc".to_owned()));
        });
        volume.set_user("a", WRITER);
        volume.advance(4_999);
        assert_eq!(volume.report().doing.unwrap(), "find its device");
        volume
    };
    let mut volume = waiting();
    volume.device = Some("/dev/vdb".to_owned());
    assert_eq!(volume.advance(1), "find its device, stage, publish, verify");
    assert_eq!(volume.last_call().publish_context["devicePath"], "/dev/vdb");

    let mut volume = waiting();
    volume.advance(1);
    let why = "cannot find its device: the device with serial abc has not appeared within 5s";
    assert_eq!(volume.failure_of("a").unwrap(), why);
}

#[test]
fn a_drain_takes_a_pinned_volume_off_the_host_and_begins_nothing_else() {
    let mut volume = Volume::created(full_plugin());
    assert_eq!(volume.request(|assignment| assignment.pin = true), "attach, stage");
    volume.set_user("a", WRITER);
    volume.set_user("a", Use::Holds);

    let calls = volume.request(|assignment| {
        assignment.is_draining = true;
        assignment.snapshots = [name("daily")].into();
        spec(assignment).size = Some(Size(200));
    });
    assert_eq!(calls, "");
    assert_eq!(volume.remove_user("a"), "unpublish, unstage, detach");
    assert_eq!(volume.report().needs, None);
    assert_eq!(
        volume.assign(|assignment| assignment.is_draining = false),
        "snapshot, attach, stage, expand, expand its file system"
    );
}

#[test]
fn a_volume_is_detached_from_a_fenced_host_before_it_is_attached() {
    let mut volume = Volume::created(full_plugin());
    assert_eq!(volume.assign(|assignment| assignment.fenced_node = Some("node-0".to_owned())), "");
    volume.errors.insert("detach it from its fenced host", Code::Unavailable);
    assert_eq!(volume.set_user("a", WRITER), "detach it from its fenced host");
    assert!(matches!(&volume.last_call().rpc, Rpc::Detach { node } if node == "node-0"));
    assert_eq!(volume.report().node, None);

    volume.errors.clear();
    assert_eq!(volume.advance(1_000), "detach it from its fenced host, attach, stage, publish, verify");
    assert_eq!(volume.report().node.unwrap(), "node-1");
}
