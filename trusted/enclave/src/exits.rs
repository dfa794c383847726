//! Asking the host, and stopping.

use core::fmt::{self, Write};
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::Errno;
use cloister_enclave_abi::{Exit, area};
use cloister_hostcall::Untrusted;

use crate::thread::{self, Block};
use crate::{Outside, door, sleep};

/// Leaves the enclave with an exit that the host answers.
pub fn exit(exit: Exit) -> Untrusted<usize> {
    assert!(!thread::is_in_event(), "made an exit during an event");
    // SAFETY: the block is this thread's, and it is not in an event.
    Untrusted::new(unsafe { door::call(&exit.encode(), Block::current()) })
}

/// The same, for an exit that can fail. The host chooses the number, so the caller must check any that it uses. An error
/// is `EAGAIN` or `ENOMEM`, or else becomes `EIO`.
pub fn ask(request: Exit) -> Result<usize, Errno> {
    let result = exit(request).check(Some).map_err(|_| Errno::EIO)?;
    match Errno::from_register(result) {
        None => Ok(result),
        Some(error @ (Errno::EAGAIN | Errno::ENOMEM)) => Err(error),
        Some(_) => Err(Errno::EIO),
    }
}

/// Ends this enclave, and leaves the application running.
pub fn end() -> ! {
    sleep::free_bells();
    stop(Exit::EndEnclave)
}

/// Stops the enclave for good, and has the host say why and end the application. It takes no lock and no memory.
///
/// The host reads the reason, so that must hold no secret.
pub fn fail(reason: fmt::Arguments<'_>) -> ! {
    let length = Block::current().area().map_or(0, |area| {
        let mut message = Message { space: area.part(area::MESSAGE), length: 0 };
        // One that does not fit is cut short.
        let _ = message.write_fmt(reason);
        message.length
    });
    stop(Exit::Fail { length })
}

/// Makes an exit after which every entry is refused.
pub fn stop(exit: Exit) -> ! {
    door::STOPPED.store(true, SeqCst);
    // SAFETY: the block is this thread's. No entry follows, so its stack stays as it is.
    unsafe { door::leave(&exit.encode(), Block::current(), thread::is_in_event()) }
}

struct Message {
    space: Outside,
    length: usize,
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let text = &text[..text.floor_char_boundary(area::MESSAGE.len() - self.length)];
        self.space.write(self.length, text.as_bytes());
        self.length += text.len();
        Ok(())
    }
}
