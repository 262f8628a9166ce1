//! Reads secrets again, to find those that have changed since tasks were given them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use strum::VariantArray;

use super::hashes::Form;
use super::{FetchedSecrets, SecretError, SecretHashes, Secrets};
use crate::base::keyed_hash::HashKey;
use crate::spec::{Locator, SecretRef};

/// How long one read may take. This is much less than a task allows, because a user is waiting for the answer.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// What has become of the secrets that some tasks were given.
#[derive(Clone, Debug, Default)]
pub struct ChangedSecrets {
    /// The hashes of the present values. A value is here only if two reads in a row have given it.
    present: SecretHashes,
    /// The errors of the secrets that could not be read. Those count as unchanged.
    pub errors: Vec<SecretError>,
}

impl ChangedSecrets {
    /// Reads each secret that has a hash in `given`.
    pub async fn find(secrets: &dyn Secrets, given: &SecretHashes) -> ChangedSecrets {
        let mut found = ChangedSecrets::default();
        if given.is_empty() {
            return found;
        }
        let Some(key) = secrets.hash_key().await else { return found };
        // The JSON keys of a secret share a read. Secrets do not, so that one which fails does not hide the others.
        let by_secret = given.names().into_iter().into_group_map_by(|reference| {
            let Locator { id, version_stage, version_id, .. } = reference.locator();
            (id, version_stage, version_id)
        });
        let reads = by_secret.into_values().sorted().map(|references| check(secrets, &key, references, given));
        for outcome in join_all(reads.collect_vec()).await {
            match outcome {
                Ok(present) => found.present = SecretHashes::union([&found.present, &present]),
                Err(error) => found.errors.push(error),
            }
        }
        found
    }

    /// The secrets whose present value is not the one in `given`.
    pub fn among(&self, given: &SecretHashes) -> BTreeSet<SecretRef> {
        given.differing_from(&self.present)
    }
}

/// Returns the hashes of one secret if it has changed, and otherwise none. A second read must confirm the change,
/// because some sources make a new token or password at each read.
async fn check(
    secrets: &dyn Secrets,
    key: &HashKey,
    references: Vec<&SecretRef>,
    given: &SecretHashes,
) -> Result<SecretHashes, SecretError> {
    let first = read(secrets, key, &references).await?;
    if given.differing_from(&first).is_empty() {
        return Ok(SecretHashes::default());
    }
    Ok(first.intersection(&read(secrets, key, &references).await?))
}

/// Reads a secret, and hashes it in every form.
async fn read(secrets: &dyn Secrets, key: &HashKey, references: &[&SecretRef]) -> Result<SecretHashes, SecretError> {
    let too_slow = || SecretError::new(references[0], format!("no answer came within {} s", READ_TIMEOUT.as_secs()));
    let fetch = FetchedSecrets::all(secrets, references.to_vec());
    let fetched = tokio::time::timeout(READ_TIMEOUT, fetch).await.map_err(|_| too_slow())??;
    let mut hashes = SecretHashes::default();
    for &reference in references {
        // This fails if the secret has lost the JSON key.
        fetched.bytes(reference)?;
        for hash in Form::VARIANTS.iter().filter_map(|form| fetched.hash(key, reference, *form)) {
            hashes.insert(reference.clone(), hash);
        }
    }
    Ok(hashes)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use async_trait::async_trait;
    use serde_json::{Value, json};

    use super::*;
    use crate::input;
    use crate::ports::secrets::{ResolvedSecrets, Secret};
    use crate::spec::AwsService;

    /// Secrets by their names. A read of the value `hang` never ends, and `count` is the number of reads so far.
    struct Vault {
        values: Value,
        key: Option<u8>,
        reads: AtomicU32,
    }

    fn vault(values: Value) -> Vault {
        Vault { values, key: Some(1), reads: AtomicU32::new(0) }
    }

    impl Vault {
        async fn read(&self, reference: &SecretRef) -> Result<Secret, SecretError> {
            let reads = self.reads.fetch_add(1, Ordering::Relaxed);
            match self.values[reference.locator().name].as_str() {
                None => Err(SecretError::new(reference, "it does not exist")),
                Some("hang") => std::future::pending().await,
                Some("count") => Ok(Secret::Saved(reads.to_string().into())),
                Some(value) => Ok(Secret::Saved(value.into())),
            }
        }
    }

    #[async_trait]
    impl Secrets for Vault {
        async fn fetch_each(&self, references: &[&SecretRef], _: AwsService) -> Result<Vec<Secret>, SecretError> {
            futures::future::try_join_all(references.iter().map(|reference| self.read(reference))).await
        }

        async fn hash_key(&self) -> Option<HashKey> {
            self.key.map(|byte| HashKey([byte; 32]))
        }
    }

    /// The hashes that a container with these fields records.
    async fn give(vault: &Vault, mut container: Value) -> SecretHashes {
        container["name"] = json!("main");
        container["image"] = json!("app:1");
        let task = input::task_from(&json!({"family": "web", "containerDefinitions": [container]})).unwrap().value;
        ResolvedSecrets::gather(vault, &task, &task.containers[0], &Default::default()).await.unwrap().hashes
    }

    async fn changed(vault: &Vault, given: &SecretHashes) -> Vec<String> {
        ChangedSecrets::find(vault, given).await.among(given).iter().map(ToString::to_string).collect()
    }

    fn named(references: &[&str]) -> Value {
        let entry = |(index, from)| json!({"name": format!("S{index}"), "valueFrom": from});
        references.iter().enumerate().map(entry).collect()
    }

    #[tokio::test]
    async fn only_what_the_container_would_notice_is_a_change() {
        let variable = json!({"secrets": named(&["b/s"])});
        let key = json!({"secrets": named(&["b/s:user::"])});
        let file = json!({"secretFiles": named(&["b/s"])});
        let option = json!({"logConfiguration": {"logDriver": "splunk", "secretOptions": named(&["b/s"])}});
        let environment = json!({"environmentFiles": [{"type": "s3", "value": "arn:aws:s3:::b/s"}]});
        let options = json!({"config-file-type": "s3", "config-file-value": "arn:aws:s3:::b/s"});
        let router = json!({"firelensConfiguration": {"type": "fluentbit", "options": options}});
        let login = json!({"repositoryCredentials": {"credentialsParameter": "b/s"}});
        let cases = [
            (&variable, "one", "two", true),
            (&variable, "one", "one\n", false),
            (&key, r#"{"user": "a", "port": 1}"#, r#"{"user": "b", "port": 1}"#, true),
            (&key, r#"{"user": "a", "port": 1}"#, r#"{"user": "a", "port": 2}"#, false),
            (&file, "one", "one", false),
            (&file, "one", "one\n", true),
            (&option, "one", "two", true),
            (&environment, "A=1\nB=2", "A=1\nB=3", true),
            (&environment, "A=1\nB=2", "# new\nB=2\nA=1", false),
            (&router, "one", "two", true),
            (&login, r#"{"username": "a", "password": "1"}"#, r#"{"username": "a", "password": "2"}"#, false),
        ];
        for (container, old, new, is_change) in cases {
            let given = give(&vault(json!({"b/s": old})), container.clone()).await;
            let found = changed(&vault(json!({"b/s": new})), &given).await;
            assert_eq!(found.len(), usize::from(is_change), "{container} with {new:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_secret_that_fails_hangs_or_is_new_at_each_read_is_no_change_and_hides_none() {
        let old = json!({"db": "1", "gone": "1", "json": r#"{"key": 1}"#, "slow": "1", "token": "old"});
        let given = give(&vault(old), json!({"secrets": named(&["db", "gone", "json:key::", "slow", "token"])})).await;
        let present = vault(json!({"db": "2", "json": "{}", "slow": "hang", "token": "count"}));
        assert_eq!(changed(&present, &given).await, ["db"]);
        let errors = ChangedSecrets::find(&present, &given).await.errors;
        assert_eq!(
            errors.iter().map(ToString::to_string).collect_vec(),
            [
                "cannot read the secret gone: it does not exist",
                "cannot read the secret json:key::: it has no key \"key\"",
                "cannot read the secret slow: no answer came within 5 s",
            ]
        );
    }

    #[tokio::test]
    async fn nothing_has_changed_without_the_key_of_the_hashes() {
        let container = json!({"secrets": named(&["db"])});
        let given = give(&vault(json!({"db": "1"})), container.clone()).await;
        for key in [Some(2), None] {
            assert!(changed(&Vault { key, ..vault(json!({"db": "2"})) }, &given).await.is_empty());
        }
        assert!(give(&Vault { key: None, ..vault(json!({"db": "1"})) }, container).await.is_empty());
    }

    #[tokio::test]
    async fn a_secret_is_read_twice_only_if_it_differs() {
        let given = give(&vault(json!({"db": "1"})), json!({"secrets": named(&["db"])})).await;
        for (value, reads) in [("1", 1), ("2", 2)] {
            let present = vault(json!({"db": value}));
            changed(&present, &given).await;
            assert_eq!(present.reads.into_inner(), reads);
        }
    }
}
