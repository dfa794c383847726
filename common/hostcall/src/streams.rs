//! Moving bytes through open handles, and watching them.

use cloister_abi::{DeviceId, Events, Termios, WindowSize};
use serde::{Deserialize, Serialize};

use crate::{Handle, Reply};

/// Where in a file a transfer happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    /// At this offset.
    At(u64),
    /// At the end of the file, in one step. For writes only.
    End,
    /// At the offset that an inherited file shares with the host's programs.
    Shared,
    /// Next in a pipe, terminal or socket. The transfer fails with `EAGAIN` instead of waiting.
    Stream,
}

/// Something to do with an open handle, other than a transfer. Each gets [`Answer::Done`] unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Gives the access mode and the status flags, as a number.
    Flags,
    /// Moves the [shared](Position::Shared) offset as `lseek` does, and gives it as a number.
    Seek(i64, u32),
    /// Gives the number of bytes that wait to be read.
    Unread,
    /// Gives the number of bytes that a terminal has yet to send.
    Unsent,
    /// Gives the device behind a terminal, even one that was opened as `/dev/tty`.
    Terminal,
    /// Gives 1 if this is the application's controlling terminal and another of the host's jobs has it, or else 0.
    Background,
    /// Gives a terminal's settings.
    Settings,
    /// Changes a terminal's settings.
    SetSettings(Termios, When),
    /// Gives a terminal's size.
    Window,
    /// Changes a terminal's size.
    SetWindow(WindowSize),
    /// Waits until a terminal has sent its output.
    Drain,
    /// Throws away what a terminal has not delivered.
    Discard(Queues),
    /// Stops or starts a terminal's flow.
    Flow(Flow),
}

/// When a terminal's new settings take effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum When {
    /// At once.
    Now,
    /// When its output has been sent.
    Drained,
    /// When its output has been sent, and then with no unread input.
    Flushed,
}

/// One or both directions of a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Queues {
    /// What was typed.
    Input,
    /// What was written.
    Output,
    /// Both.
    Both,
}

/// What `tcflow` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    /// Holds output back.
    StopOutput,
    /// Lets output through.
    StartOutput,
    /// Asks the other end to stop.
    StopInput,
    /// Asks the other end to go on.
    StartInput,
}

/// The result of a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// It was done.
    Done,
    /// A count, an offset or flags.
    Number(u64),
    /// A terminal's device.
    Device(DeviceId),
    /// A terminal's settings.
    Settings(Termios),
    /// A terminal's size.
    Window(WindowSize),
}

/// What a watch set reports about one of its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interest {
    /// The events to report, besides [`Events::ALWAYS`].
    pub events: Events,
    /// Whether to report them only when they happen, and not for as long as they last.
    pub edge: bool,
}

/// A step in building a watch set: a handle that is readable while one of its members has something to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Watch {
    /// Makes an empty set.
    Create,
    /// Adds a member to a set.
    Add(Handle, Handle, Interest),
    /// Changes what a set reports about a member, and has it look at that member afresh.
    Change(Handle, Handle, Interest),
    /// Takes a member out of a set.
    Remove(Handle, Handle),
}

/// The most members that one harvest reports.
pub const MAX_HARVEST: usize = 256;

host_calls! {
    /// Calls on open handles.
    pub trait Streams {
        /// Reads into `buffer` and returns the count. The count is checked; the bytes are whatever the host says.
        #[risk(Unsafe)]
        fn read(&self, handle: Handle, position: Position, buffer: &mut [u8]) -> Reply<usize>;

        /// Writes `bytes` and returns the count, which is checked. The host can drop the data.
        #[risk(Benign)]
        fn write(&self, handle: Handle, position: Position, bytes: &[u8]) -> Reply<usize>;

        /// Releases a handle. The host can keep it open.
        #[risk(Benign)]
        fn close(&self, handle: Handle);

        /// Asks about or adjusts an inherited stream or a terminal. The answer's form is checked; its value is
        /// whatever the host says.
        #[risk(Unsafe)]
        fn control(&self, handle: Handle, request: Request) -> Reply<Answer>;

        /// Makes or changes a watch set, and returns it. The host can leave events unreported.
        #[risk(DenialOfService)]
        fn watch(&self, step: Watch) -> Reply<Handle>;

        /// Fills `ready` with members of `set` and their events, without waiting, and returns the count. Strangers and
        /// events that were not asked for are dropped. A false event costs the program a transfer that fails.
        #[risk(DenialOfService)]
        fn harvest(&self, set: Handle, ready: &mut [(Handle, Events)]) -> Reply<usize>;
    }
}
