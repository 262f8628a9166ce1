//! Implements the etcd port. Every read is linearizable, and every write is a transaction on the leader's key.
//!
//! Nothing is watched, because the leader alone writes and has the whole state in memory. So a compaction harms
//! nothing.

mod connection;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rustls::ClientConfig;
use tonic::transport::Uri;

use self::connection::Connection;
use self::wire::*;
use crate::model::fleet::HostPort;
use crate::ports::fleet::{Etcd, LEASE_TIME, Lease};
use crate::ports::store::{Records, Write};

const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const BULK_TIMEOUT: Duration = Duration::from_secs(8);

/// etcd's default limits are 128 operations and 1.5 MiB for a transaction.
const OPERATIONS_MAX: usize = 128;
const TRANSACTION_BYTES_MAX: usize = 1_200 << 10;

pub struct EtcdClient {
    connection: Connection,
    prefix: String,
    /// The fleet runs this etcd, and so decides who its members are.
    is_own: bool,
}

/// The URL at which the other members reach the member on this manager.
pub fn peer_url(manager: SocketAddr) -> String {
    format!("https://{}", HostPort::EtcdPeer.of(manager))
}

impl EtcdClient {
    pub fn new(fleet: &str, urls: Vec<Uri>, tls: Option<Arc<ClientConfig>>, is_own: bool) -> EtcdClient {
        EtcdClient { connection: Connection::new(urls, tls), prefix: format!("/longshore/{fleet}/"), is_own }
    }

    fn leader_key(&self) -> Range {
        Range { key: format!("{}leader", self.prefix).into(), range_end: Vec::new() }
    }

    /// Fails unless this member is in a quorum.
    pub async fn has_leader(&self) -> Result<bool, String> {
        let found: RangeResponse = self.connection.call("KV/Range", self.leader_key(), CALL_TIMEOUT).await?;
        Ok(!found.kvs.is_empty())
    }

    /// Carries out the operations if the leader's key was created at this revision. With 0, it must not exist.
    async fn transact(&self, revision: i64, success: Vec<Operation>) -> Result<TransactionResponse, String> {
        let compare = vec![Compare { target: CREATED, key: self.leader_key().key, create_revision: Some(revision) }];
        self.connection.call("KV/Txn", Transaction { compare, success }, BULK_TIMEOUT).await
    }

    async fn change_members(&self, method: &str, request: impl prost::Message + 'static) -> Result<(), String> {
        self.connection.call::<Empty>(&format!("Cluster/{method}"), request, BULK_TIMEOUT).await.map(drop)
    }
}

#[async_trait]
impl Etcd for EtcdClient {
    async fn campaign(&self) -> Result<Option<Lease>, String> {
        if self.has_leader().await? {
            return Ok(None);
        }
        let request = LeaseGrant { ttl: LEASE_TIME.as_secs().cast_signed() };
        let LeaseResponse { id, .. } = self.connection.call("Lease/LeaseGrant", request, CALL_TIMEOUT).await?;
        let put = Put { key: self.leader_key().key, value: Vec::new(), lease: id };
        let response = self.transact(0, vec![Operation { put: Some(put), ..Operation::default() }]).await?;
        Ok(response.header.filter(|_| response.succeeded).map(|header| Lease { id, revision: header.revision }))
    }

    async fn renew(&self, lease: Lease) -> Result<bool, String> {
        let renewed: LeaseResponse =
            self.connection.call("Lease/LeaseKeepAlive", LeaseId { id: lease.id }, CALL_TIMEOUT).await?;
        Ok(renewed.ttl > 0)
    }

    async fn resign(&self, lease: Lease) {
        let _ = self.connection.call::<Empty>("Lease/LeaseRevoke", LeaseId { id: lease.id }, CALL_TIMEOUT).await;
    }

    async fn load(&self) -> Result<Records, String> {
        // `0` follows the slash that ends the prefix.
        let range = Range {
            key: self.prefix.clone().into(),
            range_end: format!("{}0", self.prefix.trim_end_matches('/')).into(),
        };
        let found: RangeResponse = self.connection.call("KV/Range", range, BULK_TIMEOUT).await?;
        let record = |KeyValue { key, value }| {
            Some((String::from_utf8(key).ok()?.strip_prefix(&self.prefix)?.to_owned(), value))
        };
        Ok(found.kvs.into_iter().filter_map(record).collect())
    }

    async fn commit(&self, lease: Lease, writes: Vec<Write>) -> Result<(), String> {
        // etcd takes a transaction without any operation for a serializable read, which a deposed member would answer.
        let mut transactions = vec![vec![Operation { range: Some(self.leader_key()), ..Operation::default() }]];
        let mut bytes = 0;
        for Write { key, json } in writes {
            let key = format!("{}{key}", self.prefix).into_bytes();
            let size = key.len() + json.as_ref().map_or(0, Vec::len);
            if bytes + size > TRANSACTION_BYTES_MAX
                || transactions.last().is_some_and(|last| last.len() == OPERATIONS_MAX)
            {
                transactions.push(Vec::new());
                bytes = 0;
            }
            bytes += size;
            transactions.last_mut().expect("there is one from the start").push(match json {
                Some(value) => Operation { put: Some(Put { key, value, lease: 0 }), ..Operation::default() },
                None => Operation { delete: Some(Range { key, range_end: Vec::new() }), ..Operation::default() },
            });
        }
        for operations in transactions {
            if !self.transact(lease.revision, operations).await?.succeeded {
                return Err("its lease has expired".to_owned());
            }
        }
        Ok(())
    }

    /// A new member is a learner until it has caught up, so one that never starts costs no quorum.
    async fn maintain(&self, managers: &[SocketAddr]) -> Result<(), String> {
        if !self.is_own || managers.is_empty() {
            return Ok(());
        }
        let MemberList { members } = self.connection.call("Cluster/MemberList", Empty {}, CALL_TIMEOUT).await?;
        let wanted: Vec<_> = managers.iter().copied().map(peer_url).collect();
        for Member { id, peer_urls, is_learner } in &members {
            if !peer_urls.iter().any(|url| wanted.contains(url)) {
                self.change_members("MemberRemove", MemberId { id: *id }).await?;
            } else if *is_learner {
                // This is refused until the learner has caught up.
                let _ = self.change_members("MemberPromote", MemberId { id: *id }).await;
            }
        }
        for url in wanted.into_iter().filter(|url| !members.iter().any(|member| member.peer_urls.contains(url))) {
            self.change_members("MemberAdd", MemberAdd { peer_urls: vec![url], is_learner: true }).await?;
        }
        Ok(())
    }
}
