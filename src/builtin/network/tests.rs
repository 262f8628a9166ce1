//! The name server on loopback, with the agent's real socket on its other side.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt};
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use ipnet::Ipv4Net;
use itertools::Itertools;
use tempfile::TempDir;
use tokio::net::{TcpStream, UdpSocket};

use super::answers::response_to;
use super::server::{NameServer, framed};
use crate::adapters::ingress::IngressSocket;
use crate::builtin::agent_link::AgentLink;
use crate::model::RunId;
use crate::model::ingress::{AddressIndex, Folder, NameEntry, Report, Table, View};
use crate::ports::ingress::{Ingress, IngressUpdate};

const HOST: u16 = 0;
/// The view of the service `db` of the stack `copy`.
const COPY: u16 = 1;

struct Fixture {
    server: NameServer,
    agent: IngressSocket,
    updates: BoxStream<'static, IngressUpdate>,
    _state_dir: TempDir,
}

fn address(last: u8) -> IpAddr {
    [10, 0, 0, last].into()
}

fn table(number: u64, ready_in_web: impl IntoIterator<Item = u8>) -> Table {
    let entry = |ready: &[u8], all: &[u8]| NameEntry {
        address: None,
        ready: ready.iter().copied().map(address).collect(),
        all: all.iter().copied().map(address).collect(),
    };
    let names = [
        ("web", entry(&Vec::from_iter(ready_in_web), &[1, 2])),
        ("db", entry(&[3], &[3])),
        ("db.copy.internal", entry(&[], &[4, 5])),
        ("api", NameEntry { address: Some(AddressIndex(9)), ..entry(&[6], &[6]) }),
    ];
    let copy = View {
        address: AddressIndex(COPY),
        renames: [("db".to_owned(), "db.copy.internal".to_owned())].into(),
        own: vec!["db.copy.internal".to_owned()],
    };
    let names = names.map(|(name, entry)| (name.to_owned(), entry)).into();
    Table { number, names, views: vec![View::default(), copy], ..Table::default() }
}

impl Fixture {
    /// Starts a server on a loopback subnet of the test's own, with an upstream server that refuses everything.
    async fn start(subnet: u8, table: Table) -> Fixture {
        let upstream = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let subnet = Ipv4Net::new([127, 53, subnet, 0].into(), 24).unwrap();
        let port = 20_000 + (std::process::id() % 10_000) as u16;
        let server = NameServer { subnet, port, upstream: upstream.local_addr().unwrap() };
        tokio::spawn(async move {
            let mut query = [0; 512];
            while let Ok((size, client)) = upstream.recv_from(&mut query).await {
                let response = response_to(&Message::from_vec(&query[..size]).unwrap(), ResponseCode::Refused);
                upstream.send_to(&response.to_vec().unwrap(), client).await.unwrap();
            }
        });
        let state_dir = tempfile::tempdir().unwrap();
        let (agent, serving) = IngressSocket::listen(state_dir.path()).unwrap();
        tokio::spawn(serving);
        let run = RunId { task: "network".into(), attempt: 1 };
        tokio::spawn(server.serve(AgentLink::start(Folder::in_state_dir(state_dir.path()), run)));
        let mut fixture = Fixture { server, updates: agent.updates(), agent, _state_dir: state_dir };
        fixture.publish(table).await;
        fixture
    }

    async fn publish(&mut self, table: Table) -> Report {
        let number = table.number;
        self.agent.publish(Arc::new(table));
        loop {
            let report = self.next_report().await;
            if report.table == number {
                return report;
            }
        }
    }

    async fn next_report(&mut self) -> Report {
        match self.updates.next().await {
            Some(IngressUpdate::Reported(report)) => report,
            other => panic!("expected a report, and got {other:?}"),
        }
    }

    fn address_of(&self, view: u16) -> SocketAddr {
        (AddressIndex(view).in_subnet(self.server.subnet).unwrap(), self.server.port).into()
    }

    async fn ask(&self, view: u16, name: &str, kind: RecordType) -> Message {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        socket.send_to(&query(name, kind), self.address_of(view)).await.unwrap();
        let mut response = [0; 512];
        let size = socket.recv(&mut response).await.unwrap();
        Message::from_vec(&response[..size]).unwrap()
    }
}

fn query(name: &str, kind: RecordType) -> Vec<u8> {
    Message::query().add_query(Query::query(Name::from_ascii(name).unwrap(), kind)).to_vec().unwrap()
}

#[tokio::test]
async fn a_name_gives_what_it_means_to_the_task_that_asks() {
    use RecordType::{A, AAAA};
    use ResponseCode::{NXDomain, NoError, Refused};
    let fixture = Fixture::start(1, table(1, [1])).await;
    let cases = [
        (HOST, "web.", A, NoError, "10.0.0.1"),
        (HOST, "WeB.", A, NoError, "10.0.0.1"),
        (HOST, "web.", AAAA, NoError, ""),
        (HOST, "api.", A, NoError, "127.53.1.245"),
        (HOST, "db.", A, NoError, "10.0.0.3"),
        (HOST, "db.copy.internal.", A, NXDomain, ""),
        (COPY, "db.", A, NoError, "10.0.0.4 10.0.0.5"),
        (COPY, "web.", A, NoError, "10.0.0.1"),
        (HOST, "example.test.", A, Refused, ""),
    ];
    for (view, name, kind, code, addresses) in cases {
        let response = fixture.ask(view, name, kind).await;
        let found = response.answers.iter().map(|record| record.data.to_string()).sorted().join(" ");
        assert_eq!((response.metadata.response_code, found.as_str()), (code, addresses), "{name} in view {view}");
    }
}

#[tokio::test]
async fn an_address_that_was_given_out_is_reported_until_caches_have_dropped_it() {
    let mut fixture = Fixture::start(2, table(1, [1])).await;
    assert_eq!(fixture.publish(table(2, [2])).await.cached, Vec::<IpAddr>::new());
    fixture.ask(HOST, "web.", RecordType::A).await;
    assert_eq!(fixture.publish(table(3, [1])).await.cached, [address(2)]);
    assert_eq!(fixture.next_report().await.cached, Vec::<IpAddr>::new());
}

#[tokio::test]
async fn an_answer_that_is_too_large_for_a_datagram_is_whole_over_tcp() {
    let fixture = Fixture::start(3, table(1, 1..=200)).await;
    let truncated = fixture.ask(HOST, "web.", RecordType::A).await;
    assert!(truncated.metadata.truncation && !truncated.answers.is_empty());

    let mut connection = framed(TcpStream::connect(fixture.address_of(HOST)).await.unwrap());
    connection.send(bytes::Bytes::from(query("web.", RecordType::A))).await.unwrap();
    assert_eq!(Message::from_vec(&connection.next().await.unwrap().unwrap()).unwrap().answers.len(), 200);
}
