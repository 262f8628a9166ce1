//! Answers a DNS query from the table, and remembers which addresses clients may have in their caches.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use hickory_proto::op::{Message, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use ipnet::Ipv4Net;
use itertools::Itertools;
use tokio::time::Instant;

use crate::model::ingress::{AddressIndex, Table};

const TTL_SECONDS: u32 = 1;
/// How long a client may go on using an answer. nginx counts the TTL in whole seconds and so keeps an answer for up to
/// two, and a request that it begins at the last moment needs some time too.
const CACHE_TIME: Duration = Duration::from_secs(3);
/// The size of an answer record for an IPv6 address, whose name points to the question.
const RECORD_SIZE_MAX: usize = 28;

/// When each name last gave each address.
#[derive(Default)]
pub struct Answered(BTreeMap<(String, IpAddr), Instant>);

impl Answered {
    /// Returns the addresses that have left a name and may still be cached, and when the first of them no longer is.
    pub fn still_cached(&mut self, table: &Table, now: Instant) -> (Vec<IpAddr>, Option<Instant>) {
        self.0.retain(|_, at| *at + CACHE_TIME > now);
        let has_left = |name: &str, address| table.names.get(name).is_none_or(|entry| !entry.ready.contains(address));
        let left = self.0.iter().filter(|((name, address), _)| has_left(name, address));
        let addresses = left.clone().map(|((_, address), _)| *address).sorted().dedup().collect();
        (addresses, left.map(|(_, at)| *at + CACHE_TIME).min())
    }
}

/// One name server's address, with the table in force.
pub struct Zone<'a> {
    pub table: &'a Table,
    pub view: AddressIndex,
    pub subnet: Ipv4Net,
}

impl Zone<'_> {
    /// Returns the response, in at most `size_max` bytes, or `None` if the name is not one of ours.
    pub fn answer(&self, request: &Message, size_max: usize, answered: &mut Answered) -> Option<Vec<u8>> {
        let [query] = &request.queries[..] else { return None };
        let asked = query.name.to_ascii().trim_end_matches('.').to_lowercase();
        let view = self.table.views.iter().find(|view| view.address == self.view);
        let name = view.and_then(|view| view.renames.get(&asked)).unwrap_or(&asked);
        let entry = self.table.names.get(name).filter(|_| request.metadata.op_code == OpCode::Query)?;

        let is_own = view.is_some_and(|view| view.own.contains(name));
        let mut addresses = match entry.address {
            _ if is_own => entry.all.clone(),
            Some(index) => Vec::from_iter(index.in_subnet(self.subnet).map(IpAddr::from)),
            None => entry.ready.clone(),
        };
        let mut response =
            response_to(request, if addresses.is_empty() { ResponseCode::NXDomain } else { ResponseCode::NoError });
        response.metadata.authoritative = true;

        addresses
            .retain(|address| query.query_type == if address.is_ipv4() { RecordType::A } else { RecordType::AAAA });
        fastrand::shuffle(&mut addresses);
        let room = size_max.saturating_sub(response.to_vec().ok()?.len()) / RECORD_SIZE_MAX;
        response.metadata.truncation = addresses.len() > room;
        addresses.truncate(room);
        for address in addresses {
            response.add_answer(Record::from_rdata(query.name.clone(), TTL_SECONDS, RData::from(address)));
            if !is_own && entry.address.is_none() {
                answered.0.insert((name.clone(), address), Instant::now());
            }
        }
        response.to_vec().ok()
    }
}

/// Returns a response that repeats the question and has no answer.
pub fn response_to(request: &Message, code: ResponseCode) -> Message {
    let mut response = Message::response(request.metadata.id, request.metadata.op_code);
    response.metadata = Metadata::response_from_request(&request.metadata);
    response.metadata.recursion_available = true;
    response.metadata.response_code = code;
    response.queries.clone_from(&request.queries);
    response
}
