//! The start of a protected process. The Guardian makes its first stack, and takes only the strings from Linux.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;

use cloister_abi::linux::auxvec::*;
use cloister_guardian_format::{Linker, PAGE, Rights, USER_END, envelope};
use rangemap::RangeMap;
use zerocopy::{FromBytes, IntoBytes};

use super::frame::MIN_ALTERNATE_STACK;
use super::objects::Objects;
use super::regions::{Backing, LOWEST, Region};
use super::signals::Signals;
use super::{Image, Space, Thread};
use crate::memory::Miss;
use crate::{Guardian, Machine, Refused};

/// How far the first stack can grow. Linux leaves twice as much free below it.
const STACK: usize = 64 << 20;
/// What nothing may use below it, so that an overflow faults.
const STACK_GUARD: usize = 1 << 20;
/// The most that the arguments and variables may take.
const MAX_STRINGS: usize = (2 << 20) + PAGE;
const PLATFORM: [u8; 16] = *b"aarch64\0\0\0\0\0\0\0\0\0";
/// Floating point and Advanced SIMD. No other feature is promised, so Linux cannot choose the code that a library runs.
const FEATURES: usize = 3;
const PROGRAM_HEADER_SIZE: usize = 56;
const TICKS_PER_SECOND: usize = 100;

/// What a program inherits through `execve`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Start {
    /// A buffer that holds the arguments, the variables and the name of the file, each with its NUL.
    strings: [usize; 2],
    arguments: usize,
    ignored_signals: usize,
    blocked_signals: usize,
    /// The real and effective user, and then group.
    ids: [usize; 4],
}

/// How far the making of the first thread has got.
pub enum Unborn {
    Loaded { top: usize },
    Stacking { sp: usize, unwritten: Vec<u8> },
}

impl<M: Machine> Guardian<M> {
    /// Opens an envelope, and cloaks the space in which Linux says that it has mapped the file.
    pub(crate) fn load(
        &mut self,
        root: usize,
        buffer: (usize, usize),
        anchor: usize,
        top: usize,
    ) -> Result<(), Refused> {
        if !self.cores.iter().all(|core| core.is_sealed) {
            return Err(self.decline("a core has not been sealed"));
        }
        if !self.has_room(3 * envelope::MAX_SIZE) {
            return Err(self.decline("the Guardian is out of memory"));
        }
        let envelope = self.read_kernel(buffer, envelope::MAX_SIZE)?;
        let opened = envelope::open(&envelope, &self.keys.guardian, &self.keys.signer);
        let (manifest, cipher) = opened.map_err(|fault| self.decline(fault))?;
        let image = Image { bias: anchor.wrapping_sub(manifest.anchor), manifest, cipher };
        let regions = first_regions(&image, top).ok_or_else(|| self.decline("Linux loaded it at an unfit address"))?;
        self.cloak(root)?;
        let space = Space {
            image: Rc::new(image),
            regions,
            absent: BTreeMap::new(),
            frozen: Vec::new(),
            heap: None,
            threads: BTreeMap::new(),
            unborn: Some(Unborn::Loaded { top }),
            library: None,
            objects: Objects::default(),
        };
        self.spaces.insert(root, space);
        Ok(())
    }

    fn decline(&mut self, reason: impl core::fmt::Display) -> Refused {
        self.machine.report(format_args!("did not start a program: {reason}"));
        Refused
    }

    /// Makes the first thread, given the kernel's address of a [`Start`]. After a page is found absent, it goes on from there.
    pub(crate) fn begin(&mut self, root: usize, start: usize) -> Result<usize, Miss> {
        let start: Start = self.kernel_value(start)?;
        let image = self.space(root)?.image.clone();
        let (sp, mut stack) = match self.space(root)?.unborn.take().ok_or(Refused)? {
            Unborn::Loaded { top } => self.make_stack(&image, top, &start).map(|stack| (top - stack.len(), stack))?,
            Unborn::Stacking { sp, unwritten } => (sp, unwritten),
        };
        while !stack.is_empty() {
            let rest = stack.len().saturating_sub(PAGE);
            if let Err(miss) = self.write_user(root, sp + rest, &stack[rest..]) {
                self.space(root)?.unborn = Some(Unborn::Stacking { sp, unwritten: stack });
                return Err(miss);
            }
            stack.truncate(rest);
        }

        let name = self.next_serial();
        let signals = Signals::inherited(start.ignored_signals, start.blocked_signals);
        let mut thread = Box::new(Thread { root, name, signals, ..Thread::default() });
        let manifest = &image.manifest;
        thread.registers.pc = image.at(manifest.linker.as_ref().map_or(manifest.entry, |linker| linker.entry));
        thread.registers.sp = sp;
        self.space(root)?.threads.insert(name, thread);
        Ok(name)
    }

    fn make_stack(&mut self, image: &Image, top: usize, start: &Start) -> Result<Vec<u8>, Refused> {
        let [address, size] = start.strings;
        // Each byte may be a string, with a pointer.
        if size > MAX_STRINGS || !self.has_room(20 * size) {
            return Err(self.decline("its arguments and variables are too long"));
        }
        let strings = self.read_kernel((address, size), MAX_STRINGS)?;
        let mut random = [0; 16];
        self.fill_with_random(&mut random);
        first_stack(image, top, &strings, start, random).ok_or(Refused)
    }
}

impl Image {
    /// Where one of the manifest's addresses is in the process.
    pub(super) fn at(&self, address: usize) -> usize {
        address.wrapping_add(self.bias)
    }
}

fn first_regions(image: &Image, top: usize) -> Option<RangeMap<usize, Region>> {
    let mut regions = RangeMap::new();
    let mut add = |start: usize, end: usize, region| {
        let fit = LOWEST <= start && start < end && end <= USER_END && (start | end).is_multiple_of(PAGE);
        (fit && !regions.overlaps(&(start..end))).then(|| regions.insert(start..end, region))
    };
    add(top.checked_sub(STACK + STACK_GUARD)?, top - STACK, Region::new(Rights::from_prot(0), Backing::Zeros))?;
    add(top - STACK, top, Region::new(Rights::WRITE, Backing::Zeros))?;
    for segment in &image.manifest.segments {
        let start = image.at(segment.range.start);
        let backing = segment.page.map_or(Backing::Zeros, |page| Backing::adapted(page, start));
        add(start, image.at(segment.range.end), Region::new(segment.rights, backing))?;
    }
    (image.manifest.relocatable || image.bias == 0).then_some(regions)
}

/// The bytes from the stack pointer up to `top`.
fn first_stack(image: &Image, top: usize, strings: &[u8], start: &Start, random: [u8; 16]) -> Option<Vec<u8>> {
    // At least one NUL follows the strings, whatever Linux gave.
    let strings_at = top - (strings.len() + 1).next_multiple_of(16);
    let (platform_at, random_at) = (strings_at - PLATFORM.len(), strings_at - PLATFORM.len() - random.len());
    let each = strings.split_inclusive(|&byte| byte == 0);
    let mut words = Vec::with_capacity(each.clone().count() + 64);
    words.push(start.arguments);
    words.extend(each.scan(strings_at, |next, string| Some(core::mem::replace(next, *next + string.len()))));
    let file_name = words.pop()?;
    words.insert(start.arguments.checked_add(1).filter(|&end| end <= words.len())?, 0);
    words.push(0);

    let (manifest, [user, effective_user, group, effective_group]) = (&image.manifest, start.ids);
    let vector = [
        (AT_PHDR, image.at(manifest.headers)),
        (AT_PHENT, PROGRAM_HEADER_SIZE),
        (AT_PHNUM, manifest.header_count),
        (AT_ENTRY, image.at(manifest.entry)),
        (AT_BASE, manifest.linker.as_ref().map_or(0, |Linker { range, .. }| image.at(range.start))),
        (AT_PAGESZ, PAGE),
        (AT_CLKTCK, TICKS_PER_SECOND),
        (AT_MINSIGSTKSZ, MIN_ALTERNATE_STACK),
        (AT_HWCAP, FEATURES),
        (AT_PLATFORM, platform_at),
        (AT_RANDOM, random_at),
        (AT_EXECFN, file_name),
        (AT_UID, user),
        (AT_EUID, effective_user),
        (AT_GID, group),
        (AT_EGID, effective_group),
        // The variables are Linux's, so the C library must not obey those such as LD_PRELOAD.
        (AT_SECURE, 1),
        (AT_NULL, 0),
    ];
    words.extend(vector.into_iter().flat_map(|(key, value)| [key as usize, value]));
    words.resize(words.len().next_multiple_of(2), 0);
    let padding = &[0; 16][..top - strings_at - strings.len()];
    Some([words.as_bytes(), &random, &PLATFORM, strings, padding].concat())
}
