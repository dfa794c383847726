//! The wrapper that keeps a host's reply closed until it is checked.

use cloister_abi::Errno;

/// A value that the host chose. It proves nothing, and opens only through a rule.
#[must_use]
#[derive(Clone, Copy)]
pub struct Untrusted<T>(T);

/// The reply to a call that can fail.
pub type Reply<T> = Untrusted<Result<T, Errno>>;

/// The host gave a reply that no honest host would give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadReply;

impl<T> Untrusted<T> {
    /// Wraps a value from the host.
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    /// Opens the value if `rule` accepts it.
    pub fn check<U>(self, rule: impl FnOnce(T) -> Option<U>) -> Result<U, BadReply> {
        rule(self.0).ok_or(BadReply)
    }
}

impl<T> Reply<T> {
    /// Opens a result that `rule` accepts, or an error that is one of `errors`. Anything else becomes `EIO`.
    pub fn accept<U>(self, errors: &[Errno], rule: impl FnOnce(T) -> Option<U>) -> Result<U, Errno> {
        match self.0 {
            Ok(value) => rule(value).ok_or(Errno::EIO),
            Err(error) if errors.contains(&error) => Err(error),
            Err(_) => Err(Errno::EIO),
        }
    }
}
