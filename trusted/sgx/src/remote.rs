//! Process enclaves, on the real runtime. The protocol is in `cloister-remote`.

use alloc::sync::Arc;
use core::time::Duration;

use cloister_abi::Errno;
use cloister_channel::{Broken, Processor, Shared};
use cloister_enclave::{Exit, Outside, Word, ask, exit, fail, report, thread};
use cloister_hostcall::Untrusted;
use cloister_hostcall::system::{Account, Usage};
use cloister_paging::Pages;
use cloister_platform::{SpaceKind, ThreadId};
use cloister_remote::{Remotes, Runtime};
use cloister_sgx_abi::Report;

use crate::memory::{self, Local};

static REMOTES: Remotes<ThisEnclave> = Remotes::new(ThisEnclave);

/// Starts and attests a process enclave.
pub fn new_enclave() -> Result<Arc<dyn Pages>, Errno> {
    REMOTES.new_enclave()
}

/// Makes the current or next run of `thread` return, if its guest code is in a process enclave.
pub fn interrupt(thread: ThreadId) {
    REMOTES.interrupt(thread);
}

/// What a thread or an address space has used, as the host tells it.
pub fn usage(account: Account) -> Usage {
    REMOTES.usage(account)
}

/// Leaves the calling thread out of the first process's time.
pub fn set_time_aside() {
    ThisEnclave.set_time_aside();
}

/// The whole life of a process enclave.
pub fn stub(mailbox: usize) -> ! {
    cloister_remote::stub::run(&ThisEnclave, mailbox);
    cloister_enclave::end()
}

struct ThisEnclave;

impl Processor for ThisEnclave {
    fn vouch(&self, digest: &[u8; 32]) -> Report {
        report::vouch(digest)
    }

    fn is_authentic(&self, report: &Report) -> bool {
        report::is_authentic(report)
    }

    fn random(&self, buffer: &mut [u8]) {
        cloister_enclave::random(buffer);
    }
}

impl Runtime for ThisEnclave {
    type Memory = Mailbox;

    fn allocate(&self, size: usize) -> Result<(Mailbox, usize), Errno> {
        Outside::allocate(size).map(|memory| (Mailbox { memory, is_ours: true }, memory.address()))
    }

    fn adopt(&self, address: usize, size: usize) -> Mailbox {
        let memory = Outside::new(address, size)
            .unwrap_or_else(|| fail(format_args!("the host gave a channel memory that is not outside the enclave")));
        Mailbox { memory, is_ours: false }
    }

    fn start_enclave(&self, mailbox: usize) -> Result<(), Errno> {
        ask(Exit::StartEnclave { argument: mailbox }).map(drop)
    }

    fn pages(&self) -> &dyn Pages {
        &Local(SpaceKind::Ordinary)
    }

    fn current_thread(&self) -> ThreadId {
        thread::current()
    }

    fn reserve_thread(&self) -> Result<ThreadId, Errno> {
        thread::reserve()
    }

    fn release_thread(&self, thread: ThreadId) {
        thread::release(thread);
    }

    fn interrupt(&self, thread: ThreadId) {
        crate::thread::interrupt(thread);
    }

    fn time(&self, account: Account) -> Duration {
        let (Account::Thread(ThreadId(thread)) | Account::Space(ThreadId(thread))) = account;
        let whole = matches!(account, Account::Space(_)).into();
        Duration::from_nanos(ask(Exit::Time { thread: thread as usize, whole }).unwrap_or(0) as u64)
    }

    fn set_time_aside(&self) {
        let _ = exit(Exit::SetTimeAside);
    }

    fn nap(&self) {
        memory::nap();
    }

    fn fail(&self, reason: Broken) -> ! {
        fail(format_args!("{reason}; this host cannot be relied on"))
    }
}

struct Mailbox {
    memory: Outside,
    is_ours: bool,
}

impl Mailbox {
    fn bell(&self) -> Word {
        self.memory.word(0)
    }
}

/// The bell only says when to look, so any value will do.
#[expect(clippy::cast_possible_truncation, reason = "the bell is the word's low half")]
fn low_half(word: Untrusted<u64>) -> u32 {
    word.check(Some).unwrap_or(0) as u32
}

impl Shared for Mailbox {
    fn size(&self) -> usize {
        self.memory.length()
    }

    fn read(&self, offset: usize, buffer: &mut [u8]) {
        self.memory.read(offset, buffer);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.memory.write(offset, bytes);
    }

    fn load(&self) -> u32 {
        low_half(self.bell().load())
    }

    fn swap(&self, new: u32) -> u32 {
        low_half(self.bell().swap(new.into()))
    }

    fn replace(&self, expected: u32, new: u32) {
        self.bell().compare_exchange(expected.into(), new.into());
    }

    fn wait(&self, expected: u32) {
        self.bell().wait(expected, None);
    }

    fn wake(&self) {
        self.bell().wake(1);
    }

    fn wake_and_wait(&self, expected: u32) {
        let _ = exit(Exit::WakeAndWait { address: self.memory.address(), expected: expected as usize });
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        if self.is_ours {
            self.memory.free();
        }
    }
}
