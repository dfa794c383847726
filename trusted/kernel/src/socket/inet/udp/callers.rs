//! Who has sent datagrams to a granted port. A grant to listen lets the program answer them, and nobody else.

use core::net::SocketAddr;

use crate::prelude::*;

/// At least this many of the latest are remembered.
const GENERATION: usize = 16 * 1024;

/// The latest senders, each with the index of the outlet that it came through.
#[derive(Default)]
pub struct Callers {
    newer: BTreeMap<SocketAddr, usize>,
    older: BTreeMap<SocketAddr, usize>,
}

impl Callers {
    pub fn remember(&mut self, caller: SocketAddr, outlet: usize) {
        if self.newer.len() == GENERATION {
            self.older = core::mem::take(&mut self.newer);
        }
        self.newer.insert(caller, outlet);
    }

    pub fn outlet_of(&self, caller: SocketAddr) -> Option<usize> {
        self.newer.get(&caller).or_else(|| self.older.get(&caller)).copied()
    }
}
