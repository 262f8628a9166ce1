//! A collector for Docker's `fluentd` log driver. It appends each line to a file named after its tag, and when it is
//! told to stop it first reads everything that has been sent.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use axum::serve::Listener;
use futures::stream::FuturesUnordered;
use futures::{SinkExt, StreamExt};
use rustix::net::Shutdown;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::codec::Framed;
use tokio_util::sync::CancellationToken;

use super::endpoint;
use super::endpoint::Endpoint;
use super::forward::{Forward, Message};
use crate::spec::Name;

/// After the stop signal, senders get this long to finish by themselves.
const LINGER: Duration = Duration::from_secs(1);
/// Long enough to notice a connection that was waiting to be accepted.
const LAST_CALL: Duration = Duration::from_millis(20);
/// A line that grows beyond this is written in several.
const LINE_MAX: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen: unix:///PATH or tcp://IP:PORT
    #[arg(long, value_name = "ADDRESS", default_value = "tcp://0.0.0.0:24224")]
    listen: Endpoint,
    /// The folder for the files, one TAG.log for each tag
    #[arg(long, default_value = "/logs")]
    dir: PathBuf,
    /// Also print each line
    #[arg(long)]
    echo: bool,
}

pub async fn run(args: Args) -> io::Result<()> {
    let stop = super::stop_signal()?;
    fs::create_dir_all(&args.dir).map_err(|error| io::Error::other(format!("cannot make {:?}: {error}", args.dir)))?;
    let cannot_listen = |error| io::Error::other(format!("cannot listen on {}: {error}", args.listen));
    match &args.listen {
        Endpoint::Unix(path) => serve(endpoint::listen_at(path).await.map_err(cannot_listen)?, &args, stop).await,
        Endpoint::Tcp(address) => serve(TcpListener::bind(address).await.map_err(cannot_listen)?, &args, stop).await,
    }
}

/// A file that cannot be written ends the sink: that shows in `ps`, and dropped lines would not.
async fn serve(mut listener: impl Listener<Io: AsFd>, args: &Args, stop: impl Future<Output = ()>) -> io::Result<()> {
    println!("listening on {}", args.listen);
    let (closing, mut connections, mut lines) = (CancellationToken::new(), FuturesUnordered::new(), 0);
    let stopping = CancellationToken::new();
    let mut time_is_up = pin!(async {
        stop.await;
        stopping.cancel();
        sleep(LINGER).await;
    });
    loop {
        let all_quiet = async {
            stopping.cancelled().await;
            sleep(LAST_CALL).await;
        };
        tokio::select! {
            (socket, _) = listener.accept() => connections.push(collect(socket, args, &closing)),
            Some(collected) = connections.next() => lines += collected?,
            () = all_quiet, if connections.is_empty() => break,
            () = &mut time_is_up => break,
        }
    }
    drop(listener);
    closing.cancel();
    while let Some(collected) = connections.next().await {
        lines += collected?;
    }
    println!("stopped after {lines} lines");
    Ok(())
}

/// Reads one connection to its end, and says how many lines it held.
async fn collect(
    socket: impl AsyncRead + AsyncWrite + AsFd + Unpin,
    args: &Args,
    closing: &CancellationToken,
) -> io::Result<u64> {
    let (mut messages, mut is_open) = (Framed::new(socket, Forward), true);
    let mut files = Files { args, open: BTreeMap::new(), partial: BTreeMap::new(), lines: 0 };
    loop {
        tokio::select! {
            message = messages.next() => match message {
                Some(Ok(mut message)) => {
                    let chunk = message.chunk.take();
                    files.append(message)?;
                    if let Some(chunk) = chunk {
                        // A sender that has gone shows at the next read.
                        let _ = messages.send(chunk).await;
                    }
                }
                Some(Err(error)) => eprintln!("dropping a connection: {error}"),
                None => return files.finish(),
            },
            // What has been sent can still be read. What is sent from now on fails, so Docker keeps it and tries again.
            () = closing.cancelled(), if is_open => {
                is_open = false;
                let _ = rustix::net::shutdown(messages.get_ref(), Shutdown::Read);
            }
        }
    }
}

/// Where one connection's lines go.
struct Files<'a> {
    args: &'a Args,
    open: BTreeMap<String, File>,
    /// The beginnings of long lines, by tag and source.
    partial: BTreeMap<(String, String), Vec<u8>>,
    lines: u64,
}

impl Files<'_> {
    fn append(&mut self, Message { tag, text, source, is_partial, .. }: Message) -> io::Result<()> {
        let key = (tag, source);
        let mut line = self.partial.remove(&key).unwrap_or_default();
        line.extend(text);
        if is_partial && line.len() < LINE_MAX {
            self.partial.insert(key, line);
            return Ok(());
        }
        self.write(key.0, line)
    }

    fn finish(mut self) -> io::Result<u64> {
        std::mem::take(&mut self.partial).into_iter().try_for_each(|((tag, _), line)| self.write(tag, line))?;
        Ok(self.lines)
    }

    /// One write for each line, so that containers which share a tag never mix theirs.
    fn write(&mut self, tag: String, mut line: Vec<u8>) -> io::Result<()> {
        let name = Name::nearest(&format!("{tag:.200}")).map_or_else(|| "untagged".to_owned(), |name| name.to_string());
        let path = self.args.dir.join(format!("{name}.log"));
        let cannot_write = |error| io::Error::other(format!("cannot write {path:?}: {error}"));
        if self.args.echo {
            println!("received from {name}: {}", String::from_utf8_lossy(&line));
        }
        line.push(b'\n');
        let mut file = match self.open.remove(&tag) {
            Some(file) => file,
            None => File::options().create(true).append(true).open(&path).map_err(cannot_write)?,
        };
        file.write_all(&line).map_err(cannot_write)?;
        self.open.insert(tag, file);
        self.lines += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rmpv::Value;
    use tokio::io::AsyncWriteExt;
    use tokio::net::UnixStream;

    use super::*;

    fn message(tag: &str, fields: &[(&str, &str)]) -> Vec<u8> {
        let record = fields.iter().map(|(key, value)| (Value::from(*key), Value::from(*value))).collect();
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &Value::Array(vec![tag.into(), 0.into(), Value::Map(record)])).unwrap();
        bytes
    }

    /// The sink is told to stop before it has even accepted the sender, which never hangs up.
    async fn collected(messages: &[Vec<u8>]) -> BTreeMap<String, String> {
        let dir = tempfile::tempdir().unwrap();
        let (socket, logs) = (dir.path().join("socket"), dir.path().join("logs"));
        fs::create_dir(&logs).unwrap();
        let listener = endpoint::listen_at(&socket).await.unwrap();
        let mut sender = UnixStream::connect(&socket).await.unwrap();
        sender.write_all(&messages.concat()).await.unwrap();
        let args = Args { listen: Endpoint::Unix(socket), dir: logs.clone(), echo: false };
        serve(listener, &args, async {}).await.unwrap();
        let read =
            |file: fs::DirEntry| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap());
        fs::read_dir(logs).unwrap().map(Result::unwrap).map(read).collect()
    }

    #[tokio::test]
    async fn a_stopped_sink_reads_to_the_end_and_joins_cut_lines() {
        let files = collected(&[
            message("web", &[("log", "a long "), ("source", "stdout"), ("partial_last", "false")]),
            message("web", &[("log", "oops"), ("source", "stderr")]),
            message("web", &[("log", "line"), ("source", "stdout"), ("partial_last", "true")]),
            message("web", &[("log", "no newline"), ("source", "stdout"), ("partial_last", "false")]),
        ])
        .await;
        assert_eq!(files["web.log"], "oops\na long line\nno newline\n");
    }

    #[tokio::test]
    async fn a_tag_cannot_leave_the_folder() {
        let files = collected(&[message("../../up", &[("log", "1")]), message("/", &[("log", "2")])]).await;
        assert_eq!(files.into_keys().collect::<Vec<_>>(), ["untagged.log", "up.log"]);
    }
}
