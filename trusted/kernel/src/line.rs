//! Whole messages on a stream of the host's, for a thread that may sleep until they have passed.

use cloister_boot::frame;
use cloister_hostcall::Handle;
use cloister_hostcall::streams::Position;
use cloister_hostcall::system::{Clock, Watched};
use cloister_platform::ThreadId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::Host;
use crate::prelude::*;

/// After a failure the two ends may be out of step.
pub struct Line {
    pub host: Host,
    pub socket: Handle,
    /// A name to park under, which no other thread uses meanwhile.
    pub sleeper: ThreadId,
    /// When it stops waiting, by the monotonic clock.
    pub deadline: Option<Duration>,
}

impl Line {
    pub fn send(&self, message: &impl Serialize) -> Option<()> {
        self.write(&frame::encode(message)?)
    }

    pub fn write(&self, bytes: &[u8]) -> Option<()> {
        self.transfer(bytes.len(), Events::OUT, |done| self.host.write(self.socket, Position::Stream, &bytes[done..]))
    }

    /// The message is whatever the host says.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        frame::read(|buffer| {
            self.transfer(buffer.len(), Events::IN, |done| {
                self.host.read(self.socket, Position::Stream, &mut buffer[done..])
            })
        })
    }

    fn transfer(&self, length: usize, event: Events, mut step: impl FnMut(usize) -> Result<usize>) -> Option<()> {
        let mut done = 0;
        while done < length {
            match step(done) {
                Ok(count @ 1..) => done += count,
                Err(Errno::EAGAIN) => {
                    match self.deadline.map(|end| end.saturating_sub(self.host.now(Clock::Monotonic))) {
                        Some(Duration::ZERO) => return None,
                        left => self.host.park(self.sleeper, left, &mut [Watched::new(self.socket, event)]),
                    }
                }
                Ok(0) | Err(_) => return None,
            }
        }
        Some(())
    }
}
