//! The writable layer, which docs/layer.md describes: a read-only tree below, and the changes to it in a volume above.
//!
//! The upper tree holds only files that the program can see. All else that the layer knows is in [`marks`]. A change
//! takes several steps there, of which only one can be seen, so any beginning of them is a state that a crash may leave.
//!
//! Locks, from first taken to last:
//!   `LayerNode::copying`
//!     `LayerNode::names` (two at once only under `Vfs::renames`)
//!       `Entry::changes` of a lower folder or of the workshop, and then those file systems' own
//!         `Layer::nodes` (no node is dropped under it)

mod copy;
mod file;
mod listing;
mod lower;
mod marks;
mod names;
mod node;
#[cfg(test)]
mod tests;
mod tree;
mod upper;

use cloister_abi::{DeviceId, FileKind, FsStat};
use copy::Workshop;
pub use file::{LayerFile, original};
use lower::Lower;
use node::LayerNode;
pub(super) use tree::Postponed;
use upper::Upper;

use super::{At, Caching, FileSystem, Found, Location, Mount};
use crate::prelude::*;

/// The name of the type.
const NAME: &str = "overlay";

/// The folder of the volume that stands for `/`.
const TREE: &[u8] = b"tree";

/// Why a volume cannot serve as the layer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Unfit {
    /// It has files, and no version.
    #[error("it holds other files; make a new one with `cloister volume create`")]
    NotALayer,
    /// It has this version.
    #[error("it is a layer of version {0}, and this Cloister reads only version {ours}", ours = marks::VERSION)]
    Newer(u32),
    /// It failed.
    #[error("{0}")]
    Failed(Errno),
}

impl From<Errno> for Unfit {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

/// The layer. It may have several mounts.
struct Layer {
    device: DeviceId,
    lower: Lower,
    /// The top of the volume.
    top: Upper,
    workshop: Workshop,
    /// The files that are in use, by number, so that all who use one see its copy once it has one.
    nodes: Mutex<BTreeMap<u64, Weak<LayerNode>>>,
}

impl Layer {
    /// A layer that is never freed, over `lower` and the mounts below it. `upper` is not in the tree, and is empty or has
    /// been a layer before.
    fn new(task: &Task, lower: Location, upper: &'static Mount) -> Result<&'static Self, Unfit> {
        let top = Upper::new(task, upper.top())?;
        match marks::version(task, &top)? {
            Some(marks::VERSION) => {}
            Some(other) => return Err(Unfit::Newer(other)),
            None if top.names(task, 0)?.is_empty() => marks::set_version(task, &top)?,
            None => return Err(Unfit::NotALayer),
        }
        let (device, workshop) = (task.kernel.vfs.new_device(), Workshop::new(task, &top)?);
        Ok(Box::leak(Box::new(Self { device, lower: Lower::root(lower), top, workshop, nodes: Mutex::default() })))
    }

    /// The file system and the top of a mount that shows what the layer has at `path`, if it has anything there.
    fn mount(&'static self, task: &Task, path: &[u8]) -> Result<Option<(Arc<dyn FileSystem>, Found)>> {
        let mut here = self.root(task)?;
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            let child = if here.kind == FileKind::Directory { here.child(task, name)? } else { None };
            let Some((child, _)) = child else { return Ok(None) };
            here = child;
        }
        Ok(Some((Arc::new(self), Found { metadata: here.metadata(task)?, node: here })))
    }

    fn root(&'static self, task: &Task) -> Result<Arc<LayerNode>> {
        let Some((upper, _)) = self.top.child(task, TREE)? else {
            let top = LayerNode::of_upper(self, self.top.clone(), None, None);
            return Ok(LayerNode::of_lower(self, self.lower.clone(), &top, TREE));
        };
        require(upper.entry.is_folder(), Errno::EIO)?;
        let origin = marks::origin(task, &upper)?;
        Ok(LayerNode::of_upper(self, upper, origin, Some(self.lower.clone())))
    }
}

impl Mount {
    pub(super) fn is_layer(&self) -> bool {
        self.system.name() == NAME
    }
}

impl FileSystem for &'static Layer {
    fn name(&self) -> &'static str {
        NAME
    }

    /// The host can change what lies below.
    fn caching(&self) -> Caching {
        Caching::Briefly
    }

    fn stat(&self, at: At<'_>) -> Result<FsStat> {
        Ok(FsStat { magic: linux::OVERLAYFS_SUPER_MAGIC.into(), ..self.top.stat_fs(at.task)? })
    }

    fn sync(&self) -> Result<()> {
        self.top.mount.system.sync()
    }
}

/// Turns the one error that says that something is `absent` into `None`.
fn optional<T>(result: Result<T>, absent: Errno) -> Result<Option<T>> {
    result.map(Some).or_else(|error| require(error == absent, error).map(|()| None))
}
