//! The shop of `tests/shop`: PostgreSQL, Redis, gunicorn and nginx, in images that are made here.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use serde::Deserialize;

use super::docker::{docker, try_docker};
use super::{Host, http, image};

pub const HOST_NAME: &str = "shop.test";
const STACK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/shop/stack");
/// How long a customer waits for an answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the stack's files call the images, the database's volume and the port. Each test has its own of all three.
const IMAGE_PREFIX: &str = "127.0.0.1:1/shop-";
const VOLUME: &str = "shop-pgdata";
const PORT: &str = "8080";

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
        let (host, port, images) = (Host::started(), http::free_port(), Images::build());
        let volume = format!("longshore-test-{:016x}-data", fastrand::u64(..));
        for file in fs::read_dir(STACK).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()) {
            let text = fs::read_to_string(format!("{STACK}/{file}")).unwrap().replace(PORT, &port.to_string());
            host.write(&format!("shop/{file}"), text.replace(IMAGE_PREFIX, &images.prefix).replace(VOLUME, &volume));
        }
        host.write("state/secrets/db-password", "correct horse");
        Shop { host, port, _images: images }
    }
}

/// The shop's acknowledgement of an order.
#[derive(Clone, Deserialize)]
pub struct Receipt {
    #[serde(rename = "order")]
    pub id: u64,
    pub version: String,
}

/// Places an order through nginx. Gives its id if the shop has acknowledged it.
pub fn order(port: u16) -> Option<u64> {
    order_at((Ipv4Addr::LOCALHOST, port).into(), "").ok().map(|receipt| receipt.id)
}

pub fn order_at(site: SocketAddr, reference: &str) -> Result<Receipt, String> {
    let mut answer = String::new();
    let mut exchange = || {
        let mut socket = TcpStream::connect_timeout(&site, PATIENCE)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let head = format!("POST /order?{reference} HTTP/1.0\r\nHost: {HOST_NAME}\r\nContent-Length: 0\r\n\r\n");
        socket.write_all(head.as_bytes())?;
        socket.read_to_string(&mut answer)
    };
    exchange().map_err(|error| error.to_string())?;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    let receipt = serde_json::from_str(body).ok().filter(|_| head.split(' ').nth(1) == Some("200"));
    receipt.ok_or_else(|| format!("{:?} {body:.100?}", head.lines().next().unwrap_or_default()))
}

/// The shop's images, under names of their own.
pub struct Images {
    prefix: String,
    /// The base image is first.
    names: Vec<String>,
}

impl Images {
    pub fn build() -> Images {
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
        let prefix = format!("127.0.0.1:1/longshore-test-{:016x}-", fastrand::u64(..));
        let (base, path) = (format!("{prefix}base:1"), "ENV PATH=/usr/lib/postgresql/15/bin:/usr/sbin:/usr/bin:/bin");
        let mut images = Images { prefix: prefix.clone(), names: vec![base.clone()] };
        docker(&["import", "--change", path, image::shop_archive().to_str().unwrap(), &base]);
        for (name, signal, changes) in recipes {
            let (image, container) =
                (format!("{prefix}{name}"), docker(&["create", "--stop-signal", signal, &base, "true"]));
            let changes = changes.iter().flat_map(|change| ["--change", change]);
            let committed =
                try_docker(&["commit"].into_iter().chain(changes).chain([&*container, &*image]).collect::<Vec<_>>());
            images.names.push(image);
            docker(&["rm", &container]);
            committed.unwrap();
        }
        images
    }

    pub fn name(&self, image: &str) -> String {
        format!("{}{image}", self.prefix)
    }

    /// A file of the stack, with the names of these images.
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(format!("{STACK}/{name}")).unwrap().replace(IMAGE_PREFIX, &self.prefix)
    }

    pub fn save(&self, archive: &str) {
        docker(&["save", "--output", archive].into_iter().chain(self.names.iter().map(|it| &**it)).collect::<Vec<_>>());
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        self.names.iter().rev().for_each(|image| drop(try_docker(&["rmi", image])));
    }
}
