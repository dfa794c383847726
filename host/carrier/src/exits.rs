//! What a holder does for each exit.

use alloc::string::String;
use core::arch::x86_64::__cpuid_count;
use core::ops::{ControlFlow, Range};
use core::sync::atomic::AtomicU32;
use core::time::Duration;

use cloister_abi::Errno;
use cloister_cell::fail;
use cloister_enclave_abi::{Exit, Refusal, area};
use cloister_sgx_abi::PageType;
use zerocopy::FromBytes;

use crate::rule::Rule;
use crate::thread::Thread;
use crate::{counters, futex};

/// How long a thread that finds its enclave stopped waits for the one that knows why.
const GRACE: Duration = Duration::from_secs(10);

impl Thread<'_> {
    /// Gives the result to enter with, unless the thread is over.
    pub fn serve(&self, exit: Exit) -> ControlFlow<(), Result<usize, Errno>> {
        let (process, enclave) = (self.process, &self.process.enclave);
        let (done, word) = (|()| 0, |address| process.reach.word(address));
        ControlFlow::Continue(match exit {
            Exit::HostCall { missed } => self.call_host(missed != 0).map(done),
            Exit::Queue => Ok(core::ptr::from_ref(self.at_desk().0.queue()).addr()),
            Exit::Wait { address, expected, nanoseconds } => {
                let (expected, timeout) = (low_half(expected), Duration::from_nanos(nanoseconds as u64));
                word(address).map(|word| futex::wait(word, expected, timeout)).map(done)
            }
            Exit::Wake { address, count } => word(address).map(|word| futex::wake(word, count)).map(done),
            Exit::WakeAndWait { address, expected } => word(address).map(|word| {
                futex::wake(word, 1);
                futex::wait(word, low_half(expected), Duration::MAX);
                0
            }),
            Exit::Allocate { length } => process.pool.allocate(length),
            Exit::Free { address, .. } => process.pool.free(address).map(done),
            Exit::Cpuid { count } => self.cpuid(count).map(done),
            Exit::Time { thread, whole } => {
                let time = process.clocks.lock().read(enclave, thread, whole != 0);
                time.and_then(|time| time.as_nanos().try_into().map_err(|_| Errno::EOVERFLOW))
            }
            Exit::SetTimeAside => {
                process.clocks.lock().set_aside(self.number);
                Ok(0)
            }
            Exit::Counters => Ok(counters::address()),

            Exit::RestrictPages { address, length, permissions } => {
                enclave.restrict(span(address, length), permissions as u64).map(done)
            }
            Exit::RetypePages { address, length, page_type } => {
                let page_type = page_type.try_into().ok().and_then(PageType::from_raw).ok_or(Errno::EINVAL);
                page_type.and_then(|page_type| enclave.retype(span(address, length), page_type)).map(done)
            }
            Exit::RemovePages { address, length } => enclave.remove(span(address, length)).map(done),

            Exit::StartThread { thread, tcs } => {
                self.hire_clerk(thread).and_then(|()| process.start_thread(thread, tcs)).map(done)
            }
            Exit::Interrupt { thread } => {
                process.interrupt(thread);
                Ok(0)
            }
            Exit::StartEnclave { argument } => self.start_enclave(argument),
            Exit::EndThread => return ControlFlow::Break(()),
            // The kernel's enclave is stopped at once, since its other threads might never leave their host calls.
            Exit::EndEnclave if process.reach.desk.is_some() => {
                Rule::Exit.broken("ended without ending the application")
            }
            Exit::EndEnclave => {
                process.end(self.number);
                return ControlFlow::Break(());
            }

            Exit::Fail { length } => {
                // SAFETY: the area is this thread's. Other threads may still run, so only a copy is looked at.
                let text = core::hint::black_box(unsafe { self.area.part(area::MESSAGE) }.to_vec());
                fail(format_args!("{}", String::from_utf8_lossy(&text[..length.min(text.len())])))
            }
            Exit::Refuse { refusal } => return self.refused(Refusal::from_raw(refusal).unwrap_or(Refusal::Unknown)),
            Exit::Resume => Rule::Interface.broken("ended an event that it was not told of"),
        })
    }

    fn refused<T>(&self, refusal: Refusal) -> ControlFlow<(), T> {
        let deadline = futex::now() + GRACE;
        while refusal == Refusal::Stopped && futex::now() < deadline {
            if self.process.enclave.is_closed() {
                return ControlFlow::Break(());
            }
            futex::wait(&AtomicU32::new(0), 0, GRACE);
        }
        fail(format_args!("the enclave has stopped: {refusal}"))
    }

    fn cpuid(&self, count: usize) -> Result<(), Errno> {
        // SAFETY: the area is this thread's, which is outside the enclave.
        let buffer = unsafe { self.area.part(area::BUFFER) };
        for group in <[[u32; 4]]>::mut_from_prefix_with_elems(buffer, count).map_err(|_| Errno::EINVAL)?.0 {
            let values = __cpuid_count(group[0], group[1]);
            *group = [values.eax, values.ebx, values.ecx, values.edx];
        }
        Ok(())
    }
}

fn span(address: usize, length: usize) -> Range<usize> {
    address..address.saturating_add(length)
}

#[expect(clippy::cast_possible_truncation, reason = "a futex has 32 bits")]
fn low_half(value: usize) -> u32 {
    value as u32
}
