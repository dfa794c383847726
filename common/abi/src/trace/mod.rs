//! Writes a system call as one line, in the manner of `strace`.
//!
//! A line is printable ASCII and of bounded length, whatever the program passes. Each function takes a `read` that
//! copies the program's memory from an address into a buffer, and returns how many bytes it could copy.

mod memory;
#[cfg(test)]
mod tests;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use linux_raw_sys::general::{AT_FDCWD, SIGRTMIN};

use self::memory::{Guest, address};
use crate::syscalls::{self, Argument, Content, Direction, Length, Returns, Signature, low};
use crate::{Errno, signal_name};

/// Whether the call's arguments must be formatted before it runs, because its memory or its thread may not outlast it.
pub fn must_format_before(number: usize) -> bool {
    syscalls::lookup(number).is_some_and(|call| call.returns == Returns::Never)
}

/// The first half of a line, such as `close(3)`. What the call writes is shown only if `result` is a success.
pub fn format_arguments(
    number: usize,
    args: &[usize; 6],
    result: Option<Result<usize, Errno>>,
    read: &dyn Fn(usize, &mut [u8]) -> usize,
) -> String {
    let Some(signature) = syscalls::lookup(number) else {
        return format!("syscall_{number}({})", args.map(|value| format!("{value:#x}")).join(", "));
    };
    let call = Call { signature, args, result: result.and_then(Result::ok), guest: Guest(read) };
    let mut kinds: Vec<_> = signature.resolve(args).collect();
    while kinds.pop_if(|kind| matches!(kind, Argument::Unused)).is_some() {}
    // A program's environment is long, and often holds secrets.
    if let Some(environment) = kinds.iter_mut().filter(|kind| matches!(kind, Argument::Texts)).nth(1) {
        *environment = Argument::Address;
    }
    let shown: Vec<_> = kinds.into_iter().zip(args).map(|(kind, &value)| call.argument(kind, value)).collect();
    format!("{}({})", signature.name, shown.join(", "))
}

/// The second half of a line, such as ` = -1 EBADF`. `result` is `None` if the call has none to show.
pub fn format_result(number: usize, result: Option<Result<usize, Errno>>) -> String {
    match (result, syscalls::lookup(number).map(|call| call.returns)) {
        (None, _) => " = ?".into(),
        (Some(Err(Errno::ERESTARTSYS)), _) => " = ? ERESTARTSYS".into(),
        (Some(Err(Errno::ERESTARTNOINTR)), _) => " = ? ERESTARTNOINTR".into(),
        (Some(Err(Errno::ERESTARTNOHAND)), _) => " = ? ERESTARTNOHAND".into(),
        (Some(Err(error)), _) => format!(" = -1 {error}"),
        (Some(Ok(value)), Some(Returns::Location)) => format!(" = {value:#x}"),
        (Some(Ok(value)), Some(Returns::Permissions)) => format!(" = {}", octal(value)),
        (Some(Ok(value)), _) => format!(" = {}", value.cast_signed()),
    }
}

struct Call<'a> {
    signature: &'static Signature,
    args: &'a [usize; 6],
    /// The result, if the call has succeeded.
    result: Option<usize>,
    guest: Guest<'a>,
}

impl Call<'_> {
    fn argument(&self, kind: Argument, value: usize) -> String {
        let int = low(value).cast_signed();
        let contents = match kind {
            Argument::DirFd if int == AT_FDCWD => return "AT_FDCWD".into(),
            Argument::Fd | Argument::DirFd | Argument::I32 => return int.to_string(),
            Argument::U32 => return low(value).to_string(),
            Argument::I64 => return value.cast_signed().to_string(),
            Argument::U64 => return value.to_string(),
            Argument::Flags(names) => return names.show(low(value).into()).to_string(),
            Argument::LongFlags(names) => return names.show(value as u64).to_string(),
            Argument::Mode => return octal(value & 0xffff),
            Argument::Signal => return signal(low(value)),
            Argument::Unused => return "_".into(),
            Argument::Address | Argument::Kept | Argument::Futex | Argument::Opaque | Argument::Depends(_) => None,
            _ if value == 0 => None,
            Argument::Path | Argument::Text => self.guest.text(value),
            Argument::Texts => self.guest.texts(value),
            Argument::Memory(direction, length, content) => self.memory(value, direction, length, content),
        };
        contents.unwrap_or_else(|| address(value))
    }

    /// What a pointer leads to, if that can be read and is worth showing.
    fn memory(&self, at: usize, direction: Direction, length: Length, content: Content) -> Option<String> {
        let written = if direction == Direction::Out { self.result? } else { usize::MAX };
        let count = |index| self.signature.count(index, self.args);
        match (content, length) {
            (Content::Bytes, Length::Fixed(len)) => self.guest.bytes(at, len),
            (Content::Bytes, Length::Counted { count: index, .. }) => self.guest.bytes(at, count(index)?),
            (Content::Bytes, Length::Returned { count: index, .. }) => self.guest.bytes(at, count(index)?.min(written)),
            (Content::Bytes, Length::Iovecs(index)) => self.guest.iovecs(at, count(index)?, written),
            (Content::Ints, Length::Fixed(len)) => self.guest.ints(at, len),
            (Content::Time, _) => self.guest.time(at),
            _ => None,
        }
    }
}

fn octal(value: usize) -> String {
    if value == 0 { "0".into() } else { format!("0{value:02o}") }
}

fn signal(number: u32) -> String {
    match (signal_name(number), number) {
        (Some(name), _) => name.into(),
        (None, SIGRTMIN..=64) => format!("SIGRT_{}", number - SIGRTMIN),
        (None, _) => number.cast_signed().to_string(),
    }
}
