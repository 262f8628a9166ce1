//! `volume`: looks at CSI volumes, and acts on one.

use futures::TryStreamExt;

use crate::base::text::{listed, suggestion};
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::progress::Wait;
use crate::client::Client;
use crate::model::{VolumeAction, VolumeStatus};
use crate::spec::{CsiVolume, Device, Name, Size, VolumeMode, duration};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the volumes, with their usage
    #[command(alias = "list")]
    Ls,
    /// Show one volume, with its driver's last error
    Describe { name: Name },
    /// Stage a volume and keep it staged; start its driver, and wait for a disk that something else attaches
    Attach(Attach),
    /// Let go of a volume that `attach` has staged, once it has no users
    Detach(Target),
    /// Make a volume larger
    Expand {
        #[command(flatten)]
        target: Target,
        /// As in 20GiB
        size: Size,
    },
    /// Take a snapshot, from which a stack can make a volume with `fromSnapshot: VOLUME/SNAPSHOT`
    Snapshot {
        #[command(flatten)]
        target: Target,
        snapshot: Name,
        /// Delete the snapshot instead
        #[arg(long)]
        remove: bool,
        /// Drop the snapshot from the agent's record instead, and leave it at the driver
        #[arg(long, conflicts_with = "remove")]
        forget: bool,
    },
    /// Delete a volume and its data; one that was adopted by its id is only forgotten
    #[command(alias = "rm")]
    Remove(Target),
    /// Drop a volume and its snapshots from the agent's record, and leave whatever the driver has of them
    Forget(Target),
}

#[derive(clap::Args)]
struct Target {
    name: Name,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
struct Attach {
    #[command(flatten)]
    target: Target,
    /// Wait for the disk with this serial number
    #[arg(long, conflicts_with = "device")]
    serial: Option<String>,
    /// Wait for the disk at this path
    #[arg(long, value_name = "PATH")]
    device: Option<String>,
    /// How long the disk may take to appear [default: 2m]
    #[arg(long, value_parser = duration)]
    deadline: Option<std::time::Duration>,
    /// The plugin, for a volume that no stack defines
    #[arg(long)]
    driver: Option<Name>,
    /// The driver's id of the disk [default: its serial, or else the volume's name]
    #[arg(long, requires = "driver")]
    id: Option<String>,
    /// Its file system
    #[arg(long, requires = "driver", conflicts_with = "block")]
    fs_type: Option<String>,
    /// Containers get the device itself
    #[arg(long, requires = "driver")]
    block: bool,
}

pub async fn run(Args { command, json }: Args, client: &Client) -> Outcome {
    let (Target { name, wait }, action) = match command {
        Command::Ls => return list(&client.volumes().await?, json),
        Command::Describe { name } => {
            let volumes = client.volumes().await?;
            let unknown = || {
                let fix = suggestion(name.as_str(), volumes.iter().map(|volume| volume.name.as_str()));
                let fix = fix.as_deref().unwrap_or("`longshore volume ls` shows what there is");
                Exit::BadInput.because(format!("there is no volume {name}; {fix}"))
            };
            return describe(volumes.iter().find(|volume| volume.name == name).ok_or_else(unknown)?, json);
        }
        Command::Attach(attach) => attachment(attach),
        Command::Detach(target) => (target, VolumeAction::Detach),
        Command::Expand { target, size } => (target, VolumeAction::Expand(size)),
        Command::Snapshot { target, snapshot, remove: true, .. } => (target, VolumeAction::RemoveSnapshot(snapshot)),
        Command::Snapshot { target, snapshot, forget: true, .. } => (target, VolumeAction::ForgetSnapshot(snapshot)),
        Command::Snapshot { target, snapshot, .. } => (target, VolumeAction::Snapshot(snapshot)),
        Command::Remove(target) => (target, VolumeAction::Remove),
        Command::Forget(target) => (target, VolumeAction::Forget),
    };
    client.act_on_volume(&name, &action).await?;
    wait.for_it(settled(&name, client)).await?;
    let volume = client.status().await?.volumes.into_iter().find(|volume| volume.name == name);
    if let (VolumeAction::Expand(asked), Some(volume)) = (&action, &volume)
        && volume.waiting.is_none()
        && volume.size < Some(*asked)
    {
        output::tell(format!(
            "note: its driver expands only mounted volumes, so {name} grows to {asked} at its next use"
        ));
    }
    match volume {
        volume if json => Ok(output::print_json(&volume)?),
        Some(volume) => list(&[volume], false),
        None if matches!(action, VolumeAction::Forget) => Ok(output::print(format!("{name} forgotten"))?),
        None => Ok(output::print(format!("{name} removed"))?),
    }
}

fn attachment(
    Attach { target, serial, device, deadline, driver, id, fs_type, block }: Attach,
) -> (Target, VolumeAction) {
    let id = id.or(serial.clone()).or(Some(target.name.to_string()));
    let form = if block { VolumeMode::Block } else { VolumeMode::Filesystem };
    let new = driver.map(|driver| Box::new(CsiVolume { id, fs_type, form, ..CsiVolume::of(driver) }));
    (target, VolumeAction::Attach { new, device: serial.map(Device::Serial).or(device.map(Device::Path)), deadline })
}

async fn settled(name: &Name, client: &Client) -> Outcome {
    let (mut snapshots, mut told) = (client.watch(None), None);
    while let Some(snapshot) = snapshots.try_next().await? {
        match snapshot.volume(name) {
            Some(volume) if !is_done(volume)? => {
                let line = format!("{name}: {}", why(volume));
                if told.as_ref() != Some(&line) {
                    output::tell(told.insert(line));
                }
            }
            _ => break,
        }
    }
    Ok(())
}

/// Fails if it never will be.
pub fn is_done(volume: &VolumeStatus) -> Outcome<bool> {
    let failed =
        || Exit::Failed.because(format!("volume {}: {}", volume.name, volume.error.as_deref().unwrap_or_default()));
    if volume.failed && volume.waiting.is_none() { Err(failed()) } else { Ok(volume.waiting.is_none()) }
}

fn why(volume: &VolumeStatus) -> String {
    volume.waiting.iter().chain(&volume.error).cloned().collect::<Vec<_>>().join("; ")
}

fn shown(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn list(volumes: &[VolumeStatus], json: bool) -> Outcome {
    let header = ["NAME", "DRIVER", "STATE", "SIZE", "USED", "USERS", "WHY"].map(String::from);
    let row = |it: &VolumeStatus| {
        let used = shown(it.usage.map(|usage| usage.used));
        [
            it.name.to_string(),
            it.driver.to_string(),
            it.state.to_string(),
            shown(it.size),
            used,
            listed(&it.users),
            why(it),
        ]
    };
    Ok(if json {
        output::print_json(&volumes)
    } else {
        output::print_table([header].into_iter().chain(volumes.iter().map(row)))
    }?)
}

pub fn facts(volume: &VolumeStatus) -> [(&'static str, String); 12] {
    [
        ("Name", volume.name.to_string()),
        ("Stack", shown(volume.stack.as_ref())),
        ("Driver", volume.driver.to_string()),
        ("Id", shown(volume.id.as_ref())),
        ("State", volume.state.to_string()),
        ("Access", format!("{}, {}", volume.access, volume.form)),
        ("Size", shown(volume.size)),
        ("Used", shown(volume.usage.map(|usage| usage.used))),
        ("Users", listed(&volume.users)),
        ("Snapshots", listed(&volume.snapshots)),
        ("Now", shown(volume.waiting.as_ref())),
        ("Error", shown(volume.error.as_ref())),
    ]
}

fn describe(volume: &VolumeStatus, json: bool) -> Outcome {
    let rows =
        facts(volume).into_iter().filter(|(_, fact)| !fact.is_empty()).map(|(label, fact)| [label.to_owned(), fact]);
    Ok(if json { output::print_json(volume) } else { output::print_table(rows) }?)
}
