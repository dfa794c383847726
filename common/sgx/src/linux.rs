//! Linux's `<asm/sgx.h>`: the requests that `/dev/sgx_enclave` takes, and the vDSO's way into an enclave.
//!
//! Offsets count from the enclave's base. They and all lengths are whole numbers of pages.

/// The argument of an `ioctl`, which knows its request.
pub trait Request: zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable {
    /// The number of the request.
    const NUMBER: u32;
}

/// `_IOW` and `_IOWR`.
const WRITE: u32 = 1;
const READ_WRITE: u32 = 3;

#[expect(clippy::cast_possible_truncation, reason = "each argument is a few words")]
const fn number<T>(direction: u32, index: u32) -> u32 {
    direction << 30 | (size_of::<T>() as u32) << 16 | 0xa4 << 8 | index
}

macro_rules! requests {
    ($($name:ident = $direction:ident $index:literal,)*) => {
        $(impl Request for $name { const NUMBER: u32 = number::<Self>($direction, $index); })*
    };
}

requests! {
    Create = WRITE 0,
    AddPages = READ_WRITE 1,
    Init = WRITE 2,
    RestrictPermissions = READ_WRITE 5,
    ModifyTypes = READ_WRITE 6,
    RemovePages = READ_WRITE 7,
}

structure! {
    /// `SGX_IOC_ENCLAVE_CREATE`: ECREATE.
    pub struct Create {
        /// The address of a [`Secs`](crate::Secs).
        pub src: u64,
    }
}

/// The flag that has [`AddPages`] measure what the pages hold.
pub const PAGE_MEASURE: u64 = 1;

structure! {
    /// `SGX_IOC_ENCLAVE_ADD_PAGES`: EADD and EEXTEND.
    pub struct AddPages {
        /// The address of the contents, which starts a page.
        pub src: u64,
        pub offset: u64,
        pub length: u64,
        /// The address of a [`SecInfo`](crate::SecInfo).
        pub secinfo: u64,
        pub flags: u64,
        /// Out: the bytes added, which a signal can make fewer than `length`.
        pub count: u64,
    }
}

structure! {
    /// `SGX_IOC_ENCLAVE_INIT`: EINIT.
    pub struct Init {
        /// The address of a [`SigStruct`](crate::SigStruct).
        pub sigstruct: u64,
    }
}

structure! {
    /// `SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS`: EMODPR and ETRACK.
    pub struct RestrictPermissions {
        pub offset: u64,
        pub length: u64,
        /// The bits of [`PageFlags`](crate::PageFlags) to keep.
        pub permissions: u64,
        /// In: zero. Out: the leaf's [`ErrorCode`](crate::ErrorCode).
        pub result: u64,
        /// In: zero. Out: the bytes changed.
        pub count: u64,
    }
}

structure! {
    /// `SGX_IOC_ENCLAVE_MODIFY_TYPES`: EMODT and ETRACK.
    pub struct ModifyTypes {
        pub offset: u64,
        pub length: u64,
        /// A [`PageType`](crate::PageType).
        pub page_type: u64,
        /// In: zero. Out: the leaf's [`ErrorCode`](crate::ErrorCode).
        pub result: u64,
        /// In: zero. Out: the bytes changed.
        pub count: u64,
    }
}

structure! {
    /// `SGX_IOC_ENCLAVE_REMOVE_PAGES`: EREMOVE, for pages whose trimming the enclave has accepted.
    pub struct RemovePages {
        pub offset: u64,
        pub length: u64,
        /// In: zero. Out: the bytes removed.
        pub count: u64,
    }
}

structure! {
    /// `struct sgx_enclave_run`.
    pub struct Run {
        pub tcs: u64,
        /// Out: the last [`Leaf`](crate::Leaf). EEXIT is a plain exit. EENTER or ERESUME means an exception, of that leaf
        /// or, for ERESUME, inside the enclave.
        pub function: u32,
        pub exception_vector: u16,
        pub exception_error_code: u16,
        pub exception_addr: u64,
        /// Zero, or the address of a [`UserHandler`].
        pub user_handler: u64,
        pub user_data: u64,
        pub reserved: [u8; 216],
    }
}

/// What the vDSO calls after an exit or an exception, with the registers as they then are. A result above zero is the next
/// leaf to run. Any other is returned.
pub type UserHandler = unsafe extern "C" fn(rdi: u64, rsi: u64, rdx: u64, rsp: u64, r8: u64, r9: u64, *mut Run) -> i32;

/// `__vdso_sgx_enter_enclave`. It returns zero or a negated error number.
///
/// It finds its frame through `rbp` after the exit, so the enclave must restore that. It saves only `rbx` and `rbp`: `r12`
/// to `r15` come back as the enclave left them, and as zeros after an exception.
pub type Enter = unsafe extern "C" fn(rdi: u64, rsi: u64, rdx: u64, function: u32, r8: u64, r9: u64, *mut Run) -> i32;

/// The name of [`Enter`] in the vDSO.
pub const ENTER_SYMBOL: &str = "__vdso_sgx_enter_enclave";
