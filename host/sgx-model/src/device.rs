//! The host's side of the model: the stand-in for the device's system calls, and for the vDSO.

use core::arch::naked_asm;
use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::time::Duration;

use cloister_abi::Errno;
use cloister_linux::errno;
use cloister_platform::Registers;
use cloister_platform::sync::Mutex;
use cloister_sgx_abi::{ENCLU, GprSgx, Leaf, PageFlags};
use cloister_sgx_driver::{Device, Passed, Seat};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::futex::Timespec;

use crate::linux::{Argument, argument_size};
use crate::native::link::{Control, Ending, Lane, Link, Mailbox, Side, Visit, WINDOW};
use crate::native::process::{Confine, Process};
use crate::processor::{ensure, is_zero};
use crate::table::List;
use crate::{Counters, PAGE, Settings, State, word};

/// How long a wait lasts before it looks whether the processor process has died.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
/// What the registers that the vDSO does not pass hold, so that an enclave which uses one faults.
const JUNK: u64 = 0xbad0_bad0_bad0_bad0;
/// IF, and the bit that is always set.
const PLAIN_FLAGS: u64 = 0x202;

/// One open of the stand-in for `/dev/sgx_enclave`.
pub struct Model {
    process: List<Process>,
    id: u32,
    /// Held for a whole request.
    control: Mutex<()>,
    /// `SGX_ENCL_IOCTL`.
    is_in_ioctl: AtomicBool,
    has_ended: AtomicBool,
    goes_astray: bool,
}

impl Model {
    /// Starts a processor, which lasts no longer than the calling thread. The enclave will see the memory that is now
    /// mapped as shared, and `counters` must lie there for anyone to see them change.
    pub fn open(settings: &Settings, counters: &'static Counters) -> Result<Self, Errno> {
        Self::open_confined(settings, counters, || Ok(()))
    }

    /// The same, with a processor process that first calls `confine`.
    pub fn open_confined(settings: &Settings, counters: &'static Counters, confine: Confine) -> Result<Self, Errno> {
        let (process, id) = Process::start(settings, counters, confine)?;
        let [is_in_ioctl, has_ended] = [false; 2].map(AtomicBool::new);
        Ok(Self { process, id, control: Mutex::new(()), is_in_ioctl, has_ended, goes_astray: false })
    }

    /// Has a thread go on wherever the enclave exits to, and with whatever stack, as it would on hardware.
    #[must_use]
    pub fn going_astray(mut self) -> Self {
        self.goes_astray = true;
        self
    }

    /// Ends the processor process and waits for it. Every call then fails with `EIO`. Dropping the model does this, and
    /// also frees the enclave's pages.
    pub fn close(&self) {
        let _guard = self.control.lock();
        if !self.has_ended.load(Acquire) {
            self.post(Control::End);
            while self.reap(WaitOptions::empty()) {}
        }
    }

    /// Linux's number for the processor process, to which the enclave's time and memory are charged.
    pub fn process_id(&self) -> u32 {
        self.id
    }

    /// Runs ENCLU outside the enclave with any registers at all, as a host that does without the vDSO could. Leaves the
    /// registers with which the host would go on. Only the seat's `interrupted` is used.
    pub fn enclu(&self, state: &mut State, seat: &Seat) -> Result<Ending, Errno> {
        self.visit(state, seat, false)
    }

    /// The same, but with an interrupt after the enclave's first instruction, as a host with a fast timer could arrange.
    pub fn step(&self, state: &mut State, seat: &Seat) -> Result<Ending, Errno> {
        self.visit(state, seat, true)
    }

    fn visit(&self, state: &mut State, seat: &Seat, is_one_step: bool) -> Result<Ending, Errno> {
        let (lane, mailbox) = self.borrow_lane(state.registers.rbx, seat)?;
        // From here on, `interrupt` finds the lane.
        let ending = if state.registers.rax == Leaf::EResume as u64 && seat.interrupted.load(SeqCst) {
            Ok(Ending::Interrupted)
        } else {
            // SAFETY: we have borrowed the lane, and a lane that is not visiting leaves the turn to the host.
            unsafe { mailbox.value().write(Visit { state: state.clone(), ending: Ending::Exited, is_one_step }) };
            mailbox.pass(Side::Processor);
            self.wait(mailbox).map(|()| {
                // SAFETY: it is our turn again.
                let visit = unsafe { &*mailbox.value() };
                state.clone_from(&visit.state);
                visit.ending
            })
        };
        // A signal must not recall the lane once the flag is clear.
        lane.borrower.store(Lane::LEAVING, SeqCst);
        lane.is_recalled.store(false, SeqCst);
        lane.borrower.store(0, Release);
        ending
    }

    fn link(&self) -> &Link {
        self.process[0].link()
    }

    fn lane_of(&self, tcs: usize) -> Option<&Lane> {
        self.link().started_lanes().iter().find(|lane| lane.tcs.load(Relaxed) == tcs as u64)
    }

    fn borrow_lane(&self, tcs: u64, seat: &Seat) -> Result<(&Lane, &Mailbox<Visit>), Errno> {
        let link = self.link();
        loop {
            ensure(!self.has_ended.load(Acquire), Errno::EIO)?;
            let takes = |lane: &Lane| {
                lane.tcs.load(Relaxed) == tcs && lane.borrower.compare_exchange(0, name(seat), SeqCst, Relaxed).is_ok()
            };
            if let Some(index) = link.started_lanes().iter().position(takes) {
                return Ok((&link.lanes[index], &link.visits[index]));
            }
            self.ask(Control::StartLane(tcs))?.0?;
        }
    }

    /// Says whether the processor process still runs.
    fn reap(&self, options: WaitOptions) -> bool {
        let status = rustix::process::waitpid(Pid::from_raw(self.id.cast_signed()), options);
        let runs = matches!(status, Ok(None) | Err(rustix::io::Errno::INTR));
        self.has_ended.fetch_or(!runs, Release);
        runs
    }

    fn wait<T>(&self, mailbox: &Mailbox<T>) -> Result<(), Errno> {
        while !mailbox.wait(Side::Host, Some(&PATIENCE)) {
            ensure(!self.has_ended.load(Acquire) && self.reap(WaitOptions::NOHANG), Errno::EIO)?;
        }
        Ok(())
    }

    /// The caller holds `control`, and the processor process has not been found dead.
    fn post(&self, request: Control) {
        let mailbox = &self.link().control;
        // SAFETY: between requests it is the host's turn.
        unsafe { mailbox.value().write(request) };
        mailbox.pass(Side::Processor);
    }

    /// Makes a request, whose addresses are readable. Gives its result, and what it left in its argument.
    fn ask(&self, request: Control) -> Result<(Result<(), Errno>, Argument), Errno> {
        let (_guard, link) = (self.control.lock(), self.link());
        ensure(!self.has_ended.load(Acquire), Errno::EIO)?;
        self.post(request);
        loop {
            self.wait(&link.control)?;
            // SAFETY: it is our turn, and the other side wrote an answer before it passed that.
            match unsafe { link.control.value().read() } {
                Control::Done(result, argument) => return Ok((result, argument)),
                // SAFETY: only `ioctl` leads here, and its caller vouches for the addresses. The window is ours.
                Control::Read(address, length @ ..=WINDOW) => unsafe {
                    link.window.get().cast::<u8>().copy_from_nonoverlapping(word(address) as *const u8, length);
                },
                _ => return Err(Errno::EIO),
            }
            link.control.pass(Side::Processor);
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.close();
    }
}

/// What the vDSO does from its ENCLU on: it finds its caller through `rbp`.
#[unsafe(naked)]
extern "C" fn landing() {
    // The first is as long as ENCLU.
    naked_asm!("ud1 eax, eax", "leave", "ret")
}

/// Goes on with the registers of an EEXIT, whose target is in `rbx`.
///
/// # Safety
/// The thread is the enclave's from here on.
#[unsafe(naked)]
unsafe extern "sysv64" fn go_astray(registers: &GprSgx) -> ! {
    naked_asm!(
        "mov rsp, rdi",
        ".irp register, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
        "    pop \\register",
        ".endr",
        // It was the fifth of the sixteen.
        "mov rsp, [rsp - 12 * 8]",
        "jmp rbx",
    )
}

fn name(seat: &Seat) -> usize {
    &raw const *seat as usize
}

/// Checks the arguments of `mmap` or `mprotect`. SECINFO's permissions are the same bits as `PROT_*`.
pub(crate) fn mapping(range: &Range<usize>, protection: u32) -> Result<(Range<u64>, PageFlags), Errno> {
    let allowed = u8::try_from(protection).map(PageFlags::from_bits_retain).map_err(|_| Errno::EINVAL)?;
    let end = (range.end as u64).checked_next_multiple_of(PAGE).ok_or(Errno::ENOMEM)?;
    ensure((range.start as u64).is_multiple_of(PAGE) && PageFlags::RWX.contains(allowed), Errno::EINVAL)?;
    Ok((range.start as u64..end, allowed))
}

impl Device for Model {
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        let ((size, is_written), mut bytes) = (argument_size(request), [0; size_of::<Argument>()]);
        ensure(size <= bytes.len(), Errno::ENOTTY)?;
        // SAFETY: the caller's structure has the size that the request's number gives.
        unsafe { argument.cast::<u8>().copy_to_nonoverlapping(bytes.as_mut_ptr(), size) };
        ensure(!self.is_in_ioctl.swap(true, Acquire), Errno::EBUSY)?;
        let answer = self.ask(Control::Ioctl(request, bytes));
        self.is_in_ioctl.store(false, Release);
        let (result, bytes) = answer?;
        if is_written {
            // SAFETY: as above.
            unsafe { argument.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), size) };
        }
        result
    }

    unsafe fn mmap(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        let (pages, allowed) = mapping(&range, protection)?;
        ensure(!range.is_empty(), Errno::EINVAL)?;
        self.ask(Control::Map(pages, allowed))?.0?;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the caller gives up the range. Host code that touches it now faults.
        unsafe { rustix::mm::mmap_anonymous(range.start as *mut c_void, range.len(), ProtFlags::empty(), flags) }
            .map(drop)
            .map_err(errno)
    }

    unsafe fn mprotect(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        let (pages, allowed) = mapping(&range, protection)?;
        if range.is_empty() { Ok(()) } else { self.ask(Control::Protect(pages, allowed))?.0 }
    }

    /// Fails with `EFAULT` where the real vDSO would lose its way: when the enclave exits to another address, or the
    /// thread comes out with another stack than this call has. But see [`Model::going_astray`].
    #[inline(never)]
    unsafe fn enter(&self, function: u32, passed: &mut Passed, seat: &Seat) -> Result<(), Errno> {
        // SAFETY: the seat is this thread's, and `interrupt` does not touch this part.
        let run = unsafe { &mut *seat.run.get() };
        let is_entry = matches!(Leaf::from_raw(function), Some(Leaf::EEnter | Leaf::EResume));
        ensure(is_entry && is_zero(&run.reserved), Errno::EINVAL)?;

        // The enclave is given a stack that it could push on, and code that could be the vDSO's.
        let mut stack = [0_u64; 32];
        let rsp = core::hint::black_box(stack.as_mut_ptr_range().end) as u64;
        let (rbp, rip) = (rsp + 8, landing as *const () as u64);
        let [rdi, rsi, rdx, r8, r9] = passed.map(|value| value as u64);
        let junk: GprSgx = zerocopy::transmute!([JUNK; size_of::<GprSgx>() / 8]);
        let (rax, rbx, rflags) = (function.into(), run.tcs, PLAIN_FLAGS);
        let registers = GprSgx { rax, rbx, rcx: rip, rdx, rsi, rdi, r8, r9, rsp, rbp, rip, rflags, ..junk };
        let mut state = State { registers, ..State::default() };

        let ending = self.enclu(&mut state, seat)?;
        let after = &state.registers;
        let next = if ending == Ending::Exited { rip + ENCLU.len() as u64 } else { rip };
        if (after.rip, after.rsp, after.rbp) != (next, rsp, rbp) {
            ensure(self.goes_astray && ending == Ending::Exited, Errno::EFAULT)?;
            // SAFETY: the caller has put the process at the enclave's mercy.
            unsafe { go_astray(after) }
        }
        *passed = [after.rdi, after.rsi, after.rdx, after.r8, after.r9].map(word);
        run.function = match ending {
            Ending::Exited => Leaf::EExit as u32,
            Ending::Interrupted => Leaf::EResume as u32,
            Ending::Faulted(exception) => {
                exception.describe(run, passed);
                if after.rax == Leaf::EResume as u64 { Leaf::EResume as u32 } else { function }
            }
        };
        Ok(())
    }

    unsafe fn interrupt(&self, seat: &Seat, _: &mut Registers) {
        if let Some(lane) = self.link().started_lanes().iter().find(|lane| lane.borrower.load(SeqCst) == name(seat)) {
            lane.is_recalled.store(true, SeqCst);
            lane.interrupt(self.id);
        }
    }

    fn prepare(&self, tcs: usize) -> Result<(), Errno> {
        self.lane_of(tcs).map_or_else(|| self.ask(Control::StartLane(tcs as u64))?.0, |_| Ok(()))
    }

    fn time_elsewhere(&self, tcs: usize) -> Duration {
        let answer = self.lane_of(tcs).and_then(|lane| self.ask(Control::Time(lane.thread.load(Acquire))).ok());
        Duration::from_nanos(answer.and_then(|(_, time)| time.first_chunk().copied()).map_or(0, u64::from_le_bytes))
    }
}
