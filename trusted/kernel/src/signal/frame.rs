//! The frame that a handler finds on its stack, laid out as on x86-64 Linux.

use core::mem::offset_of;

use cloister_platform::Registers;

use super::{Action, RawSigInfo, SigInfo, SignalSet, SignalStack};
use crate::prelude::*;

/// The bytes below the stack pointer that a function may be using.
const RED_ZONE: usize = 128;
/// The size of the FXSAVE format, which XSAVE's extends.
const LEGACY_SIZE: usize = 512;
/// Where the processor leaves room in that format for a [`Description`].
const DESCRIPTION_OFFSET: usize = 464;
const DESCRIPTION_MAGIC: u32 = 0x4650_5853;
const TRAILER_MAGIC: u32 = 0x4650_5845;
/// `UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: usize = 7;
/// The selectors of a 64-bit program: CS, GS, FS and SS.
const SELECTORS: [u16; 4] = [0x33, 0, 0, 0x2b];
/// The bits of `rflags` that a handler may change: CF, PF, AF, ZF, SF, TF, DF, OF, RF and AC.
const USER_FLAGS: usize = 0x5_0dd5;
const RESUME_FLAG: usize = 1 << 16;

/// `struct ucontext`, with its `struct sigcontext` spelled out.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Context {
    flags: usize,
    link: usize,
    stack: SignalStack,
    registers: Registers,
    selectors: [u16; 4],
    error: usize,
    vector: usize,
    old_mask: SignalSet,
    fault_address: usize,
    extended: usize,
    reserved: [u64; 8],
    mask: SignalSet,
}

/// `struct rt_sigframe`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: usize,
    context: Context,
    info: RawSigInfo,
}

const _: () = assert!(size_of::<Frame>() == 440);

/// `struct _fpx_sw_bytes`, which says that XSAVE state follows the legacy part.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Description {
    magic: u32,
    size_with_trailer: u32,
    components: u64,
    size: u32,
    padding: [u32; 7],
}

impl Task {
    /// The most stack that starting a handler takes, for `AT_MINSIGSTKSZ`.
    pub fn signal_frame_size(&self) -> usize {
        (self.cpu.borrow().extended_layout().0 + size_of::<u32>() + 63 + size_of::<Frame>() + 15).next_multiple_of(16)
    }

    /// Saves the thread's state on its stack and points it at the handler. Returning from that sets the mask to `mask`.
    pub(super) fn push_frame(&self, info: SigInfo, action: &Action, mask: SignalSet) -> Result<()> {
        require(action.has(linux::SA_RESTORER), Errno::EFAULT)?;
        let mut saved = *self.registers.borrow();
        saved.rip = self.memory.original_address(saved.rip);
        let extended = self.describe_extended()?;

        let stack = self.signals.stack.get();
        let below_red_zone = saved.rsp.wrapping_sub(RED_ZONE);
        let alternate_top = stack.top_for(below_red_zone).filter(|_| action.has(linux::SA_ONSTACK));
        let extended_address = alternate_top.unwrap_or(below_red_zone).wrapping_sub(extended.len()) & !63;
        // As after a call, the stack pointer is 8 bytes short of a multiple of 16.
        let address = (extended_address.wrapping_sub(size_of::<Frame>()) & !15).wrapping_sub(8);
        require(stack.holds(address) || !(alternate_top.is_some() || stack.in_use(saved.rsp)), Errno::EFAULT)?;

        let fault = self.signals.last_fault.get();
        let context = Context {
            flags: CONTEXT_FLAGS,
            link: 0,
            stack,
            registers: saved,
            selectors: SELECTORS,
            error: fault.error,
            vector: fault.vector,
            old_mask: mask,
            fault_address: fault.address,
            extended: extended_address,
            reserved: [0; 8],
            mask,
        };
        let frame = Frame { return_address: action.restorer, context, info: info.to_raw() };
        self.memory.write_slice(UserPtr::new(extended_address), &extended)?;
        self.memory.write(UserPtr::new(address), &frame)?;

        if stack.disarms() {
            self.signals.stack.set(SignalStack::default());
        }
        self.cpu.borrow_mut().reset_extended();
        *self.registers.borrow_mut() = Registers {
            rip: action.handler,
            rsp: address,
            rdi: info.signal.number().widen(),
            rsi: address + offset_of!(Frame, info),
            rdx: address + offset_of!(Frame, context),
            rax: 0,
            rflags: saved.rflags & !(Registers::TRAP_FLAG | Registers::DIRECTION_FLAG | RESUME_FLAG),
            ..saved
        };
        Ok(())
    }

    /// Takes back the state in the frame that a handler has just returned from.
    pub fn pop_frame(&self) -> Result<()> {
        let Registers { rsp, rflags, .. } = *self.registers.borrow();
        let context: Context = self.memory.read(UserPtr::new(rsp))?;
        self.set_blocked(context.mask);
        *self.registers.borrow_mut() =
            Registers { rflags: rflags & !USER_FLAGS | context.registers.rflags & USER_FLAGS, ..context.registers };
        // Linux also lets this fail in silence.
        let _ = self.set_signal_stack(context.stack);
        self.restore_extended(UserPtr::new(context.extended))
    }

    fn describe_extended(&self) -> Result<Vec<u8>> {
        let mut cpu = self.cpu.borrow_mut();
        let (mut state, (size, components)) = (cpu.save_extended(), cpu.extended_layout());
        let size = u32::try_from(size).map_err(|_| Errno::EFAULT)?;
        let description =
            Description { magic: DESCRIPTION_MAGIC, size_with_trailer: size + 4, components, size, padding: [0; 7] };
        state[DESCRIPTION_OFFSET..LEGACY_SIZE].copy_from_slice(description.as_bytes());
        state.extend_from_slice(TRAILER_MAGIC.as_bytes());
        Ok(state)
    }

    fn restore_extended(&self, from: UserPtr<u8>) -> Result<()> {
        let mut cpu = self.cpu.borrow_mut();
        if from.non_null().is_none() {
            cpu.reset_extended();
            return Ok(());
        }
        let size = cpu.extended_layout().0;
        let description: Description = self.memory.read(from.add(DESCRIPTION_OFFSET).cast())?;
        self.with_scratch(size, |state| {
            if description.magic == DESCRIPTION_MAGIC && description.size.widen() == size {
                self.memory.read_slice(from, state)?;
            } else {
                // The program made a frame of its own. XSAVE's header then names the x87 and SSE components alone.
                self.memory.read_slice(from, &mut state[..LEGACY_SIZE])?;
                state[LEGACY_SIZE..].fill(0);
                state[LEGACY_SIZE] = 0b11;
            }
            Ok(cpu.load_extended(state)?)
        })
    }
}
