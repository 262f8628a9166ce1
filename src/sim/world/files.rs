//! The files of the simulated host, and the agent's stored copies of them.

use std::collections::BTreeMap;
use std::io;

use async_trait::async_trait;

use super::World;
use crate::ports::files::{FileStore, HostFile};

#[derive(Default)]
pub struct Files {
    /// The user's files, by path.
    pub sources: BTreeMap<String, Vec<u8>>,
    /// The agent's copies, by name.
    pub copies: BTreeMap<String, Vec<u8>>,
}

/// The file store of one agent, which changes nothing once that agent is dead.
pub struct SimFiles {
    pub world: World,
    pub agent_number: u32,
}

impl SimFiles {
    fn change(&self, change: impl FnOnce(&mut Files)) {
        let mut state = self.world.state();
        if state.agent_number == self.agent_number {
            change(&mut state.files);
        }
    }
}

#[async_trait]
impl FileStore for SimFiles {
    async fn read_source(&self, path: &str, bytes_max: u64) -> io::Result<Option<HostFile>> {
        let content = self.world.state().files.sources.get(path).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok((content.len() as u64 <= bytes_max).then_some(HostFile { content, uid: 0, gid: 0, mode: 0o644 }))
    }

    fn can_keep_owner(&self, _: &HostFile) -> bool {
        true
    }

    async fn put(&self, name: &str, file: HostFile, _: bool) -> io::Result<()> {
        self.change(|files| files.copies.extend([(name.to_owned(), file.content)]));
        Ok(())
    }

    async fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(self.world.state().files.copies.get(name).cloned().ok_or(io::ErrorKind::NotFound)?)
    }

    fn names(&self) -> Vec<String> {
        self.world.state().files.copies.keys().cloned().collect()
    }

    fn remove(&self, name: &str) {
        self.change(|files| files.copies.retain(|other, _| other != name));
    }
}
