//! Keys and values, as nodes and the log store them.

use crate::prelude::*;

/// With these limits three entries always fit in a node.
const MAX_KEY: usize = 300;
pub const MAX_VALUE: usize = 1024;
/// In place of a value's length, says that the key was removed.
const REMOVED: u16 = u16::MAX;

pub type Entry = (Vec<u8>, Vec<u8>);
/// A key and its new value, or `None` if it is removed.
pub type Change = (Vec<u8>, Option<Vec<u8>>);
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// The bytes that an entry takes.
pub fn size(key: &[u8], value: Option<&[u8]>) -> usize {
    size_of::<[U16; 2]>() + key.len() + value.map_or(0, <[u8]>::len)
}

pub fn encode(out: &mut Vec<u8>, key: &[u8], value: Option<&[u8]>) {
    let length = |bytes: &[u8]| u16::try_from(bytes.len()).unwrap_or(REMOVED);
    out.extend_from_slice([U16::new(length(key)), U16::new(value.map_or(REMOVED, length))].as_bytes());
    out.extend_from_slice(key);
    out.extend_from_slice(value.unwrap_or_default());
}

/// Reads entries up to the end, or to the zeros that pad them. Their keys must rise.
pub fn decode(mut bytes: &[u8]) -> Result<Vec<Change>> {
    let mut entries: Vec<Change> = Vec::new();
    while let Ok(([key_length, value_length], rest)) = <[U16; 2]>::read_from_prefix(bytes)
        && key_length != 0
    {
        bytes = rest;
        let mut take = |length: U16, most| {
            let taken = bytes.split_off(..usize::from(length)).filter(|taken| taken.len() <= most);
            taken.map(<[u8]>::to_vec).ok_or(Error::Damaged)
        };
        let key = take(key_length, MAX_KEY)?;
        let value = if value_length == REMOVED { None } else { Some(take(value_length, MAX_VALUE)?) };
        sound(entries.last().is_none_or(|(last, _)| *last < key))?;
        entries.push((key, value));
    }
    Ok(entries)
}

/// The entries that result from changes. Both are in order, and so is the result.
pub fn overlay<'a>(
    entries: impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)>,
    changes: impl Iterator<Item = (&'a Vec<u8>, &'a Option<Vec<u8>>)>,
) -> impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)> {
    let (mut entries, mut changes) = (entries.peekable(), changes.peekable());
    core::iter::from_fn(move || {
        loop {
            let unchanged = entries.next_if(|(key, _)| changes.peek().is_none_or(|(changed, _)| key < changed));
            if unchanged.is_some() {
                return unchanged;
            }
            let (key, value) = changes.next()?;
            entries.next_if(|(old, _)| *old == key);
            if let Some(value) = value {
                return Some((key, value));
            }
        }
    })
}

/// Entries as [`overlay`] takes them.
pub fn borrowed(entries: &[Entry]) -> impl Iterator<Item = (&Vec<u8>, &Vec<u8>)> {
    entries.iter().map(|(key, value)| (key, value))
}

/// The reverse, for one entry.
pub fn owned((key, value): (&Vec<u8>, &Vec<u8>)) -> Entry {
    (key.clone(), value.clone())
}
