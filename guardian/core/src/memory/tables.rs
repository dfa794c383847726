//! Linux's own tables: every entry is admitted before it is stored, and retracted after it is replaced.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_guardian_format::{PAGE, USER_END};

use super::entry::{ENTRIES, Entry, FIRST_LEVEL, Kind, LAST_LEVEL, span};
use super::frames::{Place, Role};
use crate::control::{FIRST_CLOAKED_ASID, VECTORS};
use crate::{Guardian, Machine, Refused};

/// The place of one entry in a table that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// Its own physical address.
    pub at: usize,
    pub root: usize,
    pub level: u8,
    /// The first address that it covers, cut to 39 bits.
    pub address: usize,
}

impl Slot {
    fn new(table: usize, Place { root, level, base }: Place, index: usize) -> Self {
        Self { at: table + index * size_of::<Entry>(), root, level, address: base + index * span(level) }
    }

    /// The place of the table that it may point to.
    fn below(self) -> Place {
        Place { root: self.root, level: self.level + 1, base: self.address }
    }

    /// The frames that a leaf here maps.
    fn frames(self, leaf: Entry) -> impl Iterator<Item = usize> + Clone {
        (leaf.frame()..leaf.frame() + span(self.level)).step_by(PAGE)
    }
}

impl<M: Machine> Guardian<M> {
    pub(crate) fn entry(&self, slot: Slot) -> Entry {
        Entry(self.machine.load(slot.at))
    }

    /// The slot at which the processor's walk for `address` ends.
    pub(crate) fn walk(&self, root: usize, address: usize) -> Slot {
        let (mut table, mut place) = (root, Place::root(root));
        loop {
            let slot = Slot::new(table, place, address / span(place.level) % ENTRIES);
            let entry = self.entry(slot);
            if entry.kind(slot.level) != Kind::Table {
                return slot;
            }
            (table, place) = (entry.frame(), slot.below());
        }
    }

    /// The slots of the valid leaves in a range.
    pub(crate) fn leaves(&self, root: usize, range: &Range<usize>) -> Vec<Slot> {
        let mut leaves = Vec::new();
        self.visit(root, Place::root(root), range, &mut |slot, kind| {
            leaves.extend((kind == Kind::Leaf).then_some(slot))
        });
        leaves
    }

    /// Shows `visitor` the valid entries that cover a range, in a table and below it.
    fn visit(&self, table: usize, place: Place, range: &Range<usize>, visitor: &mut impl FnMut(Slot, Kind)) {
        let [start, end] = [range.start, range.end].map(|address| address.saturating_sub(place.base));
        for index in start / span(place.level)..end.div_ceil(span(place.level)).min(ENTRIES) {
            let slot = Slot::new(table, place, index);
            match self.entry(slot).kind(slot.level) {
                Kind::Invalid => (),
                Kind::Leaf => visitor(slot, Kind::Leaf),
                Kind::Table => {
                    visitor(slot, Kind::Table);
                    self.visit(self.entry(slot).frame(), slot.below(), range, visitor);
                }
            }
        }
    }

    /// Changes the entry that Linux sees at `pointer`, unless it is not the one expected. Gives the old one.
    pub(crate) fn change_entry(&mut self, pointer: usize, new: Entry, only: Option<Entry>) -> Result<Entry, Refused> {
        let (at, _) = self.translate(pointer).filter(|_| pointer.is_multiple_of(size_of::<Entry>())).ok_or(Refused)?;
        let table = at - at % PAGE;
        let Some(Role::Table(place)) = self.frames.role(table) else { return Err(Refused) };
        let slot = Slot::new(table, place, at % PAGE / size_of::<Entry>());
        let old = self.entry(slot);
        if old == new || only.is_some_and(|only| only != old) { Ok(old) } else { self.set(slot, new) }
    }

    /// Replaces an entry with one that Linux has asked for, or that stands for one.
    pub(crate) fn set(&mut self, slot: Slot, new: Entry) -> Result<Entry, Refused> {
        let new = self.admit(slot, new)?;
        // Admitting may have changed this very entry, if it is in the linear map.
        let old = self.entry(slot);
        self.machine.store(slot.at, new.0);
        self.retract(slot, old);
        Ok(old)
    }

    /// Checks and counts what an entry reaches. Gives the form in which it may be stored.
    fn admit(&mut self, slot: Slot, entry: Entry) -> Result<Entry, Refused> {
        let kernel = self.is_kernel(slot.root);
        match entry.kind(slot.level) {
            Kind::Invalid => Ok(entry),
            _ if kernel && slot.address >= VECTORS % USER_END => Err(Refused),
            Kind::Table => self.adopt(entry.frame(), slot.below()).map(|()| entry),
            Kind::Leaf if self.cloaked.contains_key(&slot.root) => {
                (slot.level == LAST_LEVEL).then_some(entry.dormant()).ok_or(Refused)
            }
            Kind::Leaf => {
                // A protected process would find a global entry in the TLB, and must not be able to use one.
                let is_privileged = !entry.has(Entry::USER) && entry.has(Entry::USER_NEVER_EXECUTES);
                let confined = if kernel { is_privileged } else { entry.has(Entry::NOT_GLOBAL) };
                let exact = !entry.has(Entry::CONTIGUOUS) && entry.frame().is_multiple_of(span(slot.level));
                if !confined || !exact || slot.level == FIRST_LEVEL {
                    return Err(Refused);
                }
                slot.frames(entry).try_for_each(|frame| self.expose(frame, entry.is_writable()))?;
                slot.frames(entry).for_each(|frame| self.frames.count(frame, entry.is_writable(), 1));
                Ok(entry)
            }
        }
    }

    /// Makes a frame fit for anyone to see, or to write, if it can be.
    pub(crate) fn expose(&mut self, frame: usize, write: bool) -> Result<(), Refused> {
        match self.frames.role(frame) {
            Some(Role::Private) => self.evict(frame),
            Some(Role::Table(_)) if write => return Err(Refused),
            Some(Role::Table(_) | Role::Ordinary) => (),
            None if self.layout.devices.iter().any(|device| device.contains(&frame)) => (),
            None => return Err(Refused),
        }
        Ok(())
    }

    /// Undoes `admit` for an entry that no table in use holds any more.
    fn retract(&mut self, slot: Slot, old: Entry) {
        match old.kind(slot.level) {
            Kind::Invalid => (),
            Kind::Table => self.release(old.frame(), slot.below(), ENTRIES),
            Kind::Leaf if self.cloaked.contains_key(&slot.root) => self.lose_page(slot, old),
            Kind::Leaf => slot.frames(old).for_each(|frame| self.frames.count(frame, old.is_writable(), -1)),
        }
    }

    /// Makes a frame a table, along with those that it points to. A refusal leaves them all ordinary.
    fn adopt(&mut self, table: usize, place: Place) -> Result<(), Refused> {
        self.take(table, Role::Table(place))?;
        for index in 0..ENTRIES {
            let slot = Slot::new(table, place, index);
            let entry = self.entry(slot);
            match self.admit(slot, entry) {
                Ok(admitted) if admitted == entry => (),
                Ok(admitted) => self.machine.store(slot.at, admitted.0),
                Err(Refused) => {
                    self.release(table, place, index);
                    return Err(Refused);
                }
            }
        }
        Ok(())
    }

    /// Undoes `adopt`, which had admitted this many entries.
    fn release(&mut self, table: usize, place: Place, admitted: usize) {
        self.machine.forget_translations();
        for slot in (0..admitted).map(|index| Slot::new(table, place, index)) {
            self.retract(slot, self.entry(slot));
        }
        self.give_back(table);
    }

    /// Takes over the tables that Linux made while it was trusted.
    pub(crate) fn adopt_kernel(&mut self, root: usize) -> Result<(), Refused> {
        // `take` cannot make them read-only: nothing has been counted yet, and some are in the kernel's image too.
        let (all, mut tables) = (0..USER_END, BTreeSet::from([root]));
        self.visit(root, Place::root(root), &all, &mut |slot, kind| {
            if kind == Kind::Table {
                tables.insert(self.entry(slot).frame());
            }
        });
        for slot in self.leaves(root, &all) {
            if slot.level == LAST_LEVEL && tables.contains(&self.entry(slot).frame()) {
                self.machine.store(slot.at, self.entry(slot).with(Entry::READ_ONLY).0);
            }
        }
        self.adopt(root, Place::root(root))
    }

    pub(crate) fn new_root(&mut self, root: usize, cloaked: bool) -> Result<(), Refused> {
        self.adopt(root, Place::root(root))?;
        if cloaked {
            self.cloak(root).inspect_err(|Refused| self.release(root, Place::root(root), ENTRIES))
        } else {
            Ok(())
        }
    }

    /// Keeps Linux from loading a root ever again, and makes its pages dormant.
    pub(crate) fn cloak(&mut self, root: usize) -> Result<(), Refused> {
        if !self.is_user_root(root) || self.cloaked.contains_key(&root) || self.is_in_use(root) {
            return Err(Refused);
        }
        let mut taken: Vec<_> = self.cloaked.values().collect();
        taken.sort_unstable();
        let asid = (FIRST_CLOAKED_ASID..=u16::MAX).find(|asid| taken.binary_search(&asid).is_err()).ok_or(Refused)?;
        for slot in self.leaves(root, &(0..USER_END)) {
            self.set(slot, self.entry(slot).dormant())?;
        }
        self.cloaked.insert(root, asid);
        self.machine.forget_translations();
        Ok(())
    }

    pub(crate) fn free_root(&mut self, root: usize) -> Result<(), Refused> {
        if !self.is_user_root(root) || self.is_in_use(root) {
            return Err(Refused);
        }
        let _ = self.end_space(root);
        self.release(root, Place::root(root), ENTRIES);
        self.cloaked.remove(&root);
        Ok(())
    }

    /// Whether some core may be walking from this root, or will when its protected thread stops.
    pub(crate) fn is_in_use(&self, root: usize) -> bool {
        self.cores
            .iter()
            .any(|core| core.loaded == Some(root) || core.running.as_ref().is_some_and(|it| it.view.root == root))
    }
}
