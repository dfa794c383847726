//! A host and a processor to test with. Each test of a guard first shows its fault getting through without that guard.

mod handshake;
mod messages;

use std::sync::{Arc, Condvar, Mutex};

use crate::mailbox::MESSAGE;
use crate::{Mailbox, Shared, Side};

const SIZE: usize = 1024;

/// Untrusted memory. A test holds a clone, and so plays the host.
#[derive(Clone)]
struct Memory(Arc<(Mutex<[u8; SIZE]>, Condvar)>);

impl Memory {
    fn new() -> Self {
        // The host need not give zeros.
        Self(Arc::new((Mutex::new([0xa5; SIZE]), Condvar::new())))
    }

    fn mailboxes(&self) -> (Mailbox<Self>, Mailbox<Self>) {
        (Mailbox::new(self.clone(), Side::Caller), Mailbox::new(self.clone(), Side::Callee))
    }

    /// All but the bell.
    fn record(&self) -> Vec<u8> {
        self.0.0.lock().unwrap()[4..].to_vec()
    }

    /// Puts what was recorded in place of the current message.
    fn play(&self, record: &[u8]) {
        self.write(4, record);
    }

    fn ring(&self) {
        self.swap(self.load().wrapping_add(2));
    }

    /// Flips the lowest bit of one of the message's bytes.
    fn flip(&self, index: usize) {
        self.0.0.lock().unwrap()[MESSAGE + index] ^= 1;
    }

    fn holds(&self, bytes: &[u8]) -> bool {
        self.record().windows(bytes.len()).any(|window| window == bytes)
    }
}

fn bell(bytes: &mut [u8; SIZE]) -> &mut [u8; 4] {
    bytes.first_chunk_mut().unwrap()
}

impl Shared for Memory {
    fn size(&self) -> usize {
        SIZE
    }

    fn read(&self, offset: usize, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.0.0.lock().unwrap()[offset..][..buffer.len()]);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.0.lock().unwrap()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn load(&self) -> u32 {
        u32::from_le_bytes(*bell(&mut self.0.0.lock().unwrap()))
    }

    fn swap(&self, new: u32) -> u32 {
        u32::from_le_bytes(std::mem::replace(bell(&mut self.0.0.lock().unwrap()), new.to_le_bytes()))
    }

    fn replace(&self, expected: u32, new: u32) {
        let mut bytes = self.0.0.lock().unwrap();
        if *bell(&mut bytes) == expected.to_le_bytes() {
            *bell(&mut bytes) = new.to_le_bytes();
        }
    }

    fn wait(&self, expected: u32) {
        let mut bytes = self.0.0.lock().unwrap();
        if *bell(&mut bytes) == expected.to_le_bytes() {
            let waited = self.0.1.wait_timeout(bytes, std::time::Duration::from_secs(60)).unwrap().1;
            assert!(!waited.timed_out(), "a wake-up was lost");
        }
    }

    fn wake(&self) {
        self.0.1.notify_one();
    }
}
