//! The kernel's side of the connection to the broker. It runs inside the cell, so nothing here protects the host.

mod lanes;
mod owners;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{Errno, Metadata};
use cloister_boot::broker::{Link, Ticket};
use cloister_boot::network::Grants;
use cloister_hostcall::Handle;
use cloister_hostcall::files::Place;
use cloister_platform::sync::{Mutex, Once};
use lanes::Lanes;
use owners::Owners;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::net::SendFlags;

use crate::wire::{self, ATTACHED, Answer, Outcome, REPLY_HEAD, Request, SocketRequest};
use crate::{LinuxHost, descriptor, errno, into_handle};

static CLIENT: Once<Client> = Once::new();

/// What all of an application's processes know about the broker.
pub struct Client {
    pub link: Link,
    pub grants: Grants,
    pub owners: Owners,
    lanes: Lanes,
    tickets: Mutex<BTreeMap<Handle, Ticket>>,
    /// Whether there has ever been a ticket. Most runs in a namespace have none, and never take that lock.
    has_tickets: AtomicBool,
}

impl LinuxHost {
    /// Says where the broker is. Calls on files need that first.
    pub fn connect(link: &Link, grants: &Grants) {
        CLIENT.call_once(|| Client {
            link: link.clone(),
            grants: grants.clone(),
            owners: Owners::new(link.mode),
            lanes: Lanes::new(&link.lanes),
            tickets: Mutex::new(link.tickets.iter().copied().collect()),
            has_tickets: AtomicBool::new(!link.tickets.is_empty()),
        });
    }

    /// Opens the SGX device, which has no path in the cell.
    pub fn open_enclave_device() -> Result<OwnedFd, Errno> {
        get()?.ask(|_| Request::EnclaveDevice, &mut [])?.file.ok_or(Errno::EMFILE)
    }
}

pub fn get() -> Result<&'static Client, Errno> {
    CLIENT.get().ok_or(Errno::ENOTCONN)
}

/// The descriptors that go with a request.
pub struct Enclosures<'a> {
    client: &'a Client,
    files: Vec<BorrowedFd<'static>>,
}

impl Enclosures<'_> {
    /// How the broker will know `place`: by its handle's ticket, or else by the descriptor itself.
    pub fn add<'a>(&mut self, place: Place<'a>) -> Place<'a> {
        let handle = self.client.ticket(place.handle).map(|ticket| Handle(ticket.0)).unwrap_or_else(|| {
            self.files.push(descriptor(place.handle));
            ATTACHED[self.files.len() - 1]
        });
        Place { handle, ..place }
    }
}

/// What the broker said to a request that succeeded.
pub struct Response {
    pub answer: Answer,
    /// How many bytes it read.
    pub length: usize,
    file: Option<OwnedFd>,
}

impl Response {
    /// Whether it brings a FIFO, a device or a socket, whose last close others can see.
    fn must_be_the_only_copy(&self) -> bool {
        match self.answer {
            Answer::Opened(metadata, _) => metadata.kind().is_stream(),
            _ => self.file.is_some(),
        }
    }

    /// The descriptor that came with it. Linux drops one for which there is no room.
    pub fn handle(self) -> Result<Handle, Errno> {
        self.file.map(into_handle).ok_or(Errno::EMFILE)
    }
}

impl Client {
    fn ticket(&self, handle: Handle) -> Option<Ticket> {
        self.has_tickets.load(Relaxed).then(|| self.tickets.lock().get(&handle).copied()).flatten()
    }

    /// Whether only the broker can reach the names in `folder`.
    pub fn keeps(&self, folder: Handle) -> bool {
        self.ticket(folder).is_some()
    }

    /// Makes one trip. Whatever the broker reads goes in `buffer`.
    pub fn ask<'a>(
        &self,
        write: impl FnOnce(&mut Enclosures<'_>) -> Request<'a>,
        buffer: &mut [u8],
    ) -> Result<Response, Errno> {
        let mut enclosures = Enclosures { client: self, files: Vec::new() };
        let request = write(&mut enclosures);
        self.exchange(&request, &[], &enclosures.files, buffer)
    }

    pub fn ask_about_socket(&self, socket: Handle, request: SocketRequest, datagram: &[u8]) -> Result<(), Errno> {
        self.exchange(&Request::Socket(request), datagram, &[descriptor(socket)], &mut []).map(drop)
    }

    pub fn stat(&self, place: Place<'_>) -> Result<Metadata, Errno> {
        match self.ask(|with| Request::Stat(with.add(place)), &mut [])?.answer {
            Answer::Metadata(metadata) => Ok(metadata),
            _ => Err(Errno::EIO),
        }
    }

    /// Makes a request that opens a file.
    pub fn open<'a>(
        &self,
        write: impl FnOnce(&mut Enclosures<'_>) -> Request<'a>,
    ) -> Result<(Handle, Metadata), Errno> {
        let response = self.ask(write, &mut [])?;
        let Answer::Opened(metadata, ticket) = response.answer else { return Err(Errno::EIO) };
        let handle = response.handle();
        match (handle, ticket) {
            (Ok(handle), Some(ticket)) => {
                self.has_tickets.store(true, Relaxed);
                self.tickets.lock().insert(handle, ticket);
            }
            (Err(_), Some(ticket)) => self.give_up(ticket),
            (_, None) => {}
        }
        Ok((handle?, metadata))
    }

    /// Lets the broker drop what it holds for `handle`, which is about to be closed.
    pub fn release(&self, handle: Handle) {
        let ticket = self.has_tickets.load(Relaxed).then(|| self.tickets.lock().remove(&handle)).flatten();
        if let Some(ticket) = ticket {
            self.give_up(ticket);
        }
    }

    fn give_up(&self, ticket: Ticket) {
        // If the broker has gone, so has what it held.
        let _ = self.lanes.with(|lane| post(lane, &Request::Release(ticket), &[], &[]));
    }

    fn exchange(
        &self,
        request: &Request<'_>,
        payload: &[u8],
        files: &[BorrowedFd<'_>],
        buffer: &mut [u8],
    ) -> Result<Response, Errno> {
        self.lanes.with(|lane| {
            post(lane, request, payload, files)?;
            let response = collect(lane, buffer)?;
            if response.must_be_the_only_copy() {
                post(lane, &Request::Barrier, &[], &[])?;
                collect(lane, &mut [])?;
            }
            Ok(response)
        })
    }
}

fn collect(lane: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<Response, Errno> {
    let mut head = [0; REPLY_HEAD];
    let wire::Packet { length, files: [file, _], .. } = wire::receive(lane, [&mut head, buffer]).map_err(errno)?;
    let length = length.checked_sub(REPLY_HEAD).ok_or(Errno::EIO)?;
    let outcome: Outcome = postcard::from_bytes(&head).map_err(|_| Errno::EIO)?;
    Ok(Response { answer: outcome.map_err(Errno::from_raw)?, length, file })
}

fn post(lane: BorrowedFd<'_>, request: &Request<'_>, payload: &[u8], files: &[BorrowedFd<'_>]) -> Result<(), Errno> {
    let request = postcard::to_allocvec(request).map_err(|_| Errno::EINVAL)?;
    wire::send(lane, [&request, payload], files, SendFlags::empty()).map_err(|_| Errno::EIO)
}
