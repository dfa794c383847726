//! The pool of threads. It starts with one, and grows with SGX2. A slot that has been built is kept.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::arch::asm;
use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use cloister_abi::Errno;
use cloister_bare::xsave;
use cloister_enclave_abi::{Exit, area, slot};
use cloister_hostcall::system::ThreadId;
use cloister_platform::sync::Mutex;
use cloister_sgx_abi::{PAGE_SIZE, Tcs};

use crate::{Outside, ask, door, exit, fail, map, pages};

/// The size of what [`local`] points to.
pub const LOCAL_SIZE: usize = 512;
/// A stack grows to a multiple of this.
const STACK_STEP: usize = 4 * PAGE_SIZE;

type Body = Box<dyn FnOnce() + Send>;

/// A thread's state. All zeros is a thread that is not running, and that nobody has asked for.
#[repr(C)]
pub(crate) struct Block {
    local: UnsafeCell<[u8; LOCAL_SIZE]>,
    /// The extended state, during an exit.
    pub extended: UnsafeCell<xsave::Area>,
    /// Where the host goes on after the entry at each level.
    pub returns: [AtomicUsize; 2],
    /// The stack pointer during an exit, and otherwise zero.
    pub suspended: AtomicUsize,
    /// Whether the host may start the thread.
    pub asked: AtomicBool,
    /// The lock that it sleeps on, or zero.
    pub awaited: AtomicUsize,
    body: Mutex<Option<Body>>,
    /// The address of its untrusted area, or zero.
    area: AtomicUsize,
    /// How many bytes its stack has gained.
    growth: AtomicUsize,
}

const _: () = assert!(size_of::<Block>() <= PAGE_SIZE);

/// How many slots have been built.
static BUILT: AtomicU32 = AtomicU32::new(1);
/// Those that are not in use. Holding this lock allows building another.
static SPARE: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());

fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

impl Block {
    /// The calling thread's. Both of its stacks lie in its slot.
    pub fn current() -> &'static Self {
        // SAFETY: the page was made of zeros with the slot and is never removed, and every field allows shared change.
        unsafe { &*((stack_pointer() / slot::SIZE * slot::SIZE + slot::BLOCK) as *const Self) }
    }

    pub fn of(thread: ThreadId) -> &'static Self {
        assert!(thread.0 < BUILT.load(Acquire), "named a thread that was never reserved");
        // SAFETY: as in `current`.
        unsafe { &*((map().slot(thread.0 as usize) + slot::BLOCK) as *const Self) }
    }

    fn slot(&self) -> usize {
        (&raw const *self).addr() - slot::BLOCK
    }

    pub fn area(&self) -> Option<Outside> {
        Outside::new(self.area.load(Relaxed), area::SIZE)
    }

    pub fn set_area(&self, area: Option<Outside>) {
        self.area.store(area.map_or(0, Outside::address), Relaxed);
    }

    /// Extends the stack to `address`, if that is in the part that it does not have yet. Only an event calls it.
    pub fn grow_stack(&self, address: usize) -> bool {
        let floor = self.slot() + slot::FIRST_STACK.start - self.growth.load(Relaxed);
        let is_missing = (self.slot() + slot::STACK.start..floor).contains(&address);
        if is_missing {
            let new = address / STACK_STEP * STACK_STEP..floor;
            self.growth.fetch_add(new.len(), Relaxed);
            // SAFETY: the pages are set aside for this stack, and `growth` shows that they were never added.
            unsafe { pages::add_data(new) };
        }
        is_missing
    }
}

/// The calling thread.
#[expect(clippy::cast_possible_truncation, reason = "there are at most `MAX_THREADS`")]
pub fn current() -> ThreadId {
    ThreadId(((stack_pointer() - map().slot(0)) / slot::SIZE) as u32)
}

/// Extends the calling thread's stack to `address`, during an event. Says whether that lay in the part that it lacked.
pub fn grow_stack(address: usize) -> bool {
    is_in_event() && Block::current().grow_stack(address)
}

pub(crate) fn is_in_event() -> bool {
    stack_pointer() % slot::SIZE >= slot::EVENT_STACK.start
}

/// How many threads have ever been reserved at once.
pub(crate) fn count() -> u32 {
    BUILT.load(Acquire)
}

/// The calling thread's untrusted buffer, for the exits that have one.
pub fn buffer() -> Outside {
    let area = Block::current().area().unwrap_or_else(|| fail(format_args!("a thread has no untrusted memory")));
    area.part(area::BUFFER)
}

/// [`LOCAL_SIZE`] bytes, aligned to a page, that are the application's to use for a thread that has been reserved. They
/// are zeros at first, and are kept when the thread's name is used again.
pub fn local(thread: ThreadId) -> *mut u8 {
    Block::of(thread).local.get().cast()
}

/// Names a thread that has not started.
pub fn reserve() -> Result<ThreadId, Errno> {
    let mut spare = SPARE.lock();
    if let Some(thread) = spare.pop() {
        return Ok(thread);
    }
    let (map, thread) = (map(), BUILT.load(Relaxed));
    if thread as usize == map.threads() {
        return Err(Errno::EAGAIN);
    }
    let at = |offset| map.slot(thread as usize) + offset;
    // SAFETY: the slot has never been built, and the lock keeps others from building it. The processor lets the last
    // page become a TCS only with the bytes that are written here.
    unsafe {
        pages::add_data(at(slot::FIRST_STACK.start)..at(slot::FIRST_STACK.end));
        pages::add_data(at(slot::STATE.start)..at(slot::TCS + PAGE_SIZE));
        (at(slot::TCS) as *mut Tcs).write(map.tcs(thread as usize));
        pages::make_tcs(at(slot::TCS));
    }
    BUILT.store(thread + 1, Release);
    Ok(ThreadId(thread))
}

/// Gives back the name of a thread that is not running.
pub fn release(thread: ThreadId) {
    SPARE.lock().push(thread);
}

/// Runs `body` on a reserved thread, whose name is taken back when that returns.
pub fn start(thread: ThreadId, body: Body) -> Result<(), Errno> {
    let block = Block::of(thread);
    *block.body.lock() = Some(body);
    block.asked.store(true, SeqCst);
    let Err(error) = ask(Exit::StartThread { thread: thread.0 as usize, tcs: block.slot() + slot::TCS }) else {
        return Ok(());
    };
    if !block.asked.swap(false, SeqCst) {
        fail(format_args!("the host started a thread, and said that it had not"));
    }
    let _unused = block.body.lock().take();
    Err(error)
}

/// Asks the host to give a thread an event.
pub fn interrupt(thread: ThreadId) {
    let _ = exit(Exit::Interrupt { thread: thread.0 as usize });
}

/// A new thread's whole life.
pub(crate) fn run() -> ! {
    let block = Block::current();
    let body = block.body.lock().take();
    if let Some(body) = body {
        body();
    }
    // The next thread with this name cannot enter until this one has left the TCS.
    release(current());
    block.set_area(None);
    // SAFETY: the block is this thread's, and the body has returned.
    unsafe { door::leave(&Exit::EndThread.encode(), block, false) }
}
