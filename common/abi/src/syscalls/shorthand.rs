//! Short ways to write the arguments of a table's rows.

use linux_raw_sys::general as linux;

pub use super::Argument::{self, *};
pub use super::Content::*;
pub use super::Direction::{self, *};
pub use super::Length::*;
pub use super::names::*;

/// Flags with no names here.
pub const X32: Argument = Flags(&UNNAMED);
pub const X64: Argument = LongFlags(&UNNAMED);

/// One `T`.
pub const fn one<T>(direction: Direction) -> Argument {
    Memory(direction, Fixed(size_of::<T>()), Plain)
}

/// One `T` that holds pointers.
pub const fn linked<T>(direction: Direction) -> Argument {
    Memory(direction, Fixed(size_of::<T>()), Linked)
}

pub const fn ints(direction: Direction, count: usize) -> Argument {
    Memory(direction, Fixed(count * size_of::<i32>()), Ints)
}

pub const fn time(direction: Direction) -> Argument {
    Memory(direction, Fixed(size_of::<linux::__kernel_timespec>()), Time)
}

/// As many `T`s as argument `count` says.
pub const fn array<T>(direction: Direction, count: u8) -> Argument {
    Memory(direction, Counted { count, unit: size_of::<T>(), header: 0 }, Plain)
}

/// As [`array`], where each `T` holds pointers.
pub const fn linked_array<T>(count: u8) -> Argument {
    Memory(In, Counted { count, unit: size_of::<T>(), header: 0 }, Linked)
}

/// A structure whose size is argument `size`.
pub const fn sized(direction: Direction, size: u8) -> Argument {
    array::<u8>(direction, size)
}

/// Room for as many `T`s as argument `count` says, filled as far as the result says.
pub const fn filled<T>(count: u8) -> Argument {
    Memory(Out, Returned { count, unit: size_of::<T>(), header: 0 }, Plain)
}

pub const fn bytes_in(count: u8) -> Argument {
    Memory(In, Counted { count, unit: 1, header: 0 }, Bytes)
}

pub const fn bytes_out(count: u8) -> Argument {
    Memory(Out, Returned { count, unit: 1, header: 0 }, Bytes)
}

pub const fn iovecs(direction: Direction, count: u8) -> Argument {
    Memory(direction, Iovecs(count), Bytes)
}

/// A socket address to fill in. Argument `length` points to its size.
pub const fn peer(length: u8) -> Argument {
    Memory(Out, Behind(length), Plain)
}

/// A set of memory nodes. Linux uses one bit fewer than argument `count` says.
pub const fn nodes(direction: Direction, count: u8) -> Argument {
    Memory(direction, Bits { count, spare: 1 }, Plain)
}

pub const FD_SET: Argument = Memory(InOut, Bits { count: 0, spare: 0 }, Plain);

/// Structures that `linux-raw-sys` lacks, by their size on 64-bit architectures.
pub mod layout {
    pub type Ifreq = [u64; 5];
    pub type IoEvent = [u64; 4];
    pub type IoUringParams = [u64; 15];
    pub type MqAttr = [u64; 8];
    pub type Msginfo = [u32; 8];
    pub type MsqidDs = [u64; 15];
    pub type Sembuf = [u16; 3];
    pub type Seminfo = [u32; 10];
    pub type ShmUsage = [u64; 6];
    pub type ShmidDs = [u64; 14];
    pub type Shminfo = [u64; 9];
    pub type Timex = [u64; 26];
    pub type Tms = [u64; 4];
    #[cfg(target_arch = "x86_64")]
    pub type Ustat = [u64; 4];
    #[cfg(target_arch = "x86_64")]
    pub type Utimbuf = [u64; 2];
}

/// Makes a table from rows such as `__NR_dup(Fd) -> Descriptor;`. The result is a `Number` unless the row says.
///
/// After `for "ARCHITECTURE":` each row starts with its number, which is checked when building for that architecture.
macro_rules! table {
    (@returns) => { $crate::syscalls::Returns::Number };
    (@returns $kind:ident) => { $crate::syscalls::Returns::$kind };
    (@row $number:expr, $constant:ident($($argument:expr),*) $($returns:ident)?) => {
        $crate::syscalls::Signature {
            number: $number,
            name: stringify!($constant).split_at("__NR_".len()).1,
            arguments: &[$($argument),*],
            returns: table!(@returns $($returns)?),
        }
    };
    (for $architecture:literal: $($number:literal $constant:ident($($argument:expr),*) $(-> $returns:ident)?;)*) => {{
        #[cfg(target_arch = $architecture)]
        const _: () = { $(assert!(linux_raw_sys::general::$constant == $number);)* };
        &[$(table!(@row $number, $constant($($argument),*) $($returns)?)),*]
    }};
    ($($constant:ident($($argument:expr),*) $(-> $returns:ident)?;)*) => {
        &[$(table!(@row linux_raw_sys::general::$constant as usize, $constant($($argument),*) $($returns)?)),*]
    };
}
pub(super) use table;
