//! Work that the launcher does beside the application, in a process of its own so that it never holds up a signal.

use std::io;
use std::os::fd::OwnedFd;

/// A helper that has not started.
pub(crate) struct Helper {
    /// Its end of a stream from the kernel.
    pub input: OwnedFd,
    /// It returns at the end of that stream, so the helper ends with the application.
    pub work: Box<dyn FnOnce(OwnedFd)>,
}

impl Helper {
    /// Starts it, with every signal blocked as in the launcher.
    ///
    /// # Safety
    /// The calling process must have no other thread.
    pub unsafe fn start(self) -> io::Result<()> {
        // SAFETY: with no other thread, the child finds no lock held and nothing half made.
        if crate::sys::checked(unsafe { libc::fork() })? == 0 {
            (self.work)(self.input);
            cloister_linux::raw::exit_process(0);
        }
        Ok(())
    }
}
