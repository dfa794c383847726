//! The pages of a process enclave, as requests to its stub.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::Errno;
use cloister_channel::Broken;
use cloister_paging::Pages;
use cloister_platform::{Fault, Protection, ThreadBody, ThreadId};
use serde::de::DeserializeOwned;

use super::enclave::Enclave;
use super::thread::Thread;
use crate::Runtime;
use crate::wire::{CHUNK, Request, take};

/// A range takes at most 20 bytes.
const RANGES_IN_A_CHUNK: usize = CHUNK / 20;

pub struct RemotePages<R: Runtime>(pub Arc<Enclave<R>>);

/// The calling thread's way to the enclave: its own channel if it has one there, or else the service channel.
struct Route<'a, R: Runtime> {
    enclave: &'a Enclave<R>,
    thread: Option<Arc<Thread<R>>>,
}

impl<R: Runtime> RemotePages<R> {
    fn route(&self) -> Route<'_, R> {
        let remotes = self.0.remotes;
        let thread = remotes.thread(remotes.runtime.current_thread());
        Route { enclave: &self.0, thread: thread.filter(|thread| Arc::ptr_eq(&thread.enclave, &self.0)) }
    }

    /// Lets `work` add, remove or protect pages.
    fn change(&self, work: impl FnOnce(&Route<'_, R>)) {
        let route = self.route();
        if !route.is_alone() {
            self.0.close_batch(true);
        }
        work(&route);
        self.0.changes.fetch_add(1, SeqCst);
    }
}

impl<R: Runtime> Route<'_, R> {
    fn call<T>(&self, request: &Request<'_>, open: impl FnOnce(&[u8]) -> T) -> T {
        match &self.thread {
            Some(thread) => thread.call(request, open),
            None => self.enclave.or_stop(self.enclave.call_service(request, open).ok_or(Broken::Message)),
        }
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request<'_>) -> T {
        self.enclave.or_stop(self.call(request, |mut answer| take(&mut answer)))
    }

    fn read(&self, address: usize, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        for part in buffer.chunks_mut(CHUNK) {
            let count = self.call(&Request::Read { address: address + done, length: part.len() }, |bytes| {
                part[..bytes.len()].copy_from_slice(bytes);
                bytes.len()
            });
            done += count;
            if count < part.len() {
                break;
            }
        }
        done
    }

    fn is_alone(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| thread.is_alone())
    }

    /// Leaves a request that has no answer for later, if nobody could tell, and says whether it did.
    fn defer(&self, request: &Request<'_>) -> bool {
        self.is_alone() && self.enclave.defer(request)
    }

    fn tell(&self, request: &Request<'_>) {
        if !self.defer(request) {
            self.call(request, |_| ());
        }
    }

    /// Call after a store. To the enclave's other threads, a store by one of them is like a store by guest code.
    fn note_store(&self, address: usize, length: usize) {
        match &self.thread {
            Some(thread) => thread.forget(address, length),
            None => _ = self.enclave.changes.fetch_add(1, SeqCst),
        }
    }
}

impl<R: Runtime> Pages for RemotePages<R> {
    fn add(&self, range: Range<usize>, protection: Protection, bytes: Option<&[u8]>) {
        let protection = protection.bits();
        self.change(|route| {
            let Some(bytes) = bytes else { return route.tell(&Request::Add { range, protection, bytes }) };
            for (start, part) in range.step_by(CHUNK).zip(bytes.chunks(CHUNK)) {
                route.tell(&Request::Add { range: start..start + part.len(), protection, bytes: Some(part) });
            }
        });
    }

    fn remove(&self, ranges: &[Range<usize>]) {
        self.change(|route| {
            ranges.chunks(RANGES_IN_A_CHUNK).for_each(|part| route.tell(&Request::Remove(part.into())))
        });
    }

    fn protect(&self, range: Range<usize>, from: Protection, to: Protection) {
        self.change(|route| route.tell(&Request::Protect { range, from: from.bits(), to: to.bits() }));
    }

    fn recall(&self, start: usize, from: Protection, keep: bool, buffer: &mut [u8]) {
        self.change(|route| {
            for (start, part) in (start..).step_by(CHUNK).zip(buffer.chunks_mut(CHUNK)) {
                let request = Request::Recall { range: start..start + part.len(), from: from.bits(), keep };
                route.call(&request, |bytes| part.copy_from_slice(bytes));
            }
        });
    }

    fn read(&self, address: usize, buffer: &mut [u8]) -> usize {
        let route = self.route();
        let early = route.thread.as_ref().map_or(0, |thread| thread.read_early(address, buffer));
        early + route.read(address + early, &mut buffer[early..])
    }

    /// This is how pages are saved and shared, so it must see what other threads stored after the snapshot.
    fn read_present(&self, address: usize, buffer: &mut [u8]) {
        let (route, mut done) = (self.route(), 0);
        while done < buffer.len() {
            done += route.read(address + done, &mut buffer[done..]);
        }
    }

    fn write(&self, address: usize, bytes: &[u8]) -> usize {
        let (route, mut done) = (self.route(), 0);
        for part in bytes.chunks(CHUNK) {
            let count: usize = route.ask(&Request::Write(address + done, part));
            done += count;
            if count < part.len() {
                break;
            }
        }
        route.note_store(address, done);
        done
    }

    fn write_private(&self, address: usize, bytes: &[u8]) -> usize {
        let route = self.route();
        if bytes.len() > CHUNK || !route.defer(&Request::WritePresent(address, bytes)) {
            return self.write(address, bytes);
        }
        route.note_store(address, bytes.len());
        bytes.len()
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        self.route().ask::<Option<u32>>(&Request::Load(address)).ok_or(Fault)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        let route = self.route();
        let held: Option<u32> = route.ask(&Request::CompareExchange { address, expected, new });
        route.note_store(address, size_of::<u32>());
        held.ok_or(Fault)
    }

    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        // The new thread will change memory behind the back of one that was alone.
        self.0.changes.fetch_add(1, SeqCst);
        Thread::start(&self.0, thread, body, |request| self.route().ask(request))
    }

    fn end(&self, _: &[Range<usize>]) {
        self.0.discard_batch();
        self.0.release();
    }
}
