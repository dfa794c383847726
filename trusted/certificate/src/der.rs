//! Writes ASN.1 values by the distinguished encoding rules.

#![expect(missing_docs, reason = "X.680 names the tags")]

use alloc::vec::Vec;

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BITS: u8 = 0x03;
pub const OCTETS: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const ENUMERATED: u8 = 0x0a;
pub const UTF8: u8 = 0x0c;
pub const UTC_TIME: u8 = 0x17;
pub const GENERALIZED_TIME: u8 = 0x18;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

/// The value with this tag, whose contents are `parts` in a row.
pub fn value(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let length = parts.iter().map(|part| part.len()).sum::<usize>().to_be_bytes();
    let mut bytes = match trimmed(&length) {
        &[short @ ..0x80] => [tag, short].into(),
        long => [&[tag, 0x80 | long.len().to_le_bytes()[0]], long].concat(),
    };
    parts.iter().for_each(|part| bytes.extend_from_slice(part));
    bytes
}

pub fn sequence(members: &[&[u8]]) -> Vec<u8> {
    value(SEQUENCE, members)
}

/// `inner`, tagged `[number]`.
pub fn explicit(number: u8, inner: &[u8]) -> Vec<u8> {
    value(0xa0 | number, &[inner])
}

/// The number with these big-endian digits, which is not negative.
pub fn integer(digits: &[u8]) -> Vec<u8> {
    let digits = trimmed(digits);
    let sign: &[u8] = if digits.first().is_some_and(|&first| first < 0x80) { &[] } else { &[0] };
    value(INTEGER, &[sign, digits])
}

/// Without the leading zeros, but for the last digit.
fn trimmed(mut digits: &[u8]) -> &[u8] {
    while let [0, rest @ ..] = digits
        && !rest.is_empty()
    {
        digits = rest;
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_and_numbers_take_their_shortest_form() {
        for (length, start) in [(0, &[4, 0][..]), (127, &[4, 127]), (128, &[4, 0x81, 128]), (256, &[4, 0x82, 1, 0])] {
            let bytes = value(OCTETS, &[&[9; 256][..length]]);
            assert!(bytes.starts_with(start) && bytes.len() == start.len() + length, "{length}");
        }
        assert_eq!(integer(&[0, 0]), [2, 1, 0]);
        assert_eq!(integer(&[0, 0x7f]), [2, 1, 0x7f]);
        assert_eq!(integer(&[0, 0, 0x80]), [2, 2, 0, 0x80]);
    }
}
