//! One process enclave: its life, its service channel, and the order of requests over all its channels.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use cloister_abi::Errno;
use cloister_channel::{Broken, Channel, Mailbox, Offer, Side};
use cloister_platform::sync::Mutex;

use super::Remotes;
use super::time::Crew;
use crate::Runtime;
use crate::wire::{CHUNK, MAILBOX_SIZE, Request, put};

/// A channel to a stub, and a buffer for its plaintext.
pub struct Connection<R: Runtime> {
    channel: Channel<R::Memory>,
    message: Vec<u8>,
}

impl<R: Runtime> Connection<R> {
    pub fn new(channel: Channel<R::Memory>) -> Self {
        Self { channel, message: Vec::new() }
    }
}

/// Requests that wait for the next message, on whichever channel that is.
#[derive(Default)]
struct Batch {
    requests: Vec<u8>,
    /// How many batches went before.
    earlier: u64,
    /// Whether another thread has begun to change pages since guest code last ran. Then a write may fault, and cannot wait.
    is_closed: bool,
}

pub struct Enclave<R: Runtime> {
    pub remotes: &'static Remotes<R>,
    /// For callers that have no thread in this enclave. It is `None` once the enclave has ended.
    service: Mutex<Option<Connection<R>>>,
    batch: Mutex<Batch>,
    pub crew: Mutex<Crew>,
    /// Its threads, and its pages until they are ended.
    users: AtomicUsize,
    /// Grows after each change that puts the threads' snapshots out of date.
    pub changes: AtomicU64,
}

/// Makes the caller's side of a new mailbox, and gives its address.
pub fn new_mailbox<R: Runtime>(runtime: &R) -> Result<(Mailbox<R::Memory>, usize), Errno> {
    let (memory, address) = runtime.allocate(MAILBOX_SIZE).map_err(|_| Errno::ENOMEM)?;
    Ok((Mailbox::new(memory, Side::Caller), address))
}

impl<R: Runtime> Enclave<R> {
    pub fn launch(remotes: &'static Remotes<R>) -> Result<Self, Errno> {
        let runtime = &remotes.runtime;
        let (mailbox, address) = new_mailbox(runtime)?;
        let offer = Offer::post(runtime, mailbox).unwrap_or_else(|reason| runtime.fail(reason));
        // The host chooses the error, and a program expects only these two of `fork`.
        runtime.start_enclave(address).map_err(|error| if error == Errno::ENOMEM { error } else { Errno::EAGAIN })?;
        let channel = offer.conclude(runtime).unwrap_or_else(|reason| runtime.fail(reason));
        Ok(Self {
            remotes,
            service: Mutex::new(Some(Connection::new(channel))),
            batch: Mutex::default(),
            crew: Mutex::default(),
            users: AtomicUsize::new(1),
            changes: AtomicU64::new(0),
        })
    }

    /// Sends the batch and `request`, and returns the answer.
    pub fn call<'a>(&self, connection: &'a mut Connection<R>, request: &Request<'_>) -> &'a [u8] {
        let Connection { channel, message } = connection;
        message.clear();
        let mut batch = self.batch.lock();
        put(message, &batch.earlier);
        batch.earlier += u64::from(!batch.requests.is_empty());
        message.append(&mut batch.requests);
        drop(batch);
        put(message, request);
        self.or_stop(channel.exchange(message));
        message
    }

    /// Makes a call on the service channel, unless the enclave has ended.
    pub fn call_service<T>(&self, request: &Request<'_>, open: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.service.lock().as_mut().map(|service| open(self.call(service, request)))
    }

    /// Adds a request that has no answer to the batch, and says whether it could.
    ///
    /// Every later request is carried out after it. So if no guest code is running, nobody can tell that it is late.
    pub fn defer(&self, request: &Request<'_>) -> bool {
        let Batch { requests, is_closed, .. } = &mut *self.batch.lock();
        if *is_closed {
            return false;
        }
        let before = requests.len();
        put(requests, request);
        let has_room = requests.len() <= CHUNK;
        if !has_room {
            requests.truncate(before);
        }
        has_room
    }

    /// Says whether requests must stop joining the batch.
    pub fn close_batch(&self, is_closed: bool) {
        self.batch.lock().is_closed = is_closed;
    }

    /// Forgets the batch, once nothing will look at the pages again.
    pub fn discard_batch(&self) {
        self.batch.lock().requests = Vec::new();
    }

    /// Keeps the enclave going until a matching [`Enclave::release`].
    pub fn retain(&self) {
        self.users.fetch_add(1, SeqCst);
    }

    /// Ends the enclave if the caller was its last user.
    pub fn release(&self) {
        if self.users.fetch_sub(1, SeqCst) == 1 {
            let service = self.service.lock().take();
            // The answer says that the stub has finished with the mailbox.
            service.into_iter().for_each(|mut service| _ = self.call(&mut service, &Request::End));
        }
    }

    pub fn or_stop<T>(&self, result: Result<T, Broken>) -> T {
        result.unwrap_or_else(|reason| self.remotes.runtime.fail(reason))
    }
}
