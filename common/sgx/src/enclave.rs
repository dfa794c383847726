//! An enclave and its pages.

use crate::Measurement;

flags! {
    /// The first half of ATTRIBUTES.
    pub struct AttributeFlags: u64 {
        /// EINIT has run.
        const INIT = 1;
        /// The host may read and write the enclave.
        const DEBUG = 1 << 1;
        /// The enclave runs in 64-bit mode.
        const MODE64BIT = 1 << 2;
        /// It may have the provisioning keys.
        const PROVISION_KEY = 1 << 4;
        /// It may have the key that launches other enclaves.
        const EINIT_TOKEN_KEY = 1 << 5;
        /// It uses control-flow enforcement.
        const CET = 1 << 6;
        /// It uses key separation and sharing.
        const KSS = 1 << 7;
        /// Its threads may ask to be told of asynchronous exits.
        const AEX_NOTIFY = 1 << 10;
    }
}

flags! {
    /// MISCSELECT: what else an asynchronous exit saves.
    pub struct MiscSelect: u32 {
        /// Page faults and protection faults are reported, with an [`ExInfo`](crate::ExInfo).
        const EXINFO = 1;
    }
}

/// The bits of XFRM that every enclave must set: x87 and SSE.
pub const XFRM_LEGACY: u64 = 0b11;
/// The bit of XFRM with which XRSTOR and ERESUME load PKRU.
pub const XFRM_PKRU: u64 = 1 << 9;

structure! {
    /// ATTRIBUTES, or a mask for them.
    pub struct Attributes {
        pub flags: AttributeFlags,
        /// What XCR0 is inside the enclave.
        pub xfrm: u64,
    }
}

structure! {
    /// SECS: the control structure of an enclave.
    pub struct Secs {
        pub size: u64,
        pub base: u64,
        /// In pages.
        pub ssa_frame_size: u32,
        pub misc_select: MiscSelect,
        pub reserved1: [u8; 24],
        pub attributes: Attributes,
        pub mr_enclave: Measurement,
        pub reserved2: [u8; 32],
        pub mr_signer: Measurement,
        pub reserved3: [u8; 32],
        pub config_id: [u8; 64],
        pub isv_prod_id: u16,
        pub isv_svn: u16,
        pub config_svn: u16,
        pub reserved4: [u8; 3834],
    }
}

numbered! {
    /// The type of a page.
    pub enum PageType: u8 {
        Secs = 0,
        Tcs = 1,
        Regular = 2,
        VersionArray = 3,
        Trim = 4,
    }
}

flags! {
    /// The first byte of SECINFO: a page's permissions and state.
    pub struct PageFlags: u8 {
        /// Readable.
        const R = 1;
        /// Writable.
        const W = 1 << 1;
        /// Executable.
        const X = 1 << 2;
        /// Added by EAUG, and not yet accepted.
        const PENDING = 1 << 3;
        /// Its type was changed by EMODT, and that is not yet accepted.
        const MODIFIED = 1 << 4;
        /// Its permissions were restricted by EMODPR, and that is not yet accepted.
        const PR = 1 << 5;
    }
}

impl PageFlags {
    /// Readable and writable.
    pub const RW: Self = Self::R.union(Self::W);
    /// Readable and executable.
    pub const RX: Self = Self::R.union(Self::X);
    /// All three permissions.
    pub const RWX: Self = Self::RW.union(Self::X);
}

structure! {
    /// SECINFO.
    #[repr(align(64))]
    pub struct SecInfo {
        pub flags: PageFlags,
        /// A [`PageType`].
        pub page_type: u8,
        pub reserved: [u8; 62],
    }
}

impl SecInfo {
    /// How many of its bytes EADD measures.
    pub const MEASURED: usize = 48;

    /// Describes a page.
    pub const fn new(page_type: PageType, flags: PageFlags) -> Self {
        Self { flags, page_type: page_type as u8, reserved: [0; 62] }
    }
}

/// What starts the 64 bytes that ECREATE adds to MRENCLAVE. The size of a frame (4 bytes) and of the enclave (8) follow.
pub const ECREATE_TAG: [u8; 8] = *b"ECREATE\0";
/// The same for EADD. The page's offset (8 bytes) and the start of its [`SecInfo`] follow.
pub const EADD_TAG: [u8; 8] = *b"EADD\0\0\0\0";
/// The same for EEXTEND. The chunk's offset follows (8 bytes), and after the 64 bytes comes the chunk.
pub const EEXTEND_TAG: [u8; 8] = *b"EEXTEND\0";
/// How many bytes one EEXTEND measures.
pub const EEXTEND_SIZE: usize = 256;
