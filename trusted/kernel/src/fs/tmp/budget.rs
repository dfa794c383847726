//! The memory that all file systems in memory may take between them.

use cloister_abi::Timespec;
use cloister_hostcall::system::Clock;
use cloister_platform::Platform;

use crate::host::Host;
use crate::quota::Quota;

/// What the file systems in memory share.
pub struct Budget {
    pub(super) platform: &'static dyn Platform,
    host: Host,
    /// The pages of contents.
    pub(super) pages: &'static Quota,
    /// The files, further names and kibibytes of extended attributes.
    pub(super) files: &'static Quota,
}

impl Budget {
    /// A budget of `pages`, with one file for each page as on Linux.
    pub fn new(platform: &'static dyn Platform, host: Host, pages: &'static Quota) -> Self {
        Self { platform, host, pages, files: Quota::new(pages.limit) }
    }

    /// The time to put on a file.
    pub(super) fn now(&self) -> Timespec {
        self.host.now(Clock::RealtimeCoarse).into()
    }
}
