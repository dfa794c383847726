//! Random calls and instructions in several processes, against a model in which pages are simply shared.

use core::ops::Range;
use std::collections::BTreeMap;
use std::println;

use fastrand::Rng;

use super::prelude::*;
use super::process::Signal;
use crate::frame::{page_down, page_up, pages_in};

const PAGES: usize = 40;
const OBJECT_PAGES: usize = 20;

#[derive(Clone)]
struct Page {
    protection: Protection,
    /// An object's index, an offset, and whether it is shared.
    source: Option<(usize, usize, bool)>,
    private: Option<Vec<u8>>,
}

struct File {
    object: Object,
    /// Whole pages.
    bytes: Vec<u8>,
    length: usize,
}

struct World {
    random: Rng,
    files: Vec<File>,
    processes: Vec<(Process, BTreeMap<usize, Page>)>,
    /// The process whose turn it is.
    current: usize,
}

impl World {
    fn space(&self) -> Arc<dyn AddressSpace> {
        self.processes[self.current].0.space.clone()
    }

    fn pages(&mut self) -> &mut BTreeMap<usize, Page> {
        &mut self.processes[self.current].1
    }

    fn range(&mut self) -> Range<usize> {
        let start = self.random.usize(..PAGES);
        page(start)..page(self.random.usize(start + 1..=PAGES.min(start + 12)))
    }

    /// Pages that are all mapped, though there may be none.
    fn mapped_range(&mut self) -> Range<usize> {
        let range = self.range();
        range.start..pages_in(range.clone()).find(|page| !self.pages().contains_key(page)).unwrap_or(range.end)
    }

    /// Usually near the edge of a page, so that accesses meet and straddle.
    fn address(&mut self) -> usize {
        page(self.random.usize(..PAGES)) + self.random.choice([0, 4, PAGE_SIZE - 4, PAGE_SIZE - 2]).unwrap()
    }

    fn protection(&mut self) -> Protection {
        if self.random.bool() { READ_WRITE } else { Protection::from_bits_truncate(self.random.u32(..)) }
    }

    fn bytes(&mut self, most: usize) -> Vec<u8> {
        let first = self.random.u8(..);
        (0..self.random.usize(..=most))
            .scan(first, |byte, _| Some(core::mem::replace(byte, byte.wrapping_add(7))))
            .collect()
    }

    /// The bytes of the page at `address`, for an access.
    fn reach(&mut self, address: usize, access: Protection) -> Result<&mut [u8], Signal> {
        let (files, pages) = (&mut self.files, &mut self.processes[self.current].1);
        let page = pages.get_mut(&page_down(address)).ok_or((linux::SIGSEGV, linux::SEGV_MAPERR, address))?;
        if page.protection.is_empty() || !(page.protection | Protection::READ).contains(access) {
            return Err((linux::SIGSEGV, linux::SEGV_ACCERR, address));
        }
        let Some((file, offset, shared)) = page.source else {
            return Ok(page.private.get_or_insert_with(|| vec![0; PAGE_SIZE]));
        };
        let bytes = files[file].bytes.get_mut(offset..offset + PAGE_SIZE);
        let bytes = bytes.ok_or((linux::SIGBUS, linux::BUS_ADRERR, address))?;
        if !shared && access == Protection::WRITE {
            page.private.get_or_insert_with(|| bytes.to_vec());
        }
        Ok(page.private.as_deref_mut().unwrap_or(bytes))
    }

    fn read(&mut self, address: usize, length: usize) -> Vec<u8> {
        let byte = |at: usize| self.reach(at, Protection::READ).ok().map(|bytes| bytes[at % PAGE_SIZE]);
        (address..address + length).map_while(byte).collect()
    }

    fn write(&mut self, address: usize, bytes: &[u8]) -> usize {
        let store = |(at, &byte)| self.reach(at, Protection::WRITE).ok().map(|page| page[at % PAGE_SIZE] = byte);
        (address..).zip(bytes).map_while(store).count()
    }

    fn word(&mut self, address: usize) -> Result<u32, Fault> {
        self.read(address, 4).try_into().map(u32::from_ne_bytes).map_err(|_| Fault)
    }

    /// Whether a write at `address` may copy the pages after it, or an instruction there may need one page twice.
    fn is_unpredictable(&mut self, address: usize) -> bool {
        let (page, pages) = (page_down(address), self.pages());
        let is_copy = |page| pages.get(&page).is_some_and(|page| page.source.is_some() && page.private.is_some());
        let source = |page| pages.get(&page).and_then(|page| page.source).map(|(file, offset, _)| (file, offset));
        (1..=3).all(|back| is_copy(page - back * PAGE_SIZE))
            || source(page).is_some_and(|at| Some(at) == source(page + PAGE_SIZE))
    }

    fn map(&mut self) {
        let (range, protection, space) = (self.range(), self.protection(), self.space());
        let (file, offset) = (self.random.usize(..3), self.random.usize(..OBJECT_PAGES / 2) * PAGE_SIZE);
        let source = (file < self.files.len()).then_some((file, offset, self.random.bool()));
        let objects: Vec<_> = self.files.iter().map(|file| file.object.share()).collect();
        let backing = source.map_or(Backing::Zero, |(file, offset, shared)| Backing::Object {
            object: &objects[file],
            offset: offset as u64,
            shared,
        });
        space.map(range.clone(), protection, backing, true).unwrap();
        for page in pages_in(range.clone()) {
            let source = source.map(|(file, offset, shared)| (file, offset + page - range.start, shared));
            self.pages().insert(page, Page { protection, source, private: None });
        }
    }

    fn remap(&mut self) {
        let (from, start) = (self.mapped_range(), self.range().start);
        let start = if self.random.bool() { from.start } else { start };
        let to = start..start + from.len() + self.random.usize(..3) * PAGE_SIZE;
        if from.is_empty() || (to.start != from.start && to.start < from.end && from.start < to.end) {
            return;
        }
        self.space().remap(from.clone(), to.clone()).unwrap();
        let mut moved: Vec<_> = pages_in(from).map(|page| self.pages().remove(&page).unwrap()).collect();
        while moved.len() < to.len() / PAGE_SIZE {
            let last = moved.last().unwrap();
            let source = last.source.map(|(file, offset, shared)| (file, offset + PAGE_SIZE, shared));
            moved.push(Page { protection: last.protection, source, private: None });
        }
        self.pages().extend(pages_in(to).zip(moved));
    }

    fn execute(&mut self) {
        let (address, value) = (self.address(), self.random.u32(..));
        let choices = [Instruction::Load(address), Instruction::Fetch(address), Instruction::Store(address, value)];
        let instruction = self.random.choice(choices).unwrap();
        if self.is_unpredictable(address) {
            return;
        }
        let access = instruction.accesses()[0].1;
        let expected = (address..address + 4).try_for_each(|at| self.reach(at, access).map(drop)).map(|()| {
            if access == Protection::WRITE {
                self.write(address, &value.to_ne_bytes());
            }
            self.word(address).unwrap()
        });
        assert_eq!(self.processes[self.current].0.run(instruction), expected, "{instruction:x?}");
    }

    fn copy(&mut self) {
        let (address, mut bytes, space) = (self.address(), self.bytes(PAGE_SIZE + 2), self.space());
        let (word, new) = (address - address % 4, self.random.u32(..));
        match self.random.u8(..4) {
            0 => assert_eq!(space.load(word), self.word(word)),
            1 => {
                let count = space.copy_in(address, &mut bytes);
                assert!(bytes[..count] == self.read(address, bytes.len()));
            }
            _ if self.is_unpredictable(address) => {}
            2 => assert_eq!(space.copy_out(address, &bytes), self.write(address, &bytes)),
            _ => {
                let held =
                    self.reach(word, Protection::WRITE).map(drop).map_err(|_| Fault).and_then(|()| self.word(word));
                let expected = held.unwrap_or(0) ^ self.random.u32(..2);
                assert_eq!(space.compare_exchange(word, expected, new), held);
                if held == Ok(expected) {
                    self.write(word, &new.to_ne_bytes());
                }
            }
        }
    }

    fn change_file(&mut self) {
        let (index, mut bytes) = (self.random.usize(..self.files.len()), self.bytes(2 * PAGE_SIZE));
        let (random, file) = (&mut self.random, &mut self.files[index]);
        let start = random.usize(..=file.length);
        let range = start..file.length.min(start + bytes.len());
        bytes.truncate(range.len());
        match random.u8(..8) {
            0 => {
                let length = random.usize(OBJECT_PAGES / 2 * PAGE_SIZE..OBJECT_PAGES * PAGE_SIZE);
                file.object.resize(length as u64).unwrap();
                file.bytes.truncate(if length == file.length { usize::MAX } else { length.min(file.length) });
                file.bytes.resize(page_up(length), 0);
                file.length = length;
                let is_cut =
                    |page: &&mut Page| page.source.is_some_and(|(of, offset, _)| of == index && offset >= length);
                let pages = self.processes.iter_mut().flat_map(|(_, pages)| pages.values_mut());
                pages.filter(is_cut).for_each(|page| page.private = None);
            }
            1 => {
                file.object.discard(range.start as u64..range.end as u64).unwrap();
                let end = if range.end == file.length { file.bytes.len() } else { range.end };
                file.bytes[range.start..end].fill(0);
            }
            2..5 => {
                file.object.write(start as u64, &bytes).unwrap();
                file.bytes[range].copy_from_slice(&bytes);
            }
            _ => {
                file.object.read(start as u64, &mut bytes).unwrap();
                assert!(bytes == file.bytes[range]);
            }
        }
    }

    fn step(&mut self) {
        self.current = self.random.usize(..self.processes.len());
        let (space, range, mapped, protection) = (self.space(), self.range(), self.mapped_range(), self.protection());
        match self.random.u8(..100) {
            0..7 => self.map(),
            7 => {
                space.unmap(range.clone()).unwrap();
                self.pages().retain(|page, _| !range.contains(page));
            }
            8..11 => {
                space.protect(mapped.clone(), protection).unwrap();
                self.pages().range_mut(mapped).for_each(|(_, page)| page.protection = protection);
            }
            11 => {
                space.advise(mapped.clone(), Advice::Discard).unwrap();
                self.pages().range_mut(mapped).for_each(|(_, page)| page.private = None);
            }
            12 => {
                let expected = pages_in(mapped.clone()).all(|page| self.reach(page, Protection::READ).is_ok());
                assert_eq!(space.advise(mapped, Advice::Populate(false)).is_ok(), expected);
            }
            13..15 => self.remap(),
            15..17 if self.processes.len() < 4 => {
                let (process, pages) = &self.processes[self.current];
                self.processes.push((process.fork().unwrap(), pages.clone()));
            }
            17 if self.processes.len() > 1 => drop(self.processes.remove(self.current)),
            18..28 => self.change_file(),
            28..48 => self.copy(),
            _ => self.execute(),
        }
    }
}

fn seeds() -> Range<u64> {
    let text = std::env::var("CLOISTER_FUZZ_SEEDS").unwrap_or_else(|_| "12".into());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn memory_behaves_as_if_pages_were_shared() {
    for seed in seeds() {
        println!("seed {seed}");
        within_time(move || {
            let (mock, length) = (Mock::new(), OBJECT_PAGES * PAGE_SIZE);
            let files = [(); 2].map(|()| File { object: mock.object(OBJECT_PAGES), bytes: vec![0; length], length });
            let processes = vec![(Process::new(mock), BTreeMap::new())];
            let mut world = World { random: Rng::with_seed(seed), files: files.into(), processes, current: 0 };
            (0..2000).for_each(|_| world.step());

            world.processes.clear();
            assert_eq!([&mock.enclaves, &mock.present].map(|count| count.load(SeqCst)), [0, 0]);
            for file in world.files {
                let mut bytes = vec![0; file.length];
                file.object.read(0, &mut bytes).unwrap();
                assert!(bytes == file.bytes[..file.length]);
            }
        });
    }
}
