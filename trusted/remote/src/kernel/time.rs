//! Charging processor time to the right process.
//!
//! The host counts by enclave. But a process enclave's system calls run in the kernel's, so the threads that run them
//! are set aside there, and their time is the process's system time.

use alloc::collections::BTreeSet;
use core::time::Duration;

use cloister_hostcall::system::{Account, Usage};
use cloister_platform::ThreadId;

use super::Remotes;
use crate::Runtime;
use crate::wire::{Request, take};

/// The kernel threads that serve one process enclave.
#[derive(Default)]
pub struct Crew {
    pub live: BTreeSet<u32>,
    /// The time of those that have ended.
    past: Duration,
}

impl Crew {
    pub fn leave(&mut self, runtime: &impl Runtime, thread: ThreadId) {
        self.live.remove(&thread.0);
        // After the last, nobody can ask.
        if !self.live.is_empty() {
            self.past = self.past.saturating_add(runtime.time(Account::Thread(thread)));
        }
    }

    fn time(&self, runtime: &impl Runtime) -> Duration {
        let live = self.live.iter().map(|&thread| runtime.time(Account::Thread(ThreadId(thread))));
        live.fold(self.past, Duration::saturating_add)
    }
}

impl<R: Runtime> Remotes<R> {
    /// What a kernel thread or its address space has used, wherever its guest code runs. The figures are the host's.
    pub fn usage(&self, account: Account) -> Usage {
        let (Account::Thread(id) | Account::Space(id)) = account;
        let Some(thread) = self.thread(id) else {
            let user = self.runtime.time(account);
            // A thread that has just started elsewhere is not set aside yet.
            return self.thread(id).map_or(Usage { user, ..Usage::default() }, |_| Usage::default());
        };
        let enclave = &thread.enclave;
        let (twin, system) = match account {
            Account::Thread(_) => (Account::Thread(thread.twin), self.runtime.time(account)),
            Account::Space(_) => (Account::Space(thread.twin), enclave.crew.lock().time(&self.runtime)),
        };
        let user = enclave.call_service(&Request::Time(twin), |mut answer| enclave.or_stop(take(&mut answer)));
        Usage { user: user.unwrap_or_default(), system, ..Usage::default() }
    }
}
