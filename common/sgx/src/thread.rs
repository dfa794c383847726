//! An enclave's threads, and the state that an asynchronous exit saves.
//!
//! A frame of the state save area starts with an XSAVE area in the standard format. It ends with an [`ExInfo`], if
//! MISCSELECT asks for one, and then a [`GprSgx`].

flags! {
    /// TCS.FLAGS.
    pub struct TcsFlags: u64 {
        /// A debugger may step the thread. EADD clears it.
        const DEBUG_OPT_IN = 1;
        /// The thread may be told of asynchronous exits.
        const AEX_NOTIFY = 1 << 1;
    }
}

structure! {
    /// TCS: the control structure of a thread. Offsets count from the enclave's base.
    pub struct Tcs {
        /// The processor's own: whether the thread is running.
        pub state: u64,
        pub flags: TcsFlags,
        /// The offset of the first frame.
        pub ossa: u64,
        /// The frame that the next asynchronous exit fills.
        pub cssa: u32,
        /// The number of frames.
        pub nssa: u32,
        /// The offset at which EENTER starts.
        pub oentry: u64,
        /// The processor's own: where an asynchronous exit goes.
        pub aep: u64,
        /// The offset of FS's base, a whole number of pages.
        pub ofs_base: u64,
        /// The same for GS.
        pub ogs_base: u64,
        pub fs_limit: u32,
        pub gs_limit: u32,
        pub reserved: [u8; 4024],
    }
}

structure! {
    /// GPRSGX: the last bytes of a frame.
    pub struct GprSgx {
        pub rax: u64,
        pub rcx: u64,
        pub rdx: u64,
        pub rbx: u64,
        pub rsp: u64,
        pub rbp: u64,
        pub rsi: u64,
        pub rdi: u64,
        pub r8: u64,
        pub r9: u64,
        pub r10: u64,
        pub r11: u64,
        pub r12: u64,
        pub r13: u64,
        pub r14: u64,
        pub r15: u64,
        pub rflags: u64,
        pub rip: u64,
        /// The host's `rsp`, which EENTER saves and an asynchronous exit restores.
        pub ursp: u64,
        /// The same for `rbp`.
        pub urbp: u64,
        pub exit_info: ExitInfo,
        /// The last byte is AEXNOTIFY, on processors that have it.
        pub reserved: [u8; 4],
        pub fs_base: u64,
        pub gs_base: u64,
    }
}

numbered! {
    /// EXITINFO.EXIT_TYPE.
    pub enum ExitType: u8 {
        Hardware = 3,
        /// Only `int3`.
        Software = 6,
    }
}

structure! {
    /// EXITINFO: the exception that caused an exit. It is zero after an interrupt.
    pub struct ExitInfo {
        pub bits: u32,
    }
}

impl ExitInfo {
    const VALID: u32 = 1 << 31;

    /// Reports an exception.
    pub const fn new(vector: u8, exit_type: ExitType) -> Self {
        Self { bits: Self::VALID | (exit_type as u32) << 8 | vector as u32 }
    }

    /// The exception's [number](crate::vector), if one is reported.
    pub const fn vector(self) -> Option<u8> {
        if self.bits & Self::VALID == 0 { None } else { Some(self.bits.to_le_bytes()[0]) }
    }
}

structure! {
    /// EXINFO. It is written only for a page fault or a protection fault, and keeps its old value otherwise.
    pub struct ExInfo {
        /// MADDR: the address of a page fault, and zero for a protection fault.
        pub address: u64,
        /// ERRCD: for a page fault, a [`PageFault`](crate::PageFault).
        pub error_code: u32,
        pub reserved: u32,
    }
}
