//! Sets up the broker, and the kernel's way to it.

use std::io;
use std::os::fd::AsRawFd;

use cloister_boot::broker::{Link, Mode, Ticket};
use cloister_boot::enclave::Processor;
use cloister_boot::{Boot, Content, Entry};
use cloister_broker::{Broker, Kept, Trusted};
use cloister_hostcall::Handle;
use cloister_linux::descriptor;
use cloister_sgx_driver::DEVICE_PATH;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{FileType, fstat};

use crate::confine;
use crate::spawn::Child;
use crate::sys::checked;

/// Makes a broker for the application that `boot` describes, whose handles `child` holds, and adds the link to `boot`.
pub(crate) fn connect(child: &mut Child, boot: &mut Boot, trusted: Vec<Trusted>) -> io::Result<Broker> {
    let (mode, grants) = (Mode::default(), &boot.network.grants);
    let (mut broker, lanes) = Broker::new(mode, &boot.tree, trusted, grants.clone())?;
    broker.enclave_device = (child.processor() == Some(Processor::Hardware)).then(|| DEVICE_PATH.into());
    let tickets = keep(&mut broker, &boot.tree, true)?;
    tickets.iter().try_for_each(|&(handle, _)| blank(handle))?;
    // A filter cannot tell an inherited Unix socket from one that may reach any address.
    let is_socket = |&handle: &Handle| {
        fstat(descriptor(handle)).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
    };
    let direct_network = grants.everything && !boot.stdio.iter().flatten().any(is_socket);
    let lanes = lanes.into_iter().map(|lane| child.give(lane)).collect();
    boot.broker = Link { mode, lanes, tickets, direct_network };
    Ok(broker)
}

/// Tells both sides which mode is about to be tried. None may follow [`Mode::Brokered`]: with a ticket, a cell in a
/// namespace could get a handle of the host's own folder.
pub(crate) fn set_mode(broker: &mut Broker, boot: &mut Boot, mode: Mode) -> io::Result<()> {
    if mode == Mode::Brokered {
        boot.broker.tickets.extend(keep(broker, &boot.tree, false)?);
    }
    (broker.mode, boot.broker.mode) = (mode, mode);
    Ok(())
}

/// Puts the broker in charge of the granted single files, or else of the granted folders.
fn keep(broker: &mut Broker, tree: &[Entry], files: bool) -> io::Result<Vec<(Handle, Ticket)>> {
    let mut tickets = Vec::new();
    for entry in tree {
        if let Content::Host { folder: handle, ref file, writable } = entry.content
            && file.is_some() == files
        {
            let folder = descriptor(handle).try_clone_to_owned()?;
            let has_devices = !files && confine::has_devices(&confine::host_path(&folder)?);
            let kept = Kept { path: &entry.path, folder, file: file.clone(), writable, has_devices };
            tickets.push((handle, broker.keep(kept)));
        }
    }
    Ok(tickets)
}

/// Makes `handle` stand for nothing of use. A granted file's folder would give away its neighbours.
fn blank(handle: Handle) -> io::Result<()> {
    let nothing = eventfd(0, EventfdFlags::CLOEXEC)?;
    // SAFETY: The number stays open for its owner, who only passes it on.
    checked(unsafe { libc::dup3(nothing.as_raw_fd(), handle.0.cast_signed(), libc::O_CLOEXEC) }).map(drop)
}
