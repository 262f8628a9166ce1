//! The standard workload of the ingress: services with and without ports, through all that replaces their tasks.

use std::time::Duration;

use super::Scenario;
use super::standard::{DRAIN, seconds};
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON};
use crate::sim::fault::Fault;
use crate::sim::journal::{Entry, Line, Transition};
use crate::sim::program::{ContainerBuilder, Program, name, service, stack, task};
use crate::sim::script::Step::{Ask, Await, Inject};
use crate::sim::script::{Goal, Request};
use crate::spec::{Service, ServicePort};

pub fn with_port(service: Service) -> Service {
    Service { ports: [(name("http"), ServicePort::new(8080))].into(), ..service }
}

/// Both services are rolled out. The agent is then upgraded, `web` is scaled down, and the host is drained.
pub fn workload() -> Scenario {
    let server = |family, version| {
        let program = Program { version, serves_after: 500, ..Program::server(10) };
        task(family, [program.container("main").health_check(Duration::from_secs(1))])
    };
    let version =
        |version| stack([], [with_port(service(server("web", version), 2)), service(server("api", version), 1)]);
    let script = vec![
        Ask(Request::Apply(version(1))),
        Await(Goal::Ready),
        seconds(4),
        Ask(Request::Apply(version(2))),
        Await(Goal::Ready),
        Inject(Fault::Upgrade),
        seconds(8),
        Ask(Request::Scale(name("web"), 1)),
        Await(Goal::Ready),
        DRAIN,
    ];
    let is_as_planned = |journal: &[Line]| {
        let count = |is: &dyn Fn(&Entry) -> bool| journal.iter().filter(|line| is(&line.entry)).count();
        let starts = [NETWORK_DAEMON, PROXY_DAEMON].map(|daemon| {
            count(&|it| matches!(it, Entry::Happened(of, Transition::Started) if of.name().as_str() == daemon))
        });
        let waits = count(&|entry| matches!(entry, Entry::Requests { .. }));
        (starts != [1, 2] || waits == 0).then(|| {
            format!("only the proxy should be replaced, and there were {starts:?} starts and {waits} requests")
        })
    };
    Scenario { has_ingress: true, expectation: Some(is_as_planned), ..Scenario::new("ingress", script) }
}
