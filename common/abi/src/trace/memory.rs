//! Shows bounded pieces of a program's memory. Each function gives `None` if the memory cannot be read.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use zerocopy::{FromBytes, IntoBytes};

use crate::Timespec;

/// The most that is shown of a path or another string.
const MAX_TEXT: usize = 256;
/// The most that is shown of a buffer.
const MAX_BYTES: usize = 32;
/// The most elements that are shown of an array.
const MAX_ITEMS: usize = 16;

/// Copies from the program's memory.
pub struct Guest<'a>(pub &'a dyn Fn(usize, &mut [u8]) -> usize);

impl Guest<'_> {
    pub fn text(&self, at: usize) -> Option<String> {
        let mut buffer = [0; MAX_TEXT + 1];
        let copied = (self.0)(at, &mut buffer);
        match buffer.get(..copied)?.iter().position(|&byte| byte == 0) {
            Some(len) => Some(quote(&buffer[..len], false)),
            None => (copied > MAX_TEXT).then(|| quote(&buffer[..MAX_TEXT], true)),
        }
    }

    pub fn texts(&self, at: usize) -> Option<String> {
        let pointers = (0..).map(|index| self.element::<usize>(at, index)).take_while(|&pointer| pointer != Some(0));
        list(pointers.map(|pointer| pointer.map(|text| self.text(text).unwrap_or_else(|| address(text)))))
    }

    pub fn bytes(&self, at: usize, len: usize) -> Option<String> {
        let mut buffer = vec![0; len.min(MAX_BYTES)];
        ((self.0)(at, &mut buffer) == buffer.len()).then(|| quote(&buffer, len > MAX_BYTES))
    }

    /// The buffers of `count` `iovec`s, which hold no more than `total` bytes between them.
    pub fn iovecs(&self, at: usize, count: usize, mut total: usize) -> Option<String> {
        list((0..count).map(|index| {
            let [base, len] = self.element::<[usize; 2]>(at, index)?;
            let len = len.min(total);
            total -= len;
            Some(self.bytes(base, len).unwrap_or_else(|| address(base)))
        }))
    }

    pub fn ints(&self, at: usize, len: usize) -> Option<String> {
        list((0..len / size_of::<i32>()).map(|index| Some(self.element::<i32>(at, index)?.to_string())))
    }

    pub fn time(&self, at: usize) -> Option<String> {
        let Timespec { seconds, nanoseconds } = self.element(at, 0)?;
        Some(format!("{{tv_sec={seconds}, tv_nsec={nanoseconds}}}"))
    }

    fn element<T: FromBytes + IntoBytes>(&self, array: usize, index: usize) -> Option<T> {
        let mut value = T::new_zeroed();
        let copied = (self.0)(array.checked_add(index * size_of::<T>())?, value.as_mut_bytes());
        (copied == size_of::<T>()).then_some(value)
    }
}

pub fn address(value: usize) -> String {
    if value == 0 { "NULL".into() } else { format!("{value:#x}") }
}

fn quote(bytes: &[u8], cut: bool) -> String {
    format!("\"{}\"{}", bytes.escape_ascii(), if cut { "..." } else { "" })
}

fn list(items: impl Iterator<Item = Option<String>>) -> Option<String> {
    let mut items = items.take(MAX_ITEMS + 1).collect::<Option<Vec<_>>>()?;
    if let Some(extra) = items.get_mut(MAX_ITEMS) {
        *extra = "...".into();
    }
    Some(format!("[{}]", items.join(", ")))
}
