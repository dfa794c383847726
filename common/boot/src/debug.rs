//! What `cloister exec` and `cloister gdb` ask of a debug run. Each connection starts with one [`Order`], in a
//! [frame](crate::frame).

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// Ties a client's connections together.
pub type Session = u64;

/// What a connection is for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// It is the next standard stream of the process that this session will start.
    Stream(Session),
    /// Start a process with the session's three streams. The answers are [`News::Started`] and then [`News::Ended`].
    Start(Session, Job),
    /// Send this signal to the process group with this number.
    Signal(u32, u8),
    /// Say which host thread runs the thread with this number.
    Locate(u32),
}

/// What a new process does.
#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Runs a program. It starts as the first one did.
    Run {
        /// Its path, or a name on `PATH`, and then its arguments.
        command: Vec<Bytes>,
        /// More variables, each as `NAME=VALUE`.
        variables: Vec<Bytes>,
    },
    /// Copies this file to its standard output, as root.
    Show(Bytes),
}

/// An answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    /// The process has this number.
    Started(u32),
    /// It has ended with this status, as a shell would give it.
    Ended(u8),
    /// The host thread has this number, in the application's pid namespace.
    Thread(u32),
    /// Why the order was not carried out.
    Failed(String),
}
