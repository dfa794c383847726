//! Makes transactions durable, and finds them again.
//!
//! A commit adds the changed records to the log and flushes once. Nothing orders the record against the contents that it
//! points to, so the last record counts only if those are whole too. Every earlier record was flushed before the next
//! was written. When the log or memory fills, a checkpoint merges the changes into the tree and starts the log afresh.

use crate::cipher::new_salt;
use crate::device::{Device, Machine};
use crate::header::{Checkpoint, Latest, Root};
use crate::log::Log;
use crate::prelude::*;
use crate::store::Store;
use crate::store::chunk::Chunk;
use crate::store::records::Kind;
use crate::tree::entry;

pub struct Journal {
    device: Arc<Device>,
    machine: Arc<dyn Machine>,
    pub checkpoint: Checkpoint,
    /// A header that is known to hold the checkpoint. The other is replaced first.
    sure_header: usize,
    /// The last durable state.
    pub root: Root,
    /// The one before it.
    parent: Root,
    /// The store's sequence number in that state.
    durable: u64,
    /// With none, the next commit is a checkpoint.
    log: Option<Log>,
}

impl Journal {
    pub fn new(device: Arc<Device>, machine: Arc<dyn Machine>, Latest { checkpoint, parent, header }: Latest) -> Self {
        let root = checkpoint.root(&device.cipher);
        Self { root, parent, device, machine, checkpoint, sure_header: header, durable: 0, log: None }
    }

    fn root_after(&self, record: &[u8]) -> Root {
        Root(self.device.cipher.derive("commit", &[&self.root.0, record]))
    }

    /// Has the state that was found accepted.
    pub fn introduce(&self) -> Result<()> {
        self.witness(self.root, self.parent)
    }

    fn witness(&self, root: Root, parent: Root) -> Result<()> {
        self.machine.witness(root, parent).then_some(()).ok_or(Error::Unwitnessed)
    }

    /// Gives `store` the commits in the log. It writes nothing. With `DamagedLog`, it gave those before the damage.
    pub fn replay(&mut self, store: &mut Store) -> Result<()> {
        if self.checkpoint.logging == 0 {
            return Ok(());
        }
        let mut log = Log::new(self.root, self.checkpoint.log());
        let mut next = log.next(&self.device)?;
        let mut goes_on = next.is_none() && log.goes_on(&self.device)?;
        while let Some(record) = next {
            next = log.next(&self.device)?;
            goes_on = next.is_some() || log.goes_on(&self.device)?;
            let changes = entry::decode(&record)?;
            if goes_on || self.contents_arrived(store, &changes)? {
                store.absorb(changes);
                (self.parent, self.root) = (self.root, self.root_after(&record));
            }
        }
        if goes_on { Err(Error::DamagedLog) } else { Ok(()) }
    }

    /// Whether the blocks that a record is the first to point to are all on the disk.
    fn contents_arrived(&self, store: &mut Store, changes: &[entry::Change]) -> Result<bool> {
        for (key, value) in changes.iter().filter(|(key, _)| Kind::Chunk.matches(key)) {
            let Some(value) = value else { continue };
            let old = match store.get(key) {
                // The file is lost either way, which is no reason to lose the others.
                Err(Error::Damaged) => continue,
                old => old?.map(|old| Chunk::decode(&old)).transpose()?.unwrap_or_default(),
            };
            match Chunk::decode(value)?.without(&old).try_for_each(|pointer| self.device.verify(pointer)) {
                Err(Error::Damaged) => return Ok(false),
                other => other?,
            }
        }
        Ok(true)
    }

    /// Makes the transactions up to `sequence` durable, with any that have followed.
    pub fn commit(&mut self, store: &Mutex<Store>, sequence: u64) -> Result<()> {
        if sequence <= self.durable {
            return Ok(());
        }
        let Some(mut log) = self.log.take() else { return self.make_checkpoint(store, true) };
        let (record, sequence) = {
            let mut store = store.lock();
            (store.take_unlogged(), store.sequence)
        };
        if !log.has_room(&record) || log.append(&self.device, &record).is_err() {
            return self.make_checkpoint(store, true);
        }
        self.advance_after(store, self.device.flush(), sequence, self.root_after(&record))?;
        self.log = Some(log);
        Ok(())
    }

    /// Makes everything durable in the tree. Without `logging`, it also says that no log follows.
    pub fn make_checkpoint(&mut self, store: &Mutex<Store>, logging: bool) -> Result<()> {
        // Even a merge that fails ends the log.
        self.log = None;
        let (top, sequence) = Store::merge(store)?;
        let generation = self.checkpoint.generation.get().saturating_add(1).into();
        let salt = new_salt(&*self.machine);
        let checkpoint = Checkpoint { generation, salt, top, logging: logging.into(), ..self.checkpoint };
        self.advance_after(store, self.publish(&checkpoint), sequence, checkpoint.root(&self.device.cipher))?;
        self.checkpoint = checkpoint;
        self.log = logging.then(|| Log::new(self.root, checkpoint.log()));
        Ok(())
    }

    /// Replaces the headers, so that at every moment one is whole and all that it points to is durable.
    fn publish(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.device.flush()?;
        checkpoint.write(&self.device, 1 - self.sure_header, self.root)?;
        self.device.flush()?;
        checkpoint.write(&self.device, self.sure_header, self.root)?;
        // With a log, the next commit flushes this copy.
        if checkpoint.logging == 0 { self.device.flush() } else { Ok(()) }
    }

    /// Records how a commit ended. A host may drop what a failed flush could not write, so nothing may build on it.
    fn advance_after(&mut self, store: &Mutex<Store>, outcome: Result<()>, sequence: u64, root: Root) -> Result<()> {
        let outcome = outcome.and_then(|()| self.witness(root, self.root));
        let mut store = store.lock();
        outcome.inspect_err(|_| store.refusal = Some(Error::Stopped))?;
        store.release_retired();
        (self.durable, self.parent, self.root) = (sequence, self.root, root);
        Ok(())
    }
}
