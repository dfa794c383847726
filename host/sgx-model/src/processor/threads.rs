//! The ways into an enclave and out of it.
//!
//! Only a debugger can set TCS.FLAGS.DBGOPTIN, and the model has none, so every entry opts out of debugging.

use core::mem::offset_of;

use cloister_sgx_abi::{
    AttributeFlags, ENCLU, ExInfo, ExitInfo, ExitType, GprSgx, Leaf, MiscSelect, PageFlags, PageType, Tcs, TcsFlags,
    vector,
};
use zerocopy::IntoBytes;

use super::{
    ARITHMETIC_FLAGS, Epc, Exception, PageTables, Processor, RESUME_FLAG, TRAP_FLAG, Xsave, is_canonical, require,
};
use crate::{PAGE, Tally, page_of};

/// What ERESUME takes from the frame: the arithmetic flags, DF, NT, RF, AC and ID.
const RESUMED_FLAGS: u64 = ARITHMETIC_FLAGS | 1 << 10 | 1 << 14 | RESUME_FLAG | 1 << 18 | 1 << 21;

/// A thread's registers.
#[derive(Clone)]
pub struct State {
    /// The general registers, `rip`, `rflags` and the bases of FS and GS. The other fields mean nothing.
    pub registers: GprSgx,
    /// An XSAVE area, in the standard format.
    pub extended: [u8; Xsave::LARGEST],
}

impl Default for State {
    fn default() -> Self {
        Self { registers: GprSgx::default(), extended: Xsave::initial() }
    }
}

/// The same, with the XSAVE area wherever it already is.
pub struct Cpu<'a> {
    pub registers: GprSgx,
    pub extended: &'a mut [u8],
}

impl Cpu<'_> {
    /// The leaf that `eax` names.
    pub fn leaf(&self) -> Option<Leaf> {
        let [eax, _]: [u32; 2] = zerocopy::transmute!(self.registers.rax);
        Leaf::from_raw(eax)
    }
}

/// What a TCS holds.
#[derive(Clone, Copy)]
pub(super) struct Thread {
    is_active: bool,
    flags: TcsFlags,
    ossa: u64,
    cssa: u32,
    nssa: u32,
    oentry: u64,
    ofs_base: u64,
    ogs_base: u64,
}

impl From<&Tcs> for Thread {
    fn from(&Tcs { flags, ossa, cssa, nssa, oentry, ofs_base, ogs_base, .. }: &Tcs) -> Self {
        Self { is_active: false, flags, ossa, cssa, nssa, oentry, ofs_base, ogs_base }
    }
}

/// What a logical processor keeps for itself.
#[derive(Default)]
pub struct Core {
    visit: Option<Visit>,
    /// What it has done since someone last took this.
    pub tally: Tally,
}

/// The internal registers that are set in enclave mode.
#[derive(Clone, Copy)]
struct Visit {
    tcs: u64,
    aep: u64,
    /// Where the current frame keeps its XSAVE area, and its general registers.
    frame: [u64; 2],
    /// The host's FS, GS and TF.
    bases: [u64; 2],
    trap_flag: u64,
}

impl Core {
    pub fn is_inside(&self) -> bool {
        self.visit.is_some()
    }

    /// An address in each page that the next asynchronous exit will write to.
    pub fn frame(&self) -> impl Iterator<Item = u64> {
        self.visit.into_iter().flat_map(|visit| visit.frame)
    }
}

impl<E: Epc> Processor<E> {
    /// ENCLU, outside the enclave. A fault changes nothing.
    pub fn enter(&mut self, tables: &impl PageTables, core: &mut Core, cpu: &mut Cpu<'_>) -> Result<(), Exception> {
        match cpu.leaf() {
            Some(Leaf::EEnter) => self.eenter(tables, core, cpu),
            Some(Leaf::EResume) => self.eresume(tables, core, cpu),
            _ => Err(Exception::PROTECTION),
        }
    }

    /// The checks with which both leaves start.
    fn thread(&self, tables: &impl PageTables, cpu: &Cpu<'_>) -> Result<Thread, Exception> {
        let tcs = cpu.registers.rbx;
        require(tcs.is_multiple_of(PAGE) && is_canonical(tcs))?;
        tables.translate(tcs, PageFlags::RW)?;
        require(is_canonical(cpu.registers.rcx))?;
        let page = self.epcm.get(tcs).filter(|page| page.kind == PageType::Tcs && !page.is_unsettled());
        let thread = page.and(self.threads.get(tcs)).ok_or(Exception::epcm(tcs, PageFlags::RW))?;
        require((thread.ossa | thread.ofs_base | thread.ogs_base).is_multiple_of(PAGE))?;
        // This processor has no AEX-Notify.
        require(thread.flags.is_empty())?;
        require(self.has(AttributeFlags::INIT | AttributeFlags::MODE64BIT))?;
        Ok(thread)
    }

    fn at_offset(&self, offset: u64) -> u64 {
        self.elrange.start.wrapping_add(offset)
    }

    /// Checks one of a thread's frames, and finds its two ends. Every XSAVE area that we allow fits in a page.
    fn frame(&self, tables: &impl PageTables, thread: &Thread, index: u32) -> Result<[u64; 2], Exception> {
        let start = self.at_offset(thread.ossa).wrapping_add(self.frame_size.wrapping_mul(index.into()));
        let frame = [start, start.wrapping_add(self.frame_size - size_of::<GprSgx>() as u64)];
        frame.into_iter().try_for_each(|address| self.check(tables, address, PageFlags::RW)).map(|()| frame)
    }

    fn begin(&mut self, core: &mut Core, host: &GprSgx, frame: [u64; 2], cssa: u32) {
        let (bases, trap_flag) = ([host.fs_base, host.gs_base], host.rflags & TRAP_FLAG);
        core.visit = Some(Visit { tcs: host.rbx, aep: host.rcx, frame, bases, trap_flag });
        if let Some(thread) = self.threads.get_mut(host.rbx) {
            (thread.is_active, thread.cssa) = (true, cssa);
        }
        self.active += 1;
    }

    fn end(&mut self, visit: Visit, registers: &mut GprSgx, frames_used: u32) {
        [registers.fs_base, registers.gs_base] = visit.bases;
        registers.rflags = registers.rflags & !TRAP_FLAG | visit.trap_flag;
        registers.rcx = visit.aep;
        if let Some(thread) = self.threads.get_mut(visit.tcs) {
            (thread.is_active, thread.cssa) = (false, thread.cssa.wrapping_add(frames_used));
        }
        self.active -= 1;
    }

    fn eenter(&mut self, tables: &impl PageTables, core: &mut Core, cpu: &mut Cpu<'_>) -> Result<(), Exception> {
        let thread = self.thread(tables, cpu)?;
        require(thread.cssa < thread.nssa)?;
        let frame @ [_, saved] = self.frame(tables, &thread, thread.cssa)?;
        let targets @ [rip, fs_base, gs_base] =
            [thread.oentry, thread.ofs_base, thread.ogs_base].map(|offset| self.at_offset(offset));
        require(targets.into_iter().all(is_canonical) && !thread.is_active)?;

        let host = cpu.registers;
        self.begin(core, &host, frame, thread.cssa);
        self.epc.write(saved + offset_of!(GprSgx, ursp) as u64, [host.rsp, host.rbp].as_bytes());
        let (rax, rcx) = (thread.cssa.into(), host.rip.wrapping_add(ENCLU.len() as u64));
        cpu.registers = GprSgx { rax, rcx, rip, fs_base, gs_base, rflags: host.rflags & !TRAP_FLAG, ..host };
        core.tally.entries += 1;
        Ok(())
    }

    /// It does not save the host's stack pointer: the next asynchronous exit restores the one that EENTER saved.
    fn eresume(&mut self, tables: &impl PageTables, core: &mut Core, cpu: &mut Cpu<'_>) -> Result<(), Exception> {
        let thread = self.thread(tables, cpu)?;
        let cssa = thread.cssa.checked_sub(1).ok_or(Exception::PROTECTION)?;
        let frame @ [start, saved] = self.frame(tables, &thread, cssa)?;
        let saved: GprSgx = self.load(saved);
        require([saved.rip, saved.fs_base, saved.gs_base].into_iter().all(is_canonical) && !thread.is_active)?;
        let xfrm = self.attributes().xfrm;
        let area = &mut [0; Xsave::LARGEST][..self.xsave.size(xfrm)];
        self.epc.read(start, area);
        require(self.xsave.restore(xfrm, area, cpu.extended))?;

        let host = cpu.registers;
        self.begin(core, &host, frame, cssa);
        let rflags = host.rflags & !(RESUMED_FLAGS | TRAP_FLAG) | saved.rflags & RESUMED_FLAGS;
        cpu.registers = GprSgx { rflags, ..saved };
        core.tally.resumes += 1;
        Ok(())
    }

    /// It cleans no register: that is the enclave's job.
    pub(super) fn eexit(&mut self, core: &mut Core, cpu: &mut Cpu<'_>) -> Result<(), Exception> {
        require(is_canonical(cpu.registers.rbx))?;
        let visit = core.visit.take().ok_or(Exception::PROTECTION)?;
        cpu.registers.rip = cpu.registers.rbx;
        cpu.registers.rflags &= !RESUME_FLAG;
        self.end(visit, &mut cpu.registers, 0);
        core.tally.exits += 1;
        Ok(())
    }

    /// An exception or, with none, an interrupt. Inside the enclave it causes an asynchronous exit. Gives the exception
    /// as the operating system sees it.
    pub fn raise(&mut self, core: &mut Core, cpu: &mut Cpu<'_>, exception: Option<Exception>) -> Option<Exception> {
        let Some(visit @ Visit { frame: [start, saved], .. }) = core.visit.take() else { return exception };
        let xfrm = self.attributes().xfrm;
        let area = &mut [0; Xsave::LARGEST][..self.xsave.size(xfrm)];
        self.epc.read(start, area);
        self.xsave.save(xfrm, cpu.extended, area);
        self.epc.write(start, area);
        self.xsave.scrub(xfrm, cpu.extended, exception.map(|exception| exception.vector));

        let exit_info = exception.map_or_else(ExitInfo::default, |exception| self.report(exception, saved));
        let GprSgx { ursp, urbp, reserved, .. } = self.load(saved);
        let is_fault = exception.is_some_and(|exception| exception.vector != vector::DEBUG);
        let rflags = cpu.registers.rflags & !TRAP_FLAG | if is_fault { RESUME_FLAG } else { 0 };
        self.epc.write(saved, GprSgx { rflags, ursp, urbp, exit_info, reserved, ..cpu.registers }.as_bytes());

        cpu.registers = GprSgx {
            rax: Leaf::EResume as u64,
            rbx: visit.tcs,
            rsp: ursp,
            rbp: urbp,
            rip: visit.aep,
            rflags: rflags & !(ARITHMETIC_FLAGS | RESUME_FLAG),
            ..GprSgx::default()
        };
        self.end(visit, &mut cpu.registers, 1);
        core.tally.asynchronous_exits += 1;
        exception.map(|exception| Exception { address: page_of(exception.address), ..exception })
    }

    /// What the enclave is told of an exception. `saved` is where the frame's general registers are.
    fn report(&mut self, Exception { vector, error_code, address }: Exception, saved: u64) -> ExitInfo {
        use vector::*;
        match vector {
            DIVIDE | DEBUG | BOUND_RANGE | INVALID_OPCODE | X87 | ALIGNMENT | SIMD => {}
            PROTECTION | PAGE if self.identity.misc_select.contains(MiscSelect::EXINFO) => {
                let info = ExInfo { address, error_code, reserved: 0 };
                self.epc.write(saved - size_of::<ExInfo>() as u64, info.as_bytes());
            }
            _ => return ExitInfo::default(),
        }
        ExitInfo::new(vector, ExitType::Hardware)
    }
}
