//! Why a call fails.

use cloister_abi::Errno;

numbered! {
    /// Why a call fails. The enclave gives those up to [`Error::Malformed`], and a client finds the others itself.
    #[derive(thiserror::Error)]
    #[allow(missing_docs, reason = "the messages say it")]
    pub enum Error {
        #[error("there is no such semaphore")]
        NotFound,
        #[error("the semaphore exists already")]
        Exists,
        #[error("the caller has no right to the semaphore")]
        Denied,
        #[error("only the set's owner may do that")]
        NotOwner,
        #[error("the handle is stale")]
        Stale,
        #[error("the set was removed")]
        Removed,
        #[error("an argument is not valid")]
        Invalid,
        #[error("the name is too long")]
        NameTooLong,
        #[error("the call would have to wait")]
        WouldBlock,
        #[error("the semaphore has its greatest value")]
        Overflow,
        #[error("a value is out of range")]
        Range,
        #[error("the set has no semaphore of that number")]
        NoSuchMember,
        #[error("there are too many operations")]
        TooMany,
        #[error("the semaphore enclave is full")]
        Full,
        #[error("an attested client can use only named semaphores")]
        Unsupported,
        #[error("the request came through a thread that is bound to others")]
        WrongThread,
        #[error("the message is forged")]
        Forged,
        #[error("the request is a replay")]
        Replayed,
        #[error("the message is malformed")]
        Malformed,
        #[error("a signal interrupted the wait")]
        Interrupted,
        #[error("the time is up")]
        TimedOut,
        #[error("the semaphore service does not answer; start it with `cloister sem serve`")]
        Unreachable,
        #[error("the semaphore service does not admit this user; see --allow-user")]
        NotAdmitted,
        #[error("the semaphore service has another version; restart it")]
        Version,
        #[error("cannot map the semaphore enclave at its address")]
        Unmappable,
        #[error("cannot get a report from /dev/attestation; run the application on sgx or sgx-model")]
        NoReport,
        #[error("the semaphore enclave has another measurement than the one expected; see `cloister sem status`")]
        Impostor,
        #[error("the semaphore service has ended, or no longer knows this process")]
        Lost,
        #[error("another user serves the semaphore socket; if you trust that user, see --service-user")]
        Untrusted,
    }
}

impl Error {
    /// What Linux or glibc says in that case. Where neither can have the fault, it is `EIO`.
    pub fn errno(self) -> Errno {
        match self {
            Self::NotFound => Errno::ENOENT,
            Self::Exists => Errno::EEXIST,
            Self::Denied | Self::NotAdmitted => Errno::EACCES,
            Self::NotOwner => Errno::EPERM,
            Self::Stale | Self::Invalid => Errno::EINVAL,
            Self::Removed => Errno::EIDRM,
            Self::NameTooLong => Errno::ENAMETOOLONG,
            Self::WouldBlock => Errno::EAGAIN,
            Self::Overflow => Errno::EOVERFLOW,
            Self::Range => Errno::ERANGE,
            Self::NoSuchMember => Errno::EFBIG,
            Self::TooMany => Errno::E2BIG,
            Self::Full => Errno::ENOSPC,
            Self::Unsupported => Errno::ENOSYS,
            Self::Interrupted => Errno::EINTR,
            Self::TimedOut => Errno::ETIMEDOUT,
            Self::Unmappable => Errno::ENOMEM,
            Self::WrongThread | Self::Forged | Self::Replayed | Self::Malformed => Errno::EIO,
            Self::Unreachable | Self::Version | Self::NoReport | Self::Impostor | Self::Lost => Errno::EIO,
            Self::Untrusted => Errno::EIO,
        }
    }

    /// The refusals that the enclave counts and logs, with their names in a status.
    pub const LOGGED: [(Self, &str); 7] = [
        (Self::Denied, "denied"),
        (Self::NotOwner, "not_owner"),
        (Self::Stale, "stale"),
        (Self::WrongThread, "wrong_thread"),
        (Self::Forged, "forged"),
        (Self::Replayed, "replayed"),
        (Self::Malformed, "malformed"),
    ];
}
