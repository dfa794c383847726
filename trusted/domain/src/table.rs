//! A slot's mappings, and the rules for changing them.
//!
//! If a page is executable, the table has a piece there. A piece stops being executable, in one step, before anything else
//! is done to its pages, so that stays true when a later step fails.

use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_platform::{Advice, Protection};

use crate::region::{Region, Regions, Sharing, Source, is_covered, parts};
use crate::window::{Window, check_pages};

pub struct Table {
    pub window: Window,
    pub regions: Regions,
    /// Mappings that the last program left behind, with nothing in them but their backing or zeros. None overlaps a region.
    pub leftovers: Regions,
    /// The regions as they were when the program started to run, if it has.
    pub opening: Option<Regions>,
    /// Whether the arena may know something of these mappings that the regions do not tell. Then none is left behind.
    pub is_spoilt: bool,
}

impl Table {
    pub fn new(window: Window) -> Self {
        Self { window, regions: Regions::new(), leftovers: Regions::new(), opening: None, is_spoilt: false }
    }

    /// Takes the result of a change to the arena. One that failed may have been made in part.
    pub fn note(&mut self, result: Result<(), Errno>) -> Result<(), Errno> {
        self.is_spoilt |= result.is_err();
        result
    }

    fn pieces<'a>(&'a self, range: &'a Range<usize>) -> impl Iterator<Item = (&'a Range<usize>, &'a Region)> {
        self.regions.overlapping(range).filter(|(_, region)| region.sharing() == Sharing::Code)
    }

    pub fn has_code(&self, range: &Range<usize>) -> bool {
        self.pieces(range).next().is_some()
    }

    pub fn is_all_code(&self, range: &Range<usize>) -> bool {
        is_covered(&self.regions, range) && parts(&self.regions, range).all(|(_, part)| part.sharing() == Sharing::Code)
    }

    /// Turns the pieces in `range` into data, unless it would cut one. No thread may be running.
    pub fn retire_code(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        let pieces: Vec<_> = self.pieces(range).map(|(pages, piece)| (pages.clone(), piece.clone())).collect();
        if pieces.iter().any(|(pages, _)| pages.start < range.start || range.end < pages.end) {
            return Err(Errno::EACCES);
        }
        for (pages, piece) in pieces {
            self.note(self.window.protect(&pages, Protection::READ))?;
            let source = piece.source.map(|source| Source { sharing: Sharing::Private, ..source });
            self.regions.insert(pages, Region::new(source, Protection::READ, piece.is_reserved));
        }
        Ok(())
    }

    /// Like the three below, it takes a range that holds no piece.
    pub fn map(&mut self, range: Range<usize>, region: Region) -> Result<(), Errno> {
        if !self.take_over(&range, &region) {
            self.note(self.window.map(&range, &region))?;
        }
        self.leftovers.remove(range.clone());
        self.regions.insert(range, region);
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<usize>) -> Result<(), Errno> {
        self.note(self.window.unmap(&range))?;
        self.leftovers.remove(range.clone());
        self.regions.remove(range);
        Ok(())
    }

    pub fn protect(&mut self, range: Range<usize>, protection: Protection) -> Result<(), Errno> {
        if !is_covered(&self.regions, &range) {
            return Err(Errno::ENOMEM);
        }
        let result = self.note(self.window.protect(&range, protection));
        let changed = |region: &Region| {
            let new = region.with_protection(protection);
            // After a failure, some of it may be writable all the same.
            if result.is_ok() { new } else { Region { protection: region.protection, ..new } }
        };
        let changes: Vec<_> = parts(&self.regions, &range).map(|(part, region)| (part, changed(region))).collect();
        self.regions.extend(changes);
        result
    }

    pub fn remap(&mut self, from: Range<usize>, to: Range<usize>) -> Result<(), Errno> {
        // An empty range stands for the shared page at its start.
        let origin = from.start..from.end.max(from.start.saturating_add(PAGE_SIZE));
        check_pages(&origin)?;
        let last = self.regions.get(&(origin.end - 1)).filter(|_| is_covered(&self.regions, &origin));
        let last = last.ok_or(Errno::EFAULT)?.clone();
        if self.has_code(&origin) {
            return Err(Errno::EACCES);
        }
        let is_apart = from.start == to.start || to.end <= origin.start || origin.end <= to.start;
        if to.len() < from.len() || !is_apart || (from.is_empty() && last.sharing() != Sharing::Shared) {
            return Err(Errno::EINVAL);
        }
        self.clear_leftovers()?;
        self.note(self.window.remap(&from, &to))?;

        let moved = |offset| offset - from.start + to.start;
        let old: Vec<_> = parts(&self.regions, &from).map(|(part, region)| (part, region.clone())).collect();
        old.iter().for_each(|(part, _)| self.regions.remove(part.clone()));
        let new = old.into_iter().map(|(part, region)| (moved(part.start)..moved(part.end), region));
        let new = [(to.clone(), last)].into_iter().chain(new);
        self.regions.extend(new.map(|(part, region)| (part, region.moved(from.start, to.start))));
        Ok(())
    }

    /// Pieces take no advice. They hold no changes and no secrets, and it could split one into several of the arena's mappings.
    pub fn advise(&mut self, range: Range<usize>, advice: Advice) -> Result<(), Errno> {
        if !is_covered(&self.regions, &range) {
            return Err(Errno::ENOMEM);
        }
        match advice {
            Advice::Populate(_) => return self.window.advise(&range, advice),
            Advice::Lock(_) | Advice::Huge(_) => self.is_spoilt = true,
            Advice::Discard => {}
        }
        let mut data = parts(&self.regions, &range).filter(|(_, region)| region.sharing() != Sharing::Code);
        data.try_for_each(|(part, _)| self.window.advise(&part, advice))
    }
}
