//! A sample database and its migration. The database stores only a schema version, which never decreases.
//!
//! A client sends one line with the lowest version that it wants. The database raises its version to that if necessary,
//! and answers with one line that has the resulting version.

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
        let current = super::read_number(&file);
        let version = read_version(&mut client).await?.max(current);
        if version > current {
            fs::write(&file, format!("{version}\n"))?;
            println!("the schema is now at version {version}");
        }
        client.write_all(format!("{version}\n").as_bytes()).await
    };
    super::serve(port, |client| answer(client, file.clone())).await
}

pub async fn migrate(Migration { db, to }: Migration) -> io::Result<()> {
    println!("migrating {db} to version {to}");
    let version = raise_version(&db, to).await?;
    if version > to {
        return Err(io::Error::other(format!("it is at version {version}, and cannot go back")));
    }
    Ok(())
}

/// Raises the database at the address `db` to at least `version`, and returns the version that it then has.
pub async fn raise_version(db: &str, version: u32) -> io::Result<u32> {
    let mut connection = TcpStream::connect(db).await?;
    connection.write_all(format!("{version}\n").as_bytes()).await?;
    read_version(&mut connection).await
}

async fn read_version(connection: &mut TcpStream) -> io::Result<u32> {
    let mut line = String::new();
    BufReader::new(connection.take(16)).read_line(&mut line).await?;
    line.trim().parse().map_err(io::Error::other)
}
