//! The kinds of fault that a simulation can inject. `world::inject` brings them about.

use std::fmt;
use std::time::Duration;

/// A way to interrupt the agent at one effect, which is a commit or a call to the outside world.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Crash {
    KillBefore,
    /// The kill cuts a commit short. A call is delayed, so that it takes effect while the next agent is at work.
    KillDuring,
    /// The kill comes after the effect, and before its answer.
    KillAfter,
    PanicBefore,
    PanicAfter,
    /// The power fails in the middle of a commit, or just after a call.
    PowerLoss,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    /// Interrupts the next effect.
    Crash(Crash),
    KillAgent,
    Reboot,
    DockerDown(Duration),
    DockerHung(Duration),
    DockerSlow(Duration),
    /// Docker restarts. With live-restore, its containers keep running.
    DockerRestart {
        live_restore: bool,
    },
    /// Events are lost, late or repeated.
    GarbledEvents(Duration),
    /// Docker's calls on one container hang, and the container does not exit by itself.
    Freeze(Target, Duration),
    KillContainer(Target),
    RemoveContainer(Target),
    /// A container begins to fail its health check.
    Sicken(Target),
    /// A CSI driver accepts calls, and answers none.
    HangDriver,
    Disk(DiskSpace, Duration),
    /// The agent dies and its store is lost. `store repair` is run before the next agent starts.
    LoseStore,
    /// The wall clock jumps by this many hours.
    ClockJump(i32),
    /// The secret that containers get has a new value from now on.
    ChangeSecret,
    /// The agent is killed, and the next one is another build.
    Upgrade,
}

/// The name of the daemon, service or family whose container is hit. `None` leaves it to chance.
pub type Target = Option<&'static str>;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = |target: &Target| target.map_or("a container".to_owned(), |name| format!("a container of {name}"));
        match self {
            Fault::Crash(Crash::KillBefore) => write!(f, "the agent is killed just before an effect"),
            Fault::Crash(Crash::KillDuring) => write!(f, "the agent is killed in the middle of an effect"),
            Fault::Crash(Crash::KillAfter) => write!(f, "the agent is killed between an effect and its answer"),
            Fault::Crash(Crash::PanicBefore) => write!(f, "an actor panics just before an effect"),
            Fault::Crash(Crash::PanicAfter) => write!(f, "an actor panics between an effect and its answer"),
            Fault::Crash(Crash::PowerLoss) => write!(f, "the power fails in the middle of an effect"),
            Fault::KillAgent => write!(f, "the agent is killed"),
            Fault::Reboot => write!(f, "the power fails"),
            Fault::DockerDown(_) => write!(f, "Docker refuses connections"),
            Fault::DockerHung(_) => write!(f, "Docker hangs"),
            Fault::DockerSlow(_) => write!(f, "Docker is slow"),
            Fault::DockerRestart { live_restore: true } => write!(f, "Docker restarts, and its containers run on"),
            Fault::DockerRestart { live_restore: false } => write!(f, "Docker restarts, and its containers die"),
            Fault::GarbledEvents(_) => write!(f, "Docker's events are unreliable"),
            Fault::Freeze(target, _) => write!(f, "Docker freezes on {}", whose(target)),
            Fault::KillContainer(target) => write!(f, "{} is killed from outside", whose(target)),
            Fault::RemoveContainer(target) => write!(f, "{} is removed from outside", whose(target)),
            Fault::Sicken(target) => write!(f, "{} begins to fail its health check", whose(target)),
            Fault::Disk(DiskSpace::Unsure, _) => write!(f, "the disk's syncs fail"),
            Fault::Disk(DiskSpace::None, _) => write!(f, "the disk is full, the store's reserve too"),
            Fault::Disk(..) => write!(f, "the disk is full"),
            Fault::HangDriver => write!(f, "a CSI driver hangs"),
            Fault::LoseStore => write!(f, "the store is lost"),
            Fault::ClockJump(hours) => write!(f, "the wall clock jumps by {hours} h"),
            Fault::ChangeSecret => write!(f, "a secret changes"),
            Fault::Upgrade => write!(f, "the agent is upgraded"),
        }
    }
}

/// The state of the disk under the store.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DiskSpace {
    #[default]
    Ample,
    /// Only the store's reserve is left.
    Reserve,
    /// Writes fail.
    None,
    /// Writes seem to work, but the last sync of each commit fails, so the commit may or may not have taken effect.
    Unsure,
}
