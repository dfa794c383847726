//! A slot, as the kernel sees it.

use alloc::sync::{Arc, Weak};
use core::any::Any;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use cloister_abi::Errno;
use cloister_domain_abi::GUEST;
use cloister_platform::sync::Mutex;
use cloister_platform::{AddressSpace, Advice, Backing, Fault, Founder, Protection, SpaceKind, ThreadBody, ThreadId};

use crate::crew::Crew;
use crate::region::{RUNNABLE, Region, Sharing, Source, Verified, is_covered};
use crate::table::Table;
use crate::window::{Window, check_pages};
use crate::{Arena, Domains};

/// One tenancy of a slot. It ends when its last thread leaves, and can then reach the slot no more.
pub struct Slot {
    this: Weak<Self>,
    pub domains: &'static Domains,
    pub window: Window,
    pub table: Mutex<Option<Table>>,
    pub crew: Mutex<Crew>,
    /// While it is set, a thread must take the table's lock before it runs guest code or copies.
    pub is_closed: AtomicBool,
    /// How often code has come or gone. That happens only while no thread runs.
    pub code_changes: AtomicU64,
}

impl Slot {
    pub fn new(domains: &'static Domains, table: Table) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            domains,
            window: table.window,
            table: Mutex::new(Some(table)),
            crew: Mutex::default(),
            is_closed: AtomicBool::new(true),
            code_changes: AtomicU64::new(0),
        })
    }

    pub fn arena(&self) -> &'static dyn Arena {
        self.domains.arena
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Table) -> Result<T, Errno>) -> Result<T, Errno> {
        change(self.table.lock().as_mut().ok_or(Errno::ESRCH)?)
    }

    /// Lets threads run.
    #[cold]
    pub fn open(&self) -> Result<(), Errno> {
        self.edit(|table| table.open().map(|()| self.is_closed.store(false, SeqCst)))
    }

    /// Stops the threads, and has each check its context again before it goes on.
    fn halt_for_code(&self) {
        self.halt();
        self.code_changes.fetch_add(1, SeqCst);
    }

    /// Has `change` do something to pages that it must not find executable.
    fn edit_data(
        &self,
        range: &Range<usize>,
        change: impl FnOnce(&mut Table) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        check_pages(range)?;
        self.edit(|table| {
            if table.has_code(range) {
                self.halt_for_code();
                table.retire_code(range)?;
            }
            change(table)
        })
    }

    /// The window, once it shows nothing but the tenant's own in these bytes.
    #[inline]
    fn window_on(&self, start: usize, length: usize) -> Result<Window, Fault> {
        if self.is_closed.load(SeqCst) {
            let bytes = start..start.saturating_add(length);
            let clear =
                |table: &mut Table| if table.leftovers.overlaps(&bytes) { table.clear_leftovers() } else { Ok(()) };
            self.edit(clear).map_err(|_| Fault)?;
        }
        Ok(self.window)
    }

    fn source_for(
        &self,
        range: &Range<usize>,
        protection: Protection,
        backing: Backing<'_>,
    ) -> Result<Option<Source>, Errno> {
        let sharing = |shared| if shared { Sharing::Shared } else { Sharing::Private };
        let (object, offset, sharing) = match backing {
            Backing::Code(code) => {
                let code = (&**code as &dyn Any).downcast_ref::<Verified>().ok_or(Errno::EINVAL)?;
                if code.length != range.len() || protection | Protection::READ != RUNNABLE {
                    return Err(Errno::EACCES);
                }
                (code.object.clone(), 0, Sharing::Code)
            }
            _ if !(Protection::READ | Protection::WRITE).contains(protection) => return Err(Errno::EACCES),
            Backing::Zero => return Ok(None),
            Backing::Object { object, offset, shared } => (object.clone(), offset, sharing(shared)),
            Backing::HostFile { handle, offset, shared } => (self.arena().keep_file(handle)?, offset, sharing(shared)),
        };
        Ok(Some(Source { object, shift: offset.wrapping_sub(range.start as u64), sharing, is_program: false }))
    }
}

impl AddressSpace for Slot {
    fn kind(&self) -> SpaceKind {
        SpaceKind::Domain
    }

    fn bounds(&self) -> Range<usize> {
        GUEST
    }

    fn maps_host_files(&self) -> bool {
        self.window.space.maps_host_files()
    }

    fn has_gate(&self) -> bool {
        false
    }

    fn map(
        &self,
        range: Range<usize>,
        protection: Protection,
        backing: Backing<'_>,
        reserve: bool,
    ) -> Result<(), Errno> {
        let source = self.source_for(&range, protection, backing)?;
        self.edit_data(&range, |table| {
            let source = source.map(|source| Source { is_program: table.opening.is_none(), ..source });
            if protection.contains(Protection::EXECUTE) {
                // A thread may have been let in at any offset of what is here now, since that would only fault.
                self.halt_for_code();
                return table.map(range.clone(), Region::new(source, RUNNABLE, false));
            }
            table.map(range.clone(), Region::new(source, protection, reserve))
        })
    }

    fn unmap(&self, range: Range<usize>) -> Result<(), Errno> {
        if range != GUEST || self.crew.lock().members.len() > 1 {
            return self.edit_data(&range, |table| table.unmap(range.clone()));
        }
        // Another program is coming, and no other thread can write to what this one leaves behind.
        self.edit(|table| {
            self.halt_for_code();
            if table.is_occupied() { table.vacate(true) } else { Ok(()) }
        })
    }

    fn protect(&self, range: Range<usize>, protection: Protection) -> Result<(), Errno> {
        if (Protection::READ | Protection::WRITE).contains(protection) {
            return self.edit_data(&range, |table| table.protect(range.clone(), protection));
        }
        check_pages(&range)?;
        self.edit(|table| {
            (RUNNABLE.contains(protection) && table.is_all_code(&range)).then_some(()).ok_or(Errno::EACCES)
        })
    }

    fn remap(&self, from: Range<usize>, to: Range<usize>) -> Result<(), Errno> {
        check_pages(&to)?;
        self.edit(|table| {
            if table.has_code(&to) {
                return Err(Errno::EACCES);
            }
            table.remap(from, to)
        })
    }

    fn advise(&self, range: Range<usize>, advice: Advice) -> Result<(), Errno> {
        check_pages(&range)?;
        self.edit(|table| table.advise(range, advice))
    }

    fn residency(&self, start: usize, pages: &mut [u8]) -> Result<(), Errno> {
        let range = start..start.saturating_add(pages.len().saturating_mul(cloister_abi::PAGE_SIZE));
        self.edit(|table| {
            if is_covered(&table.regions, &range) { self.window.residency(start, pages) } else { Err(Errno::ENOMEM) }
        })
    }

    fn copy_in(&self, address: usize, buffer: &mut [u8]) -> usize {
        self.window_on(address, buffer.len()).map_or(0, |window| window.copy_in(address, buffer))
    }

    fn copy_out(&self, address: usize, bytes: &[u8]) -> usize {
        self.window_on(address, bytes.len()).map_or(0, |window| window.copy_out(address, bytes))
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        self.window_on(address, size_of::<u32>())?.load(address)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        self.window_on(address, size_of::<u32>())?.compare_exchange(address, expected, new)
    }

    fn spawn(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        self.domains.start(self.edit(|_| self.this.upgrade().ok_or(Errno::ESRCH))?, thread, body)
    }

    fn fork(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        let child = self.domains.new_slot()?;
        let copy = |parent: &mut Table| {
            self.halt();
            child.edit(|table| table.inherit(parent, self.arena()))
        };
        self.edit(copy).inspect_err(|_| self.domains.release(&child))?;
        self.domains.start(child.clone(), thread, founder(child))
    }
}
