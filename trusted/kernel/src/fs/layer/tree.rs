//! Building a tree that has a layer.
//!
//! First comes the lower tree, in which an empty file system stands in for each part that the layer leaves alone. The layer
//! is mounted over all of it, and those parts on the layer. A read-only part inside one of them gets a mount of the layer.

use cloister_abi::FileKind;
use cloister_boot::{Boot, Content, Entry};

use super::{Layer, Unfit};
use crate::fs::tree::{self, Part};
use crate::fs::{New, tmp};
use crate::log::shown;
use crate::policy::is_within;
use crate::prelude::*;

enum Step {
    /// A folder or a link.
    Plain,
    /// A part that the layer makes writable.
    Layered,
    /// A part that stays as it is.
    Apart(Part),
}

/// What is left to do for each entry, once the lower tree is whole.
#[derive(Default)]
pub struct Postponed(Vec<Step>);

impl Postponed {
    /// Adds the next entry to the lower tree.
    pub fn add(&mut self, task: &Task, entry: &Entry, part: Option<Part>) -> Result<()> {
        let is_layered = |part: &Part| {
            matches!(entry.content, Content::Host { writable: false, .. } | Content::Trusted { .. } | Content::Text(_))
                && matches!(part.top.metadata.kind(), FileKind::Directory | FileKind::Regular | FileKind::Symlink)
        };
        let step = match part {
            None => tree::add(task, entry, None).map(|()| Step::Plain),
            Some(part) if is_layered(&part) => tree::add(task, entry, Some(part)).map(|()| Step::Layered),
            Some(part) => {
                let (vfs, new) =
                    (&task.kernel.vfs, New { ownership: (&part.top.metadata).into(), ..part.placeholder() });
                let (system, top) = tmp::with_top(vfs.memory, vfs.new_device(), new);
                tree::mount(task, &entry.path, Part { system, top, writable: false }).map(|_| Step::Apart(part))
            }
        };
        step.map(|step| self.0.push(step))
    }

    /// Covers the lower tree with a layer that is kept in this volume, and adds the rest.
    pub fn finish(self, task: &Task, boot: &Boot, volume: usize) -> Result<(), String> {
        let name = boot.volumes.get(volume).map_or(&[][..], |volume| &volume.name);
        let layer = cover(task, volume).map_err(|unfit| format!("cannot use {} as a layer: {unfit}", shown(name)))?;
        // The path of each mount so far, and whether it is the layer's.
        let mut mounts: Vec<(&[u8], bool)> = Vec::new();
        for (entry, step) in boot.tree.iter().zip(self.0) {
            let holder = mounts.iter().rfind(|(path, _)| is_within(&entry.path, path));
            let part = match step {
                Step::Apart(part) => Some(part),
                // The layer shows it, unless a program has deleted it.
                _ if holder.is_none_or(|&(_, is_layer)| is_layer) => continue,
                Step::Plain => None,
                Step::Layered => {
                    match part_of(task, layer, &entry.path).map_err(|error| tree::explain(entry, error))? {
                        None => continue,
                        part => part,
                    }
                }
            };
            mounts.extend(part.as_ref().map(|part| (&*entry.path, part.system.name() == super::NAME)));
            tree::add(task, entry, part).map_err(|error| tree::explain(entry, error))?;
        }
        Ok(())
    }
}

fn cover(task: &Task, volume: usize) -> Result<&'static Layer, Unfit> {
    let vfs = &task.kernel.vfs;
    let (system, top) = vfs.volumes.top(volume)?;
    let layer = Layer::new(task, vfs.root.clone().uncovered(), vfs.mount_aside(system, top))?;
    vfs.mounts.lock().clear();
    tree::mount(task, b"/", part_of(task, layer, b"/")?.ok_or(Errno::EIO)?)?;
    Ok(layer)
}

fn part_of(task: &Task, layer: &'static Layer, path: &[u8]) -> Result<Option<Part>> {
    Ok(layer.mount(task, path)?.map(|(system, top)| Part { system, top, writable: true }))
}
