//! Large files that can fill up, and that remember what a loss of power could do to them.

use cloister_hostcall::Handle;
use fastrand::Rng;

use super::MockHost;
use crate::prelude::*;

/// The unit in which a write can be torn.
const SECTOR: usize = 512;

#[derive(Clone)]
pub enum Event {
    Write(usize, Vec<u8>),
    Flush,
}

/// What a node has if it is such a file.
#[derive(Clone)]
pub struct Disk {
    pub(super) capacity: usize,
    /// What it held at first.
    image: Vec<u8>,
    pub events: Vec<Event>,
}

impl Disk {
    /// What it could hold if the power went after so many events. Of the writes since the last flush, each is lost,
    /// whole or torn.
    pub fn after_cut(&self, events: usize, random: &mut Rng) -> Vec<u8> {
        let (mut image, events) = (self.image.clone(), &self.events[..events]);
        let flushed = events.iter().rposition(|event| matches!(event, Event::Flush)).unwrap_or(0);
        for (number, event) in events.iter().enumerate() {
            let Event::Write(offset, bytes) = event else { continue };
            let chance = if number < flushed { 4 } else { random.choice([0, 3, 4, 4]).unwrap() };
            image.resize(image.len().max(offset + bytes.len()), 0);
            for (place, sector) in image[*offset..][..bytes.len()].chunks_mut(SECTOR).zip(bytes.chunks(SECTOR)) {
                if chance == 4 || random.u8(..4) < chance {
                    place.copy_from_slice(sector);
                }
            }
        }
        image
    }
}

impl MockHost {
    /// Opens a new file that holds `image`, and can grow to `capacity`.
    pub fn new_disk(&self, image: &[u8], capacity: usize) -> Handle {
        let mut state = self.state();
        let node = state.new_node(linux::S_IFREG | 0o600);
        state.nodes[node].disk = Some(Disk { capacity, image: image.to_vec(), events: Vec::new() });
        state.nodes[node].data = image.to_vec();
        state.hand_out(node, linux::O_RDWR)
    }

    /// Shows `work` such a file's history, and lets it change the contents.
    pub fn with_disk<T>(&self, file: Handle, work: impl FnOnce(&Disk, &mut Vec<u8>) -> T) -> T {
        let mut state = self.state();
        let node = state.node_of(file);
        work(node.disk.as_ref().unwrap(), &mut node.data)
    }
}
