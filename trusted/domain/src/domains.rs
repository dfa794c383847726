//! All of an arena's slots and threads.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_domain_abi::{GUARD_SIZE, SLOT_SIZE};
use cloister_hostcall::system::{Account, Usage};
use cloister_platform::sync::{Mutex, Once};
use cloister_platform::{Code, CodeError, Founder, ThreadBody, ThreadId};

use crate::Arena;
use crate::cpu::DomainCpu;
use crate::crew::Member;
use crate::region::Verified;
use crate::slot::Slot;
use crate::table::Table;
use crate::window::Window;

/// From one slot to the next. Neighbours share the guard between them.
const STRIDE: usize = SLOT_SIZE + GUARD_SIZE;
/// How many vacant slots may have leftovers.
const MOST_WARM: usize = 16;

/// The slots that have no tenant.
struct Vacancies {
    /// Those with leftovers, the latest last.
    warm: Vec<Table>,
    /// The bases of those with nothing in them.
    bare: Vec<usize>,
    /// How many slots have ever been used.
    used: usize,
}

/// A platform's domains.
pub struct Domains {
    pub(crate) arena: &'static dyn Arena,
    vacancies: Mutex<Vacancies>,
    members: Mutex<BTreeMap<u32, Arc<Member>>>,
}

impl Domains {
    /// No slot is in use, and the arena is asked nothing until one is.
    pub const fn new(arena: &'static dyn Arena) -> Self {
        let vacancies = Mutex::new(Vacancies { warm: Vec::new(), bare: Vec::new(), used: 0 });
        Self { arena, vacancies, members: Mutex::new(BTreeMap::new()) }
    }

    /// Does what [`Platform::verify`](cloister_platform::Platform::verify) does.
    pub fn verify(&self, bytes: &[u8]) -> Result<Arc<dyn Code>, CodeError> {
        if bytes.is_empty() || !bytes.len().is_multiple_of(PAGE_SIZE) {
            return Err(CodeError::Failed(Errno::EINVAL));
        }
        cloister_verifier::verify(bytes).map_err(CodeError::Refused)?;
        let object = self.arena.new_object().map_err(CodeError::Failed)?;
        object.resize(bytes.len() as u64).and_then(|()| object.write(0, bytes)).map_err(CodeError::Failed)?;
        Ok(Arc::new(Verified { object, length: bytes.len() }))
    }

    /// Starts a thread in an empty slot. The caller need not be in the arena.
    pub fn spawn(&'static self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        let slot = self.new_slot()?;
        self.start(slot.clone(), thread, founder(slot))
    }

    /// Use of the machine, if the account's thread is in a slot.
    pub fn usage(&self, account: Account) -> Option<Usage> {
        let (Account::Thread(thread) | Account::Space(thread)) = account;
        let member = self.members.lock().get(&thread.0)?.clone();
        Some(if account == Account::Thread(thread) { member.usage() } else { member.slot.usage() })
    }

    /// Whether a slot is free at present.
    pub fn has_room(&self) -> bool {
        let mut vacancies = self.vacancies.lock();
        !vacancies.warm.is_empty() || self.bare_base(&mut vacancies).map(|base| vacancies.bare.push(base)).is_ok()
    }

    pub(crate) fn new_slot(&'static self) -> Result<Arc<Slot>, Errno> {
        let mut vacancies = self.vacancies.lock();
        let table = match vacancies.warm.pop() {
            Some(table) => table,
            None => {
                self.bare_base(&mut vacancies).map(|base| Table::new(Window { space: self.arena.space(base), base }))?
            }
        };
        Ok(Slot::new(self, table))
    }

    fn bare_base(&self, vacancies: &mut Vacancies) -> Result<usize, Errno> {
        if let Some(base) = vacancies.bare.pop() {
            return Ok(base);
        }
        let range = self.arena.range();
        let base = range.start.next_multiple_of(SLOT_SIZE) + GUARD_SIZE + vacancies.used * STRIDE;
        if base + STRIDE > range.end {
            self.arena.note_full(vacancies.used);
            return Err(Errno::EAGAIN);
        }
        vacancies.used += 1;
        Ok(base)
    }

    /// Ends a slot's tenancy. Only a slot that has had nothing mapped may be released from outside the arena.
    pub(crate) fn release(&self, slot: &Slot) {
        let Some(mut table) = slot.table.lock().take() else { return };
        slot.is_closed.store(true, SeqCst);
        let keeps = self.vacancies.lock().warm.len() < MOST_WARM;
        // A slot that cannot be emptied is never used again.
        let is_ready = !table.is_occupied() && (keeps || table.leftovers.is_empty());
        if is_ready || table.vacate(keeps).is_ok() {
            let mut vacancies = self.vacancies.lock();
            if table.leftovers.is_empty() { vacancies.bare.push(table.window.base) } else { vacancies.warm.push(table) }
        }
    }

    pub(crate) fn start(&'static self, slot: Arc<Slot>, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        let member = self.join(slot, thread);
        // The kernel may drop the processor before it has done with the memory, so the thread leaves only after its body.
        let life: ThreadBody = Box::new(move |raw| {
            body(Box::new(DomainCpu::new(raw, member)));
            self.leave(thread);
        });
        self.arena.start(thread, life).inspect_err(|_| self.leave(thread))
    }

    /// Makes a thread a member of a slot, and of no other. It brings along what it has used.
    pub(crate) fn join(&self, slot: Arc<Slot>, thread: ThreadId) -> Arc<Member> {
        let member = Arc::new(Member { slot, thread, running: Mutex::new(()), used_before: Once::new() });
        member.slot.crew.lock().members.push(member.clone());
        let former = self.members.lock().insert(thread.0, member.clone());
        if let Some(former) = former {
            former.used_before.get().map(|&before| member.used_before.call_once(|| before));
            self.dismiss(&former, Usage::default);
        }
        member
    }

    fn leave(&self, thread: ThreadId) {
        let former = self.members.lock().remove(&thread.0);
        former.inspect(|former| self.dismiss(former, || former.usage()));
    }

    /// Takes a member out of its slot, whose account keeps what `used` gives.
    fn dismiss(&self, member: &Arc<Member>, used: impl FnOnce() -> Usage) {
        let mut crew = member.slot.crew.lock();
        crew.members.retain(|other| !Arc::ptr_eq(other, member));
        if crew.members.is_empty() {
            drop(crew);
            self.release(&member.slot);
        } else {
            crew.used = crew.used.plus(used());
        }
    }
}
