//! The instructions, and how they fail.

/// The bytes of ENCLU.
pub const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];

numbered! {
    /// The leaves of ENCLU, as `eax` names them.
    pub enum Leaf: u32 {
        EReport = 0,
        EGetKey = 1,
        EEnter = 2,
        EResume = 3,
        EExit = 4,
        EAccept = 5,
        EModPe = 6,
        EAcceptCopy = 7,
    }
}

numbered! {
    /// What a leaf leaves in `rax` when it fails without a fault. Success is zero.
    pub enum ErrorCode: u32 {
        InvalidSigStruct = 1,
        InvalidAttribute = 2,
        InvalidMeasurement = 4,
        /// Another leaf is using the page.
        PageConflict = 7,
        InvalidSignature = 8,
        NotTracked = 11,
        ChildPresent = 13,
        EnclaveActive = 14,
        InvalidEinitToken = 16,
        PreviousTrackIncomplete = 17,
        PageAttributesMismatch = 19,
        PageNotModifiable = 20,
        InvalidCpuSvn = 32,
        InvalidIsvSvn = 64,
        UnmaskedEvent = 128,
        InvalidKeyName = 256,
    }
}

/// The numbers of exceptions.
pub mod vector {
    /// #DE.
    pub const DIVIDE: u8 = 0;
    /// #DB.
    pub const DEBUG: u8 = 1;
    /// #BP.
    pub const BREAKPOINT: u8 = 3;
    /// #BR.
    pub const BOUND_RANGE: u8 = 5;
    /// #UD.
    pub const INVALID_OPCODE: u8 = 6;
    /// #SS, which an enclave is never told of.
    pub const STACK: u8 = 12;
    /// #GP.
    pub const PROTECTION: u8 = 13;
    /// #PF.
    pub const PAGE: u8 = 14;
    /// #MF.
    pub const X87: u8 = 16;
    /// #AC.
    pub const ALIGNMENT: u8 = 17;
    /// #XM.
    pub const SIMD: u8 = 19;
}

flags! {
    /// The error code of a page fault.
    pub struct PageFault: u32 {
        /// The page tables hold the page.
        const PRESENT = 1;
        /// The access was a write.
        const WRITE = 1 << 1;
        /// It came from user mode.
        const USER = 1 << 2;
        /// It fetched an instruction.
        const FETCH = 1 << 4;
        /// The page's protection key was closed.
        const KEY = 1 << 5;
        /// The page tables allowed it, and SGX's own checks did not.
        const SGX = 1 << 15;
    }
}
