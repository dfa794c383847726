//! SGX as volume 3D of Intel's manual defines it, and Linux's interface to it.
//!
//! No structure has padding, and any bytes make a value of one: whoever reads it must check its reserved fields. Start a
//! new one from `Default`, which is all zeros.

#![no_std]
#![forbid(unsafe_code)]

/// Defines a structure that is plain bytes.
macro_rules! structure {
    ($(#[$meta:meta])* pub struct $name:ident $fields:tt) => {
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[allow(missing_docs, reason = "a field with no comment is the one of that name in the manual")]
        $(#[$meta])*
        pub struct $name $fields

        impl Default for $name {
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }
    };
}

/// Defines a set of flags that is plain bytes, and so may hold bits with no name.
macro_rules! flags {
    ($(#[$meta:meta])* pub struct $name:ident: $bits:ty { $($flags:tt)* }) => {
        $(#[$meta])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        pub struct $name($bits);

        bitflags::bitflags! { impl $name: $bits { $($flags)* } }
    };
}

/// Defines an enumeration that can be read from its number.
macro_rules! numbered {
    ($(#[$meta:meta])* pub enum $name:ident: $raw:ident { $($(#[$note:meta])* $variant:ident = $value:literal,)* }) => {
        $(#[$meta])*
        #[repr($raw)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "a value with no comment is the one of that name in the manual")]
        pub enum $name { $($(#[$note])* $variant = $value,)* }

        impl $name {
            /// The value with this number, if there is one.
            pub const fn from_raw(raw: $raw) -> Option<Self> {
                match raw {
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

mod enclave;
mod exception;
mod keys;
mod leaves;
pub mod linux;
mod sigstruct;
mod thread;

pub use enclave::*;
pub use exception::Exception;
pub use keys::*;
pub use leaves::*;
pub use sigstruct::*;
pub use thread::*;

/// The size of an enclave's page.
pub const PAGE_SIZE: usize = 4096;

/// A SHA-256 hash: MRENCLAVE or MRSIGNER.
pub type Measurement = [u8; 32];

/// Aligns a value for any leaf that does not take a whole page. A [`Report`], its data and a [`Key`] need it.
#[repr(C, align(512))]
#[derive(Clone, Copy, Debug, Default)]
pub struct Aligned<T>(pub T);
