//! Where secrets really are: first the secrets folder, and then the secrets command or else AWS.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::aws::Aws;
use super::{Secret, SecretError, Secrets};
use crate::spec::{AwsService, Locator, SecretRef, SecretsConfig};

pub(super) const SIZE_MAX: usize = 4 << 20;
const DEADLINE: Duration = Duration::from_secs(30);
/// Enough for a quick start of a whole host, and well below what AWS throttles.
const AT_ONCE: usize = 16;

pub struct Sources {
    dir: PathBuf,
    command: Vec<String>,
    aws: Aws,
    turns: Semaphore,
}

impl Sources {
    pub fn new(config: &SecretsConfig, state_dir: &Path) -> Sources {
        Sources {
            dir: config.dir.clone().unwrap_or_else(|| state_dir.join("secrets")),
            command: config.command.clone(),
            aws: Aws::new(config.uses_instance_role),
            turns: Semaphore::new(AT_ONCE),
        }
    }

    /// Secrets Manager ends an ARN with six characters of its own. A file may have them or not.
    fn files(&self, locator: &Locator<'_>) -> Vec<PathBuf> {
        let name = locator.name.trim_start_matches('/');
        let bare = name
            .rsplit_once('-')
            .filter(|(_, end)| end.len() == 6 && locator.service == Some(AwsService::SecretsManager));
        let version = locator.version_id.or(locator.version_stage.filter(|stage| *stage != "AWSCURRENT"));
        let version = version.map(|version| format!(":{version}")).unwrap_or_default();
        [name]
            .into_iter()
            .chain(bare.map(|(bare, _)| bare))
            .map(|name| self.dir.join(format!("{name}{version}")))
            .collect()
    }

    async fn look_up(&self, locator: &Locator<'_>) -> Result<Secret, String> {
        let files = self.files(locator);
        for file in &files {
            match read(file).await {
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
                found => return found.map(Secret::Saved).map_err(|error| format!("{file:?}: {error}")),
            }
        }
        let elsewhere = match self.command.split_first() {
            Some((program, arguments)) => ask(program, arguments, locator).await.map(Secret::Saved),
            None => self.aws.get(locator).await.map(Secret::Exact),
        };
        elsewhere.map_err(|why| format!("there is no file {:?}, and {why}", files.last().unwrap_or(&self.dir)))
    }
}

#[async_trait]
impl Secrets for Sources {
    async fn fetch(&self, from: &SecretRef) -> Result<Secret, SecretError> {
        let _turn = self.turns.acquire().await;
        let found = tokio::time::timeout(DEADLINE, self.look_up(&from.locator())).await;
        let late = |_| Err(format!("no answer came within {} s", DEADLINE.as_secs()));
        found.unwrap_or_else(late).map_err(|why| SecretError::new(from, why))
    }
}

pub(super) async fn read(file: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would hang.
    if !tokio::fs::metadata(file).await?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    bounded(tokio::fs::File::open(file).await?).await
}

async fn bounded(from: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if from.take(SIZE_MAX as u64 + 1).read_to_end(&mut bytes).await? > SIZE_MAX {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", SIZE_MAX >> 20)));
    }
    Ok(bytes)
}

/// What the command says on stderr is not passed on: it may well hold the secret.
async fn ask(program: &str, arguments: &[String], locator: &Locator<'_>) -> Result<Vec<u8>, String> {
    let reference = match (locator.version_stage, locator.version_id) {
        (None, None) => locator.id.to_owned(),
        (stage, id) => format!("{}::{}:{}", locator.id, stage.unwrap_or_default(), id.unwrap_or_default()),
    };
    let mut command = Command::new(program);
    command.args(arguments).arg(reference).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let run = async {
        let mut child = command.kill_on_drop(true).spawn()?;
        let value = bounded(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).await?;
        let status = child.wait().await?;
        if status.success() { Ok(value) } else { Err(io::Error::other(format!("{status}; run it by hand to see why"))) }
    };
    run.await.map_err(|error| format!("the secrets command {program:?} failed ({error})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARN: &str = "arn:aws:secretsmanager:eu-west-1:1:secret:prod/db-AbCdEf";

    /// The command keeps the tests away from AWS.
    async fn text(files: &[(&str, &[u8])], script: &str, from: &str) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("prod")).unwrap();
        files.iter().for_each(|(name, content)| std::fs::write(dir.path().join(name), content).unwrap());
        let command = ["sh", "-c", script, "sh"].map(String::from).into();
        let sources = Sources::new(
            &SecretsConfig { dir: Some(dir.path().into()), command, uses_instance_role: false },
            dir.path(),
        );
        sources.text(&from.parse().unwrap()).await.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_file_serves_for_a_name_or_an_arn_however_it_was_saved() {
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
