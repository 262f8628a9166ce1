//! The access log, and the counts that the agent gets.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use super::host::run_id;
use super::{Host, Http, Raw, eventually};
use crate::builtin::ingress::shared::Log;

#[tokio::test]
async fn each_request_has_one_line_without_its_query_and_with_its_text_escaped() {
    let (mut host, _app) = Host::serving_with(|host| host.add_route("shop.test", "/", "web", false)).await;
    let mut raw = Raw::sending(host.http(), "GET /a\"\\é?token=secret HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
    raw.expect("\r\n\r\na").await;
    raw.send("POST /b HTTP/1.0\r\nHost: unknown.test\r\n\r\n").await;
    raw.rest().await;
    host.stop_proxy("first").await.await;

    let output = String::from_utf8(host.output.0.lock().unwrap().clone()).unwrap();
    let without_times = |line: &str| {
        let mut fields: Vec<_> = line.split(' ').collect();
        assert!(fields.remove(7).parse::<f64>().is_ok() && humantime::parse_rfc3339(fields.remove(0)).is_ok());
        fields.join(" ")
    };
    assert_eq!(
        Vec::from_iter(output.lines().map(without_times)),
        [
            r#"127.0.0.1 "GET shop.test/a\x22\x5c\xc3\xa9 HTTP/1.1" 200 1 web a"#,
            r#"127.0.0.1 "POST unknown.test/b HTTP/1.0" 404 10 - -"#
        ]
    );
}

#[tokio::test]
async fn an_idle_proxy_writes_nothing() {
    let (mut host, _app) = Host::serving().await;
    host.report(|report| !report.checks.is_empty()).await;
    host.stop_proxy("first").await.await;
    assert!(host.output.0.lock().unwrap().is_empty() && host.heard.lock().unwrap().traffic.is_empty());
}

#[test]
fn a_log_that_nobody_reads_blocks_no_worker() {
    struct Stalled(Arc<Barrier>);
    impl std::io::Write for Stalled {
        fn write(&mut self, _: &[u8]) -> std::io::Result<usize> {
            self.0.wait();
            Err(std::io::ErrorKind::BrokenPipe.into())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let barrier = Arc::new(Barrier::new(2));
    let log = Log::start(Stalled(barrier.clone())).unwrap();
    log.requests(b"line\n".to_vec(), 1);
    (0..1000).for_each(|_| log.requests(Vec::new(), 0));
    // This returns only if the first write is still under way.
    barrier.wait();
}

#[tokio::test]
async fn the_agent_is_told_of_requests_and_errors_by_service_and_by_target() {
    let (mut host, app) = Host::serving_with(|host| host.web().hold = Duration::ZERO).await;
    app.state.is_fragile.store(true, std::sync::atomic::Ordering::Relaxed);
    for line in ["GET /", "GET /", "GET /error", "POST /fragile"] {
        Http::once(host.service(), line).await;
    }
    host.web().targets.clear();
    host.publish().await;
    assert_eq!(Http::once(host.service(), "GET /").await.status, 503);

    let traffic = eventually("all five requests are counted", async || {
        let traffic = host.heard.lock().unwrap().traffic.clone();
        let counted: u64 = traffic.iter().flat_map(|one| one.services["web"].latency).sum();
        (counted == 5).then_some(traffic)
    });
    let traffic = traffic.await;
    let sum = |count: fn(&crate::model::ingress::ServiceTraffic) -> u64| -> u64 {
        traffic.iter().map(|one| count(&one.services["web"])).sum()
    };
    assert_eq!([sum(|web| web.requests[1]), sum(|web| web.requests[4]), sum(|web| web.errors)], [2, 3, 2]);
    let targets = || traffic.iter().flat_map(|one| &one.targets).filter(|target| target.run == run_id("a"));
    assert_eq!(targets().fold((0, 0), |sum, one| (sum.0 + one.requests, sum.1 + one.errors)), (4, 2));
}
