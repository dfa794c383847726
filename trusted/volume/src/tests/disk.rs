//! A disk in memory that can lose power, fill up and fail.

use fastrand::Rng;

use crate::Disk;
use crate::prelude::*;

const SECTOR: usize = 512;

pub type Block = Arc<[u8; BLOCK_SIZE]>;

#[derive(Clone)]
pub enum Event {
    Write(u64, Vec<u8>),
    Flush,
}

#[derive(Clone, Default)]
pub struct State {
    /// What reads see.
    pub blocks: BTreeMap<u64, Block>,
    /// The writes since the last flush, each with what it replaced.
    pending: Vec<(u64, Option<Block>, Block)>,
    /// The blocks that are set aside, and how many there can be.
    pub size: u64,
    pub capacity: Option<u64>,
    pub failing_flushes: bool,
    /// Every write and flush, once this is set.
    pub trace: Option<Vec<Event>>,
    pub reads: usize,
}

impl State {
    fn grow(&mut self, bytes: u64) -> core::result::Result<(), Errno> {
        if self.capacity.is_some_and(|capacity| bytes / BLOCK > capacity) {
            return Err(Errno::ENOSPC);
        }
        self.size = self.size.max(bytes / BLOCK);
        Ok(())
    }

    fn block(&mut self, address: u64) -> &mut [u8; BLOCK_SIZE] {
        Arc::make_mut(self.blocks.entry(address).or_insert_with(|| Arc::new([0; BLOCK_SIZE])))
    }
}

#[derive(Default)]
pub struct Simulated(pub Mutex<State>);

impl Simulated {
    /// The disk as a writer's death leaves it: nothing is lost, but not all is durable.
    pub fn copy(&self) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { trace: None, ..self.0.lock().clone() })))
    }

    /// The disk after a loss of power. Writes since the last flush arrive in any order: whole, torn or not at all.
    pub fn cut(&self, random: &mut Rng) -> Arc<Self> {
        let copy = self.copy();
        let mut state = copy.0.lock();
        let mut pending = core::mem::take(&mut state.pending);
        for (address, old, _) in pending.iter().rev() {
            state.blocks.insert(*address, old.clone().unwrap_or_else(|| Arc::new([0; BLOCK_SIZE])));
        }
        random.shuffle(&mut pending);
        let harm = [0.02, 0.2, 0.6, 1.0][random.usize(..4)];
        for (address, _, new) in pending {
            match (random.f64() < harm).then(|| random.u8(..3)) {
                None => drop(state.blocks.insert(address, new)),
                Some(0) => {}
                Some(1) => random.fill(&mut state.block(address)[..SECTOR]),
                Some(_) => {
                    let sectors = state.block(address).chunks_mut(SECTOR).zip(new.chunks(SECTOR));
                    sectors.filter(|_| random.bool()).for_each(|(old, new)| old.copy_from_slice(new));
                }
            }
        }
        drop(state);
        copy
    }

    pub fn edit(&self, address: u64, edit: impl FnOnce(&mut [u8; BLOCK_SIZE])) {
        edit(self.0.lock().block(address));
    }

    pub fn flip(&self, address: u64, bit: usize) {
        self.edit(address, |block| block[bit / 8] ^= 1 << (bit % 8));
    }

    pub fn addresses(&self) -> Vec<u64> {
        self.0.lock().blocks.keys().copied().collect()
    }

    /// The writes and flushes that `action` makes.
    pub fn watch(&self, action: impl FnOnce()) -> Vec<Event> {
        self.0.lock().trace = Some(Vec::new());
        action();
        self.0.lock().trace.take().unwrap()
    }
}

impl Disk for Simulated {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> core::result::Result<(), Errno> {
        let mut state = self.0.lock();
        state.reads += 1;
        for (bytes, address) in buffer.chunks_mut(BLOCK_SIZE).zip(offset / BLOCK..) {
            bytes.copy_from_slice(state.blocks.get(&address).map_or(&[0; BLOCK_SIZE], |block| &block[..]));
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> core::result::Result<(), Errno> {
        assert!(offset.is_multiple_of(BLOCK));
        let mut state = self.0.lock();
        state.grow(offset + bytes.len() as u64)?;
        state.trace.iter_mut().for_each(|trace| trace.push(Event::Write(offset, bytes.to_vec())));
        for (bytes, address) in bytes.chunks(BLOCK_SIZE).zip(offset / BLOCK..) {
            let new = Block::new(bytes.try_into().unwrap());
            let old = state.blocks.insert(address, new.clone());
            state.pending.push((address, old, new));
        }
        Ok(())
    }

    fn allocate(&self, range: Range<u64>) -> core::result::Result<(), Errno> {
        self.0.lock().grow(range.end)
    }

    fn flush(&self) -> core::result::Result<(), Errno> {
        let mut state = self.0.lock();
        if state.failing_flushes {
            return Err(Errno::EIO);
        }
        state.trace.iter_mut().for_each(|trace| trace.push(Event::Flush));
        state.pending.clear();
        Ok(())
    }
}
