//! Finding, adding, removing and moving the names in a folder.
//!
//! A whiteout under an upper file changes nothing that can be seen. So before a name that the lower folder has too is
//! taken from an upper file, it gets its whiteout, and what is left is one plain call of the volume.

use cloister_abi::{FileKind, Metadata, Timespec};

use super::copy::Contents;
use super::lower::Lower;
use super::marks;
use super::node::LayerNode;
use super::upper::Upper;
use crate::fs::{Move, Update};
use crate::prelude::*;

impl LayerNode {
    pub fn child(self: &Arc<Self>, task: &Task, name: &[u8]) -> Result<Option<(Arc<Self>, Metadata)>> {
        let _names = self.names.lock();
        if let Some((upper, metadata)) = self.upper_child(task, name)? {
            let origin = marks::origin(task, &upper)?;
            let lower = match &origin {
                _ if !upper.entry.is_folder() => None,
                Some(origin) => self.origin_folder(task, &origin.path)?,
                // A folder that was made where there is a whiteout is opaque.
                None => self.lower_child(task, name)?.map(|(lower, _)| lower),
            };
            let node = Self::of_upper(self.layer, upper, origin, lower.filter(|it| it.location.entry.is_folder()));
            return Ok(Some((node.clone(), node.disguise(metadata, true))));
        }
        let Some((lower, metadata)) = self.lower_child(task, name)? else { return Ok(None) };
        let node = Self::of_lower(self.layer, lower, self, name);
        Ok(Some((node.clone(), node.disguise(metadata, false))))
    }

    pub(super) fn upper_child(&self, task: &Task, name: &[u8]) -> Result<Option<(Upper, Metadata)>> {
        self.upper.get().map_or(Ok(None), |upper| upper.child(task, name))
    }

    pub(super) fn has_whiteout(&self, task: &Task, name: &[u8]) -> Result<bool> {
        self.upper.get().map_or(Ok(false), |upper| marks::has_whiteout(task, upper, name))
    }

    /// The file that the lower folder has at a name with no whiteout.
    pub(super) fn lower_child(&self, task: &Task, name: &[u8]) -> Result<Option<(Lower, Metadata)>> {
        match self.lower() {
            Some(lower) if !self.has_whiteout(task, name)? => lower.child(task, name),
            _ => Ok(None),
        }
    }

    /// The lower folder at `path`. That is below this folder's own, unless a rename has come between.
    fn origin_folder(&self, task: &Task, path: &[u8]) -> Result<Option<Lower>> {
        let rest = |own: &Lower| path.strip_prefix(&*own.path).filter(|rest| rest.starts_with(b"/"));
        match self.lower().and_then(|own| Some((rest(&own)?, own))) {
            Some((rest, own)) => own.folder(task, rest),
            None => self.layer.lower.folder(task, path),
        }
    }

    /// Has `add` put a name in the upper folder. The VFS has found that the name shows nothing.
    pub fn add_name<T>(&self, task: &Task, add: impl FnOnce(&Upper) -> Result<T>) -> Result<T> {
        let upper = self.raise(task, Contents::Keep)?;
        let _names = self.names.lock();
        add(upper)
    }

    /// Sees to it that nothing will show at `name` once `file` has left it. The caller holds `names`.
    fn cover(&self, task: &Task, upper: &Upper, name: &[u8], file: &Self) -> Result<()> {
        // Its lower file may be missing only from this run's tree.
        let came_from_here = |path: &Arc<[u8]>| path.rsplit(|&byte| byte == b'/').next() == Some(name);
        let is_needed = file.origin.get().is_some_and(came_from_here) || self.lower_child(task, name)?.is_some();
        if is_needed { marks::add_whiteout(task, upper, name) } else { Ok(()) }
    }

    /// Fails if this folder shows a lower name. The volume refuses to remove one that has upper names.
    fn require_no_lower_names(&self, task: &Task) -> Result<()> {
        let Some(lower) = self.lower() else { return Ok(()) };
        lower.names(task)?.keys().try_for_each(|name| require(self.has_whiteout(task, name)?, Errno::ENOTEMPTY))
    }

    pub fn remove_name(&self, task: &Task, name: &[u8], file: &Self) -> Result<()> {
        let is_folder = file.kind == FileKind::Directory;
        if is_folder {
            file.require_no_lower_names(task)?;
            // Then the volume decides between this and a call that makes a file in it.
            file.raise(task, Contents::Keep)?;
        }
        let upper = self.raise(task, Contents::Keep)?;
        let _names = self.names.lock();
        self.cover(task, upper, name, file)?;
        if file.upper.is_completed() {
            return upper.remove(task, name, is_folder);
        }
        file.note_removal();
        let time = |special: u32| Timespec { seconds: 0, nanoseconds: special.into() };
        // The name is gone, whether or not this works.
        upper.update(task, Update::Times(time(linux::UTIME_OMIT), time(linux::UTIME_NOW))).ok();
        Ok(())
    }

    /// Moves `file` out of this folder, or within it, to a name that `other` may have.
    pub fn move_name(&self, task: &Task, request: Move<'_>, file: &Self, other: Option<&Self>) -> Result<()> {
        let (Move { name, new_name, flags, .. }, folder) = (request, Self::of(request.folder)?);
        let exchange = flags == linux::RENAME_EXCHANGE;
        // Any other is simply covered by the file, with no need of a copy.
        let displaced = other.filter(|other| exchange || other.kind == FileKind::Directory);
        if let Some(displaced) = displaced {
            if !exchange {
                displaced.require_no_lower_names(task)?;
            }
            displaced.raise(task, Contents::Keep)?;
        }
        file.raise(task, Contents::Keep)?;
        let (from, to) = (self.raise(task, Contents::Keep)?, folder.raise(task, Contents::Keep)?);

        let _names = (self.names.lock(), (self.number != folder.number).then(|| folder.names.lock()));
        self.cover(task, from, name, file)?;
        displaced.map_or(Ok(()), |displaced| folder.cover(task, to, new_name, displaced))?;
        from.rename(task, name, (to, new_name), flags)?;
        if let Some(covered) = other.filter(|other| !other.upper.is_completed()) {
            covered.note_removal();
            // Nothing depends on this, but with it the name can be deleted from a full disk.
            marks::add_whiteout(task, to, new_name).ok();
        }
        Ok(())
    }
}
