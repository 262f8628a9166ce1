//! Implements the secrets port. A secret comes from the secrets folder if it has a file there. Otherwise it comes from
//! the secrets command, or from AWS if no command is set.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use tokio::sync::Semaphore;
use tokio::time::error::Elapsed;

use super::aws::{AwsClient, AwsError, Batch};
use super::key_file::KeyFile;
use super::local::LocalError;
use super::{READ_TIMEOUT, local};
use crate::base::keyed_hash::HashKey;
use crate::ports::secrets::{Secret, SecretError, Secrets};
use crate::spec::{AwsService, Locator, SecretRef, SecretsConfig};

/// This many are enough to start a whole host quickly. A call that AWS throttles keeps its permit while it waits, which
/// slows the other calls too.
const CONCURRENT_READS_MAX: usize = 16;

/// Why a secret could not be read. `missing` is the file that would have been used if it existed.
#[derive(Debug, thiserror::Error)]
enum SourceError {
    #[error("{path:?}: {source}")]
    File { path: PathBuf, source: LocalError },
    #[error("there is no file {missing:?}, and the secrets command {program:?} failed ({source})")]
    Command { missing: PathBuf, program: String, source: LocalError },
    #[error("there is no file {missing:?}, and {source}")]
    Aws { missing: PathBuf, source: AwsError },
    #[error("no answer came within {} s", READ_TIMEOUT.as_secs())]
    TimedOut,
}

/// Identifies one version of a secret. References that differ only in their JSON key have the same id.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SecretId<'a> {
    id: &'a str,
    version_stage: Option<&'a str>,
    version_id: Option<&'a str>,
    /// A plain name is in Secrets Manager if it has a JSON key, and may be an SSM parameter if it has none.
    is_plain_name_with_key: bool,
}

impl<'a> SecretId<'a> {
    fn of(reference: &'a SecretRef) -> SecretId<'a> {
        let Locator { id, version_stage, version_id, service, json_key, .. } = reference.locator();
        SecretId { id, version_stage, version_id, is_plain_name_with_key: service.is_none() && json_key.is_some() }
    }
}

/// The secrets folder, the secrets command and AWS.
pub struct Sources {
    dir: PathBuf,
    command: Vec<String>,
    aws: AwsClient,
    permits: Semaphore,
    key_file: Arc<KeyFile>,
}

impl Sources {
    pub fn new(config: &SecretsConfig, state_dir: &Path) -> Sources {
        Sources {
            dir: config.dir.clone().unwrap_or_else(|| state_dir.join("secrets")),
            command: config.command.clone(),
            aws: AwsClient::new(config.uses_instance_role),
            permits: Semaphore::new(CONCURRENT_READS_MAX),
            key_file: Arc::new(KeyFile::new(state_dir)),
        }
    }

    /// Lists the files that may hold a secret, in the order in which they are tried.
    fn candidate_files(&self, locator: &Locator<'_>) -> Vec<PathBuf> {
        let version = match (locator.version_id, locator.version_stage) {
            (None, None | Some("AWSCURRENT")) => String::new(),
            (Some(version), _) | (None, Some(version)) => format!(":{version}"),
        };
        let name = locator.name.trim_start_matches('/');
        let mut files = vec![self.dir.join(format!("{name}{version}"))];
        // Secrets Manager adds six random characters to the name in an ARN. The file's name may leave them out.
        if locator.service == Some(AwsService::SecretsManager)
            && let Some((stem, suffix)) = name.rsplit_once('-')
            && suffix.len() == 6
        {
            files.push(self.dir.join(format!("{stem}{version}")));
        }
        files
    }

    /// The file that an error names as missing.
    fn missing_file(&self, locator: &Locator<'_>) -> PathBuf {
        self.candidate_files(locator).pop().unwrap_or_default()
    }

    /// Waits for a permit, and then gives `read` a limited time.
    async fn limited<T>(&self, read: impl Future<Output = T>) -> Result<T, Elapsed> {
        let _permit = self.permits.acquire().await;
        tokio::time::timeout(READ_TIMEOUT, read).await
    }

    /// Reads a secret from the folder or the command. `None` means that it must come from AWS.
    async fn fetch_locally(&self, reference: &SecretRef) -> Result<Option<Secret>, SecretError> {
        let locator = reference.locator();
        match self.limited(self.read_file_or_command(&locator)).await {
            Ok(Ok(bytes)) => Ok(bytes.map(Secret::Saved)),
            Ok(Err(error)) => Err(SecretError::new(reference, error)),
            Err(_) => Err(SecretError::new(reference, SourceError::TimedOut)),
        }
    }

    async fn read_file_or_command(&self, locator: &Locator<'_>) -> Result<Option<Vec<u8>>, SourceError> {
        for path in self.candidate_files(locator) {
            match local::read_file(&path).await {
                Ok(bytes) => return Ok(Some(bytes)),
                Err(error) if error.is_not_found() => {}
                Err(source) => return Err(SourceError::File { path, source }),
            }
        }
        let Some((program, arguments)) = self.command.split_first() else { return Ok(None) };
        match local::run_command(program, arguments, locator).await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(source) => {
                Err(SourceError::Command { missing: self.missing_file(locator), program: program.clone(), source })
            }
        }
    }

    /// Reads a batch with one call to AWS. If the whole call fails, the error names the batch's first reference.
    async fn fetch_from_aws<'a>(&self, batch: Batch<'a>) -> Result<Vec<(SecretId<'a>, Secret)>, SecretError> {
        let failed = |reference: &SecretRef, source| {
            SecretError::new(reference, SourceError::Aws { missing: self.missing_file(&reference.locator()), source })
        };
        let outcome = self.limited(self.aws.get(&batch)).await.unwrap_or(Err(AwsError::TimedOut));
        let values = outcome.map_err(|error| failed(batch.references[0], error))?;
        let mut secrets = Vec::new();
        for (reference, value) in batch.references.into_iter().zip(values) {
            let bytes = value.map_err(|error| failed(reference, error))?;
            secrets.push((SecretId::of(reference), Secret::Exact(bytes)));
        }
        Ok(secrets)
    }
}

#[async_trait]
impl Secrets for Sources {
    /// Reads each secret once, so that all its JSON keys come from the same version.
    async fn fetch_each(
        &self,
        references: &[&SecretRef],
        default_service: AwsService,
    ) -> Result<Vec<Secret>, SecretError> {
        let distinct: BTreeMap<_, _> =
            references.iter().map(|&reference| (SecretId::of(reference), reference)).collect();
        let reads: Vec<_> = distinct.values().map(|&reference| self.fetch_locally(reference)).collect();

        let mut secrets = BTreeMap::new();
        let mut in_aws = Vec::new();
        for ((id, reference), secret) in distinct.into_iter().zip(try_join_all(reads).await?) {
            if let Some(secret) = secret {
                secrets.insert(id, secret);
            } else {
                in_aws.push(reference);
            }
        }

        let batches = Batch::group(&in_aws, default_service);
        let calls: Vec<_> = batches.into_iter().map(|batch| self.fetch_from_aws(batch)).collect();
        secrets.extend(try_join_all(calls).await?.into_iter().flatten());
        Ok(references.iter().map(|reference| secrets[&SecretId::of(reference)].clone()).collect())
    }

    async fn is_in_folder(&self, reference: &SecretRef) -> bool {
        for path in self.candidate_files(&reference.locator()) {
            if tokio::fs::try_exists(path).await.unwrap_or(false) {
                return true;
            }
        }
        false
    }

    async fn read_file(&self, path: &str) -> Result<Vec<u8>, SecretError> {
        local::read_file(Path::new(path)).await.map_err(|error| SecretError::new(&path, error))
    }

    async fn hash_key(&self) -> Option<HashKey> {
        let file = self.key_file.clone();
        let key = tokio::task::spawn_blocking(move || file.read_or_create()).await.map_err(io::Error::from).flatten();
        key.inspect_err(|error| {
            tracing::warn!("a changed secret may go unnoticed, as the file hash-key cannot be used: {error}")
        })
        .ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::secrets::FetchedSecrets;

    const ARN: &str = "arn:aws:secretsmanager:eu-west-1:1:secret:prod/db-AbCdEf";

    /// Reads `from` as text. A secrets command is always set, so that no test calls AWS.
    async fn text(files: &[(&str, &[u8])], script: &str, from: &str) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("prod")).unwrap();
        for (name, content) in files {
            std::fs::write(dir.path().join(name), content).unwrap();
        }
        let command = ["sh", "-c", script, "sh"].map(String::from).into();
        let sources = Sources::new(
            &SecretsConfig { dir: Some(dir.path().into()), command, uses_instance_role: false },
            dir.path(),
        );
        let from = from.parse().unwrap();
        let fetched = FetchedSecrets::all(&sources, vec![&from]).await;
        fetched.and_then(|fetched| fetched.text(&from)).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_name_or_an_arn_finds_its_file_in_any_unicode_encoding() {
        let json: &[u8] = b"\xEF\xBB\xBF{\"user\": \"ann\", \"port\": 5432}\r\n";
        let files = [("prod/db", json), ("prod/db:AWSPREVIOUS", b"old\n"), ("prod/key", b"\xFF\xFEk\0\n\0")];
        let cases = [
            (format!("{ARN}:user::"), "ann"),
            (format!("{ARN}:port:AWSCURRENT:"), "5432"),
            (format!("{ARN}::AWSPREVIOUS:"), "old"),
            ("/prod/key".to_owned(), "k"),
            ("arn:aws:ssm:r:1:parameter/prod/key".to_owned(), "k"),
            ("arn:aws:s3:::prod/key".to_owned(), "k"),
        ];
        for (from, value) in cases {
            assert_eq!(text(&files, "exit 1", &from).await.as_deref(), Ok(value), "{from}");
        }
    }

    #[tokio::test]
    async fn the_command_gets_the_reference_as_one_argument() {
        assert_eq!(text(&[], "echo \"$#:$1\"", "a b; $(c)").await.as_deref(), Ok("1:a b; $(c)"));
    }

    #[tokio::test]
    async fn an_error_says_what_is_wrong_and_quotes_no_value() {
        let files: [(&str, &[u8]); 3] =
            [("plain", b"canary"), ("json", b"{\"a\": \"canary\"}"), ("binary", b"canary\0")];
        let cases = [
            ("plain:a::", "not a JSON object"),
            ("json:b::", "no key \"b\""),
            ("binary", "not text"),
            ("prod", "not a regular file"),
            ("absent", "exit status: 3"),
        ];
        for (from, why) in cases {
            let error = text(&files, "echo canary; echo canary >&2; exit 3", from).await.unwrap_err();
            assert!(error.contains(from) && error.contains(why) && !error.contains("canary"), "{error}");
        }
        assert!(text(&[], "yes", "endless").await.unwrap_err().contains("over the limit"));
    }
}
