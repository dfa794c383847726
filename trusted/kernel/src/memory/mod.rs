//! Address spaces: the list of regions, and the calls that change it.
//!
//! [`Memory::state`] is the last lock taken, but for those of [`paged`], since a copy that faults takes it. So nothing
//! here calls or drops a file while holding it.

mod advise;
mod gaps;
mod layout;
mod map;
mod mapping;
mod paged;
mod pages;
mod patch;
mod regions;
mod remap;
mod text;
mod text_cache;
mod user;

use core::ops::{Deref, Range};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use cloister_boot::Patching;
use cloister_platform::{AddressSpace, Advice, Cpu, SpaceKind, ThreadBody, ThreadId};
pub use layout::{Layout, Placement};
pub use mapping::{Mapping, Read, copy_from_file};
use paged::Access;
pub use paged::{Destination, Need, Origin, PageCache, Paged, Paging};
pub use pages::Pages;
use regions::Regions;
pub use regions::{FileLabel, Region, Role, Sizes, Traits};
pub use text::Text;
pub use text_cache::{SETTLING_TIME, TextCache};
pub use user::UserPtr;

use crate::aio;
use crate::futex::FutexTable;
use crate::prelude::*;
use crate::process::Limits;
use crate::quota::Share;

/// Rounds up to whole pages, unless that overflows.
pub fn page_up(bytes: usize) -> Option<usize> {
    bytes.checked_next_multiple_of(PAGE_SIZE)
}

/// Rounds down to whole pages.
pub fn page_down(bytes: usize) -> usize {
    bytes - bytes % PAGE_SIZE
}

/// What `execve` put in an address space, for /proc.
#[derive(Clone, Default)]
pub struct Image {
    /// The program's file.
    pub file: Option<Arc<crate::file::OpenFile>>,
    /// Where its code lies.
    pub code: Range<usize>,
    /// The first stack pointer.
    pub stack: usize,
    /// Where its arguments lie.
    pub arguments_at: Range<usize>,
    /// Where its environment lies.
    pub environment_at: Range<usize>,
    /// The strings that were put there, each with its NUL. Other processes cannot read this memory, so they see these.
    pub arguments: Vec<u8>,
    /// The same for the environment.
    pub environment: Vec<u8>,
    /// The auxiliary vector, as pairs of words.
    pub auxiliary: Vec<usize>,
}

#[derive(Clone)]
struct State {
    regions: Regions,
    /// From the start of the heap to the program break.
    heap: Range<usize>,
    /// Whether code that is mapped from now on may be patched.
    patching: bool,
    /// Whether `mlockall` asked for new mappings to be locked.
    locks_future: bool,
    /// Whether `/proc` may show this memory to its own user.
    dumpable: bool,
    /// Whether it has registered for the private form of `membarrier`.
    uses_barriers: bool,
    image: Arc<Image>,
    opened: paged::Opened,
}

/// One address space.
pub struct Memory {
    space: Arc<dyn AddressSpace>,
    bounds: Range<usize>,
    /// Where things go.
    pub layout: Layout,
    /// The limits of the process that made it.
    limits: Arc<Limits>,
    state: Mutex<State>,
    /// Its share of the application's memory, in pages. It is locked only under `state`.
    charge: Mutex<Share>,
    /// How many tasks run in it.
    tenants: AtomicUsize,
    /// The threads that wait on its private futexes.
    pub futexes: FutexTable,
    /// Its contexts for asynchronous I/O.
    pub aio: aio::Contexts,
}

/// A task's place in an address space. Only a thread that holds one may copy from or change that space.
pub struct Tenancy(Arc<Memory>);

impl Deref for Tenancy {
    type Target = Arc<Memory>;

    fn deref(&self) -> &Arc<Memory> {
        &self.0
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.tenants.fetch_sub(1, SeqCst);
    }
}

impl Tenancy {
    /// Whether no other task runs in the address space.
    pub fn is_sole(&self) -> bool {
        self.0.tenants.load(SeqCst) == 1
    }

    /// Gives the place up, for the thread that holds it.
    ///
    /// The last to leave a domain empties it, before anyone hears of its end. A file that it had mapped is then free to
    /// seal, and the thread is free in time for the parent's next child.
    pub fn leave(self) {
        let memory = self.0.clone();
        drop(self);
        if memory.is_domain() && memory.tenants.load(SeqCst) == 0 {
            // The platform tries again when the last thread has ended.
            let _ = memory.space.unmap(memory.bounds.clone());
        }
    }

    /// Empties an address space that [is sole](Tenancy::is_sole), for a new program.
    pub fn renew(self, kernel: &Kernel, limits: Arc<Limits>, randomise: bool) -> Result<Self> {
        self.space.unmap(self.bounds.clone())?;
        Ok(Memory::new(kernel, self.space.clone(), limits, randomise).enter())
    }
}

impl Memory {
    /// Takes charge of an empty address space.
    pub fn new(kernel: &Kernel, space: Arc<dyn AddressSpace>, limits: Arc<Limits>, randomise: bool) -> Arc<Self> {
        let (end, stack_limit) = (space.bounds().end, limits.soft(linux::RLIMIT_STACK).widen());
        let layout = if space.kind() == SpaceKind::Domain {
            Layout::of_domain(end, stack_limit)
        } else {
            let mut entropy = [0; 4];
            if randomise {
                kernel.platform.random(entropy.as_mut_bytes());
            }
            Layout::new(end, stack_limit, entropy)
        };
        let state = State {
            regions: Regions::new(&layout),
            heap: 0..0,
            patching: kernel.patching != Patching::Never && space.has_gate(),
            locks_future: false,
            dumpable: true,
            uses_barriers: false,
            image: Arc::default(),
            opened: paged::Opened::default(),
        };
        Self::with_state(space, layout, limits, state, kernel.memory.nothing())
    }

    fn with_state(
        space: Arc<dyn AddressSpace>,
        layout: Layout,
        limits: Arc<Limits>,
        state: State,
        charge: Share,
    ) -> Arc<Self> {
        let (tenants, futexes, aio) = Default::default();
        let (state, charge) = (Mutex::new(state), Mutex::new(charge));
        Arc::new(Self { bounds: space.bounds(), space, layout, limits, state, charge, tenants, futexes, aio })
    }

    /// What it can run.
    pub fn kind(&self) -> SpaceKind {
        self.space.kind()
    }

    /// Whether it runs only verified code.
    pub fn is_domain(&self) -> bool {
        self.kind() == SpaceKind::Domain
    }

    /// Whether the platform maps host files itself. Otherwise the kernel keeps their pages.
    pub fn maps_host_files(&self) -> bool {
        self.space.maps_host_files()
    }

    /// Counts one more task as running here.
    pub fn enter(self: &Arc<Self>) -> Tenancy {
        self.tenants.fetch_add(1, SeqCst);
        Tenancy(self.clone())
    }

    /// Starts another thread here.
    pub fn spawn(&self, runner: ThreadId, body: ThreadBody) -> Result<()> {
        self.space.spawn(runner, body)
    }

    /// Starts a thread in a copy of this address space. `founder` sees the copy first, and gives the thread's body.
    pub fn fork<B>(&self, runner: ThreadId, limits: Arc<Limits>, founder: impl FnOnce(&Arc<Self>) -> B) -> Result<()>
    where
        B: FnOnce(Box<dyn Cpu>, Tenancy) + Send + 'static,
    {
        // The lock keeps the list and the pages in step while both are copied.
        let state = self.state.lock();
        let charge = self.charge.lock().duplicate().map_err(|_| Errno::ENOMEM)?;
        let copy_state = State { locks_future: false, ..state.clone() };
        let make_body = |space| -> ThreadBody {
            let copy = Self::with_state(space, self.layout.clone(), limits, copy_state, charge);
            let (body, tenancy) = (founder(&copy), copy.enter());
            Box::new(move |cpu| {
                tenancy.drop_uninherited();
                body(cpu, tenancy);
            })
        };
        self.space.fork(runner, Box::new(make_body))
    }

    /// In a new copy, undoes what the parent asked not to pass on.
    fn drop_uninherited(&self) {
        self.edit(|state| {
            let special = Traits::NOT_FORKED | Traits::WIPED_ON_FORK | Traits::LOCKED;
            let found = state.regions.all().filter(|region| region.traits.intersects(special));
            for (range, traits) in found.map(|region| (region.range.clone(), region.traits)).collect::<Vec<_>>() {
                state.regions.update(range.clone(), |region| region.traits.remove(Traits::LOCKED));
                // Whole regions can always be unmapped and discarded.
                if traits.contains(Traits::NOT_FORKED) {
                    let _ = self.remove(state, range);
                } else if traits.contains(Traits::WIPED_ON_FORK) {
                    let _ = self.space.advise(range, Advice::Discard);
                }
            }
        });
    }

    /// Runs `change` under the lock, then drops the regions that it took out.
    fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.charge.lock().shrink_to((state.regions.sizes.committed / PAGE_SIZE) as u64);
        let retired = state.regions.take_retired();
        drop(state);
        drop(retired);
        result
    }

    /// Checks that a buffer lies below the end of the address space. It may still be unmapped.
    pub fn check_bounds(&self, address: usize, length: usize) -> Result<()> {
        require(address.checked_add(length).is_some_and(|end| end <= self.bounds.end), Errno::EFAULT)
    }

    /// The lowest address that can be mapped.
    pub fn lowest_address(&self) -> usize {
        self.bounds.start
    }

    /// Checks a base for FS or GS, which the processor would refuse if it were not canonical.
    pub fn check_segment_base(&self, base: usize) -> Result<usize> {
        require(base < (1 << 47) - PAGE_SIZE, Errno::EPERM).map(|()| base)
    }

    /// Reads an aligned word in one step.
    pub fn load(&self, word: UserPtr<u32>) -> Result<u32> {
        self.with_page(word.address(), Access::Read, || self.space.load(word.address()))
    }

    /// Replaces an aligned word with what `change` makes of it, in one step. Returns what it held.
    pub fn update(&self, word: UserPtr<u32>, change: impl Fn(u32) -> Option<u32>) -> Result<u32> {
        let mut seen = self.load(word)?;
        while let Some(new) = change(seen) {
            let exchange = || self.space.compare_exchange(word.address(), seen, new);
            match self.with_page(word.address(), Access::Write, exchange)? {
                held if held == seen => break,
                held => seen = held,
            }
        }
        Ok(seen)
    }

    /// The first thing that `find` makes of a region that overlaps `range`. It runs under the lock.
    pub fn find_in_regions<T>(&self, range: Range<usize>, find: impl FnMut(&Region) -> Option<T>) -> Option<T> {
        self.state.lock().regions.overlapping(&range).find_map(find)
    }

    /// Every region, in order of address.
    pub fn regions(&self) -> Vec<Region> {
        self.state.lock().regions.all().cloned().collect()
    }

    /// What `execve` put here.
    pub fn image(&self) -> Arc<Image> {
        self.state.lock().image.clone()
    }

    /// Where the heap starts.
    pub fn heap_start(&self) -> usize {
        self.state.lock().heap.start
    }

    /// Records what `execve` put here, and where the heap starts.
    pub fn set_image(&self, image: Image, heap: usize) {
        let mut state = self.state.lock();
        (state.image, state.heap) = (Arc::new(image), heap..heap);
    }

    /// Whether it has registered for the private form of `membarrier`, which it does now if `register`.
    pub fn uses_barriers(&self, register: bool) -> bool {
        let mut state = self.state.lock();
        state.uses_barriers |= register;
        state.uses_barriers
    }

    /// Returns the flag of `PR_SET_DUMPABLE`, and replaces it with `new`.
    pub fn swap_dumpable(&self, new: Option<bool>) -> bool {
        let mut state = self.state.lock();
        let old = state.dumpable;
        state.dumpable = new.unwrap_or(old);
        old
    }
}
