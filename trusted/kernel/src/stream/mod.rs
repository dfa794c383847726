//! Files that carry a stream of bytes or events: pipes, the host's streams and event counters.

mod copy;
mod eventfd;
mod fifo;
mod host;
mod inherited;
mod pipe;
mod ring;
mod splice;

use cloister_boot::Boot;
use cloister_hostcall::streams::Request;
pub use copy::{copy_range, send_file};
pub use eventfd::EventCounter;
pub use fifo::Fifo;
pub use host::{HostStream, host_stream};
pub use inherited::InheritedFile;
pub use pipe::{MAX_CAPACITY as MAX_PIPE_CAPACITY, PipeEnd, new_pipe};
pub use splice::{Side, splice, tee};

use crate::device::Plain;
use crate::file::OpenFile;
use crate::prelude::*;

/// Gives the first task the host's standard streams as descriptors 0 to 2, and its session the host's terminal.
pub fn open_stdio(task: &Task, boot: &Boot) -> Result<()> {
    let (host, terminals) = (task.kernel.host, &task.kernel.terminals);
    if let Some(terminal) = boot.terminal {
        terminals.adopt_host_terminal(task, host.own(terminal))?;
    }
    for (index, handle) in boot.stdio.into_iter().enumerate() {
        let Some(handle) = handle.map(|handle| host.own(handle)) else {
            // Otherwise the program's next file would get the number, and be taken for its input or output.
            if boot.safeguards.is_private {
                task.files().replace(index, OpenFile::boxed(None, Box::new(Plain::Null), linux::O_RDWR), false);
            }
            continue;
        };
        let kept = linux::O_ACCMODE | linux::O_APPEND | linux::O_NONBLOCK | linux::O_LARGEFILE;
        let flags = host.control_number::<u32>(handle.get(), Request::Flags)? & kept;
        let file = host_stream(task, handle, flags)?;
        task.files().replace(index, OpenFile::boxed(None, file, flags), false);
    }
    Ok(())
}
