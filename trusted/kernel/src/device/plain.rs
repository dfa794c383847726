//! The devices that have no state.

use cloister_abi::{DeviceId, FileKind, Metadata};

use crate::file::{File, Sink, Source, Transfer, anonymous_metadata};
use crate::memory::Pages;
use crate::prelude::*;

/// A device with no state. Each value is its minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plain {
    /// `/dev/null`.
    Null = 3,
    /// `/dev/zero`.
    Zero = 5,
    /// `/dev/full`.
    Full = 7,
    /// `/dev/random`.
    Random = 8,
    /// `/dev/urandom`.
    Urandom = 9,
}

impl Plain {
    /// The device with this number.
    pub fn find(id: DeviceId) -> Option<Self> {
        [Self::Null, Self::Zero, Self::Full, Self::Random, Self::Urandom].into_iter().find(|each| each.node().1 == id)
    }

    /// Its name in `/dev`, and its number.
    pub const fn node(self) -> (&'static str, DeviceId) {
        let name = match self {
            Self::Null => "null",
            Self::Zero => "zero",
            Self::Full => "full",
            Self::Random => "random",
            Self::Urandom => "urandom",
        };
        (name, DeviceId { major: 1, minor: self as u32 })
    }
}

impl File for Plain {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        let (special, mode) = (self.node().1, FileKind::CharDevice as u32 | 0o666);
        Ok(Metadata { mode, special, ..anonymous_metadata() })
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        let task = transfer.task;
        sink.fill(task, |done, buffer| {
            match self {
                Self::Null => return Ok(0),
                _ if done > 0 && task.interrupted() => return Ok(0),
                Self::Zero | Self::Full => buffer.fill(0),
                Self::Random | Self::Urandom => task.kernel.platform.random(buffer),
            }
            Ok(buffer.len())
        })
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        match self {
            Self::Full => Err(Errno::ENOSPC),
            Self::Random | Self::Urandom => source.drain(transfer.task, |_, bytes| Ok(bytes.len())),
            Self::Null | Self::Zero => {
                let count = source.remaining();
                source.skip(count);
                Ok(count)
            }
        }
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, _: &Task, _: u64, _: i64, _: u32) -> Result<u64> {
        Ok(0)
    }

    fn reopen(&self, _: &Task, _: u32) -> Result<Box<dyn File>> {
        Ok(Box::new(*self))
    }

    fn pages(&self, _: &Task, _: bool) -> Result<Pages> {
        require(*self == Self::Zero, Errno::ENODEV).map(|()| Pages::Zero)
    }

    fn describe(&self) -> String {
        format!("/dev/{}", self.node().0)
    }
}
