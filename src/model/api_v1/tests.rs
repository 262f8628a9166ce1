//! Checks that the API's JSON is what the golden files hold.

use super::*;
use crate::actor::TraceEntry;
use crate::base::golden::assert_round_trips;

#[test]
fn requests_keep_their_json() {
    assert_round_trips::<ApplyRequest>("api/requests/apply");
    assert_round_trips::<crate::spec::Service>("api/requests/service");
    assert_round_trips::<RunRequest>("api/requests/run");
    assert_round_trips::<RunJobRequest>("api/requests/run-job");
    assert_round_trips::<AttachedRequest>("api/requests/attached");
    assert_round_trips::<StopRequest>("api/requests/stop");
    assert_round_trips::<RestartRequest>("api/requests/restart");
    assert_round_trips::<RollbackRequest>("api/requests/rollback");
    assert_round_trips::<ScaleRequest>("api/requests/scale");
    assert_round_trips::<DrainRequest>("api/requests/drain");
    assert_round_trips::<VolumeAction>("api/requests/volume");
    assert_round_trips::<ShutdownRequest>("api/requests/shutdown");
    assert_round_trips::<ExecRequest>("api/requests/exec");
    assert_round_trips::<LogQuery>("api/requests/logs-query");
    assert_round_trips::<EventQuery>("api/requests/events-query");
}

#[test]
fn responses_keep_their_json() {
    assert_round_trips::<ApplyResult>("api/responses/apply");
    assert_round_trips::<Selection>("api/responses/selection");
    assert_round_trips::<ReleaseSummary>("api/responses/release");
    assert_round_trips::<Snapshot>("api/responses/snapshot");
    assert_round_trips::<DescribeResponse>("api/responses/describe");
    assert_round_trips::<DrainPlan>("api/responses/drain-plan");
    assert_round_trips::<Event>("api/responses/event");
    assert_round_trips::<TraceEntry>("api/responses/trace");
    assert_round_trips::<ApiError>("api/responses/error");
    assert_round_trips::<RunResponse>("api/responses/run");
    assert_round_trips::<DriverResponse>("api/responses/driver");
    assert_round_trips::<ResumeResponse>("api/responses/resume");
    assert_round_trips::<TaskUsage>("api/responses/usage");
    assert_round_trips::<LogLine>("api/responses/log-line");
    assert_round_trips::<RoutesResponse>("api/responses/routes");
    assert_round_trips::<ExplanationResponse>("api/responses/why");
}

#[test]
fn a_client_cannot_choose_the_cause_of_a_drain() {
    let error = serde_json::from_str::<DrainRequest>(r#"{"cause": "shutdown"}"#).unwrap_err();
    assert!(error.to_string().starts_with("unknown field `cause`"));
    let drain = crate::model::Drain::from(serde_json::from_str::<DrainRequest>("{}").unwrap());
    assert_eq!(drain.cause, crate::model::DrainCause::Operator);
}
