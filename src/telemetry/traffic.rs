//! The metrics of what the proxies carry. A proxy sends its latencies already in buckets, which the histograms of the
//! `prometheus` crate cannot take, so the totals are kept here and turned into series at each scrape.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use prometheus::proto::{Bucket, Counter, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use crate::model::ingress::{LATENCY_BUCKETS, ServiceTraffic, Traffic};
use crate::spec::Name;

const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

/// What each service has been sent since the agent started.
#[derive(Default)]
pub struct TrafficTotals(Mutex<BTreeMap<Name, ServiceTraffic>>);

impl TrafficTotals {
    pub fn add(&self, traffic: &Traffic) {
        let mut totals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (service, new) in &traffic.services {
            let total = totals.entry(service.clone()).or_default();
            let counts = total.requests.iter_mut().zip(new.requests).chain(total.latency.iter_mut().zip(new.latency));
            let others = [(&mut total.errors, new.errors), (&mut total.connections, new.connections)];
            for (count, more) in counts.chain(others) {
                *count = count.saturating_add(more);
            }
            total.latency_seconds += new.latency_seconds;
        }
    }

    pub fn of(&self, service: &Name) -> ServiceTraffic {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(service).cloned().unwrap_or_default()
    }

    /// Returns the series of these services, which show from 0, and forgets all others.
    pub fn gather(&self, services: &BTreeSet<&Name>) -> Vec<MetricFamily> {
        let mut totals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        totals.retain(|name, _| services.contains(name));
        for service in services {
            totals.entry((*service).clone()).or_default();
        }
        if totals.is_empty() {
            return Vec::new();
        }
        let (mut requests, mut errors, mut connections, mut latencies) = (vec![], vec![], vec![], vec![]);
        for (service, total) in totals.iter() {
            let name = ("name", service.as_str());
            for (class, count) in STATUS_CLASSES.into_iter().zip(total.requests) {
                requests.push(counter(&[name, ("status", class)], count));
            }
            errors.push(counter(&[name], total.errors));
            connections.push(counter(&[name], total.connections));
            latencies.push(latency(&[name], total));
        }
        use MetricType::{COUNTER, HISTOGRAM};
        vec![
            family("requests_total", "HTTP requests, by the class of their status.", COUNTER, requests),
            family("errors_total", "Requests and connections that the proxy itself failed.", COUNTER, errors),
            family("connections_total", "Connections to tcp ports.", COUNTER, connections),
            family("request_duration_seconds", "From a request until its answer begins.", HISTOGRAM, latencies),
        ]
    }
}

fn family(name: &str, help: &str, kind: MetricType, series: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(format!("longshore_ingress_{name}"));
    family.set_help(help.to_owned());
    family.set_field_type(kind);
    family.set_metric(series);
    family
}

fn series(labels: &[(&str, &str)]) -> Metric {
    let mut pairs = Vec::new();
    for (name, value) in labels {
        let mut pair = LabelPair::default();
        pair.set_name((*name).to_owned());
        pair.set_value((*value).to_owned());
        pairs.push(pair);
    }
    Metric::from_label(pairs)
}

fn counter(labels: &[(&str, &str)], count: u64) -> Metric {
    let mut counter = Counter::default();
    counter.set_value(count as f64);
    let mut series = series(labels);
    series.set_counter(counter);
    series
}

fn latency(labels: &[(&str, &str)], total: &ServiceTraffic) -> Metric {
    let mut buckets = Vec::new();
    let mut so_far = 0_u64;
    for (bound, count) in LATENCY_BUCKETS.into_iter().zip(total.latency) {
        so_far = so_far.saturating_add(count);
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(so_far);
        buckets.push(bucket);
    }
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets);
    histogram.set_sample_count(so_far.saturating_add(total.latency[LATENCY_BUCKETS.len()]));
    histogram.set_sample_sum(total.latency_seconds);
    let mut series = series(labels);
    series.set_histogram(histogram);
    series
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::*;

    #[test]
    fn messages_add_up_until_their_service_is_gone() {
        let mut web =
            ServiceTraffic { requests: [0, 2, 0, 0, 1], errors: 1, latency_seconds: 11.0, ..Default::default() };
        (web.latency[0], web.latency[2], web.latency[LATENCY_BUCKETS.len()]) = (1, 1, 1);
        let name: Name = "web".parse().unwrap();
        let traffic = Traffic { services: [(name.clone(), web)].into(), targets: Vec::new() };
        let totals = TrafficTotals::default();
        totals.add(&traffic);
        totals.add(&traffic);
        let scrape = || TextEncoder::new().encode_to_string(&totals.gather(&[&name].into())).unwrap();
        let text = scrape();
        for line in [
            r#"requests_total{name="web",status="2xx"} 4"#,
            r#"requests_total{name="web",status="4xx"} 0"#,
            r#"errors_total{name="web"} 2"#,
            r#"request_duration_seconds_bucket{name="web",le="0.0025"} 2"#,
            r#"request_duration_seconds_bucket{name="web",le="10"} 4"#,
            r#"request_duration_seconds_bucket{name="web",le="+Inf"} 6"#,
            r#"request_duration_seconds_sum{name="web"} 22"#,
        ] {
            assert!(text.contains(&format!("longshore_ingress_{line}\n")), "{line} is not in {text}");
        }
        assert!(totals.gather(&BTreeSet::new()).is_empty());
        assert!(scrape().contains("errors_total{name=\"web\"} 0\n"));
    }
}
