//! Waits that a thread can be cancelled in, or jump out of.
//!
//! Either way it leaves our frames without returning, so nothing here, or in a caller, may have a destructor.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr;

use cloister_sem_client::{Client, Deadline, Error, Restart, Wait};

const CANCEL_ASYNCHRONOUS: c_int = 1;

/// glibc's `struct _pthread_cleanup_buffer`.
type CleanupBuffer = MaybeUninit<[usize; 4]>;

unsafe extern "C" {
    pub safe fn pthread_testcancel();
    fn pthread_setcanceltype(kind: c_int, old: *mut c_int) -> c_int;
    // Unlike `pthread_cleanup_push` these are functions, and `longjmp` runs their handlers too.
    fn _pthread_cleanup_push(buffer: *mut CleanupBuffer, handler: unsafe extern "C" fn(*mut c_void), with: *mut c_void);
    fn _pthread_cleanup_pop(buffer: *mut CleanupBuffer, execute: c_int);
}

/// How a function sleeps.
#[derive(Clone, Copy)]
pub struct Manner {
    pub deadline: Option<Deadline>,
    pub restart: Restart,
    pub is_cancellable: bool,
}

struct Sleeper<'a> {
    client: &'a Client,
    wait: Wait<'a>,
    /// The thread's type of cancellation, while ours replaces it.
    cancellation: Option<c_int>,
}

/// Carries a wait through to its end. The enclave alone says that it has succeeded.
pub fn finish(client: &Client, wait: Wait<'_>, manner: Manner) -> Result<(), Error> {
    let mut sleeper = UnsafeCell::new(Sleeper { client, wait, cancellation: None });
    while !client.attempt(&mut sleeper.get_mut().wait)? {
        let (mut buffer, sleeper) = (CleanupBuffer::uninit(), sleeper.get());
        // SAFETY: The buffer and the sleeper outlive the handler's registration. The handler runs on this thread, and only
        // when `sleep` has ended or will never go on, so the two never use the sleeper at once.
        unsafe {
            _pthread_cleanup_push(&raw mut buffer, give_up, sleeper.cast());
            let slept = (*sleeper).sleep(manner);
            _pthread_cleanup_pop(&raw mut buffer, slept.is_err().into());
            slept?;
        }
    }
    Ok(())
}

impl Sleeper<'_> {
    fn sleep(&mut self, Manner { deadline, restart, is_cancellable }: Manner) -> Result<(), Error> {
        if is_cancellable {
            // SAFETY: It writes the old type. The client holds nothing while it sleeps, so the thread may end at any point.
            unsafe { pthread_setcanceltype(CANCEL_ASYNCHRONOUS, self.cancellation.insert(0)) };
        }
        let slept = self.client.sleep(&mut self.wait, deadline, restart);
        self.restore_cancellation();
        slept
    }

    fn restore_cancellation(&mut self) {
        if let Some(kind) = self.cancellation {
            // SAFETY: It is the type that the program chose.
            unsafe { pthread_setcanceltype(kind, ptr::null_mut()) };
            self.cancellation = None;
        }
    }
}

/// # Safety
/// `sleeper` is a [`Sleeper`] that nothing else will use.
unsafe extern "C" fn give_up(sleeper: *mut c_void) {
    // SAFETY: The caller says so.
    let sleeper = unsafe { &mut *sleeper.cast::<Sleeper<'_>>() };
    sleeper.restore_cancellation();
    sleeper.client.abandon(&mut sleeper.wait);
}
