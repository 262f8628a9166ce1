//! `volume`: lists CSI volumes, describes one, or acts on one.

use futures::TryStreamExt;
use itertools::Itertools;

use crate::base::text::{listed, suggestion};
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::output::or_empty;
use crate::cli::ui::progress::WaitFlags;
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
    Describe {
        /// The volume's name
        name: Name,
    },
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
        /// The snapshot's name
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
    /// The volume's name
    name: Name,
    #[command(flatten)]
    wait: WaitFlags,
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
    #[arg(long, value_name = "DURATION", value_parser = duration)]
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
        Command::Describe { name } => return describe(&name, &client.volumes().await?, json),
        Command::Attach(attach) => attach_action(attach),
        Command::Detach(target) => (target, VolumeAction::Detach),
        Command::Expand { target, size } => (target, VolumeAction::Expand(size)),
        Command::Snapshot { target, snapshot, remove: true, .. } => (target, VolumeAction::RemoveSnapshot(snapshot)),
        Command::Snapshot { target, snapshot, forget: true, .. } => (target, VolumeAction::ForgetSnapshot(snapshot)),
        Command::Snapshot { target, snapshot, .. } => (target, VolumeAction::Snapshot(snapshot)),
        Command::Remove(target) => (target, VolumeAction::Remove),
        Command::Forget(target) => (target, VolumeAction::Forget),
    };
    client.act_on_volume(&name, &action).await?;
    wait.wait_for(wait_until_done(&name, client)).await?;
    let volume = client.status().await?.volumes.into_iter().find(|volume| volume.name == name);
    if let (VolumeAction::Expand(asked), Some(volume)) = (&action, &volume)
        && volume.waiting.is_none()
        && volume.size < Some(*asked)
    {
        output::eprint(format!(
            "note: its driver expands only mounted volumes, so {name} grows to {asked} at its next use"
        ));
    }
    if json {
        return Ok(output::print_json(&volume)?);
    }
    match volume {
        Some(volume) => list(&[volume], false),
        None if matches!(action, VolumeAction::Forget) => Ok(output::print(format!("{name} forgotten"))?),
        None => Ok(output::print(format!("{name} removed"))?),
    }
}

fn attach_action(attach: Attach) -> (Target, VolumeAction) {
    let Attach { target, serial, device, deadline, driver, id, fs_type, block } = attach;
    let id = id.or(serial.clone()).or(Some(target.name.to_string()));
    let form = if block { VolumeMode::Block } else { VolumeMode::Filesystem };
    let new = driver.map(|driver| Box::new(CsiVolume { id, fs_type, form, ..CsiVolume::of(driver) }));
    (target, VolumeAction::Attach { new, device: serial.map(Device::Serial).or(device.map(Device::Path)), deadline })
}

/// Waits until the volume is gone or has nothing left to do, and meanwhile prints what it waits for.
async fn wait_until_done(name: &Name, client: &Client) -> Outcome {
    let mut snapshots = client.watch(None);
    let mut last_line = String::new();
    while let Some(snapshot) = snapshots.try_next().await? {
        let Some(volume) = snapshot.volume(name) else { break };
        if is_done(volume)? {
            break;
        }
        let line = format!("{name}: {}", why(volume));
        if line != last_line {
            output::eprint(&line);
            last_line = line;
        }
    }
    Ok(())
}

/// Whether the volume has nothing left to do. Fails if the agent has given up on it.
pub fn is_done(volume: &VolumeStatus) -> Outcome<bool> {
    if volume.waiting.is_some() {
        Ok(false)
    } else if volume.failed {
        Err(Exit::Failed.because(format!("volume {}: {}", volume.name, or_empty(volume.error.as_ref()))))
    } else {
        Ok(true)
    }
}

fn why(volume: &VolumeStatus) -> String {
    volume.waiting.iter().chain(&volume.error).join("; ")
}

fn list(volumes: &[VolumeStatus], json: bool) -> Outcome {
    if json {
        return Ok(output::print_json(&volumes)?);
    }
    let header = ["NAME", "DRIVER", "STATE", "SIZE", "USED", "USERS", "WHY"];
    Ok(output::print_lines(output::table(header, volumes.iter().map(row)))?)
}

fn row(volume: &VolumeStatus) -> [String; 7] {
    [
        volume.name.to_string(),
        volume.driver.to_string(),
        volume.state.to_string(),
        or_empty(volume.size),
        or_empty(volume.usage.map(|usage| usage.used)),
        listed(&volume.users),
        why(volume),
    ]
}

/// The labels and values that describe a volume, beginning with its name.
pub fn fields(volume: &VolumeStatus) -> [(&'static str, String); 12] {
    [
        ("Name", volume.name.to_string()),
        ("Stack", or_empty(volume.stack.as_ref())),
        ("Driver", volume.driver.to_string()),
        ("Id", or_empty(volume.id.as_ref())),
        ("State", volume.state.to_string()),
        ("Access", format!("{}, {}", volume.access, volume.form)),
        ("Size", or_empty(volume.size)),
        ("Used", or_empty(volume.usage.map(|usage| usage.used))),
        ("Users", listed(&volume.users)),
        ("Snapshots", listed(&volume.snapshots)),
        ("Now", or_empty(volume.waiting.as_ref())),
        ("Error", or_empty(volume.error.as_ref())),
    ]
}

fn describe(name: &Name, volumes: &[VolumeStatus], json: bool) -> Outcome {
    let Some(volume) = volumes.iter().find(|volume| volume.name == *name) else {
        let fix = suggestion(name.as_str(), volumes.iter().map(|volume| volume.name.as_str()));
        let fix = fix.as_deref().unwrap_or("`longshore volume ls` shows what there is");
        return Err(Exit::BadInput.because(format!("there is no volume {name}; {fix}")));
    };
    if json {
        return Ok(output::print_json(volume)?);
    }
    Ok(output::print_lines(output::fields(fields(volume)))?)
}
