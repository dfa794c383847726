//! Readiness, as `poll` and `epoll` report it.

use linux_raw_sys::general as linux;
use serde::{Deserialize, Serialize};

bitflags::bitflags! {
    /// What a file is ready for. `poll` and `epoll` use the same bits.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Events: u32 {
        /// A read would not wait.
        const IN = linux::POLLIN;
        /// Urgent data, or a change of state.
        const PRI = linux::POLLPRI;
        /// A write would not wait.
        const OUT = linux::POLLOUT;
        /// An error is pending.
        const ERR = linux::POLLERR;
        /// The other end is gone.
        const HUP = linux::POLLHUP;
        /// The descriptor is not open.
        const NVAL = linux::POLLNVAL;
        /// Ordinary data can be read.
        const RDNORM = linux::POLLRDNORM;
        /// Priority data can be read.
        const RDBAND = linux::POLLRDBAND;
        /// Ordinary data can be written.
        const WRNORM = linux::POLLWRNORM;
        /// Priority data can be written.
        const WRBAND = linux::POLLWRBAND;
        /// The other end will send no more.
        const RDHUP = linux::POLLRDHUP;

        /// What most files report when they can be read.
        const READABLE = linux::POLLIN | linux::POLLRDNORM;
        /// What most files report when they can be written.
        const WRITABLE = linux::POLLOUT | linux::POLLWRNORM;
        /// What is reported whether or not it was asked for.
        const ALWAYS = linux::POLLERR | linux::POLLHUP;
    }
}
