//! Where secrets really are: first the secrets folder, and then the secrets command or else AWS.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use futures::future::try_join_all;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::aws;
use super::aws::{Aws, Batch};
use crate::ports::secrets::{Secret, SecretError, Secrets};
use crate::spec::{AwsService, Locator, SecretRef, SecretsConfig};

pub(super) const SIZE_MAX: usize = 4 << 20;
pub(super) const DEADLINE: Duration = Duration::from_secs(30);
/// Enough for a quick start of a whole host. A call that AWS throttles keeps its turn, and so slows the others too.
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

    fn elsewhere(&self, locator: &Locator<'_>, why: &str) -> String {
        format!("there is no file {:?}, and {why}", self.files(locator).last().unwrap_or(&self.dir))
    }

    /// `None` leaves it to AWS.
    async fn look_up(&self, locator: &Locator<'_>) -> Result<Option<Secret>, String> {
        for file in self.files(locator) {
            match read(&file).await {
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
                found => return found.map(Secret::Saved).map(Some).map_err(|error| format!("{file:?}: {error}")),
            }
        }
        let Some((program, arguments)) = self.command.split_first() else { return Ok(None) };
        ask(program, arguments, locator).await.map(Secret::Saved).map(Some).map_err(|why| self.elsewhere(locator, &why))
    }

    /// An error is that of the locator beside it. One that concerns the whole call goes with the first.
    async fn ask_aws<'a>(&self, batch: Batch<'a>) -> Result<Vec<(Whole<'a>, Secret)>, (Whole<'a>, String)> {
        let failed = |locator: &Locator<'a>, why: String| (whole(locator), self.elsewhere(locator, &why));
        let values = self.in_turn(self.aws.get(&batch)).await.map_err(|why| failed(batch.locators[0], why))?;
        let found = |(locator, value): (&&Locator<'a>, Result<_, _>)| {
            Ok((whole(locator), Secret::Exact(value.map_err(|why| failed(locator, why))?)))
        };
        batch.locators.iter().zip(values).map(found).collect()
    }

    async fn in_turn<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let _turn = self.turns.acquire().await;
        let late = |_| Err(format!("no answer came within {} s", DEADLINE.as_secs()));
        tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(late)
    }
}

/// What the references to one secret have in common. A plain name with a JSON key is in another service than one without.
type Whole<'a> = (&'a str, Option<&'a str>, Option<&'a str>, bool);

fn whole<'a>(locator: &Locator<'a>) -> Whole<'a> {
    (locator.id, locator.version_stage, locator.version_id, locator.service.is_none() && locator.json_key.is_some())
}

#[async_trait]
impl Secrets for Sources {
    async fn fetch(&self, from: &SecretRef) -> Result<Secret, SecretError> {
        Ok(self.fetch_each(&[from], AwsService::Ssm).await?.swap_remove(0))
    }

    /// Each secret is read once, so all its keys are of one version.
    async fn fetch_each(&self, all: &[&SecretRef], plain: AwsService) -> Result<Vec<Secret>, SecretError> {
        let named: BTreeMap<_, _> = all.iter().map(|from| (whole(&from.locator()), *from)).collect();
        let failed = |(secret, why): (Whole<'_>, String)| SecretError::new(named[&secret], why);
        let locators: Vec<_> = named.values().map(|from| from.locator()).collect();

        let looks = locators.iter().map(|it| self.in_turn(self.look_up(it)).map_err(|why| (whole(it), why)));
        let local = try_join_all(looks.collect::<Vec<_>>()).await.map_err(failed)?;
        let mut found: BTreeMap<_, _> =
            named.keys().copied().zip(local).filter_map(|(it, own)| Some((it, own?))).collect();

        let batches = aws::batches(locators.iter().filter(|it| !found.contains_key(&whole(it))), plain);
        let calls: Vec<_> = batches.into_iter().map(|batch| self.ask_aws(batch)).collect();
        found.extend(try_join_all(calls).await.map_err(failed)?.into_iter().flatten());
        Ok(all.iter().map(|from| found[&whole(&from.locator())].clone()).collect())
    }
}

pub async fn read(file: &Path) -> io::Result<Vec<u8>> {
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
    use crate::ports::secrets::Fetched;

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
        let from = from.parse().unwrap();
        let fetched = Fetched::all(&sources, vec![&from]).await;
        fetched.and_then(|fetched| fetched.text(&from)).map_err(|error| error.to_string())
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
