//! Who holds the host's CPU, memory, ports, GPUs and interfaces, and whether something more fits.

use std::collections::BTreeMap;

use super::{Core, TrackedRun};
use crate::base::text::listed;
use crate::model::{Capacity, ResourceKind, WaitCode};
use crate::spec::{Cpu, Mac, Memory, Name, Port, Resources};

/// The room that some holders take together.
#[derive(Clone, Default)]
pub(super) struct Reservations {
    pub room: Resources,
    holders: Vec<(String, Resources)>,
}

/// The first thing that there is not enough of.
#[derive(Clone, Copy)]
pub(super) enum Shortage {
    Port(Port),
    Interface(Mac),
    Gpus { needed: u32, free: u32 },
    Memory { needed: Memory, free: Memory },
    Cpu { needed: Cpu, free: Cpu },
}

impl Shortage {
    pub fn find(capacity: Capacity, taken: &Resources, needed: &Resources) -> Option<Shortage> {
        let memory = Memory(capacity.memory.0.saturating_sub(taken.memory.0));
        let cpu = Cpu(capacity.cpu.0.saturating_sub(taken.cpu.0));
        let port =
            needed.ports.iter().find(|port| port.clashes_with_any(&taken.ports)).map(|port| Shortage::Port(*port));
        let interface = needed.interfaces.intersection(&taken.interfaces).next().map(|mac| Shortage::Interface(*mac));
        let (gpus, free) = (
            if needed.gpus == Resources::ALL_GPUS { capacity.gpus } else { needed.gpus },
            capacity.gpus.saturating_sub(taken.gpus),
        );
        port.or(interface)
            .or((gpus > free).then_some(Shortage::Gpus { needed: gpus, free }))
            .or((needed.memory > memory).then_some(Shortage::Memory { needed: needed.memory, free: memory }))
            .or((needed.cpu > cpu).then_some(Shortage::Cpu { needed: needed.cpu, free: cpu }))
    }

    pub fn code(self) -> WaitCode {
        match self {
            Shortage::Port(_) => WaitCode::Port,
            Shortage::Interface(_) => WaitCode::Interface,
            Shortage::Gpus { .. } | Shortage::Memory { .. } | Shortage::Cpu { .. } => WaitCode::Room,
        }
    }

    fn is_held_in(self, room: &Resources) -> bool {
        match self {
            Shortage::Port(port) => port.clashes_with_any(&room.ports),
            Shortage::Interface(mac) => room.interfaces.contains(&mac),
            Shortage::Gpus { .. } => room.gpus > 0,
            Shortage::Memory { .. } => room.memory > Memory(0),
            Shortage::Cpu { .. } => room.cpu > Cpu(0),
        }
    }
}

impl Reservations {
    pub fn add(&mut self, holder: String, room: &Resources) {
        if *room != Resources::default() {
            self.room.add(room);
            self.holders.push((holder, room.clone()));
        }
    }

    pub fn with<'a>(mut self, runs: impl Iterator<Item = &'a TrackedRun>) -> Reservations {
        runs.for_each(|tracked| self.add(tracked.label(), &tracked.room));
        self
    }

    /// What is lacking and who has it, as in "needs 200 MiB of memory, and 56 MiB is free beside web".
    pub fn explain(&self, shortage: Shortage) -> String {
        let holders = listed(self.holders.iter().filter(|(_, room)| shortage.is_held_in(room)).map(|(name, _)| name));
        let (needed, free) = match shortage {
            Shortage::Port(port) => return format!("needs host port {port}, which is held by {holders}"),
            Shortage::Interface(mac) => return format!("needs interface {mac}, which is held by {holders}"),
            Shortage::Gpus { needed, free } => {
                (format!("{needed} GPU{}", if needed == 1 { "" } else { "s" }), free.to_string())
            }
            Shortage::Memory { needed, free } => (format!("{needed} of memory"), free.to_string()),
            Shortage::Cpu { needed, free } => (needed.to_string(), free.0.to_string()),
        };
        match holders.as_str() {
            "" => format!("needs {needed}, and the host has {free}"),
            holders => format!("needs {needed}, and only {free} is left beside {holders}"),
        }
    }
}

impl Core {
    /// What each daemon keeps to itself. It lasts through back-off, and covers both sides of a replacement.
    pub(super) fn daemon_rooms(&self) -> BTreeMap<&Name, Resources> {
        let mut rooms: BTreeMap<&Name, Resources> = BTreeMap::new();
        for applied in self.daemons().filter(|applied| applied.hold.is_none()) {
            applied.specs().for_each(|spec| rooms.entry(&applied.name).or_default().cover(&Resources::of(spec.task())));
        }
        let mut live: BTreeMap<&Name, Resources> = BTreeMap::new();
        for tracked in self.live().filter(|tracked| tracked.is_daemon()) {
            live.entry(tracked.name()).or_default().add(&tracked.room);
        }
        live.into_iter().for_each(|(name, room)| rooms.entry(name).or_default().cover(&room));
        rooms
    }

    /// What the daemons will take once all that was applied has come about, leaving out `except`.
    pub(super) fn lasting_holdings(&self, except: Option<&Name>) -> Reservations {
        let mut holdings = Reservations::default();
        for applied in self.daemons().filter(|applied| applied.hold.is_none() && Some(&applied.name) != except) {
            holdings.add(format!("daemon {}", applied.name), &Resources::of(applied.spec.task()));
        }
        holdings
    }

    pub(super) fn daemon_holdings(&self) -> Reservations {
        let mut holdings = Reservations::default();
        self.daemon_rooms().iter().for_each(|(name, room)| holdings.add(format!("daemon {name}"), room));
        holdings
    }

    /// All that a task cannot have just now.
    pub(super) fn holdings(&self) -> Reservations {
        self.daemon_holdings().with(self.live().filter(|tracked| !tracked.is_daemon()))
    }

    /// Why a task of this size would wait for ever, if it would.
    pub(super) fn never_fits(&self, room: &Resources) -> Option<(ResourceKind, String)> {
        let daemons = self.lasting_holdings(None);
        let shortage = Shortage::find(self.setting.capacity, &daemons.room, room)?;
        let lack = match shortage {
            Shortage::Port(_) => ResourceKind::Port,
            Shortage::Interface(_) => ResourceKind::Capability,
            Shortage::Gpus { .. } => ResourceKind::Gpu,
            Shortage::Memory { .. } => ResourceKind::Memory,
            Shortage::Cpu { .. } => ResourceKind::Cpu,
        };
        Some((lack, format!("it can never fit: it {}; {}", daemons.explain(shortage), remedy(shortage))))
    }
}

pub(super) fn remedy(shortage: Shortage) -> &'static str {
    match shortage {
        Shortage::Port(_) => "use another hostPort, or stop the holder",
        Shortage::Interface(_) => "claim another, or stop the holder",
        Shortage::Gpus { .. } => "ask for fewer, or stop a holder",
        Shortage::Memory { .. } => "lower its memory, make room, or raise [capacity] memory in the agent's config",
        Shortage::Cpu { .. } => "lower its cpu, make room, or raise [capacity] cpu in the agent's config",
    }
}
