//! Random changes to an address space, against a model that keeps one entry for each page.
//!
//! After each change the model, the kernel's list of regions and the platform's table must all agree.

use std::ops::Range;

use fastrand::Rng;

use super::prelude::*;
use crate::memory::{Region, Traits};

/// The pages that the changes aim at start at the program break.
const PAGES: usize = 40;
/// The lowest of them that anything but the heap may use.
const ABOVE_HEAP: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Page {
    protection: u32,
    /// Its first byte.
    mark: u8,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Zero,
    Heap,
    Stack,
    /// The number of the `mmap` call, and the page of the file, whose first byte is that page's number.
    File(usize, u8),
}

impl Page {
    fn new(protection: u32, kind: Kind) -> Self {
        Self { protection, kind, mark: if let Kind::File(_, page) = kind { page } else { 0 } }
    }

    /// What the mapping would hold if it went on.
    fn next(self) -> Self {
        Self::new(
            self.protection,
            if let Kind::File(call, page) = self.kind { Kind::File(call, page + 1) } else { self.kind },
        )
    }

    fn continues_with(self, next: Self) -> bool {
        Self { mark: next.mark, ..self.next() } == next
    }
}

struct Model<'a> {
    guest: &'a Guest<'a>,
    random: Rng,
    base: usize,
    file: usize,
    pages: [Option<Page>; PAGES],
    heap: usize,
    step: usize,
}

impl Model<'_> {
    fn address(&self, page: usize) -> usize {
        self.base + page * PAGE_SIZE
    }

    fn range(&mut self) -> Range<usize> {
        let start = self.random.usize(ABOVE_HEAP..PAGES);
        start..PAGES.min(start + self.random.usize(1..7))
    }

    fn protection(&mut self) -> u32 {
        self.random.choice([PROT_NONE, PROT_READ, READ_WRITE, READ_WRITE]).unwrap()
    }

    fn is_free(&self, range: Range<usize>) -> bool {
        self.pages[range].iter().all(Option::is_none)
    }

    /// A stack's guard is longer than the whole model.
    fn has_room(&self, range: Range<usize>) -> bool {
        let next = self.pages[range.start..].iter().flatten().next();
        self.is_free(range) && next.is_none_or(|page| page.kind != Kind::Stack)
    }

    fn fill(&mut self, range: Range<usize>, first: Page) {
        let run = std::iter::successors(Some(first), |page| Some(page.next()));
        self.pages[range].iter_mut().zip(run).for_each(|(slot, page)| *slot = Some(page));
    }

    fn mmap(&mut self) -> bool {
        let (range, protection, replaces, offset) =
            (self.range(), self.protection(), self.random.bool(), self.random.u8(..8));
        let kinds = [
            (Kind::Zero, MAP_ANONYMOUS),
            (Kind::Stack, MAP_ANONYMOUS | MAP_GROWSDOWN),
            (Kind::File(self.step, offset), 0),
        ];
        let (kind, flags) = self.random.choice(kinds).unwrap();
        let flags = flags | MAP_PRIVATE | if replaces { MAP_FIXED } else { MAP_FIXED_NOREPLACE };
        let (start, length, offset) =
            (self.address(range.start), range.len() * PAGE_SIZE, usize::from(offset) * PAGE_SIZE);
        let expected = require(replaces || self.is_free(range.clone()), Errno::EEXIST).map(|()| start);
        assert_eq!(sys!(self.guest, mmap(start, length - 1, protection, flags, self.file, offset)), expected);
        expected.map(|_| self.fill(range, Page::new(protection, kind))).is_ok()
    }

    fn munmap(&mut self) -> bool {
        let range = self.range();
        assert_eq!(sys!(self.guest, munmap(self.address(range.start), range.len() * PAGE_SIZE)), Ok(0));
        let was_free = self.is_free(range.clone());
        self.pages[range].fill(None);
        !was_free
    }

    fn mprotect(&mut self) -> bool {
        let (range, protection) = (self.range(), self.protection());
        let result = sys!(self.guest, mprotect(self.address(range.start), range.len() * PAGE_SIZE, protection));
        let before_hole = self.pages[range.clone()].iter_mut().map_while(Option::as_mut);
        let changed = before_hole.map(|page| page.protection = protection).count();
        assert_eq!(result, require(changed == range.len(), Errno::ENOMEM).map(|()| 0));
        result.is_ok()
    }

    fn mremap(&mut self) -> bool {
        let (old, mut new, moves) = (self.range(), self.range(), self.random.bool());
        if !moves {
            new = old.start..PAGES.min(old.start + new.len());
        }
        let [start, target] = [old.start, new.start].map(|page| self.address(page));
        let flags = if moves { MREMAP_MAYMOVE | MREMAP_FIXED } else { 0 };
        let result = sys!(self.guest, mremap(start, old.len() * PAGE_SIZE, new.len() * PAGE_SIZE, flags, target));
        assert_eq!(result, self.remap(old, new, moves).map(|()| target));
        result.is_ok()
    }

    fn remap(&mut self, old: Range<usize>, new: Range<usize>, moves: bool) -> Result<()> {
        require(!moves || new.end <= old.start || old.end <= new.start, Errno::EINVAL)?;
        require(self.pages[old.start].is_some(), Errno::EFAULT)?;
        let kept = old.start..old.start + old.len().min(new.len());
        self.pages[kept.end..old.end].fill(None);
        if moves || new.len() > old.len() {
            let pages: Vec<Page> =
                self.pages[kept.clone()].iter().copied().collect::<Option<_>>().ok_or(Errno::EFAULT)?;
            require(pages.array_windows().all(|&[one, next]| one.continues_with(next)), Errno::EFAULT)?;
            require(moves || self.has_room(old.end..new.end), Errno::ENOMEM)?;
            self.pages[kept].fill(None);
            self.fill(new.clone(), Page::new(pages[0].protection, pages[0].kind));
            self.pages[new].iter_mut().zip(pages).for_each(|(slot, page)| *slot = Some(page));
        }
        Ok(())
    }

    fn brk(&mut self) -> bool {
        let wanted = self.random.usize(..PAGES / 2);
        let allowed = wanted <= self.heap || self.has_room(self.heap..wanted + 1);
        if allowed && wanted > self.heap {
            self.fill(self.heap..wanted, Page::new(READ_WRITE, Kind::Heap));
        } else if allowed {
            self.pages[wanted..self.heap].fill(None);
        }
        self.heap = if allowed { wanted } else { self.heap };
        assert_eq!(sys!(self.guest, brk(self.address(wanted))), Ok(self.address(self.heap)));
        allowed
    }

    /// Has the kernel store a byte, and says whether that grew a stack.
    fn store(&mut self) -> bool {
        let (index, mark) = (self.range().start, self.random.u8(1..));
        let above = (index..PAGES).find_map(|at| Some((at, self.pages[at]?)));
        let below = self.pages[..index].iter().flatten().last();
        let harmless = below.is_none_or(|page| page.protection == PROT_NONE || page.kind == Kind::Stack);
        let stack = above.filter(|&(at, page)| at > index && page.kind == Kind::Stack && harmless);
        if let Some((at, page)) = stack {
            self.fill(index..at, Page::new(page.protection, Kind::Stack));
        }
        let result = sys!(self.guest, pread64(self.file, self.address(index), 1, usize::from(mark) * PAGE_SIZE));
        let page = self.pages[index].as_mut().filter(|page| page.protection == READ_WRITE);
        assert_eq!(result, page.map(|page| page.mark = mark).map(|()| 1).ok_or(Errno::EFAULT));
        stack.is_some()
    }

    fn compare(&self, regions: &[Region], size: usize) {
        let table = self.guest.space.mapped();
        for (index, page) in self.pages.iter().enumerate() {
            let (address, mut mark) = (self.address(index), [0]);
            let listed = regions.iter().find(|region| region.range.contains(&address));
            let mapped = table.iter().find(|(range, _)| range.contains(&address));
            let protections = [listed.map(|region| region.protection.bits()), mapped.map(|run| run.1.bits())];
            assert_eq!(protections, [page.map(|page| page.protection); 2], "page {index}");
            let read = self.guest.space.read(address, &mut mark).ok().map(|()| mark[0]);
            assert_eq!(read, page.filter(|page| page.protection != PROT_NONE).map(|page| page.mark), "page {index}");

            let Some((region, page)) = listed.zip(*page) else { continue };
            assert_eq!(region.traits.contains(Traits::GROWS_DOWN), page.kind == Kind::Stack);
            if let Kind::File(_, offset) = page.kind {
                assert_eq!(region.offset_of(address).widen(), usize::from(offset) * PAGE_SIZE);
            }
            let joined = self.pages.get(index + 1).copied().flatten().is_some_and(|next| page.continues_with(next));
            assert_eq!(region.range.contains(&(address + PAGE_SIZE)), joined, "page {index} and the next");
        }
        assert_eq!(size, table.iter().map(|(range, _)| range.len()).sum());
    }
}

#[test]
fn the_regions_and_the_platform_follow_the_model() {
    for seed in super::seeds(4) {
        Application::new(false).run(move |guest, application| {
            // Without random addresses the heap starts just above the program.
            sys!(guest, personality(0x4_0000)).unwrap();
            application.install("model", move |guest| check(guest, application, seed));
            sys!(guest, execve("model", 0, 0)).unwrap();
        });
    }
}

fn check(guest: &Guest, application: Application, seed: u64) {
    let file = guest.create("/tmp/file", "");
    (0..=255).for_each(|page| _ = sys!(guest, pwrite64(file, [page], 1, page * PAGE_SIZE)).unwrap());
    let (base, random) = (sys!(guest, brk(0)).unwrap(), Rng::with_seed(seed));
    let mut model = Model { guest, random, base, file, pages: [None; PAGES], heap: 0, step: 0 };
    let memory = application.kernel().processes.thread(2).unwrap().resources().unwrap().memory;
    let changes = [Model::mmap, Model::munmap, Model::mprotect, Model::mremap, Model::brk, Model::store];
    let mut outcomes = BTreeSet::new();
    for step in 0..1500 {
        let change = model.random.usize(..changes.len());
        model.step = step;
        outcomes.insert((change, changes[change](&mut model)));
        model.compare(&memory.regions(), memory.sizes().total);
    }
    assert_eq!(outcomes.len(), 2 * changes.len(), "seed {seed} missed an outcome: {outcomes:?}");
}
