//! The carrier's threads that carry out host calls: the queue's workers, and a clerk for each of the kernel's threads.
//!
//! This is all that a confined enclave can talk to. It believes nothing that it finds on the desk.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use core::cell::{Cell, RefCell};

use cloister_abi::Errno;
use cloister_boot::Boot;
use cloister_boot::enclave::{Launch, Processor};
use cloister_enclave_abi::Counter;
use cloister_hostcall::Handle;
use cloister_linux::LinuxHost;
use cloister_platform::ThreadId;
use cloister_platform::sync::Mutex;
use cloister_relay::{BUFFER_SIZE, Breach, Guard, Guarded, Surroundings};
use rustix::fd::OwnedFd;

use crate::buffers::{Desk, Place};
use crate::futex::Futexes;
use crate::handles::Handles;
use crate::line::Errand;
use crate::nursery::Order;
use crate::rule::Rule;
use crate::{counters, process};

/// Starts the workers, which may be none. With a service they trust nothing, and without one everything.
pub fn start_workers(boot: &Boot, desk: Desk, service: Option<&'static Service>) {
    let work = move || {
        let worker = Worker { desk, service, copy: RefCell::default() };
        loop {
            desk.queue().work(&Futexes, &worker);
        }
    };
    // A worker would take the only processor from its caller. With fewer workers, more calls take an exit.
    let _ = (0..boot.machine.processors / 2).try_for_each(|_| process::spawn_thread(Box::new(work)));
}

/// Carries out the call at a place as it lies there, at the enclave's mercy.
pub fn serve_unguarded(place: Place) {
    let buffer = place.area() + cloister_enclave_abi::area::BUFFER.start;
    // SAFETY: it is a thread's buffer, which that thread leaves alone until it has the reply.
    cloister_relay::serve(&LinuxHost, unsafe { core::slice::from_raw_parts_mut(buffer as *mut u8, BUFFER_SIZE) });
}

struct Worker {
    desk: Desk,
    service: Option<&'static Service>,
    copy: RefCell<Guarded>,
}

impl Surroundings for Worker {
    fn serve(&self, ticket: u64) {
        counters::add(Counter::CallsByQueue);
        let place = self.desk.place_of(ticket);
        let place = place.unwrap_or_else(|| Rule::Interface.broken("queued a call that is in no thread's buffer"));
        match self.service {
            Some(service) => service.serve(&mut self.copy.borrow_mut(), place),
            None => serve_unguarded(place),
        }
    }

    fn give_way(&self) {
        rustix::thread::sched_yield();
    }
}

/// What the carrier keeps for enclaves that are confined.
pub struct Service {
    desk: Desk,
    processor: Processor,
    /// The socket that leads to the nursery, if there is one.
    orders: Option<Handle>,
    pub handles: Handles,
    /// The threads that have a clerk. Their numbers are used again, so a clerk stays.
    staffed: Mutex<BTreeSet<usize>>,
}

impl Service {
    pub fn new(boot: &Boot, desk: Desk, launch: &Launch) -> &'static Self {
        let nursery = launch.confinement.nursery();
        let own = nursery.into_iter().flat_map(|nursery| [nursery.orders, nursery.last_words]);
        let handles = Handles::new(boot.broker.lanes.iter().copied().chain(own).collect());
        let (processor, orders) = (launch.processor, nursery.map(|nursery| nursery.orders));
        Box::leak(Box::new(Self { desk, processor, orders, handles, staffed: Mutex::default() }))
    }

    /// Has the nursery start the kernel's enclave, which alone gets the desk's file.
    pub fn start_kernel(&'static self, desk: OwnedFd) -> Result<(), Errno> {
        self.hire(0)?;
        self.order(Order::KERNEL, Some(desk))
    }

    fn order(&self, order: Order, desk: Option<OwnedFd>) -> Result<(), Errno> {
        let device = (self.processor == Processor::Hardware).then(LinuxHost::open_enclave_device).transpose()?;
        order.send(self.orders.ok_or(Errno::EBADF)?, [desk, device])
    }

    fn hire(&'static self, thread: usize) -> Result<(), Errno> {
        let place = self.desk.place(thread).unwrap_or_else(|| Rule::Interface.broken("named no thread"));
        let mut staffed = self.staffed.lock();
        if !staffed.contains(&thread) {
            process::spawn_thread(Box::new(move || self.attend(place)))?;
            staffed.insert(thread);
        }
        Ok(())
    }

    /// A clerk's whole life.
    fn attend(&'static self, place: Place) {
        u32::try_from(place.number()).map(ThreadId).into_iter().for_each(LinuxHost::attach);
        let mut copy = Guarded::default();
        loop {
            place.line().answer(match place.line().take() {
                Some(Errand::Call) => {
                    self.serve(&mut copy, place);
                    Ok(())
                }
                Some(Errand::Hire(thread)) => self.hire(thread),
                Some(Errand::Order { argument, answer }) => self.order(Order { argument, answer }, None),
                None => Rule::Interface.broken("asked for something that does not exist"),
            });
        }
    }

    /// Carries out the call at a place, by way of `copy`.
    pub fn serve(&self, copy: &mut Guarded, place: Place) {
        match copy.serve(&LinuxHost, &Claims { service: self, handles: Cell::default() }, &place) {
            Ok(()) => {}
            Err(Breach::Malformed) => Rule::Interface.broken("made a malformed host call"),
            Err(Breach::Reserved) => Rule::Interface.broken("named one of the carrier's own descriptors"),
        }
    }
}

/// The handles of one call, which has at most two.
struct Claims<'a> {
    service: &'a Service,
    handles: Cell<[Option<Handle>; 2]>,
}

impl Drop for Claims<'_> {
    fn drop(&mut self) {
        self.handles.get().into_iter().flatten().for_each(|handle| self.service.handles.release(handle));
    }
}

impl Guard for Claims<'_> {
    fn is_reserved(&self, handle: Handle) -> bool {
        let is_free = self.service.handles.claim(handle);
        self.handles.update(|[earlier, _]| [is_free.then_some(handle), earlier]);
        !is_free
    }

    fn ring(&self, thread: ThreadId) -> bool {
        self.service.desk.place(thread.0 as usize).is_some_and(|place| place.line().ring())
    }
}
