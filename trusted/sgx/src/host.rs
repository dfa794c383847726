//! The host, as the kernel's enclave reaches it: over the queue, or else by an exit.

use core::sync::atomic::AtomicU64;

use cloister_enclave::thread::buffer;
use cloister_enclave::{Exit, Outside, ask, exit, fail};
use cloister_enclave_abi::area;
use cloister_platform::sync::Once;
use cloister_relay::{BUFFER_SIZE, Client, Queue, Transport};

const _: () = assert!(BUFFER_SIZE <= area::BUFFER.end - area::BUFFER.start);

/// The host calls.
pub static HOST: Client<Buffers> = Client::new(Buffers);

/// Each thread's untrusted buffer.
pub struct Buffers;

impl Transport for Buffers {
    fn put(&self, offset: usize, bytes: &[u8]) {
        buffer().write(offset, bytes);
    }

    fn get(&self, offset: usize, bytes: &mut [u8]) {
        buffer().read(offset, bytes);
    }

    fn ticket(&self) -> u64 {
        buffer().address() as u64
    }

    fn queue(&self) -> &Queue {
        static QUEUE: Once<Outside> = Once::new();
        let queue = QUEUE.call_once(|| {
            let address = ask(Exit::Queue).ok().filter(|address| address.is_multiple_of(align_of::<Queue>()));
            address
                .and_then(|address| Outside::new(address, size_of::<Queue>()))
                .unwrap_or_else(|| fail(format_args!("the host's queue is not outside the enclave")))
        });
        // SAFETY: it is aligned and outside the enclave. A queue is only atomic words, so any bits will do, at any time.
        unsafe { &*(queue.address() as *const Queue) }
    }

    fn exit(&self, missed: bool) {
        let _ = exit(Exit::HostCall { missed: missed.into() });
    }

    fn wait(&self, word: &AtomicU64, expected: u32) {
        let _ =
            exit(Exit::Wait { address: word.as_ptr().addr(), expected: expected as usize, nanoseconds: usize::MAX });
    }
}
