//! Moving bytes through open handles.

use crate::{Handle, Reply};

/// Where in a file a transfer happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At this offset.
    At(u64),
    /// At the end of the file, in one step. For writes only.
    End,
    /// Next in a pipe, terminal or socket, or at the offset that an inherited file shares with the host's programs.
    /// The transfer fails with `EAGAIN` instead of waiting.
    Stream,
}

host_calls! {
    /// Calls on open handles.
    pub trait Streams {
        /// Reads into `buffer` and returns the count. The count is checked; the bytes are whatever the host says.
        #[risk(Unsafe)]
        fn read(&self, handle: Handle, position: Position, buffer: &mut [u8]) -> Reply<usize>;

        /// Writes `bytes` and returns the count, which is checked. The host can drop the data.
        #[risk(Benign)]
        fn write(&self, handle: Handle, position: Position, bytes: &[u8]) -> Reply<usize>;

        /// Releases a handle.
        #[risk(Benign)]
        fn close(&self, handle: Handle);
    }
}
