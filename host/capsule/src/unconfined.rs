//! An enclave in the application's own process.

use crate::capsule::Holder;
use crate::error::cannot;
use crate::machine::Machine;
use crate::memory::{Buffer, Mapping};
use crate::{Error, Options};

pub struct Unconfined {
    machine: Machine,
    buffers: Mapping,
    buffer_size: usize,
}

impl Unconfined {
    pub fn start(image: &[u8], options: &Options) -> Result<Self, Error> {
        let buffers = Mapping::private(options.threads * options.buffer_size).map_err(cannot("map its buffers"))?;
        let machine = Machine::build(image, options)?;
        machine.start(buffers.range())?;
        Ok(Self { machine, buffers, buffer_size: options.buffer_size })
    }
}

impl Holder for Unconfined {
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
