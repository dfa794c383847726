//! What lies in a parameter buffer: a header, and then a body.
//!
//! A body has each field in the order of the tables, with no gaps. A pointer is a 64-bit count of bytes in memory, which is
//! zero for null, and then its elements. No address ever crosses.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Refusal, VERSION, ensure};

/// What a message is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Subject {
    /// A thread of the enclave is ready. The number is its [`VERSION`], and the body its interface's fingerprint.
    Hello = 1,
    /// The arguments of the function with this number.
    Request,
    /// The results of the latest request that has had no answer.
    Reply,
    /// Its [`Refusal`].
    Refusal,
}

/// The start of a parameter buffer.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// A [`Subject`].
    pub subject: u32,
    /// Depends on that.
    pub number: u32,
    /// The length of the body.
    pub length: usize,
}

/// A message in private memory.
#[derive(Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are the header's")]
pub struct Message {
    pub subject: Subject,
    pub number: u32,
    pub body: Vec<u8>,
}

impl Message {
    /// The first message of each thread.
    pub fn hello(fingerprint: u64) -> Self {
        Self { subject: Subject::Hello, number: VERSION, body: fingerprint.to_le_bytes().into() }
    }

    /// Copies a message out of a buffer that has `room` bytes for a body. `read` fills a slice from an offset, and is
    /// asked for each byte only once.
    pub fn take(room: usize, read: impl Fn(usize, &mut [u8])) -> Result<Self, Refusal> {
        use Subject::{Hello, Reply, Request};
        let mut header = Header::default();
        read(0, header.as_mut_bytes());
        let subject = [Hello, Request, Reply, Subject::Refusal].into_iter().find(|&it| it as u32 == header.subject);
        let subject = subject.ok_or(Refusal::Malformed)?;
        ensure(header.length <= room, Refusal::Malformed)?;
        let mut body = Vec::new();
        body.try_reserve_exact(header.length).map_err(|_| Refusal::NoMemory)?;
        body.resize(header.length, 0);
        read(size_of::<Header>(), &mut body);
        Ok(Self { subject, number: header.number, body })
    }

    /// Copies it into a buffer, through a function that stores bytes at an offset.
    pub fn put(&self, write: impl Fn(usize, &[u8])) {
        write(0, Header { subject: self.subject as u32, number: self.number, length: self.body.len() }.as_bytes());
        write(size_of::<Header>(), &self.body);
    }
}

impl From<Refusal> for Message {
    fn from(refusal: Refusal) -> Self {
        Self { subject: Subject::Refusal, number: refusal as u32, body: Vec::new() }
    }
}
