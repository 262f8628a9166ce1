//! A log collector for Docker's `fluentd` log driver. It appends each line to a file that is named after the line's
//! tag. When it is told to stop, it first reads everything that has been sent.

mod files;
mod forward;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;
use std::{fs, io};

use axum::serve::Listener;
use futures::stream::FuturesUnordered;
use futures::{SinkExt, StreamExt};
use rustix::net::Shutdown;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::codec::Framed;
use tokio_util::sync::CancellationToken;

pub use self::files::LogFiles;
pub use self::forward::ForwardCodec;
use super::endpoint::{self, Endpoint};

/// After the stop signal, senders have this long to close their connections.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// After the stop signal, a sink without connections waits this long for one that has not been accepted yet.
const IDLE_TIMEOUT: Duration = Duration::from_millis(20);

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

/// Collects from all connections until `stop`. A failed write ends the sink, because `longshore ps` shows an exit,
/// whereas dropped lines would go unnoticed.
async fn serve(mut listener: impl Listener<Io: AsFd>, args: &Args, stop: impl Future<Output = ()>) -> io::Result<()> {
    println!("listening on {}", args.listen);
    // `stopping` is cancelled at the stop signal, and `closing` when no more data is to be accepted.
    let stopping = CancellationToken::new();
    let closing = CancellationToken::new();
    let mut connections = FuturesUnordered::new();
    let mut lines = 0;
    let mut grace_period = pin!(async {
        stop.await;
        stopping.cancel();
        sleep(GRACE_PERIOD).await;
    });
    loop {
        let idle = async {
            stopping.cancelled().await;
            sleep(IDLE_TIMEOUT).await;
        };
        tokio::select! {
            (socket, _) = listener.accept() => connections.push(collect(socket, args, &closing)),
            Some(collected) = connections.next() => lines += collected?,
            () = idle, if connections.is_empty() => break,
            () = &mut grace_period => break,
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

/// Reads one connection to its end, and returns the number of lines that it carried.
async fn collect(
    socket: impl AsyncRead + AsyncWrite + AsFd + Unpin,
    args: &Args,
    closing: &CancellationToken,
) -> io::Result<u64> {
    let mut messages = Framed::new(socket, ForwardCodec);
    let mut files = LogFiles::new(&args.dir, args.echo);
    let mut is_open = true;
    loop {
        tokio::select! {
            message = messages.next() => match message {
                Some(Ok(mut message)) => {
                    let chunk = message.chunk.take();
                    files.append(message)?;
                    if let Some(chunk) = chunk {
                        // If the sender has disconnected, the next read reports that.
                        let _ = messages.send(chunk).await;
                    }
                }
                Some(Err(error)) => eprintln!("dropping a connection: {error}"),
                None => return files.finish(),
            },
            // After the shutdown, data that has arrived can still be read. Later writes fail, so Docker keeps those
            // lines and retries.
            () = closing.cancelled(), if is_open => {
                is_open = false;
                let _ = rustix::net::shutdown(messages.get_ref(), Shutdown::Read);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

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

    /// Returns the files that a sink writes if it is told to stop before it has accepted a sender that never
    /// disconnects.
    async fn collected(messages: &[Vec<u8>]) -> BTreeMap<String, String> {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("socket");
        let logs = dir.path().join("logs");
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
