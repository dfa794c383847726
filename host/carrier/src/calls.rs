//! The host calls of the kernel's enclave: after an exit, or from the queue.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicU32, AtomicU64};
use core::time::Duration;

use cloister_enclave_abi::Counter;
use cloister_linux::LinuxHost;
use cloister_platform::sync::Once;
use cloister_relay::{BUFFER_SIZE, Queue, Sleep, Surroundings};
use zerocopy::FromZeros;

use crate::{counters, memory, process};

static QUEUE: Once<Queue> = Once::new();

/// Carries out the call in the buffer at this address, for a thread that has left the enclave.
pub fn serve_exit(buffer: usize, has_missed_the_queue: bool) {
    counters::add(Counter::CallsByExit);
    if let Some(queue) = QUEUE.get().filter(|_| has_missed_the_queue) {
        queue.note_miss(&Linux);
    }
    serve(buffer);
}

fn serve(buffer: usize) {
    // SAFETY: it is a thread's buffer, which that thread leaves alone until it has the reply.
    cloister_relay::serve(&LinuxHost, unsafe { core::slice::from_raw_parts_mut(buffer as *mut u8, BUFFER_SIZE) });
}

/// Starts the queue's workers, which may be none, and gives its address.
pub fn open_queue(workers: u32) -> usize {
    let queue = QUEUE.call_once(Queue::new_zeroed);
    let work = move || loop {
        queue.work(&Linux);
    };
    // With fewer workers, more calls take an exit.
    let _ = (0..workers).try_for_each(|_| process::spawn_thread(Box::new(work)));
    core::ptr::from_ref(queue).addr()
}

struct Linux;

fn low_half(word: &AtomicU64) -> &AtomicU32 {
    // SAFETY: only Linux looks at it, as a futex.
    unsafe { AtomicU32::from_ptr(word.as_ptr().cast()) }
}

impl Sleep for Linux {
    fn now(&self) -> Duration {
        memory::now()
    }

    fn wait(&self, word: &AtomicU64, expected: u32) {
        memory::wait(low_half(word), expected, Duration::MAX);
    }

    fn wake(&self, word: &AtomicU64) {
        memory::wake(low_half(word), 1);
    }
}

impl Surroundings for Linux {
    fn serve(&self, ticket: u64) {
        counters::add(Counter::CallsByQueue);
        usize::try_from(ticket).into_iter().for_each(serve);
    }

    fn give_way(&self) {
        rustix::thread::sched_yield();
    }
}
