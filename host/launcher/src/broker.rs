//! Sets up the broker, and the kernel's way to it.

use std::io;
use std::os::fd::AsRawFd;

use cloister_boot::broker::{Link, Mode};
use cloister_boot::{Boot, Content};
use cloister_broker::{Broker, Kept, Trusted};
use cloister_hostcall::Handle;
use cloister_linux::descriptor;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{FileType, fstat};

use crate::spawn::Child;
use crate::sys::checked;

/// Makes a broker for the application that `boot` describes, whose handles `child` holds, and adds the link to `boot`.
pub(crate) fn connect(child: &mut Child, boot: &mut Boot, mode: Mode, trusted: Vec<Trusted>) -> io::Result<Broker> {
    let grants = &boot.network.grants;
    let (mut broker, lanes) = Broker::new(mode, &boot.tree, trusted, grants.clone())?;
    let mut tickets = Vec::new();
    for entry in &boot.tree {
        if let Content::Host { folder: handle, ref file, writable } = entry.content
            && (file.is_some() || mode == Mode::Brokered)
        {
            let folder = descriptor(handle).try_clone_to_owned()?;
            tickets.push((handle, broker.keep(Kept { path: &entry.path, folder, file: file.clone(), writable })));
            if file.is_some() {
                blank(handle)?;
            }
        }
    }
    // A filter cannot tell an inherited Unix socket from one that may reach any address.
    let is_socket = |&handle: &Handle| {
        fstat(descriptor(handle)).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
    };
    let direct_network = grants.everything && !boot.stdio.iter().flatten().any(is_socket);
    let lanes = lanes.into_iter().map(|lane| child.give(lane)).collect();
    boot.broker = Link { mode, lanes, tickets, direct_network };
    Ok(broker)
}

/// Makes `handle` stand for nothing of use. A granted file's folder would give away its neighbours.
fn blank(handle: Handle) -> io::Result<()> {
    let nothing = eventfd(0, EventfdFlags::CLOEXEC)?;
    // SAFETY: The number stays open for its owner, who only passes it on.
    checked(unsafe { libc::dup3(nothing.as_raw_fd(), handle.0.cast_signed(), libc::O_CLOEXEC) }).map(drop)
}
