//! What the leader has heard of each host, when it takes one for lost, and the commands on hosts.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::Placer;
use super::records::TokenRecord;
use super::rules::Rules;
use crate::base::clock::{Moment, Now, Timestamp};
use crate::base::text::{listed, suggestion};
use crate::model::fleet::{HostAction, HostRecord, HostReport, HostState, Join, Liveness};
use crate::model::{EventKind, HostId, RequestError, Subject};
use crate::spec::Name;

/// A host polls at least every 3 s. After this much silence, its proxy is asked whether it is still there.
const SILENCE_MAX: Duration = Duration::from_secs(10);

/// A host that has missed a whole poll counts towards a mass loss, so that hosts which fail together are seen to.
const SUSPECT_AFTER: Duration = Duration::from_secs(7);

const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// How long a new leader waits for the hosts' reports before it decides anything.
const WARM_UP: Duration = Duration::from_secs(4);

const TOKEN_LIFE: Duration = Duration::from_secs(15 * 60);

pub struct Seen {
    heard_at: Moment,
    liveness: Liveness,
    report: Option<HostReport>,
    probed_at: Option<Moment>,
}

/// What a host is good for, with regard to one workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Good,
    /// The agent does not answer. The host keeps its tasks, and gets no more.
    Quiet,
    /// The host is being drained, lacks a label, or does not have the workload's data.
    Unwanted,
    /// The host is lost, or has stopped its tasks by itself.
    Down,
    /// The host is fenced or removed, so it writes to no volume that can move.
    Gone,
}

/// Whether the host may run tasks, which it may not from the moment that its fence begins.
pub fn is_in_service(host: &HostRecord) -> bool {
    matches!(host.state, HostState::Active | HostState::Draining)
}

pub fn hash_of_token(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

impl Placer {
    fn seen_mut(&mut self, host: &HostId) -> &mut Seen {
        let unheard = Seen { heard_at: self.began, liveness: Liveness::Unknown, report: None, probed_at: None };
        self.seen.entry(host.clone()).or_insert(unheard)
    }

    pub fn report_of(&self, host: &HostId) -> Option<&HostReport> {
        self.seen.get(host)?.report.as_ref()
    }

    pub fn host(&self, host: &HostId) -> Option<&HostRecord> {
        self.stored.hosts.get(host)
    }

    pub(super) fn liveness(&self, host: &HostId) -> Liveness {
        self.seen.get(host).map_or(Liveness::Unknown, |seen| seen.liveness)
    }

    pub(super) fn name_of(&self, host: &HostId) -> String {
        self.host(host).map_or_else(|| host.to_string(), |record| record.profile.name.to_string())
    }

    /// The hosts that may be running something.
    pub(super) fn present_hosts(&self) -> impl Iterator<Item = (&HostId, &HostRecord)> {
        self.stored.hosts.iter().filter(|(_, host)| !matches!(host.state, HostState::Fenced | HostState::Removed))
    }

    pub fn managers(&self) -> BTreeMap<HostId, SocketAddr> {
        let managers = self.stored.hosts.iter().filter(|(_, host)| host.is_manager && host.state != HostState::Removed);
        managers.map(|(id, host)| (id.clone(), host.profile.address)).collect()
    }

    /// Notes a sign of life.
    pub fn hear(&mut self, now: Now, host: &HostId) {
        self.now = now;
        let seen = self.seen_mut(host);
        (seen.heard_at, seen.probed_at) = (now.at, None);
        self.set_liveness(host, Liveness::Up);
    }

    pub fn take_report(&mut self, now: Now, host: &HostId, report: HostReport) {
        self.hear(now, host);
        self.check_history(host, &report);
        if self.host(host).is_none() {
            let record = HostRecord {
                profile: report.profile.clone(),
                is_manager: *host == self.leader,
                state: HostState::Active,
                since: 0,
                is_off: false,
            };
            self.put_host(host, record);
        }
        if report.refusals.is_empty() {
            self.refusing.remove(host)
        } else {
            self.refusing.insert(host.clone())
        };
        self.stale_workloads
            .extend(self.by_host.get(host).iter().flat_map(|(names, _)| names).chain(report.refusals.keys()).cloned());
        let is_drained = report.facts.is_drained;
        let old = self.seen_mut(host).report.replace(report);
        if old.is_none_or(|old| old.facts.is_drained != is_drained) {
            self.stale_workloads.extend(self.stored.workloads.keys().cloned());
        }
        self.has_news = true;
    }

    fn set_liveness(&mut self, host: &HostId, liveness: Liveness) {
        let was = std::mem::replace(&mut self.seen_mut(host).liveness, liveness);
        if was == liveness {
            return;
        }
        self.stale_workloads.extend(self.stored.workloads.keys().cloned());
        self.has_news = true;
        let words = match (was, liveness) {
            (Liveness::Away | Liveness::Lost, Liveness::Up) => "it is back",
            (_, Liveness::Away) => "its agent is silent, and its proxy answers",
            (_, Liveness::Lost) => "it is lost",
            _ => return,
        };
        self.note_host(host, words);
    }

    fn note_host(&mut self, host: &HostId, words: &str) {
        if let Some(name) = self.host(host).map(|record| record.profile.name.clone()) {
            self.note(Subject::Host, &name, EventKind::Changed, words.to_owned());
        }
    }

    fn silence_of(&self, host: &HostId) -> Duration {
        self.now.at.since(self.seen.get(host).map_or(self.began, |seen| seen.heard_at))
    }

    pub(super) fn watch_hosts(&mut self) {
        if !self.is_warm && self.report_of(&self.leader).is_some() {
            self.is_warm = self.now.at.since(self.began) >= WARM_UP
                || self.present_hosts().all(|(id, _)| self.report_of(id).is_some());
        }
        let is_suspect =
            |host: &HostId| self.silence_of(host) >= SUSPECT_AFTER && self.liveness(host) != Liveness::Away;
        let suspects = self.present_hosts().filter(|(host, _)| is_suspect(host)).count();
        let is_mass_loss = suspects > 1 && suspects * 3 > self.present_hosts().count();
        if std::mem::replace(&mut self.is_mass_loss, is_mass_loss) != is_mass_loss {
            self.reconsider_all();
        }
    }

    /// The silent hosts whose proxies are to be asked now.
    pub fn take_probes(&mut self) -> Vec<(HostId, SocketAddr)> {
        let is_due = |host: &HostId| {
            let last = self.seen.get(host).and_then(|seen| seen.probed_at);
            self.silence_of(host) >= SILENCE_MAX && last.is_none_or(|last| self.now.at.since(last) >= PROBE_INTERVAL)
        };
        let hosts = self.stored.hosts.iter().filter(|(id, host)| host.state != HostState::Removed && is_due(id));
        let due: Vec<_> = hosts.map(|(id, host)| (id.clone(), host.profile.address)).collect();
        for (host, _) in &due {
            self.seen_mut(host).probed_at = Some(self.now.at);
        }
        due
    }

    pub fn take_probe_result(&mut self, host: &HostId, answers: bool) {
        if self.seen_mut(host).probed_at.is_some() {
            self.set_liveness(host, if answers { Liveness::Away } else { Liveness::Lost });
        }
    }

    pub(super) fn standing(&self, host: &HostId, rules: &Rules) -> Standing {
        let Some(record) = self.host(host) else { return Standing::Down };
        let (liveness, report) = (self.liveness(host), self.report_of(host));
        let has_labels = rules.labels.iter().all(|(key, value)| record.profile.labels.get(key) == Some(value));
        match record.state {
            HostState::Fenced | HostState::Removed => Standing::Gone,
            HostState::Fencing => Standing::Down,
            _ if liveness == Liveness::Lost || report.is_some_and(|report| report.facts.is_drained) => Standing::Down,
            HostState::Draining => Standing::Unwanted,
            _ if !has_labels || self.data_elsewhere(host, rules).is_some() => Standing::Unwanted,
            _ if liveness != Liveness::Up || report.is_none() => Standing::Quiet,
            HostState::Active => Standing::Good,
        }
    }

    pub(super) fn put_host(&mut self, host: &HostId, record: HostRecord) {
        let is_told_to_all = |it: &HostRecord| it.is_manager || it.state == HostState::Removed;
        if is_told_to_all(&record) || self.host(host).is_some_and(is_told_to_all) {
            self.stale_orders.extend(self.stored.hosts.keys().cloned());
        }
        self.stored.hosts.put(host.clone(), record);
        self.stale_workloads.extend(self.stored.workloads.keys().cloned());
        self.stale_orders.extend([host.clone(), self.leader.clone()]);
        self.has_news = true;
    }

    pub(super) fn set_state(&mut self, host: &HostId, state: HostState) {
        if let Some(record) = self.host(host).filter(|record| record.state != state).cloned() {
            self.put_host(host, HostRecord { state, since: self.stored.header.serial + 1, is_off: false, ..record });
            self.note_host(host, &format!("it is now {state}"));
        }
    }

    pub(super) fn mark_off(&mut self, host: &HostId) {
        self.set_state(host, HostState::Fenced);
        if let Some(record) = self.host(host).cloned() {
            self.put_host(host, HostRecord { is_off: true, ..record });
        }
    }

    fn find_host(&self, given: &str) -> Result<(HostId, HostRecord), RequestError> {
        let hosts = self.stored.hosts.iter().filter(|(_, host)| host.state != HostState::Removed);
        let found = hosts.clone().find(|(id, host)| host.profile.name.as_str() == given || id.as_str() == given);
        found.map(|(id, host)| (id.clone(), host.clone())).ok_or_else(|| {
            let fix = suggestion(given, hosts.map(|(_, host)| host.profile.name.as_str()));
            let fix = fix.as_deref().unwrap_or("`longshore host ls` shows the hosts");
            RequestError::NotFound(format!("there is no host {given:?}; {fix}"))
        })
    }

    /// Returns the host's id.
    pub(super) fn act_on_host(&mut self, given: &str, action: HostAction) -> Result<HostId, RequestError> {
        let (id, mut record) = self.find_host(given)?;
        let name = record.profile.name.clone();
        let is_fenced = matches!(record.state, HostState::Fencing | HostState::Fenced);
        let refuse = |message: String| Err(RequestError::InUse(message));
        match action {
            HostAction::Label(labels) => {
                for (key, value) in labels {
                    match value {
                        Some(value) => record.profile.labels.insert(key, value),
                        None => record.profile.labels.remove(&key),
                    };
                }
                self.put_host(&id, record);
            }
            HostAction::Drain if is_fenced => {
                return refuse(format!("host {name} is {}; resume it first", record.state));
            }
            HostAction::Drain => self.set_state(&id, HostState::Draining),
            HostAction::Resume => self.set_state(&id, HostState::Active),
            HostAction::Fence if record.state == HostState::Fenced => {}
            HostAction::MarkOff if record.is_off => {}
            HostAction::Fence if id == self.leader => {
                return refuse(format!("host {name} leads the fleet; drain it instead"));
            }
            HostAction::Fence => self.set_state(&id, HostState::Fencing),
            HostAction::MarkOff if self.liveness(&id) != Liveness::Lost => {
                return refuse(format!(
                    "host {name} is not lost, so it may be on; \
                     turn it off, and wait until `longshore host ls` shows it as lost"
                ));
            }
            HostAction::MarkOff => self.mark_off(&id),
            HostAction::Remove { force } => {
                self.check_removal(&id, &record, force)?;
                self.set_state(&id, HostState::Removed);
            }
        }
        Ok(id)
    }

    fn check_removal(&self, id: &HostId, record: &HostRecord, force: bool) -> Result<(), RequestError> {
        let name = &record.profile.name;
        let is_empty = record.state == HostState::Draining
            && self.workloads_on(id).all(|workload| self.has_stopped(id, &workload.name))
            && self.stored.claims.values().all(|claim| claim.host != *id || claim.volume.is_none());
        let claims = self.stored.claims.iter().filter(|(_, claim)| claim.host == *id).map(|(key, _)| key.clone());
        let replicas = self.workloads_on(id).filter(|it| self.rules(it, &it.target).keeps_shares);
        let data: Vec<_> = claims.chain(replicas.map(|it| format!("the data of {}", it.label()))).collect();
        Err(RequestError::InUse(if record.is_manager && self.managers().len() == 1 {
            format!("host {name} is the last manager; add another first, or end the fleet with `longshore fleet leave`")
        } else if record.state != HostState::Fenced && !is_empty {
            format!(
                "host {name} may still run tasks; \
                 run `longshore host drain {name}` first, or `longshore host fence {name} --is-off` if it is off"
            )
        } else if !data.is_empty() && !force {
            format!(
                "host {name} has {}, and its users would start elsewhere without it; copy it, and add --force",
                listed(data)
            )
        } else {
            return Ok(());
        }))
    }

    /// Returns the managers, which the token names.
    pub(super) fn add_token(&mut self, hash: String, is_manager: bool) -> Vec<SocketAddr> {
        let now = self.now.wall;
        self.stored.tokens.retain(|_, token| token.expires_at > now);
        self.stored
            .tokens
            .put(hash, TokenRecord { is_manager, expires_at: Timestamp(now.0 + TOKEN_LIFE), used_by: None });
        self.managers().into_values().collect()
    }

    /// Returns whether the host is a manager. A host of the fleet may use a manager's token to become one.
    pub(super) fn admit(&mut self, Join { secret, host, mut profile, .. }: Join) -> Result<bool, RequestError> {
        let hash = hash_of_token(&secret);
        let is_good = |token: &&TokenRecord| {
            token.expires_at > self.now.wall && token.used_by.as_ref().is_none_or(|user| *user == host)
        };
        let Some(token) = self.stored.tokens.get(&hash).filter(is_good).cloned() else {
            return Err(RequestError::invalid(
                "the token is unknown, has been used or has expired; get another with `longshore fleet token`",
            ));
        };
        let mut others =
            self.stored.hosts.iter().filter(|(id, other)| **id != host && other.state != HostState::Removed);
        if let Some((_, other)) =
            others.find(|(_, other)| other.profile.name == profile.name || other.profile.address == profile.address)
        {
            let (name, address): (&Name, _) = (&other.profile.name, other.profile.address);
            return Err(RequestError::invalid(format!(
                "host {name} at {address} has this name or address; \
                 remove that host, or give another --name and --advertise"
            )));
        }
        let known = self.host(&host).filter(|known| known.state != HostState::Removed);
        if let Some(known) = known {
            // The id is no secret, so only the host that has the key to its secrets may use it again.
            if known.profile.seal_key != profile.seal_key || (known.is_manager && !token.is_manager) {
                return Err(RequestError::invalid(format!(
                    "this host is in the fleet already, as {}; remove that first",
                    known.profile.name
                )));
            }
            profile = known.profile.clone();
        }
        let (state, since, is_off) = known.map_or((HostState::Active, 0, false), |it| (it.state, it.since, it.is_off));
        self.put_host(&host, HostRecord { profile, is_manager: token.is_manager, state, since, is_off });
        self.stored.tokens.put(hash, TokenRecord { used_by: Some(host.clone()), ..token });
        self.seen_mut(&host).heard_at = self.now.at;
        self.note_host(&host, "it has joined");
        Ok(token.is_manager)
    }
}
