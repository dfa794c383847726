//! The volumes and the layer of a recorded run. Nothing of their keys is written.

use std::path::{Path, PathBuf};

use cloister_launcher::{LAYER, VolumeRequest, quoted};
use cloister_manifest::{Layer, Manifest, Tree};

use crate::Error;
use crate::document::kept_note;
use crate::recording::text;

/// A manifest that has only the volumes and the layer of `request`.
pub(crate) fn of(request: &VolumeRequest) -> Result<Manifest, Error> {
    let layer = request.layer.clone().map(|file| Layer { file, seal: request.seal_of(LAYER.as_ref()), secret: None });
    let mut manifest = Manifest { volumes: request.volumes.clone(), layer, ..Manifest::default() };
    for volume in &mut manifest.volumes {
        volume.seal = request.seal_of(&volume.folder);
        volume.folder = Path::new(&text(&volume.folder)?).components().collect();
    }
    for file in manifest.volume_files_mut() {
        // The run itself reports a file that cannot be found.
        *file = text(std::path::absolute(&file).unwrap_or(file.clone()))?.into();
    }
    Ok(manifest)
}

/// Takes out of `new` what the canonical manifest `old` has already, or has another idea of.
pub(crate) fn keep_new(new: &mut Manifest, old: &Manifest, notes: &mut Vec<String>) {
    let real = |file: &Path| file.canonicalize().unwrap_or_else(|_| PathBuf::from(file));
    let tree = Tree::of(old);
    new.volumes.retain(|volume| {
        let file = real(&volume.file);
        match old.volumes.iter().find(|kept| kept.folder == volume.folder || kept.file == file) {
            Some(kept) if (&kept.file, &kept.folder, kept.read_only) == (&file, &volume.folder, volume.read_only) => {}
            None if tree.get(&volume.folder).is_none() && old.volume_files().all(|(kept, _)| kept != file) => {
                return true;
            }
            _ => notes.push(format!(
                "the volume {} at {} is not added, as the manifest has another use for one of them",
                quoted(&volume.file),
                quoted(&volume.folder)
            )),
        }
        false
    });
    if let Some((kept, other)) = old.layer.as_ref().and_then(|kept| Some((kept, new.layer.take()?)))
        && kept.file != real(&other.file)
    {
        notes.push(kept_note("layer.file", quoted(&kept.file), quoted(&other.file)));
    }
}
