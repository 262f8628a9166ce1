//! What a user can ask of a volume: expansion, snapshots, its usage, and removal.

use super::*;

fn grow(assignment: &mut VolumeAssignment) {
    spec(assignment).size = Some(Size(200));
}

fn take_snapshot(assignment: &mut VolumeAssignment) {
    assignment.snapshots.insert(name("daily"));
}

#[test]
fn an_expansion_follows_the_capabilities_of_the_plugin() {
    let plugin = |expands, expands_on_node| PluginCapabilities { expands, expands_on_node, ..full_plugin() };
    let offline_only = PluginCapabilities { expands_offline_only: true, ..full_plugin() };
    let cases = [
        (plugin(true, true), "expand, expand its file system", None),
        (plugin(true, false), "expand", None),
        (plugin(false, true), "expand its file system", None),
        (plugin(false, false), "", Some("its driver does not expand volumes")),
        (offline_only, "", Some("its driver expands only volumes that are not in use; stop its users, and ask again")),
    ];
    for (plugin, calls, error) in cases {
        let mut volume = Volume::in_use(plugin);
        assert_eq!(volume.request(grow), calls);
        assert_eq!(volume.report().error.as_deref(), error);
        assert_eq!(volume.report().size, Some(Size(if error.is_some() { 100 } else { 200 })));
    }
}

#[test]
fn the_file_system_is_expanded_when_the_volume_is_next_mounted() {
    let mut volume = Volume::created(full_plugin());
    assert_eq!(volume.request(grow), "expand");
    volume.restart_agent(BOOT);
    assert!(volume.set_user("a", WRITER).ends_with("publish, verify, expand its file system"));
}

#[test]
fn a_snapshot_is_polled_until_it_is_ready_and_deleted_when_it_is_no_longer_listed() {
    let mut volume = Volume::created(full_plugin());
    volume.is_snapshot_ready = false;
    assert_eq!(volume.request(take_snapshot), "snapshot");
    assert_eq!(volume.last_call().rpc, Rpc::Snapshot { name: "host-data.daily".to_owned() });
    assert_eq!(volume.report().snapshots[&name("daily")], None);

    volume.is_snapshot_ready = true;
    assert_eq!(volume.advance(60_000), "snapshot");
    assert_eq!(volume.report().snapshots[&name("daily")].as_deref(), Some("snap-1"));

    assert_eq!(volume.request(|assignment| assignment.snapshots.clear()), "delete a snapshot");
    assert_eq!(volume.last_call().rpc, Rpc::DeleteSnapshot { id: "snap-1".to_owned() });
    assert!(volume.report().snapshots.is_empty());
}

#[test]
fn a_snapshot_that_may_exist_is_taken_again_to_delete_it_unless_it_is_forgotten() {
    let cases = [
        (Code::DeadlineExceeded, false, "snapshot, delete a snapshot"),
        (Code::DeadlineExceeded, true, ""),
        (Code::InvalidArgument, false, ""),
    ];
    for (code, forget, calls) in cases {
        let mut volume = Volume::created(full_plugin());
        volume.errors.insert("snapshot", code);
        volume.request(take_snapshot);
        volume.errors.clear();
        let made = volume.request(|assignment| {
            assignment.snapshots.clear();
            if forget {
                assignment.forgotten_snapshots.insert(name("daily"));
            }
        });
        assert_eq!(made, calls, "{code:?}, forget: {forget}");
        assert!(volume.report().snapshots.is_empty());
    }
}

#[test]
fn a_snapshot_fails_if_the_plugin_takes_none() {
    let mut volume = Volume::created(PluginCapabilities { snapshots: false, ..full_plugin() });
    assert_eq!(volume.request(take_snapshot), "");
    assert_eq!(volume.report().error.unwrap(), "its driver takes no snapshots");
}

#[test]
fn a_volume_is_created_from_a_snapshot_once_that_is_ready() {
    let mut volume = Volume::new(full_plugin());
    volume.request(|assignment| {
        assignment.provision = true;
        spec(assignment).from_snapshot = Some("other/daily".parse().unwrap());
    });
    assert_eq!(volume.report().error.unwrap(), "its snapshot is not ready");
    assert_eq!(volume.assign(|assignment| assignment.source = Some("snap-9".to_owned())), "create");
    assert_eq!(volume.last_call().rpc, Rpc::Create { snapshot: Some("snap-9".to_owned()) });
}

#[test]
fn the_usage_is_measured_once_for_each_request_and_a_failure_is_not_shown() {
    let mut volume = Volume::in_use(full_plugin());
    assert_eq!(volume.assign(|assignment| assignment.measure = 1), "measure");
    assert_eq!(volume.report().usage.unwrap().used, Size(1));

    volume.errors.insert("measure", Code::Internal);
    assert_eq!(volume.assign(|assignment| assignment.measure = 2), "measure");
    assert_eq!(volume.advance(60_000), "");
    let report = volume.report();
    assert_eq!((report.measured, report.usage, report.error), (2, None, None));
}

#[test]
fn a_removal_deletes_only_what_the_agent_may_have_created() {
    let mut made_elsewhere = Volume::new(full_plugin());
    made_elsewhere.request(|assignment| spec(assignment).id = Some("existing".to_owned()));
    let mut maybe_created = Volume::new(full_plugin());
    maybe_created.errors.insert("create", Code::DeadlineExceeded);
    maybe_created.request(|assignment| assignment.provision = true);
    maybe_created.errors.clear();

    let cases = [
        ("declared", Volume::new(full_plugin()), ""),
        ("made elsewhere", made_elsewhere, ""),
        ("maybe created", maybe_created, "create, delete"),
        ("created", Volume::created(full_plugin()), "delete"),
        ("in use", Volume::in_use(full_plugin()), "unpublish, unstage, detach, delete"),
    ];
    for (case, mut volume, calls) in cases {
        let made = volume.request(|assignment| {
            assignment.users.clear();
            assignment.remove = true;
        });
        assert_eq!(made, calls, "{case}");
        assert_eq!(volume.report().state, VolumeState::Removed, "{case}");
    }
}

#[test]
fn forgetting_deletes_nothing_and_needs_the_unmount_but_not_the_detach_to_succeed() {
    let cases = [
        ("delete", "unpublish, unstage, detach", true),
        ("detach", "unpublish, unstage, detach", true),
        ("unstage", "unpublish, unstage", false),
    ];
    for (failing, calls, is_removed) in cases {
        let mut volume = Volume::in_use(full_plugin());
        volume.errors.insert(failing, Code::Unavailable);
        let made = volume.request(|assignment| {
            assignment.users.clear();
            assignment.remove = true;
            assignment.forget = true;
        });
        assert_eq!(made, calls);
        assert_eq!(volume.report().state == VolumeState::Removed, is_removed, "{failing}");
    }
}

#[test]
fn a_snapshot_that_succeeds_clears_the_error_of_its_earlier_attempt() {
    let mut volume = Volume::created(full_plugin());
    volume.errors.insert("snapshot", Code::Unavailable);
    volume.request(take_snapshot);
    assert_eq!(volume.report().error.unwrap(), "cannot snapshot: no");
    volume.errors.clear();
    assert_eq!(volume.advance(200), "snapshot");
    assert_eq!(volume.report().error, None);
}
