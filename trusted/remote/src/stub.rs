//! All that runs in a process enclave, besides the program. It keeps no page tables and makes no decisions: it carries out
//! the orders of the one enclave that it attested.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::Errno;
use cloister_channel::{Broken, Channel, Mailbox, Secret, Side};
use cloister_platform::{Cpu, Exit, Protection, Registers, ThreadId};

use crate::Runtime;
use crate::inputs::{self, Gaps};
use crate::snapshot::Snapshot;
use crate::wire::{MAILBOX_SIZE, Request, Stop, put, take};

/// Answers the offer at the address `mailbox`, and serves that channel. Returns when the enclave should end.
pub fn run<R: Runtime>(runtime: &'static R, mailbox: usize) {
    let stub = Arc::new(Stub { runtime, batches: AtomicU64::new(0), gaps: Gaps::default() });
    let served = cloister_channel::answer(runtime, stub.mailbox(mailbox)).and_then(|channel| stub.serve(channel, None));
    served.unwrap_or_else(|reason| runtime.fail(reason));
}

struct Stub<R: 'static> {
    runtime: &'static R,
    /// How many batches have been carried out.
    batches: AtomicU64,
    gaps: Gaps,
}

impl<R: Runtime> Stub<R> {
    fn mailbox(&self, address: usize) -> Mailbox<R::Memory> {
        Mailbox::new(self.runtime.adopt(address, MAILBOX_SIZE), Side::Callee)
    }

    fn serve(self: &Arc<Self>, mut channel: Channel<R::Memory>, mut cpu: Option<Box<dyn Cpu>>) -> Result<(), Broken> {
        let (mut message, mut answer) = (Vec::new(), Vec::new());
        channel.receive(&mut message)?;
        loop {
            let mut rest = &message[..];
            // A batch may be on its way over another channel. The host can delay it, but cannot make this overtake it.
            let earlier: u64 = take(&mut rest)?;
            while self.batches.load(SeqCst) < earlier {
                self.runtime.nap();
            }
            let mut request = take(&mut rest)?;
            if !rest.is_empty() {
                while !rest.is_empty() {
                    self.obey(request, &mut None, &mut answer)?;
                    request = take(&mut rest)?;
                }
                self.batches.fetch_add(1, SeqCst);
            }

            let is_last = matches!(request, Request::End);
            answer.clear();
            self.obey(request, &mut cpu, &mut answer)?;
            if is_last {
                return channel.send(&mut answer);
            }
            core::mem::swap(&mut message, &mut answer);
            channel.exchange(&mut message)?;
        }
    }

    fn obey(
        self: &Arc<Self>,
        request: Request<'_>,
        cpu: &mut Option<Box<dyn Cpu>>,
        answer: &mut Vec<u8>,
    ) -> Result<(), Broken> {
        let (pages, protection) = (self.runtime.pages(), Protection::from_bits_truncate);
        match request {
            Request::Add { range, protection: bits, bytes } => {
                pages.add(range.clone(), protection(bits), bytes);
                self.gaps.fill(&range);
            }
            Request::Remove(ranges) => pages.remove(&ranges),
            Request::Protect { range, from, to } => pages.protect(range, protection(from), protection(to)),
            Request::Recall { range, from, keep } => {
                answer.resize(range.len(), 0);
                pages.recall(range.start, protection(from), keep, answer);
            }
            Request::Read { address, length } => {
                answer.resize(length, 0);
                let count = pages.read(address, answer);
                answer.truncate(count);
            }
            Request::Write(address, bytes) => put(answer, &pages.write(address, bytes)),
            Request::WritePresent(address, bytes) => {
                // Only the host can make it fault, and must not be able to lose a write that the kernel counts as done.
                let mut done = 0;
                while done < bytes.len() {
                    done += pages.write(address + done, &bytes[done..]);
                }
            }
            Request::Load(address) => put(answer, &pages.load(address).ok()),
            Request::CompareExchange { address, expected, new } => {
                put(answer, &pages.compare_exchange(address, expected, new).ok());
            }
            Request::Start { mailbox, secret } => put(answer, &self.start(mailbox, Secret::new(secret))),
            Request::Interrupt(thread) => self.runtime.interrupt(thread),
            Request::Time(account) => put(answer, &self.runtime.time(account)),
            Request::Run { registers, segments, extended } => {
                let cpu = cpu.as_deref_mut().ok_or(Broken::Message)?;
                segments.into_iter().for_each(|segments| cpu.set_segments(segments));
                extended.map_or(Ok(()), |state| cpu.load_extended(state)).map_err(|_| Broken::Message)?;
                put(answer, &self.run_guest(cpu, registers));
            }
            Request::SaveExtended => answer.extend_from_slice(&cpu.as_mut().ok_or(Broken::Message)?.save_extended()),
            Request::End => {}
        }
        Ok(())
    }

    fn run_guest(&self, cpu: &mut dyn Cpu, mut registers: Registers) -> Stop {
        let exit = cpu.run(&mut registers);
        let is_call = matches!(exit, Exit::Syscall | Exit::TrappedSyscall);
        let inputs =
            if is_call { inputs::gather(self.runtime.pages(), &self.gaps, &registers) } else { Snapshot::default() };
        Stop { exit, registers, segments: cpu.segments(), inputs }
    }

    fn start(self: &Arc<Self>, mailbox: usize, secret: Secret) -> Result<ThreadId, Errno> {
        let (stub, thread) = (self.clone(), self.runtime.reserve_thread()?);
        let body = move |cpu| {
            let channel = Channel::new(stub.mailbox(mailbox), secret);
            stub.serve(channel, Some(cpu)).unwrap_or_else(|reason| stub.runtime.fail(reason));
        };
        self.runtime.pages().start(thread, Box::new(body)).inspect_err(|_| self.runtime.release_thread(thread))?;
        Ok(thread)
    }
}
