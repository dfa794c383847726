//! The calls that the kernel makes to its host, defined once for both sides.
//!
//! Arguments are plain data: handles, offsets and bounded buffers. Every reply is [`Untrusted`]. A buffer that a
//! call fills is the kernel's own memory, so the host cannot change it after the call returns.

#![no_std]
#![forbid(unsafe_code)]

/// Defines a trait of host calls, and a table that records the [`Risk`] of each.
macro_rules! host_calls {
    (
        $(#[doc = $about:literal])*
        pub trait $group:ident {
            $($(#[doc = $doc:literal])* #[risk($risk:ident)] fn $name:ident(&self $(, $arg:ident: $type:ty)* $(,)?) $(-> $reply:ty)?;)*
        }
    ) => {
        $(#[doc = $about])*
        pub trait $group {
            $($(#[doc = $doc])* fn $name(&self $(, $arg: $type)*) $(-> $reply)?;)*
        }

        pub(crate) const CALLS: &[$crate::Call] =
            &[$($crate::Call { name: stringify!($name), risk: $crate::Risk::$risk, doc: concat!($($doc),*) }),*];
    };
}

pub mod files;
pub mod sockets;
pub mod streams;
pub mod system;
mod untrusted;

pub use untrusted::{BadReply, Reply, Untrusted};

/// Everything that the kernel can ask of its host.
pub trait Host: files::Files + sockets::Sockets + streams::Streams + system::System + Sync {}

impl<T: files::Files + sockets::Sockets + streams::Streams + system::System + Sync> Host for T {}

/// The host's name for something that it holds open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Handle(pub u32);

/// The most bytes that one call moves.
pub const MAX_TRANSFER: usize = 256 * 1024;

/// Defines [`Risk`], so that each class is described once for the code and the manual.
macro_rules! risks {
    ($($variant:ident = $title:literal: $meaning:literal,)*) => {
        /// What a host gains by lying in a call. The classes are those of Graphene-SGX.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Risk {
            $(#[doc = $meaning] $variant,)*
        }

        impl Risk {
            /// Every class, from the least to the most that a host gains.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its title and its meaning.
            pub fn describe(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$variant => ($title, $meaning),)*
                }
            }
        }
    };
}

risks! {
    Safe = "Safe": "The host gains nothing by a lie.",
    Benign = "Benign": "A lie gains the host nothing that it could not do to its own files and network afterwards.",
    DenialOfService = "Denial of service": "The host can stall the program, and no more.",
    Unsafe = "Unsafe": "The program believes a false reply that is well formed.",
}

/// A description of one host call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The method's name.
    pub name: &'static str,
    /// What a lie can do.
    pub risk: Risk,
    /// What the call does.
    pub doc: &'static str,
}

/// Every host call.
pub fn calls() -> impl Iterator<Item = &'static Call> {
    [files::CALLS, sockets::CALLS, streams::CALLS, system::CALLS].into_iter().flatten()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_interface_has_at_most_thirty_calls() {
        assert!(super::calls().count() <= 30);
    }
}
