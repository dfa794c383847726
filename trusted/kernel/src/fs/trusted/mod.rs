//! Trusted files, which docs/trusted-files.md describes.
//!
//! Names, attributes and links come only from a signed file. The host is asked for nothing but the rest of that file and
//! the contents of regular files, and each piece is checked after it has been copied in.
//!
//! No lock here is held while another is taken, other than the log's.

mod contents;
mod file;
mod node;

use cloister_abi::{DeviceId, FsStat};
use cloister_boot::STATUS_FAILED;
use cloister_hostcall::Handle;
use cloister_signed::{Error, Heap};
use file::Used;
use node::TrustedNode;

use super::{At, Caching, FileSystem, Found};
use crate::log::shown;
use crate::prelude::*;

/// The name of the type.
pub const NAME: &str = "trustedfs";
/// What `statfs` gives as the type: "Clst".
const MAGIC: u64 = 0x7473_6c43;

/// The most files that stay ready while nothing uses them, however many handles the host allows.
const MAX_RECENT: u64 = 256;

/// One signed file, and the file system that it describes. That may have many mounts.
pub struct Signed {
    kernel: &'static Kernel,
    origin: cloister_boot::Signed,
    device: DeviceId,
    /// The files that were last opened, oldest first. Each may hold two handles.
    recent: Mutex<VecDeque<Arc<Used>>>,
    /// The numbers of the files that the user has been told are refused.
    refused: Mutex<BTreeSet<u64>>,
}

impl Signed {
    /// A file system that is never freed. Making it takes no host call.
    pub fn new(kernel: &'static Kernel, origin: &cloister_boot::Signed) -> &'static Self {
        let (device, (recent, refused)) = (kernel.vfs.new_device(), Default::default());
        Box::leak(Box::new(Self { kernel, origin: origin.clone(), device, recent, refused }))
    }

    /// The file system and the top of a mount that shows `node` at `path`.
    pub fn mount(&'static self, path: &[u8], node: &cloister_signed::Node) -> (Arc<dyn FileSystem>, Found) {
        (Arc::new(self), TrustedNode::found(self, path.to_vec(), node.clone()))
    }

    /// The state of the file with this number, which `make` gives unless the file was opened lately.
    fn use_file(&self, number: u64, make: impl FnOnce() -> Used) -> Arc<Used> {
        let mut recent = self.recent.lock();
        let known = recent.iter().rposition(|used| used.number() == number).and_then(|index| recent.remove(index));
        let used = known.unwrap_or_else(|| Arc::new(make()));
        recent.push_back(used.clone());
        let capacity = (self.kernel.machine.handles / 16).min(MAX_RECENT);
        let oldest = (recent.len() > capacity.widen()).then(|| recent.pop_front());
        drop(recent);
        drop(oldest);
        used
    }

    /// Ends the application, since what the signed file says about `path` cannot be believed.
    #[cold]
    fn stop(&self, path: &[u8], cause: Error) -> Errno {
        let (name, path) = (shown(&self.origin.name), shown(path));
        self.kernel.log(format_args!("cannot check {path} against {name}: {cause}; get a fresh copy of {name}"));
        self.kernel.end(STATUS_FAILED);
        Errno::EIO
    }

    /// Fills `buffer` from a host file, and says whether the file had that much.
    fn read_all(&self, file: Handle, offset: u64, buffer: &mut [u8]) -> Result<bool> {
        Ok(self.kernel.host.read_all(file, offset, buffer)? == buffer.len())
    }
}

impl Heap for Signed {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Error> {
        let start = self.origin.heap_start.checked_add(offset).filter(|&start| start <= super::MAX_SIZE);
        let is_whole = start.is_some_and(|start| self.read_all(self.origin.file, start, into) == Ok(true));
        is_whole.then_some(()).ok_or(Error::Unreadable)
    }
}

impl FileSystem for &'static Signed {
    fn name(&self) -> &'static str {
        NAME
    }

    fn caching(&self) -> Caching {
        Caching::Forever
    }

    fn stat(&self, _: At<'_>) -> Result<FsStat> {
        Ok(FsStat { magic: MAGIC, block_size: PAGE_SIZE as u64, ..FsStat::default() })
    }
}
