//! Mapping the enclave, and entering it.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cloister_enclave_abi::slot;
use cloister_sem_abi::local::Site;
use cloister_sem_abi::{Reply, Request, Seating, SessionId, bell, entry};
use cloister_sgx_abi::Leaf;
use cloister_sgx_driver::{Function, Seat};
use cloister_sgx_model::roaming as model;
use rustix::fd::AsFd;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::call::Answered;
use crate::local::Greeting;
use crate::session::{Call, Lane, Session};
use crate::sys::{Undisturbed, give_way};
use crate::{Error, SharedBoard, limit};

/// The enclave and the board, in this process.
pub struct Roaming {
    site: Site,
    seating: Seating,
    /// The way in, on hardware.
    vdso: Option<Function>,
    board: SharedBoard,
    _reservation: Reservation,
}

struct Reservation(Range<usize>);

impl Reservation {
    fn new(range: Range<usize>) -> Result<Self, Error> {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE | MapFlags::NORESERVE;
        // SAFETY: it replaces nothing.
        unsafe { mmap_anonymous(range.start as *mut _, range.len(), ProtFlags::empty(), flags) }
            .map(|_| Self(range))
            .or(Err(Error::Unmappable))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and no thread is in it.
        let _ = unsafe { munmap(self.0.start as *mut _, self.0.len()) };
    }
}

impl Roaming {
    /// Maps what the service has sent, at the address that the enclave has in every process.
    pub fn map(greeting: &Greeting) -> Result<Self, Error> {
        let (site, [Some(device), Some(board)]) = (greeting.welcome.site, &greeting.files) else {
            return Err(Error::Unreachable);
        };
        let mappings = site.mappings.into_iter().filter(|[start, end, _]| start < end);
        let [lowest, highest] =
            mappings.clone().fold([usize::MAX, 0], |[low, high], it| [low.min(it[0]), high.max(it[1])]);
        let reservation = Reservation::new(lowest..highest)?;
        for [start, end, protection] in mappings {
            let protection = ProtFlags::from_bits_truncate(protection.try_into().or(Err(Error::Malformed))?);
            // SAFETY: the range is in the reservation.
            let is_mapped = unsafe {
                if site.is_model == 0 {
                    mmap(start as *mut _, end - start, protection, MapFlags::SHARED | MapFlags::FIXED, device, 0)
                        .is_ok()
                } else {
                    model::map(device.as_fd(), start..end, protection).is_ok()
                }
            };
            is_mapped.then_some(()).ok_or(Error::Unmappable)?;
        }
        let vdso = if site.is_model == 0 { Some(Self::vdso().ok_or(Error::Unmappable)?) } else { None };
        let (seating, board) = (Seating::decode(site.seating).ok_or(Error::Version)?, SharedBoard::map(board.as_fd())?);
        Ok(Self { site, seating, vdso, board, _reservation: reservation })
    }

    /// Linux's way into an enclave, if it has one.
    pub fn vdso() -> Option<Function> {
        // SAFETY: the first call only reads, and gives zero or the vDSO's address.
        unsafe {
            let vdso = usize::try_from(libc::getauxval(libc::AT_SYSINFO_EHDR)).ok().filter(|&address| address != 0)?;
            Function::enter_enclave(vdso)
        }
    }

    /// Where the enclave is.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// How its threads are bound.
    pub fn seating(&self) -> Seating {
        self.seating
    }

    /// The board.
    pub fn board(&self) -> &SharedBoard {
        &self.board
    }

    pub(crate) fn call(&self, session: &Session, call: &mut Call<'_>) -> Result<Answered, Error> {
        self.board.check_life()?;
        if session.is_in_doubt.load(Relaxed) {
            return Err(Error::Lost);
        }
        let request = call.request;
        if let Some(lane) = self.lane_for_worker(session, call) {
            return self.around(&lane, &request, || self.call_worker(session, &lane, call));
        }
        let (_undisturbed, lane, seat);
        ((lane, seat), _undisturbed) =
            self.await_turn(|| Some((session.lane(0..limit::LANES)?, self.claim_seat(&request)?)))?;
        // SAFETY: signals are blocked.
        self.around(&lane, &request, || lane.make(call, |buffer| unsafe { self.enter(seat, buffer) }))
    }

    /// Anybody may copy a request from the board, and submit it later. So unless an authentic reply comes, this uses up
    /// the request's number by an entry. If even that gives none, the session makes no more calls.
    fn call_worker(&self, session: &Session, lane: &Lane<'_>, call: &mut Call<'_>) -> Result<Reply, Error> {
        let request = call.request;
        let enter = |buffer: &mut [u8]| {
            let (seat, _undisturbed) = self.await_turn(|| self.claim_seat(&request))?;
            // SAFETY: signals are blocked.
            unsafe { self.enter(seat, buffer) }
        };
        let passed = lane.make(call, |buffer| self.pass_to_worker(&session.habits, request.session, buffer));
        passed.or_else(|_| lane.repeat(call, enter)).map_err(|_| {
            session.is_in_doubt.store(true, Relaxed);
            Error::Lost
        })
    }

    /// Tries until `claim` gives something, with which signals stay blocked. They are open between the tries.
    fn await_turn<T>(&self, claim: impl Fn() -> Option<T>) -> Result<(T, Undisturbed), Error> {
        let mut tries = 0_u32;
        loop {
            let undisturbed = Undisturbed::new();
            if let Some(claimed) = claim() {
                return Ok((claimed, undisturbed));
            }
            drop(undisturbed);
            give_way(tries);
            tries = tries.saturating_add(1);
            self.board.check_life()?;
        }
    }

    fn claim_seat(&self, request: &Request) -> Option<Claimed<'_>> {
        self.seating.choices(request).find_map(|thread| self.claim(thread, request.session))
    }

    /// Takes a thread's seat for a session, if it is free.
    pub fn claim(&self, thread: usize, session: SessionId) -> Option<Claimed<'_>> {
        let seat =
            &self.board.seats.get(thread).filter(|_| (Seating::FIRST..self.seating.threads()).contains(&thread))?.0;
        seat.compare_exchange(0, session.0, Acquire, Relaxed).is_ok().then(|| Claimed { thread, seat })
    }

    /// Makes a call and rings its bell. If this process is killed in between, the service rings it.
    fn around(
        &self,
        lane: &Lane<'_>,
        request: &Request,
        make: impl FnOnce() -> Result<Reply, Error>,
    ) -> Result<Answered, Error> {
        let index = request.handle.index();
        let intent = &self.board.intents[request.session.slot()].0[lane.index];
        intent.store(u32::try_from(index + 1).unwrap_or(0), Relaxed);
        let made = bell::around(&self.board.bell(index), make);
        intent.store(0, Release);
        made.map(|(reply, rings)| Answered { reply, rings })
    }

    /// Enters with a buffer that holds a sealed request. It gives up the seat, which a waiter that is woken next may need.
    ///
    /// # Safety
    /// No signal's handler can run on the calling thread.
    pub unsafe fn enter(&self, seat: Claimed<'_>, buffer: &mut [u8]) -> Result<(), Error> {
        let tcs = self.site.tcs + seat.thread * slot::SIZE;
        let _controls = FloatControls::save();
        // SAFETY: the caller's promise, and the seat. The enclave is the service's, which this process has chosen to trust.
        entry::run([entry::CALL, buffer.as_mut_ptr() as usize, buffer.len()], |leaf, passed| unsafe {
            let Some(vdso) = &self.vdso else { return model::enter(self.site.base, tcs, passed).is_ok() };
            let visit = Seat::new(tcs);
            vdso.call(leaf as u32, passed, &visit).is_ok() && visit.run.into_inner().function == Leaf::EExit as u32
        })
    }
}

/// The turn to use one of the enclave's threads, which is given up when this is dropped.
pub struct Claimed<'a> {
    thread: usize,
    seat: &'a AtomicU32,
}

impl Drop for Claimed<'_> {
    fn drop(&mut self) {
        self.seat.store(0, Release);
    }
}

/// The program's rounding modes and exception masks, which the enclave resets. Dropping this restores them.
struct FloatControls {
    sse: u32,
    x87: u16,
}

impl FloatControls {
    fn save() -> Self {
        let mut saved = Self { sse: 0, x87: 0 };
        // SAFETY: each writes its field.
        unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut saved.sse, in(reg) &raw mut saved.x87, options(nostack))
        };
        saved
    }
}

impl Drop for FloatControls {
    fn drop(&mut self) {
        // SAFETY: these are the values that our caller had.
        unsafe {
            asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &raw const self.sse, in(reg) &raw const self.x87, options(nostack))
        };
    }
}
