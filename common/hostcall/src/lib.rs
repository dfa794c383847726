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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Handle(pub u32);

/// The most bytes that one call moves.
pub const MAX_TRANSFER: usize = 256 * 1024;

/// What a host gains by lying in a call. The classes are those of Graphene-SGX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Risk {
    /// The kernel can check the reply.
    Safe,
    /// The kernel makes up for a wrong reply, or rejects it.
    Benign,
    /// The host can stall the program, and no more.
    DenialOfService,
    /// The program believes what the host says.
    Unsafe,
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
