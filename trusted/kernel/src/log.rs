//! Cloister's own words.

use core::fmt;

use cloister_hostcall::Handle;
use cloister_hostcall::streams::Position;
use cloister_hostcall::system::Watched;
use cloister_platform::ThreadId;

use crate::host::Host;
use crate::prelude::*;

/// A path as the log shows it.
pub fn shown(path: &[u8]) -> String {
    format!("{}", String::from_utf8_lossy(path).escape_debug())
}

/// Where the words go.
pub struct Log {
    host: Host,
    handle: Handle,
    /// A name to park under while the log is full. Its lock keeps lines whole, and is the last one taken.
    sleeper: Mutex<ThreadId>,
}

impl Log {
    /// A log that is never freed.
    pub fn new(host: Host, handle: Handle, sleeper: ThreadId) -> &'static Self {
        Box::leak(Box::new(Self { host, handle, sleeper: Mutex::new(sleeper) }))
    }

    /// Tells the user something, on one line.
    pub fn say(&self, words: fmt::Arguments<'_>) {
        self.write(&format!("cloister: {words}\n"));
    }

    /// Writes `text` as it is. What the host refuses is lost, as there is nowhere else to say so.
    pub fn write(&self, text: &str) {
        let sleeper = self.sleeper.lock();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            match self.host.write(self.handle, Position::Stream, rest) {
                Ok(count @ 1..) => rest = &rest[count..],
                Err(Errno::EAGAIN) => self.host.park(*sleeper, None, &mut [Watched::new(self.handle, Events::OUT)]),
                Ok(0) | Err(_) => break,
            }
        }
    }
}
