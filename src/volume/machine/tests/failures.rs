//! Errors from the driver.

use super::*;

#[test]
fn a_refusal_fails_the_user_and_undoes_what_may_have_been_done() {
    let cases = [
        ("create", Code::InvalidArgument, "create"),
        ("create", Code::ResourceExhausted, "create"),
        ("attach", Code::NotFound, "create, attach"),
        ("attach", Code::FailedPrecondition, "create, attach, detach"),
        ("stage", Code::InvalidArgument, "create, attach, stage, unstage, detach"),
        ("publish", Code::PermissionDenied, "create, attach, stage, publish, unpublish, unstage, detach"),
    ];
    for (call, code, calls) in cases {
        let mut volume = Volume::new(full_plugin());
        volume.errors.insert(call, code);
        let mut made = volume.set_user("a", WRITER);
        assert_eq!(volume.failure_of("a"), Some(format!("cannot {call}: no")));
        if call == "publish" {
            made = format!("{made}, {}", volume.remove_user("a"));
        }
        assert_eq!(made, format!("describe its node, describe its controller, {calls}"));
        assert_eq!(volume.advance(60_000), "", "{call}");
        assert!(!volume.report().is_on_host, "{call}");
        assert_eq!(volume.report().error, Some(format!("cannot {call}: no")), "the clean-up must keep the error");
    }
}

#[test]
fn a_retryable_error_is_retried_after_a_doubling_backoff() {
    let mut volume = Volume::created(full_plugin());
    volume.errors.insert("stage", Code::Unavailable);
    volume.set_user("a", WRITER);
    assert_eq!(volume.report().error.unwrap(), "cannot stage: no");
    for delay in [200, 400, 800, 1_600, 3_200, 6_400, 10_000, 10_000] {
        assert_eq!(volume.advance(delay - 1), "");
        assert_eq!(volume.advance(1), "stage");
    }
    volume.errors.clear();
    assert_eq!(volume.advance(10_000), "stage, publish, verify");
    assert_eq!(volume.report().error, None);
}

#[test]
fn six_failures_count_as_a_refusal_unless_the_driver_is_unavailable() {
    let cases =
        [(Code::Internal, true), (Code::DeadlineExceeded, true), (Code::Unavailable, false), (Code::Aborted, false)];
    for (code, gives_up) in cases {
        let mut volume = Volume::created(full_plugin());
        volume.errors.insert("stage", code);
        volume.set_user("a", WRITER);
        volume.advance(6_199);
        assert_eq!(volume.failure_of("a"), None, "{code:?}");
        volume.advance(1);
        assert_eq!(volume.failure_of("a").is_some(), gives_up, "{code:?}");
    }
}

#[test]
fn a_teardown_is_never_given_up_and_never_skipped() {
    for (call, rest) in
        [("unpublish", "unpublish, unstage, detach"), ("unstage", "unstage, detach"), ("detach", "detach")]
    {
        let mut volume = Volume::in_use(full_plugin());
        volume.errors.insert(call, Code::FailedPrecondition);
        volume.remove_user("a");
        volume.advance(600_000);
        assert!(volume.report().is_on_host, "{call}");
        assert_eq!(volume.report().error, Some(format!("cannot {call}: no")));

        volume.errors.clear();
        assert_eq!(volume.advance(10_000), rest);
        assert_eq!((volume.report().is_on_host, volume.report().error), (false, None));
    }
}

#[test]
fn a_failed_unstage_repeats_the_recent_unpublishes_and_keeps_its_backoff() {
    let mut volume = Volume::in_use(full_plugin());
    volume.errors.insert("unstage", Code::Internal);
    assert_eq!(volume.remove_user("a"), "unpublish, unstage, unpublish");
    assert_eq!(volume.advance(200), "unstage, unpublish");
    assert_eq!(volume.advance(399), "");
}

#[test]
fn a_refused_request_is_tried_again_only_when_the_user_asks() {
    let mut volume = Volume::new(full_plugin());
    volume.errors.insert("create", Code::InvalidArgument);
    volume.request(|assignment| assignment.provision = true);
    assert_eq!((volume.report().state, volume.report().has_given_up), (VolumeState::Declared, true));

    volume.errors.clear();
    assert_eq!(volume.assign(|assignment| assignment.seq += 1), "");
    assert_eq!(volume.request(|_| {}), "create");
    assert_eq!((volume.report().has_given_up, volume.report().error), (false, None));
}

#[test]
fn a_refusal_after_an_unanswered_create_does_not_prove_that_nothing_was_made() {
    for (code, state) in [(Code::PermissionDenied, VolumeState::Creating), (Code::OutOfRange, VolumeState::Declared)] {
        let mut volume = Volume::new(full_plugin());
        volume.errors.insert("create", Code::DeadlineExceeded);
        volume.request(|assignment| assignment.provision = true);
        volume.errors.insert("create", code);
        volume.advance(200);
        assert_eq!((volume.report().state, volume.report().has_given_up), (state, true), "{code:?}");
    }
}

#[test]
fn a_create_that_conflicts_with_an_earlier_request_repeats_that_request() {
    let mut volume = Volume::new(full_plugin());
    volume.errors.insert("create", Code::DeadlineExceeded);
    volume.request(|assignment| assignment.provision = true);
    volume.errors.insert("create", Code::AlreadyExists);
    volume.history.clear();
    volume.request(|assignment| spec(assignment).size = Some(Size(200)));
    let sizes: Vec<_> = volume.history.iter().map(|(call, _)| call.volume.size.unwrap()).collect();
    assert_eq!(sizes, [Size(200), Size(100)]);
    assert!(volume.report().error.unwrap().ends_with("so put its settings back, or remove the volume"));
}
