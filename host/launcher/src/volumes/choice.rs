//! Matching flags to the volumes that they are for.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cloister_manifest::{Mount, Volume};
use cloister_volumes::KeySource;

use super::{LAYER, Mismatch};
use crate::view::View;

/// The value of a flag that may name the volume that it is for.
#[derive(Clone, Debug)]
pub struct PerVolume<T> {
    /// The value itself.
    pub value: T,
    /// The volume's folder, or `/` for the layer.
    pub folder: Option<PathBuf>,
}

impl<T> PerVolume<T> {
    /// Reads `VALUE[:GUEST]`.
    pub fn parse(text: &OsStr, read: impl FnOnce(PathBuf) -> Result<T, &'static str>) -> Result<Self, &'static str> {
        let Mount { host, guest } = Mount::parse(text).or(Err("the value is empty"))?;
        Ok(Self { value: read(host)?, folder: guest })
    }
}

/// Works out which volume each flag is for.
pub(super) struct Choice<'a> {
    pub view: &'a View,
    pub count: usize,
    pub layer: Option<usize>,
}

impl Choice<'_> {
    /// The values by their volumes' numbers. One that names no volume is for the only one.
    pub fn each<'v, T>(
        &self,
        flag: &'static str,
        values: impl IntoIterator<Item = &'v PerVolume<T>>,
    ) -> Result<BTreeMap<usize, &'v T>, Mismatch> {
        let mut chosen = BTreeMap::new();
        for PerVolume { value, folder } in values {
            let index = match folder {
                _ if self.count == 0 => return Err(Mismatch::NoVolume(flag)),
                None if self.count == 1 => 0,
                None => return Err(Mismatch::Vague(flag)),
                Some(folder) => {
                    let index = if folder == Path::new(LAYER) { self.layer } else { self.view.volume_at(folder) };
                    index.ok_or_else(|| Mismatch::Unknown(flag, folder.clone()))?
                }
            };
            if chosen.insert(index, value).is_some() {
                return Err(Mismatch::Twice(flag));
            }
        }
        Ok(chosen)
    }

    /// The values that name their volumes, and the one that names none.
    pub fn or_general<'v, T>(
        &self,
        flag: &'static str,
        values: &'v [PerVolume<T>],
    ) -> Result<(BTreeMap<usize, &'v T>, Option<&'v T>), Mismatch> {
        let (named, general): (Vec<_>, Vec<_>) = values.iter().partition(|value| value.folder.is_some());
        let general = match general[..] {
            [] => None,
            [_, ..] if self.count == 0 => return Err(Mismatch::NoVolume(flag)),
            [general] => Some(&general.value),
            [_, _, ..] => return Err(Mismatch::Twice(flag)),
        };
        Ok((self.each(flag, named)?, general))
    }

    /// The keys of `volumes`. One that names no volume is for all that need one, or if none does, for all to seal.
    pub fn keys<'k>(
        &self,
        keys: &'k [PerVolume<KeySource>],
        volumes: &[Volume],
    ) -> Result<BTreeMap<usize, &'k KeySource>, Mismatch> {
        let (mut chosen, general) = self.or_general("--key-file or --key-fd", keys)?;
        let all_are_sealed = volumes.iter().all(|volume| volume.seal.is_some());
        for (index, volume) in volumes.iter().enumerate() {
            if volume.secret.is_some() {
                let is_only_use = general.is_some() && volumes.iter().all(|volume| volume.secret.is_some());
                if chosen.contains_key(&index) || volume.seal.is_some() || is_only_use {
                    return Err(Mismatch::Released(volume.file.clone()));
                }
                continue;
            }
            let general = general.filter(|_| volume.seal.is_none() || all_are_sealed);
            match chosen.get(&index).copied().or(general) {
                Some(key) => drop(chosen.insert(index, key)),
                None if volume.seal.is_some() => {}
                None => return Err(Mismatch::NoKey(volume.file.clone())),
            }
        }
        Ok(chosen)
    }
}
