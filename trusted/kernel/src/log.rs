//! Cloister's own words.

use core::fmt;

use cloister_hostcall::Handle;
use cloister_platform::ThreadId;

use crate::host::Host;
use crate::line::Line;
use crate::prelude::*;

/// A path as the log shows it.
pub fn shown(path: &[u8]) -> String {
    format!("{}", String::from_utf8_lossy(path).escape_debug())
}

/// Where the words go. Its lock keeps lines whole, and is the last one taken.
pub struct Log(Mutex<Line>);

impl Log {
    /// A log that is never freed. `sleeper` is a name to park under while it is full.
    pub fn new(host: Host, handle: Handle, sleeper: ThreadId) -> &'static Self {
        Box::leak(Box::new(Self(Mutex::new(Line { host, socket: handle, sleeper, deadline: None }))))
    }

    /// Tells the user something, on one line.
    pub fn say(&self, words: fmt::Arguments<'_>) {
        self.write(&format!("cloister: {words}\n"));
    }

    /// Writes `text` as it is. What the host refuses is lost, as there is nowhere else to say so.
    pub fn write(&self, text: &str) {
        self.0.lock().write(text.as_bytes());
    }
}
