//! The back end, which is this executable in a container. It does as little as it can, so that the proxy is measured.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::cores::Cores;
use crate::docker::{docker, inspect};
use crate::image;
use crate::process::succeed;
use crate::stage::{Role, Stage, until};

const PORT: u16 = 8080;

/// The body of every answer, whose last byte occurs nowhere else in it.
pub static BODY: LazyLock<String> = LazyLock::new(|| "x".repeat(1023) + "\0");

static ANSWER: LazyLock<String> = LazyLock::new(|| {
    let headers = "Date: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: text/plain\r\nCache-Control: no-store";
    format!("HTTP/1.1 200 OK\r\n{headers}\r\nContent-Length: {}\r\n\r\n{}", BODY.len(), *BODY)
});

/// Starts the container on the stage's bridge network, and returns its address.
pub fn start(stage: &Stage, cores: &Cores) -> SocketAddr {
    let executable = env::current_exe().unwrap();
    let mut args: Vec<_> = ["run", "--detach", "--network", &stage.name].map(str::to_owned).into();
    args.extend(stage.label_flags("--label", Role::Daemon));
    let linked = succeed(Command::new("ldd").arg(&executable));
    for library in linked.split_whitespace().filter(|word| word.starts_with('/')) {
        args.push(format!("--volume={library}:{library}:ro"));
    }
    args.push(format!("--volume={}:/bench:ro", executable.display()));
    args.extend([image::name(), "/bench", "backend", &cores.to_string()].map(str::to_owned));
    let container = inspect(&docker(&Vec::from_iter(args.iter().map(String::as_str))));
    let ip = container["NetworkSettings"]["Networks"][&stage.name]["IPAddress"].as_str().unwrap();
    let address = SocketAddr::new(ip.parse().unwrap(), PORT);
    until("the back end", || std::net::TcpStream::connect(address).ok());
    address
}

/// Serves in the container.
pub fn serve(cores: Vec<usize>) {
    let runtime = Cores(cores).runtime();
    let accept = runtime.spawn(async {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await.unwrap();
        loop {
            tokio::spawn(answer(listener.accept().await.unwrap().0));
        }
    });
    runtime.block_on(accept).unwrap();
}

/// Answers each head. No request of the benchmark has a body, and no proxy pipelines.
async fn answer(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = Vec::with_capacity(4096);
    while stream.read_buf(&mut request).await? > 0 {
        if request.ends_with(b"\r\n\r\n") {
            request.clear();
            stream.write_all(ANSWER.as_bytes()).await?;
        }
    }
    Ok(())
}
