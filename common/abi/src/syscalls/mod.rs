//! What each system call's arguments are: above all, which point to memory, how much, and in which direction.
//!
//! The types suit any 64-bit architecture. Each architecture has its own table.

pub mod aarch64;
mod commands;
mod links;
pub(crate) mod names;
mod shorthand;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64::TABLE;
pub use links::Follower;
pub use names::Names;
#[cfg(target_arch = "x86_64")]
use x86_64::TABLE;

/// The call with this number, if Linux has assigned it.
pub fn lookup(number: usize) -> Option<&'static Signature> {
    TABLE.binary_search_by_key(&number, |call| call.number).ok().map(|index| &TABLE[index])
}

/// Every call, by ascending number.
pub fn all() -> impl Iterator<Item = &'static Signature> {
    TABLE.iter()
}

/// One system call. A number that Linux has retired or never used has no arguments.
#[derive(Debug)]
pub struct Signature {
    /// Its number.
    pub number: usize,
    /// Its name in `unistd.h`.
    pub name: &'static str,
    /// At most six.
    pub arguments: &'static [Argument],
    /// What it gives when it succeeds.
    pub returns: Returns,
}

impl Signature {
    /// What each argument is in a call with these values. None is [`Argument::Depends`].
    pub fn resolve(&self, values: &[usize; 6]) -> impl Iterator<Item = Argument> {
        self.arguments.iter().map(|&argument| match argument {
            Argument::Depends(choose) => choose(values),
            fixed => fixed,
        })
    }

    /// The argument that a [`Length`] names, cut to the width that Linux reads. Gives `None` if it is negative.
    pub fn count(&self, index: u8, values: &[usize; 6]) -> Option<usize> {
        let value = *values.get(usize::from(index))?;
        match self.arguments.get(usize::from(index))? {
            Argument::I32 => usize::try_from(low(value).cast_signed()).ok(),
            Argument::U32 => usize::try_from(low(value)).ok(),
            Argument::I64 => usize::try_from(value.cast_signed()).ok(),
            Argument::U64 => Some(value),
            _ => None,
        }
    }
}

/// The kind of a call's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// Zero, a count, an id or a value that depends on a command.
    Number,
    /// A new descriptor.
    Descriptor,
    /// An address.
    Location,
    /// Permission bits.
    Permissions,
    /// The caller does not go on from where it was.
    Never,
}

/// The kind of an argument. Any pointer may be null or invalid.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// A register that this form of the call ignores.
    Unused,
    /// A descriptor.
    Fd,
    /// A folder's descriptor, or `AT_FDCWD`.
    DirFd,
    /// A signed integer in the low half of the register.
    I32,
    /// An unsigned integer in the low half of the register.
    U32,
    /// A signed integer.
    I64,
    /// An unsigned integer.
    U64,
    /// Flags or a command in the low half of the register.
    Flags(&'static Names),
    /// Flags in the whole register.
    LongFlags(&'static Names),
    /// A file's type and permission bits.
    Mode,
    /// A signal's number.
    Signal,
    /// A place in the address space, through which nothing is copied.
    Address,
    /// A pointer that the kernel remembers, and uses after the call.
    Kept,
    /// A pointer to a futex word. It must be used where it is, never copied.
    Futex,
    /// A path that ends with a NUL.
    Path,
    /// Any other string that ends with a NUL.
    Text,
    /// An array of pointers to strings, which ends with a null pointer.
    Texts,
    /// A pointer to memory that the call reads or writes.
    Memory(Direction, Length, Content),
    /// A value that may point to memory whose extent the table cannot state.
    Opaque,
    /// One of the other kinds, chosen by the other arguments.
    Depends(fn(&[usize; 6]) -> Argument),
}

/// Which way memory is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The call reads it.
    In,
    /// The call may write any part of it, and leaves the rest alone.
    Out,
    /// The call may do both.
    InOut,
}

/// The most memory that a call touches through a pointer. Each `u8` is the index of another argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Length {
    /// This many bytes.
    Fixed(usize),
    /// `header` bytes, then `count` elements of `unit` bytes.
    Counted { count: u8, unit: usize, header: usize },
    /// As `Counted`, but only as many elements as the result says are written. The result may exceed `count`.
    Returned { count: u8, unit: usize, header: usize },
    /// Enough 64-bit words for `count` bits, less `spare`.
    Bits { count: u8, spare: u8 },
    /// A byte for each page that this argument's number of bytes would need.
    Pages(u8),
    /// As many bytes as the 32-bit integer that this argument points to says, before the call.
    Behind(u8),
    /// This argument's number of `iovec`s, which are only read. The direction is that of the buffers they name.
    Iovecs(u8),
    /// A `msghdr` and all that it names. The direction is that of the data; receiving also updates the header.
    Message,
    /// This argument's number of `mmsghdr`s, each as for `Message`. The call writes each one's `msg_len`.
    Messages(u8),
}

/// What memory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Bytes with no structure.
    Bytes,
    /// Signed 32-bit integers.
    Ints,
    /// A `timespec`.
    Time,
    /// Other structures, with no pointer that the call follows.
    Plain,
    /// Structures with pointers that the call follows. The length leaves out what they point to: see [`Signature::follow`].
    Linked,
}

/// The half of a register that an `int` argument takes.
#[expect(clippy::cast_possible_truncation, reason = "Linux ignores the other half")]
pub const fn low(register: usize) -> u32 {
    register as u32
}
