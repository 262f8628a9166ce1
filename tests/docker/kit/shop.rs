//! The shop of `tests/shop`: PostgreSQL, Redis, gunicorn and nginx, in images that are made here.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::Value;

use super::docker::{docker, try_docker};
use super::{Host, WAIT_TIMEOUT, http};

/// What the stack's files call the images, the database's volume and the port. Each test has its own of all three.
const IMAGE_PREFIX: &str = "127.0.0.1:1/shop-";
const VOLUME: &str = "shop-pgdata";
const PORT: &str = "8080";

/// What `tests/shop/build-root` has made.
pub fn archive() -> PathBuf {
    let usual = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/shop.tar");
    std::env::var_os("LONGSHORE_SHOP").map_or_else(|| usual.into(), PathBuf::from)
}

pub struct Shop {
    /// The host has the stack in its folder `shop`. This field is first, so that containers are removed before images.
    pub host: Host,
    /// Where nginx listens.
    pub port: u16,
    _images: Images,
}

impl Shop {
    /// Starts an agent, and applies nothing.
    pub fn new() -> Shop {
        let (host, port, id) = (Host::started(), http::free_port(), format!("{:016x}", fastrand::u64(..)));
        let prefix = format!("127.0.0.1:1/longshore-test-{id}-");
        for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/shop/stack")).unwrap().map(Result::unwrap)
        {
            let text = fs::read_to_string(file.path()).unwrap().replace(PORT, &port.to_string());
            let text = text.replace(IMAGE_PREFIX, &prefix).replace(VOLUME, &format!("longshore-test-{id}-data"));
            host.write(&format!("shop/{}", file.file_name().display()), text);
        }
        host.write("state/secrets/db-password", "correct horse");
        Shop { host, port, _images: Images::build(&prefix) }
    }
}

/// Places an order through nginx. Gives its id if the shop has acknowledged it.
pub fn order(port: u16) -> Option<u64> {
    let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).ok()?;
    socket.write_all(b"POST /order HTTP/1.0\r\n\r\n").and_then(|()| socket.read_to_string(&mut answer)).ok()?;
    let (_, body) = answer.strip_prefix("HTTP/1.1 200")?.split_once("\r\n\r\n")?;
    serde_json::from_str::<Value>(body).ok()?["order"].as_u64()
}

/// The names of the shop's images, with the base image first.
struct Images(Vec<String>);

impl Images {
    fn build(prefix: &str) -> Images {
        const GUNICORN: &str = r#"CMD ["python3", "-m", "gunicorn", "-b", ":8000", "--threads", "4", "app:web"]"#;
        // Each recipe has the image's stop signal, which `docker commit` takes only from the container.
        let recipes: [(&str, &str, &[&str]); 6] = [
            ("postgres:15", "SIGINT", &["ENV PGDATA=/data", "USER postgres", r#"CMD ["start-postgres"]"#]),
            ("redis:7", "SIGTERM", &[r#"CMD ["redis-server", "--protected-mode", "no"]"#]),
            ("nginx:1", "SIGQUIT", &[r#"CMD ["nginx", "-g", "daemon off;"]"#]),
            ("app:1", "SIGTERM", &["WORKDIR /app", "ENV VERSION=1", GUNICORN]),
            ("app:2", "SIGTERM", &["WORKDIR /app", "ENV VERSION=2", GUNICORN]),
            ("app:bad", "SIGTERM", &["WORKDIR /app", "ENV VERSION=bad", GUNICORN]),
        ];
        let (base, path) = (format!("{prefix}base:1"), "ENV PATH=/usr/lib/postgresql/15/bin:/usr/sbin:/usr/bin:/bin");
        let mut images = Images(vec![base.clone()]);
        docker(&["import", "--change", path, archive().to_str().unwrap(), &base]);
        for (name, signal, changes) in recipes {
            let (image, container) =
                (format!("{prefix}{name}"), docker(&["create", "--stop-signal", signal, &base, "true"]));
            let changes = changes.iter().flat_map(|change| ["--change", change]);
            let committed =
                try_docker(&["commit"].into_iter().chain(changes).chain([&*container, &*image]).collect::<Vec<_>>());
            images.0.push(image);
            docker(&["rm", &container]);
            committed.unwrap();
        }
        images
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|image| drop(try_docker(&["rmi", image])));
    }
}
