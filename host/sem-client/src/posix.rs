//! POSIX semaphores.

use cloister_sem_abi::{Op, Request};

use crate::{Client, Deadline, Error, Handle, Wait, flag, limit};

/// How to make a named semaphore that is missing.
#[derive(Clone, Copy, Debug)]
pub struct Creation {
    /// Who may open it, as for a file: it takes both reading and writing. The caller applies any umask.
    pub mode: u32,
    /// Its first value.
    pub value: u32,
    /// Whether to fail if it is not missing.
    pub is_exclusive: bool,
}

/// Reads a name as glibc does.
fn bare(name: &[u8]) -> Result<&[u8], Error> {
    let name = &name[name.iter().take_while(|&&byte| byte == b'/').count()..];
    if name.is_empty() || name.contains(&b'/') {
        return Err(Error::Invalid);
    }
    if name.len() > limit::NAME { Err(Error::NameTooLong) } else { Ok(name) }
}

impl Client {
    /// `sem_open`. One semaphore always has the same handle, and one [`Client::close`] undoes any number of opens.
    pub fn open(&self, name: &[u8], creation: Option<Creation>) -> Result<Handle, Error> {
        let (flags, value) = creation.map_or((0, 0), |Creation { mode, value, is_exclusive }| {
            (flag::CREATE | if is_exclusive { flag::EXCLUSIVE } else { 0 } | mode & flag::MODE, value)
        });
        self.call_as_user(Request::new(Op::Open, Handle(value.into()), flags), bare(name)?, &mut [])?
            .outcome()
            .map(Handle)
    }

    /// `sem_close`.
    pub fn close(&self, handle: Handle) -> Result<(), Error> {
        self.ask(Op::Close, handle, 0).map(drop)
    }

    /// `sem_unlink`, which only the owner and root may do.
    pub fn unlink(&self, name: &[u8]) -> Result<(), Error> {
        let name = bare(name).map_err(|error| if error == Error::Invalid { Error::NotFound } else { error })?;
        self.call_as_user(Request::new(Op::Unlink, Handle::NONE, 0), name, &mut [])?.outcome().map(drop)
    }

    /// `sem_init`.
    ///
    /// One that is shared serves this process, its descendants, and whatever process of the same user has its handle. Any
    /// other serves only this process, and ends with its program.
    pub fn create(&self, value: u32, is_shared: bool) -> Result<Handle, Error> {
        if !is_shared {
            return self.ask(Op::Create, Handle(value.into()), 0).map(Handle);
        }
        self.call_as_user(Request::new(Op::Create, Handle(value.into()), flag::SHARED), &[], &mut [])?
            .outcome()
            .map(Handle)
    }

    /// `sem_destroy`.
    pub fn destroy(&self, handle: Handle) -> Result<(), Error> {
        self.ask(Op::Destroy, handle, 0).map(drop)
    }

    /// `sem_post`.
    pub fn post(&self, handle: Handle) -> Result<(), Error> {
        self.ask(Op::Post, handle, 0).map(drop)
    }

    /// `sem_trywait`.
    pub fn try_take(&self, handle: Handle) -> Result<(), Error> {
        self.ask(Op::Take, handle, flag::NO_WAIT).map(drop)
    }

    /// `sem_wait`, or with a deadline `sem_clockwait`.
    pub fn take(&self, handle: Handle, deadline: Option<Deadline>) -> Result<(), Error> {
        self.finish(Wait::take(handle), deadline)
    }

    /// `sem_getvalue`.
    pub fn value(&self, handle: Handle) -> Result<u32, Error> {
        self.ask(Op::Value, handle, 0)?.try_into().or(Err(Error::Malformed))
    }

    fn ask(&self, op: Op, handle: Handle, argument: u32) -> Result<u64, Error> {
        self.call(Request::new(op, handle, argument), &[], &mut [])?.reply.outcome()
    }
}
