//! Chooses what a create asks for, and interprets its answer.
//!
//! Deleting a volume takes its id, and only a create returns the id. So each request whose outcome is unknown stays in
//! the record until the driver has returned an id, or has shown that this request made nothing. There can be several,
//! because the user can change the definition in between. All use the same name, so they make at most one volume.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::VolumeMachine;
use super::progress::Creation;
use crate::ports::csi::{Code, Context, CsiError, NAME_MAX};
use crate::spec::{CsiVolume, Size};

/// Returns a unique replacement for a name that is too long for CSI, or `None` if the name fits.
pub(super) fn shorten_name(name: &str) -> Option<String> {
    if name.len() <= NAME_MAX {
        return None;
    }
    let digest = hex::encode(&Sha256::digest(name)[..8]);
    let kept = NAME_MAX - digest.len() - 1;
    Some(format!("{name:.kept$}-{digest}"))
}

/// Whether a volume that was made by one request satisfies the other, once it is large enough.
fn are_compatible(one: &CsiVolume, other: &CsiVolume) -> bool {
    one.fixed_difference(other).is_none() && one.from_snapshot == other.from_snapshot
}

/// Whether the driver sees the two as the same request.
fn are_same_request(one: &CsiVolume, other: &CsiVolume) -> bool {
    are_compatible(one, other) && one.size == other.size && one.mount_flags == other.mount_flags
}

impl VolumeMachine {
    /// Takes the id of a volume that was made elsewhere from its definition. The user can correct that id at any time
    /// when the volume is not on the host.
    pub(super) fn adopt_existing_volume(&mut self) {
        let spec = &self.assignment.spec;
        if let Some(id) = &spec.id
            && self.progress.id() != Some(id)
            && !self.progress.is_on_host()
        {
            self.progress.creation = Creation::Created { id: id.clone(), context: Context::new(), size: spec.size };
        }
    }

    /// The request to try next. The current definition comes first. An earlier request is repeated to get the id of
    /// what it may have made, and a removal repeats only those.
    fn next_request(&self) -> Option<Arc<CsiVolume>> {
        let current = &self.assignment.spec;
        let mut candidates = Vec::new();
        if self.assignment.remove {
            candidates.extend(self.progress.requests());
        } else {
            candidates.push(current);
            candidates.extend(self.progress.requests().filter(|earlier| are_compatible(earlier, current)));
        }
        let is_refused = |request| self.refused_requests.iter().any(|refused| are_same_request(request, refused));
        candidates.into_iter().find(|request| !is_refused(request)).cloned()
    }

    /// Chooses the request for the next create, and adds it to those that may have made the volume.
    pub(super) fn record_create_intent(&mut self) {
        self.request = self.next_request().unwrap_or_else(|| self.assignment.spec.clone());
        if self.progress.creation == Creation::NotCreated {
            self.progress.short_name = shorten_name(&self.assignment.csi_name);
        }
        self.is_first_attempt = !self.progress.requests().any(|earlier| are_same_request(earlier, &self.request));
        if self.is_first_attempt {
            self.progress.set_requests(self.progress.requests().chain([&self.request]).cloned().collect());
        }
    }

    /// Records the volume as created, unless its definition has changed incompatibly during the call. In that case the
    /// request stays in the record, as the only one that has made anything.
    pub(super) fn on_created(&mut self, id: String, context: Context, size: Option<Size>) {
        self.refused_requests.clear();
        self.progress.set_requests(vec![self.request.clone()]);
        if self.assignment.remove || are_compatible(&self.request, &self.assignment.spec) {
            self.progress.creation = Creation::Created { id, context, size: size.max(self.request.size) };
        }
    }

    /// Records that the latest request will not succeed. Returns whether there is another request to try.
    pub(super) fn on_create_refused(&mut self, error: &CsiError) -> bool {
        if self.proves_nothing_was_made(error) {
            let others = self.progress.requests().filter(|other| !are_same_request(other, &self.request));
            self.progress.set_requests(others.cloned().collect());
        }
        self.refused_requests.push(self.request.clone());
        let needs_earlier_request = self.assignment.remove || error.code == Code::AlreadyExists;
        let has_another = needs_earlier_request && self.next_request().is_some();
        if !has_another {
            self.refused_requests.clear();
        }
        has_another
    }

    /// Whether the error shows that no attempt of this request has made a volume or a snapshot. An error such as a
    /// missing login or a lack of space says nothing about an earlier attempt.
    pub(super) fn proves_nothing_was_made(&self, error: &CsiError) -> bool {
        match error.code {
            Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented => true,
            Code::AlreadyExists => false,
            _ => self.is_first_attempt && error.is_final_for_create(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_to_the_limit_and_stay_distinct() {
        let [one, other] = ["a", "b"].map(|end| shorten_name(&("v".repeat(NAME_MAX) + end)).unwrap());
        assert!(one != other && one.len() == NAME_MAX && one.starts_with("vvv"), "{one} {other}");
        assert_eq!(shorten_name(&"v".repeat(NAME_MAX)), None);
    }
}
