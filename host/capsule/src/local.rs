//! An enclave in the application's own process: confined by a protection key, or not at all.

use std::sync::Arc;

use cloister_sgx_driver::Blueprint;
use cloister_sgx_driver::keys::Key;

use crate::capsule::Holder;
use crate::error::cannot;
use crate::machine::Machine;
use crate::memory::{Buffer, Mapping};
use crate::{Error, Options};

pub struct Local {
    machine: Machine,
    buffers: Mapping,
    buffer_size: usize,
}

impl Local {
    pub fn start(blueprint: Blueprint, options: &Options, key: Option<Arc<Key>>) -> Result<Self, Error> {
        let size = options.threads * options.buffer_size;
        let buffers = Mapping::private(size, key.clone()).map_err(cannot("map its buffers"))?;
        let machine = Machine::build(blueprint, options, key)?;
        machine.start(buffers.range())?;
        Ok(Self { machine, buffers, buffer_size: options.buffer_size })
    }
}

impl Holder for Local {
    fn buffer(&self, thread: usize) -> Buffer<'_> {
        Buffer { mapping: &self.buffers, offset: thread * self.buffer_size, size: self.buffer_size }
    }

    fn resume(&self, thread: usize) -> Result<(), Error> {
        self.machine.resume(thread)
    }

    fn stop(&self, reason: Error) -> Error {
        self.machine.stop(reason)
    }
}
