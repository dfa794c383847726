//! The contents of protected pages, as they pass between plaintext and ciphertext.
//!
//! Linux's entries in a cloaked tree are stored dormant. The Guardian wakes one when the process needs it, having
//! checked that its frame holds the [`Version`] that the process expects there. Whenever an entry stops being valid, the
//! space notes the version that it held. So Linux may swap, migrate, share and copy as it likes, and is checked later.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::OnceCell;
use core::ops::Range;

use cloister_guardian_format::{PAGE, Tag};

use super::entry::Entry;
use super::frames::Role;
use super::tables::Slot;
use crate::process::Image;
use crate::{Guardian, Machine, Refused};

/// Names the contents of a page. Those never change, so encrypting them again gives the same ciphertext.
#[derive(Clone)]
pub enum Version {
    Zeros,
    /// A page of an adapted file, by its index. Its ciphertext is the file's.
    Adapted(Rc<Image>, usize),
    /// What a process wrote.
    Written(Rc<Written>),
}

pub struct Written {
    nonce: usize,
    /// Known once it has been encrypted.
    tag: OnceCell<Tag>,
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Zeros, Self::Zeros) => true,
            (Self::Adapted(a, first), Self::Adapted(b, second)) => a.cipher == b.cipher && first == second,
            (Self::Written(a), Self::Written(b)) => a.nonce == b.nonce,
            (Self::Zeros | Self::Adapted(..) | Self::Written(_), _) => false,
        }
    }
}

/// A frame that holds plaintext.
pub struct Private {
    /// There is none while it can be written, and then it has exactly one user.
    version: Option<Version>,
    /// The valid entries that map it.
    users: Vec<Slot>,
    /// Whether the instruction caches may hold some of it.
    has_run: bool,
}

impl Private {
    fn new(version: Option<Version>) -> Self {
        Self { version, users: Vec::with_capacity(1), has_run: false }
    }

    /// Whether its contents are zeros, or of use to nobody.
    fn is_disposable(&self) -> bool {
        match &self.version {
            Some(Version::Zeros) => self.users.is_empty(),
            Some(Version::Written(written)) => self.users.is_empty() && Rc::strong_count(written) == 1,
            Some(Version::Adapted(..)) | None => false,
        }
    }
}

/// Why a frame cannot be given to a process.
pub enum Unfit {
    /// Something else maps it, or it is no frame for a process.
    Busy,
    /// It does not hold what the process left there.
    Forged,
}

impl From<Refused> for Unfit {
    fn from(Refused: Refused) -> Self {
        Self::Busy
    }
}

impl<M: Machine> Guardian<M> {
    /// Makes `entry` valid, over the plaintext of `expected`. With no version, the frame's contents are taken as input.
    pub(crate) fn wake_private(&mut self, slot: Slot, entry: Entry, expected: Option<Version>) -> Result<(), Unfit> {
        let frame = entry.frame();
        if expected.is_none() || self.private.get(&frame).is_none_or(|private| private.version != expected) {
            self.take(frame, Role::Private)?;
            if expected.as_ref().is_some_and(|version| !self.decrypt(frame, version)) {
                self.give_back(frame);
                return Err(Unfit::Forged);
            }
            self.private.insert(frame, Private::new(expected));
        }
        if entry.is_writable() {
            self.dismiss_users(frame);
        }
        let private = self.private.get_mut(&frame).ok_or(Refused)?;
        private.version.take_if(|_| entry.is_writable());
        private.users.push(slot);
        if !entry.has(Entry::USER_NEVER_EXECUTES) {
            private.has_run = true;
            self.machine.forget_instructions(frame);
        }
        self.machine.store(slot.at, entry.0);
        Ok(())
    }

    /// Makes `entry` valid, over a frame that Linux can see.
    pub(crate) fn wake_public(&mut self, slot: Slot, entry: Entry) -> Result<(), Unfit> {
        self.frames.role(entry.frame()).ok_or(Unfit::Busy)?;
        self.expose(entry.frame(), entry.is_writable())?;
        self.frames.count(entry.frame(), entry.is_writable(), 1);
        self.machine.store(slot.at, entry.0);
        Ok(())
    }

    /// Notes that a cloaked tree has lost a valid entry.
    pub(crate) fn lose_page(&mut self, slot: Slot, old: Entry) {
        // From here on the process cannot change the contents.
        self.machine.forget_translation(slot.address);
        let nonce = self.next_serial();
        let Some(private) = self.private.get_mut(&old.frame()) else {
            return self.frames.count(old.frame(), old.is_writable(), -1);
        };
        private.users.retain(|user| *user != slot);
        let written = || Version::Written(Rc::new(Written { nonce, tag: OnceCell::new() }));
        let version = private.version.get_or_insert_with(written).clone();
        if let Some(space) = self.spaces.get_mut(&slot.root) {
            space.absent.insert(slot.address, version);
        }
    }

    /// Makes a valid entry of a cloaked tree dormant, and gives its frame.
    fn put_to_sleep(&mut self, slot: Slot) -> usize {
        let old = self.entry(slot);
        self.machine.store(slot.at, old.dormant().0);
        self.lose_page(slot, old);
        old.frame()
    }

    /// Makes a range dormant, so that the space has a note of every private page in it. Gives the frames.
    pub(crate) fn put_range_to_sleep(&mut self, root: usize, range: &Range<usize>) -> Vec<usize> {
        self.leaves(root, range).into_iter().map(|slot| self.put_to_sleep(slot)).collect()
    }

    fn dismiss_users(&mut self, frame: usize) {
        while let Some(&slot) = self.private.get(&frame).and_then(|private| private.users.last()) {
            self.put_to_sleep(slot);
        }
    }

    /// Throws away the contents of a range. Frames that nobody else needs go back wiped, with no encryption.
    pub(crate) fn discard(&mut self, root: usize, range: &Range<usize>) {
        let forget = |this: &mut Self, range| {
            this.spaces.get_mut(&root).map(|space| space.absent.extract_if(range, |_, _| true).for_each(drop))
        };
        forget(self, range.clone());
        // One at a time, since this must work when the heap is nearly full.
        for slot in self.leaves(root, range) {
            let frame = self.put_to_sleep(slot);
            forget(self, slot.address..slot.address + PAGE);
            self.wipe_if_unused(frame);
        }
    }

    pub(crate) fn wipe_if_unused(&mut self, frame: usize) {
        if self.private.get(&frame).is_some_and(Private::is_disposable) {
            self.evict(frame);
        }
    }

    /// Gives a private frame back to Linux, as ciphertext.
    pub(crate) fn evict(&mut self, frame: usize) {
        self.dismiss_users(frame);
        let mut page = [0; PAGE];
        let Some(private) = self.private.remove(&frame) else { return };
        let has_run = private.has_run;
        match Some(private).filter(|private| !private.is_disposable()).and_then(|private| private.version) {
            Some(Version::Adapted(image, index)) => {
                self.machine.read(frame, &mut page);
                image.cipher.seal(index, &mut page);
                self.counts.encrypted += 1;
            }
            Some(Version::Written(written)) => {
                self.machine.read(frame, &mut page);
                let _ = written.tag.set(self.keys.pages.seal(written.nonce, &mut page));
                self.counts.encrypted += 1;
            }
            Some(Version::Zeros) | None => self.counts.wiped += 1,
        }
        self.machine.write(frame, &page);
        if has_run {
            self.machine.forget_instructions(frame);
        }
        self.give_back(frame);
    }

    /// Turns a frame that has been taken into the plaintext of `version`, if it holds the ciphertext.
    fn decrypt(&mut self, frame: usize, version: &Version) -> bool {
        let mut page = [0; PAGE];
        let sealed = match version {
            Version::Zeros => None,
            Version::Adapted(image, index) => Some((&image.cipher, *index, image.manifest.tags.get(*index))),
            Version::Written(written) => Some((&self.keys.pages, written.nonce, written.tag.get())),
        };
        if let Some((cipher, nonce, tag)) = sealed {
            self.machine.read(frame, &mut page);
            if !tag.is_some_and(|tag| cipher.open(nonce, &mut page, tag)) {
                return false;
            }
            self.counts.decrypted += 1;
        }
        self.machine.write(frame, &page);
        true
    }

    /// Copies a private frame for migration or copy-on-write. The copy is private too, so nothing is encrypted.
    pub(crate) fn copy_page(&mut self, to: usize, from: usize) -> Result<(), Refused> {
        if self.private.get(&from).filter(|_| to != from && self.has_room(0)).ok_or(Refused)?.version.is_none() {
            self.dismiss_users(from);
        }
        let version = self.private.get(&from).and_then(|private| private.version.clone());
        // A page that moves to and fro finds its old frame as it left it.
        if self.private.get(&to).is_some_and(|private| private.version == version) {
            self.counts.copied += 1;
            return Ok(());
        }
        self.take(to, Role::Private)?;
        let mut page = [0; PAGE];
        self.machine.read(from, &mut page);
        self.machine.write(to, &page);
        self.private.insert(to, Private::new(version));
        self.counts.copied += 1;
        Ok(())
    }
}
