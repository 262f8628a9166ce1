//! The least that can stand for a database: a schema's version, which only goes up. A client sends a line with the
//! version that it wants at least, and gets one with the version that there is then.

use std::path::PathBuf;
use std::{fs, io};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

#[derive(clap::Args)]
pub struct Args {
    /// The port to answer on
    #[arg(long, default_value_t = 5432)]
    port: u16,
    /// Where the version is kept
    #[arg(long)]
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Migration {
    /// The database, as HOST:PORT
    #[arg(long)]
    db: String,
    /// The version to reach
    #[arg(long, env = "SCHEMA")]
    to: u32,
}

pub async fn run(Args { port, file }: Args) -> io::Result<()> {
    let answer = async |mut client: TcpStream, file: PathBuf| {
        let present = fs::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok()).unwrap_or_default();
        let version = read_version(&mut client).await?.max(present);
        if version > present {
            fs::write(&file, format!("{version}\n"))?;
            println!("the schema is now at version {version}");
        }
        client.write_all(format!("{version}\n").as_bytes()).await
    };
    super::serve(port, |client| answer(client, file.clone())).await
}

pub async fn migrate(Migration { db, to }: Migration) -> io::Result<()> {
    println!("migrating {db} to version {to}");
    match raise(&db, to).await? {
        version if version > to => Err(io::Error::other(format!("it is at version {version}, and cannot go back"))),
        _ => Ok(()),
    }
}

pub async fn raise(db: &str, version: u32) -> io::Result<u32> {
    let mut connection = TcpStream::connect(db).await?;
    connection.write_all(format!("{version}\n").as_bytes()).await?;
    read_version(&mut connection).await
}

async fn read_version(connection: &mut TcpStream) -> io::Result<u32> {
    let mut line = String::new();
    BufReader::new(connection.take(16)).read_line(&mut line).await?;
    line.trim().parse().map_err(io::Error::other)
}
