//! What a create asks for, and what its answer shows.
//!
//! A create has no inverse without an id, and only a create gives one. So each request whose outcome is unknown stays
//! on record until the driver has given an id or has judged that very request. All of them have one name, and so they
//! make one volume at most.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::Machine;
use super::record::Creation;
use crate::ports::csi::{Code, Context, CsiError, NAME_MAX};
use crate::spec::{CsiVolume, Size};

/// What stands for a name that is too long for a driver.
pub(super) fn shortened(name: &str) -> Option<String> {
    let digest = hex::encode(&Sha256::digest(name)[..8]);
    (name.len() > NAME_MAX).then(|| format!("{name:.0$}-{digest}", NAME_MAX - digest.len() - 1))
}

/// Whether a volume that one request has made will do for the other, once it is large enough.
fn agree(one: &CsiVolume, other: &CsiVolume) -> bool {
    one.fixed_difference(other).is_none() && one.from_snapshot == other.from_snapshot
}

fn are_same(one: &CsiVolume, other: &CsiVolume) -> bool {
    agree(one, other) && one.size == other.size && one.mount_flags == other.mount_flags
}

impl Machine {
    /// What the user wants comes first. An earlier request is repeated to get the id of what it may have made.
    fn next_request(&self) -> Option<Arc<CsiVolume>> {
        let (wanted, is_removal) = (&self.assignment.spec, self.assignment.remove);
        let earlier = self.progress.requests().filter(|earlier| is_removal || agree(earlier, wanted));
        let mut all = Some(wanted).filter(|_| !is_removal).into_iter().chain(earlier);
        all.find(|request| !self.passed_over.iter().any(|other| are_same(request, other))).cloned()
    }

    pub(super) fn note_create(&mut self) {
        self.request = self.next_request().unwrap_or_else(|| self.assignment.spec.clone());
        if self.progress.creation == Creation::No {
            self.progress.short_name = shortened(&self.assignment.csi_name);
        }
        self.is_first_try = !self.progress.requests().any(|earlier| are_same(earlier, &self.request));
        if self.is_first_try {
            self.progress.set_requests(self.progress.requests().chain([&self.request]).cloned().collect());
        }
    }

    /// Says whether it is the volume that is wanted. The definition may have changed during the call.
    pub(super) fn created(&mut self, id: String, context: Context, size: Option<Size>) -> bool {
        self.passed_over.clear();
        self.progress.set_requests(vec![self.request.clone()]);
        let is_wanted = self.assignment.remove || agree(&self.request, &self.assignment.spec);
        if is_wanted {
            self.progress.creation = Creation::Done { id, context, size: size.max(self.request.size) };
        }
        is_wanted
    }

    /// Takes in that the request will not succeed. Says whether there is another to try.
    pub(super) fn create_failed(&mut self, error: &CsiError) -> bool {
        if self.shows_nothing_made(error) {
            let others = self.progress.requests().filter(|other| !are_same(other, &self.request));
            self.progress.set_requests(others.cloned().collect());
        }
        self.passed_over.push(self.request.clone());
        let has_another =
            (self.assignment.remove || error.code == Code::AlreadyExists) && self.next_request().is_some();
        if !has_another {
            self.passed_over.clear();
        }
        has_another
    }

    /// Whether the request for a volume or a snapshot has made none, neither this time nor before. A driver that lacks
    /// a login or has no room left says nothing about an earlier try.
    pub(super) fn shows_nothing_made(&self, error: &CsiError) -> bool {
        match error.code {
            Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented => true,
            Code::AlreadyExists => false,
            _ => self.is_first_try && error.refuses_to_make(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_to_the_limit_and_stay_apart() {
        let [one, other] = ["a", "b"].map(|end| shortened(&("v".repeat(NAME_MAX) + end)).unwrap());
        assert!(one != other && one.len() == NAME_MAX && one.starts_with("vvv"), "{one} {other}");
        assert_eq!(shortened(&"v".repeat(NAME_MAX)), None);
    }
}
