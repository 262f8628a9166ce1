//! A simulated disk under the real redb. It can fill up, and a loss of power keeps any subset of the unsynced writes.

use std::io;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use redb::{BackendError, StorageBackend};

use crate::adapters::redb::{Database, Medium};
use crate::sim::fault::DiskSpace;

const ENOSPC: i32 = 28;

#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<DiskState>>);

#[derive(Debug, Default)]
struct DiskState {
    /// What reads see.
    cached: Vec<u8>,
    /// What would outlast a loss of power.
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    space: DiskSpace,
    /// Only handles that were opened since the last [`Disk::close`] work.
    generation: u32,
    syncs: u64,
    /// The handle dies in the sync with this number, as if its process had.
    dies_at_sync: Option<u64>,
}

#[derive(Debug)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Change::Resize(length) => bytes.resize(*length, 0),
            Change::Write(at, data) => {
                bytes.resize(bytes.len().max(at + data.len()), 0);
                bytes[*at..at + data.len()].copy_from_slice(data);
            }
        }
    }
}

impl Disk {
    /// A disk with an empty store on it.
    pub fn formatted() -> Disk {
        static EMPTY: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let disk = Disk::default();
            drop(Database::create(disk.clone()).expect("an empty disk has room"));
            disk.state().cached.clone()
        });
        Disk(Arc::new(Mutex::new(DiskState { cached: EMPTY.clone(), durable: EMPTY.clone(), ..DiskState::default() })))
    }

    fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn size(&self) -> usize {
        self.state().cached.len()
    }

    pub fn space(&self) -> DiskSpace {
        self.state().space
    }

    pub fn set_space(&self, space: DiskSpace) {
        self.state().space = space;
    }

    /// Cuts the next commit short, in the first or the second of its syncs.
    pub fn cut_next_commit(&self, in_second_sync: bool) {
        let mut state = self.state();
        state.dies_at_sync = Some(state.syncs + 1 + u64::from(in_second_sync));
    }

    /// Ends every open handle, because a dead process writes nothing more, not even redb's clean shutdown.
    pub fn close(&self) {
        let mut state = self.state();
        state.generation += 1;
        state.dies_at_sync = None;
    }

    pub fn lose_power(&self, rng: &mut fastrand::Rng) {
        let DiskState { cached, durable, unsynced, .. } = &mut *self.state();
        // The order of redb's writes within one sync differs from run to run. So whether a write survives depends on
        // its offset and not on its place in that order.
        let seed = rng.u64(..);
        let survives = |change: &Change| match change {
            Change::Write(at, _) => fastrand::Rng::with_seed(seed ^ *at as u64).bool(),
            Change::Resize(_) => seed.is_multiple_of(2),
        };
        for change in unsynced.drain(..).filter(survives) {
            change.apply(durable);
        }
        cached.clone_from(durable);
    }
}

impl Medium for Disk {
    fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
        let generation = self.state().generation;
        builder.create_with_backend(Handle { disk: self.clone(), generation })
    }

    fn reserve_space(&self) -> io::Result<()> {
        let is_full = matches!(self.state().space, DiskSpace::Reserve | DiskSpace::None);
        if is_full { Err(io::Error::from_raw_os_error(ENOSPC)) } else { Ok(()) }
    }
}

#[derive(Debug)]
struct Handle {
    disk: Disk,
    generation: u32,
}

impl Handle {
    fn state(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let state = self.disk.state();
        if state.generation == self.generation { Ok(state) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }

    fn change(&self, change: Change) -> Result<(), BackendError> {
        let mut state = self.state()?;
        if state.space == DiskSpace::None {
            return Err(io::Error::from_raw_os_error(ENOSPC).into());
        }
        change.apply(&mut state.cached);
        state.unsynced.push(change);
        Ok(())
    }
}

impl StorageBackend for Handle {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.state()?.cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.state()?;
        let at = offset as usize;
        out.copy_from_slice(state.cached.get(at..at + out.len()).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.change(Change::Resize(length as usize))
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.change(Change::Write(offset as usize, data.to_vec()))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let state = &mut *self.state()?;
        state.syncs += 1;
        if state.dies_at_sync == Some(state.syncs) {
            state.generation += 1;
            return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
        }
        // The last sync of a commit follows the write of the header alone.
        if state.space == DiskSpace::Unsure && matches!(state.unsynced[..], [Change::Write(0, _)]) {
            return Err(io::Error::from_raw_os_error(ENOSPC).into());
        }
        for change in state.unsynced.drain(..) {
            change.apply(&mut state.durable);
        }
        Ok(())
    }
}
