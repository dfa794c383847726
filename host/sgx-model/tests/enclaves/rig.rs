//! An enclave that runs whatever code a test gives it.

use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;

pub use cloister_abi::Errno;
use cloister_sgx_abi::linux::{
    AddPages, Create, Init, ModifyTypes, PAGE_MEASURE, RemovePages, Request, RestrictPermissions,
};
pub use cloister_sgx_abi::*;
pub use cloister_sgx_driver::{Device, Seat};
pub use cloister_sgx_model::{Counters, Ending, Exception, Model, Settings, State};
use sha2::{Digest, Sha256};
pub use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The bytes of some assembly.
macro_rules! code {
    ($($line:literal),+) => {{
        let (start, end): (*const u8, *const u8);
        unsafe {
            std::arch::asm!(
                "lea {}, [rip + 8f]", "lea {}, [rip + 9f]", "jmp 9f", "8:", $($line,)+ "9:",
                out(reg) start, out(reg) end,
            );
            std::slice::from_raw_parts(start, end.offset_from_unsigned(start))
        }
    }};
}

/// Registers that are zero but for these.
macro_rules! registers {
    ($($fields:tt)*) => { GprSgx { $($fields)*, ..GprSgx::default() } };
}

pub const PAGE: u64 = 4096;
pub const SIZE: u64 = 1 << 30;
pub const NONE: PageFlags = PageFlags::empty();
pub const GP: Result<u64, Exception> = Err(Exception::PROTECTION);

/// The offsets of the pages that are added. Each TCS is followed by its two frames.
pub const ENTRY: u64 = 0;
pub const CODE: u64 = PAGE;
pub const DATA: u64 = 2 * PAGE;
pub const CONSTANT: u64 = 3 * PAGE;
pub const TCS: u64 = 4 * PAGE;
/// The thread through which a test reads and writes the enclave.
pub const MONITOR: u64 = 7 * PAGE;
/// The first offset with no page.
pub const FREE: u64 = 16 * PAGE;
/// Where the host's ENCLU and its AEP are said to be.
pub const HOST_RIP: u64 = 0x1000;
pub const AEP: u64 = 0x2000;

/// Goes to `r15`. `rax`, `rbx` and `rcx` belong to EENTER and EEXIT, so they travel in `r10`, `r11` and `r12`.
fn entry() -> &'static [u8] {
    code!("mov r13, rax", "mov r14, rcx", "mov rax, r10", "mov rbx, r11", "mov rcx, r12", "jmp r15")
}

pub fn exit() -> &'static [u8] {
    code!("mov r10, rax", "mov r11, rbx", "mov r12, rcx", "mov rbx, r14", "mov eax, 4", "enclu")
}

/// Where the first page has code that copies, and code that runs a leaf.
const COPY: u64 = 256;
const LEAF: u64 = 512;

#[repr(C, align(4096))]
#[derive(Clone)]
pub struct Contents(pub [u8; PAGE_SIZE]);

#[derive(Clone)]
pub struct Page {
    pub offset: u64,
    pub info: SecInfo,
    pub contents: Contents,
    pub is_measured: bool,
}

impl Page {
    pub fn new(offset: u64, kind: PageType, flags: PageFlags, bytes: &[u8]) -> Self {
        let mut contents = Contents([0; _]);
        contents.0[..bytes.len()].copy_from_slice(bytes);
        Self { offset, info: SecInfo::new(kind, flags), contents, is_measured: true }
    }
}

pub fn tcs(offset: u64) -> Tcs {
    Tcs { ossa: offset + PAGE, nssa: 2, oentry: ENTRY, ofs_base: DATA, ogs_base: CONSTANT, ..Tcs::default() }
}

pub fn address<T>(value: &T) -> u64 {
    ptr::from_ref(value) as u64
}

/// A #PF from enclave code or a leaf, as Linux reports it.
pub fn fault<T>(address: u64, access: PageFlags, cause: PageFault) -> Result<T, Exception> {
    Err(Exception::page(address, access, cause))
}

pub const ABSENT: PageFault = PageFault::empty();
pub const EPCM: PageFault = PageFault::PRESENT.union(PageFault::SGX);

fn map(length: u64, protection: i32, sharing: i32) -> u64 {
    let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let start = unsafe { libc::mmap(ptr::null_mut(), length as usize, protection, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start as u64
}

/// An enclave that is yet to be built.
#[derive(Clone)]
pub struct Plan {
    pub settings: Settings,
    pub secs: Secs,
    pub pages: Vec<Page>,
    /// All but its measurement and its signature.
    pub sigstruct: SigStruct,
}

impl Default for Plan {
    fn default() -> Self {
        let mut first = Page::new(ENTRY, PageType::Regular, PageFlags::RX, entry());
        for (at, code) in [(COPY, code!("rep movsb")), (LEAF, code!("enclu"))] {
            [code, exit()].concat().write_to_prefix(&mut first.contents.0[at as usize..]).unwrap();
        }
        let regular = |offset, flags| Page::new(offset, PageType::Regular, flags, &[]);
        let mut pages = vec![first, regular(CODE, PageFlags::RWX), regular(DATA, PageFlags::RW)];
        pages.push(Page::new(CONSTANT, PageType::Regular, PageFlags::R, b"constant"));
        for offset in [TCS, MONITOR] {
            pages.push(Page::new(offset, PageType::Tcs, NONE, tcs(offset).as_bytes()));
            pages.extend([1, 2].map(|frame| regular(offset + frame * PAGE, PageFlags::RW)));
        }
        let attributes = Attributes { flags: AttributeFlags::MODE64BIT, xfrm: XFRM_LEGACY };
        let secs =
            Secs { size: SIZE, ssa_frame_size: 1, misc_select: MiscSelect::EXINFO, attributes, ..Secs::default() };
        let sigstruct = SigStruct {
            header: SigStruct::HEADER,
            header2: SigStruct::HEADER2,
            isv_prod_id: 7,
            isv_svn: 3,
            ..SigStruct::default()
        };
        Self { settings: Settings::default(), secs, pages, sigstruct }
    }
}

impl Plan {
    pub fn with(change: impl FnOnce(&mut Self)) -> Self {
        let mut plan = Self::default();
        change(&mut plan);
        plan
    }

    pub fn tcs(&mut self) -> &mut Tcs {
        Tcs::mut_from_bytes(&mut self.pages.iter_mut().find(|page| page.offset == TCS).unwrap().contents.0).unwrap()
    }

    pub fn measurement(&self) -> Measurement {
        let mut hash = Sha256::new();
        let record = |fields: &[&[u8]]| fields.concat().into_iter().chain([0; 64]).take(64).collect::<Vec<_>>();
        hash.update(record(&[b"ECREATE\0", self.secs.ssa_frame_size.as_bytes(), self.secs.size.as_bytes()]));
        for page in &self.pages {
            hash.update(record(&[b"EADD\0\0\0\0", page.offset.as_bytes(), page.info.as_bytes()]));
            for (offset, chunk) in
                (page.offset..).step_by(256).zip(page.contents.0.chunks(256)).filter(|_| page.is_measured)
            {
                hash.update(record(&[b"EEXTEND\0", offset.as_bytes()]));
                hash.update(chunk);
            }
        }
        hash.finalize().into()
    }

    pub fn signed(&self) -> SigStruct {
        static KEY: LazyLock<rsa::PrivateKey> = LazyLock::new(|| cloister_builder::debug_key().unwrap());
        let unsigned = SigStruct { enclave_hash: self.measurement(), ..self.sigstruct };
        let signature = KEY.pkcs1v15_sign::<Sha256>(&cloister_builder::message(&unsigned)).unwrap();
        cloister_builder::complete(unsigned, &KEY.to_public_key(), &signature).unwrap()
    }

    /// Does everything before EINIT.
    pub fn load(&self) -> Rig {
        let rig = Rig::open(&self.settings);
        rig.create(self.secs).unwrap();
        rig.mmap(0..SIZE, NONE).unwrap();
        rig.mprotect(FREE..SIZE, PageFlags::RWX).unwrap();
        for page in &self.pages {
            rig.add(page).unwrap();
            let allowed = if page.info.page_type == PageType::Tcs as u8 { PageFlags::RW } else { page.info.flags };
            rig.mprotect(page.offset..page.offset + PAGE, allowed).unwrap();
        }
        rig
    }

    pub fn build(&self) -> Rig {
        let rig = self.load();
        rig.init(&self.signed()).unwrap();
        rig
    }
}

/// Its methods take offsets, but for those that take registers.
pub struct Rig {
    pub model: Model,
    pub base: u64,
    /// The address of a page of untrusted memory.
    pub outside: u64,
    pub counters: &'static Counters,
    /// Another, through which the monitor copies.
    window: u64,
}

impl Rig {
    pub fn new() -> Self {
        Plan::default().build()
    }

    pub fn open(settings: &Settings) -> Self {
        // The time limit.
        unsafe { libc::alarm(300) };
        let base = map(2 * SIZE, libc::PROT_NONE, libc::MAP_PRIVATE).next_multiple_of(SIZE);
        let [outside, window, counters] =
            [(); 3].map(|()| map(PAGE, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED));
        let counters = unsafe { &*(counters as *const Counters) };
        Self { model: Model::open(settings, counters).unwrap(), base, outside, counters, window }
    }

    pub fn ioctl<R: Request>(&self, request: &mut R) -> Result<(), Errno> {
        unsafe { self.model.ioctl(R::NUMBER, ptr::from_mut(request).cast()) }
    }

    /// The SECS's base counts from ours.
    pub fn create(&self, secs: Secs) -> Result<(), Errno> {
        self.ioctl(&mut Create { src: address(&Secs { base: self.base + secs.base, ..secs }) })
    }

    pub fn add(&self, page: &Page) -> Result<(), Errno> {
        let (src, secinfo) = (address(&page.contents), address(&page.info));
        let flags = if page.is_measured { PAGE_MEASURE } else { 0 };
        self.ioctl(&mut AddPages { src, offset: page.offset, length: PAGE, secinfo, flags, count: 0 })
    }

    pub fn init(&self, sigstruct: &SigStruct) -> Result<(), Errno> {
        self.ioctl(&mut Init { sigstruct: address(sigstruct) })
    }

    fn range(&self, range: Range<u64>) -> Range<usize> {
        (self.base + range.start) as usize..(self.base + range.end) as usize
    }

    pub fn mmap(&self, range: Range<u64>, allowed: PageFlags) -> Result<(), Errno> {
        unsafe { self.model.mmap(self.range(range), allowed.bits().into()) }
    }

    pub fn mprotect(&self, range: Range<u64>, allowed: PageFlags) -> Result<(), Errno> {
        unsafe { self.model.mprotect(self.range(range), allowed.bits().into()) }
    }

    pub fn restrict(&self, offset: u64, kept: PageFlags) -> Result<(), Errno> {
        let permissions = kept.bits().into();
        self.ioctl(&mut RestrictPermissions { offset, length: PAGE, permissions, result: 0, count: 0 })
    }

    pub fn retype(&self, offset: u64, kind: PageType) -> Result<(), Errno> {
        self.ioctl(&mut ModifyTypes { offset, length: PAGE, page_type: kind as u64, result: 0, count: 0 })
    }

    pub fn remove(&self, offset: u64) -> Result<(), Errno> {
        self.ioctl(&mut RemovePages { offset, length: PAGE, count: 0 })
    }

    /// The registers for the host's ENCLU, with which the enclave's entry goes to `target` with these.
    pub fn state(&self, leaf: Leaf, tcs: u64, target: u64, given: GprSgx) -> State {
        let (r10, r11, r12, r15) = (given.rax, given.rbx, given.rcx, self.base + target);
        let (rax, rbx) = (leaf as u64, self.base + tcs);
        State {
            registers: GprSgx { rax, rbx, rcx: AEP, rip: HOST_RIP, r10, r11, r12, r15, ..given },
            ..State::default()
        }
    }

    /// Gives the registers as they were at the end of the enclave's code. `r13` is CSSA.
    pub fn enclu(&self, state: &mut State) -> Result<GprSgx, Exception> {
        match self.model.enclu(state, &Seat::default()).unwrap() {
            Ending::Faulted(exception) => Err(exception),
            ending => {
                assert_eq!(ending, Ending::Exited);
                let left = state.registers;
                Ok(GprSgx { rax: left.r10, rbx: left.r11, rcx: left.r12, ..left })
            }
        }
    }

    pub fn enter(&self, tcs: u64, target: u64, given: GprSgx) -> Result<GprSgx, Exception> {
        self.enclu(&mut self.state(Leaf::EEnter, tcs, target, given))
    }

    pub fn resume(&self, tcs: u64) -> Result<GprSgx, Exception> {
        self.enclu(&mut self.state(Leaf::EResume, tcs, 0, GprSgx::default()))
    }

    /// Puts code at `CODE`, and an exit after it.
    pub fn load(&self, code: &[u8]) {
        self.write(CODE, &*[code, exit()].concat());
    }

    /// Runs code, and leaves the thread as an exception left it.
    pub fn start(&self, code: &[u8], given: GprSgx) -> Result<GprSgx, Exception> {
        self.load(code);
        self.enter(TCS, CODE, given)
    }

    /// Has a thread whose first frame is full give up what it was doing.
    pub fn abandon(&self) {
        let saved = GprSgx { rip: self.base + LEAF + 3, rflags: 0, ..self.saved() };
        self.write(SAVED, &saved);
        self.resume(TCS).unwrap();
    }

    /// Runs code, and leaves the thread ready for more.
    pub fn run(&self, code: &[u8], given: GprSgx) -> Result<GprSgx, Exception> {
        self.start(code, given).inspect_err(|_| self.abandon())
    }

    /// Runs a leaf inside. Gives `rax`, and checks that the flags agree with it.
    pub fn leaf(&self, leaf: Leaf, offsets: [u64; 3]) -> Result<u64, Exception> {
        let ([rbx, rcx, rdx], all) = (offsets.map(|offset| self.base.wrapping_add(offset)), 0x8d5);
        let given = registers!(rax: leaf as u64, rbx, rcx, rdx, rflags: all);
        let after = self.enter(TCS, LEAF, given).inspect_err(|_| self.abandon())?;
        if matches!(leaf, Leaf::EReport | Leaf::EModPe) {
            assert_eq!((after.rax, after.rflags & all), (leaf as u64, all));
            return Ok(0);
        }
        assert_eq!(after.rflags & all, if after.rax == 0 { 0 } else { 0x40 });
        Ok(after.rax)
    }

    /// Runs a leaf whose first operand is a SECINFO.
    pub fn page_leaf(&self, leaf: Leaf, info: SecInfo, page: u64, source: u64) -> Result<u64, Exception> {
        self.write(DATA, &info);
        self.leaf(leaf, [DATA, page, source])
    }

    pub fn accept(&self, page: u64, kind: PageType, flags: PageFlags) -> Result<u64, Exception> {
        self.page_leaf(Leaf::EAccept, SecInfo::new(kind, flags), page, 0)
    }

    /// Adds a page of zeros.
    pub fn grow(&self, page: u64) {
        assert_eq!(self.accept(page, PageType::Regular, PageFlags::RW | PageFlags::PENDING), Ok(0));
    }

    /// Reads, writes or runs what is at an offset. To run it, it must be readable, and start with `jmp rsi`.
    pub fn touch(&self, offset: u64, access: PageFlags) -> Result<(), Exception> {
        let code = match access {
            PageFlags::R => code!("mov al, [rdi]"),
            PageFlags::W => code!("mov byte ptr [rdi], 0"),
            _ => code!("lea rsi, [rip + 2f]", "jmp rdi", "2:"),
        };
        self.run(code, registers!(rdi: self.base.wrapping_add(offset))).map(drop)
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, offset: u64, value: &T) {
        let length = size_of_val(value);
        unsafe { (self.window as *mut u8).copy_from(value.as_bytes().as_ptr(), length) };
        self.enter(MONITOR, COPY, registers!(rdi: self.base + offset, rsi: self.window, rcx: length as u64)).unwrap();
    }

    pub fn read<T: FromBytes>(&self, offset: u64) -> T {
        let length = size_of::<T>() as u64;
        self.enter(MONITOR, COPY, registers!(rdi: self.window, rsi: self.base + offset, rcx: length)).unwrap();
        unsafe { (self.window as *const T).read() }
    }

    /// The general registers in the thread's first frame.
    pub fn saved(&self) -> GprSgx {
        self.read(SAVED)
    }
}

/// Where the thread's first frame starts, and where its general registers and its EXINFO are.
pub const FRAME: u64 = TCS + PAGE;
pub const SAVED: u64 = FRAME + PAGE - 184;
pub const EXINFO: u64 = SAVED - 16;
