//! Finds one image in a layout, and unpacks it whole or not at all.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::draft::Draft;
use crate::layout::{Descriptor, Layout, Platform};
use crate::tree::Tree;
use crate::{Error, fault, layer};

/// The annotations that hold an image's tag.
const NAMES: [&str; 2] = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
/// How many indexes may lead to a manifest.
const MAX_NESTING: usize = 4;
const MAX_LAYERS: usize = 500;

#[derive(Deserialize)]
struct Index {
    manifests: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Manifest {
    config: Descriptor,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Description {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Config>,
}

/// How an image says that it is to be run.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
#[expect(missing_docs, reason = "the OCI image specification describes them")]
pub struct Config {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub stop_signal: Option<String>,
    pub volumes: Option<BTreeMap<String, IgnoredAny>>,
}

/// An image for x86-64 Linux whose manifest and configuration match their digests.
pub struct Image {
    /// As the user gave it.
    name: PathBuf,
    layout: Layout,
    layers: Vec<Descriptor>,
    /// The digits of its manifest's digest.
    pub digest: String,
    /// How it is to be run.
    pub config: Config,
}

impl Image {
    /// Opens `PATH[:TAG]`.
    pub fn open(name: &Path) -> Result<Self, Error> {
        Self::find(name).map_err(|reason| Error(format!("cannot use the image {}: {reason}", name.display())))
    }

    fn find(name: &Path) -> io::Result<Self> {
        let (path, tag) = split(name);
        let layout = Layout::open(path)?;
        let mut chosen = choose(layout.index::<Index>()?.manifests, tag.as_deref())?;
        for _ in 0..MAX_NESTING {
            if chosen.media_type.ends_with("index.v1+json") || chosen.media_type.ends_with("list.v2+json") {
                chosen = choose(layout.json::<Index>(&chosen)?.manifests, None)?;
            }
        }
        let Manifest { config, layers } = layout.json(&chosen)?;
        let Description { platform, config } = layout.json(&config)?;
        if !platform.is_ours() {
            return fault(format!(
                "it is for {:?} on {:?}; get the one for linux/amd64",
                platform.os, platform.architecture
            ));
        }
        if layers.len() > MAX_LAYERS {
            return fault(format!("it has more than {MAX_LAYERS} layers"));
        }
        let config = config.unwrap_or_default();
        let lists = [&config.entrypoint, &config.cmd, &config.env].into_iter().flatten().flatten();
        if lists
            .chain(&config.working_dir)
            .chain(config.volumes.iter().flat_map(BTreeMap::keys))
            .any(|text| text.contains('\0'))
        {
            return fault("its configuration holds a NUL");
        }
        Ok(Self { name: name.into(), layout, layers, digest: chosen.digits()?.into(), config })
    }

    /// Makes `folder`, unless it holds this image already, and returns the top of the file tree in it. The files may take
    /// `limit` bytes.
    pub fn unpack(&self, folder: &Path, limit: u64) -> Result<PathBuf, Error> {
        let is_there = || fs::read_to_string(folder.join("digest")).is_ok_and(|digest| digest.trim() == self.digest);
        let made = match folder.symlink_metadata() {
            Ok(_) => fault(format!("{} holds something else; remove it", folder.display())),
            Err(_) => self.make(folder, limit),
        };
        match made {
            // Another run may have made it meanwhile.
            Err(reason) if !is_there() => Err(Error(format!("cannot unpack {}: {reason}", self.name.display()))),
            _ => Ok(folder.join("rootfs")),
        }
    }

    fn make(&self, folder: &Path, limit: u64) -> io::Result<()> {
        let parent = std::path::absolute(folder)?.with_file_name("");
        fs::create_dir_all(&parent)?;
        let draft = Draft::new(&parent, ".unpacking")?;
        let mut tree = Tree::new(draft.path().join("rootfs"), limit)?;
        for blob in &self.layers {
            let applied = layer::apply(self.layout.blob(blob, limit)?, &mut tree);
            applied.or_else(|reason| fault(format!("in the layer {}, {reason}", blob.digest)))?;
        }
        tree.reach_folder(Path::new(self.config.working_dir.as_deref().unwrap_or_default()))?;
        tree.finish()?;
        fs::write(draft.path().join("digest"), format!("{}\n", self.digest))?;
        // Otherwise a crash could leave a whole folder of empty files, which later runs would take.
        rustix::fs::syncfs(fs::File::open(draft.path())?)?;
        fs::rename(draft.path(), folder)
    }
}

/// A path and a tag may both hold colons, so the path is the longest that exists.
fn split(name: &Path) -> (&Path, Option<String>) {
    let bytes = name.as_os_str().as_bytes();
    let colons = (0..bytes.len()).rev().filter(|&at| bytes[at] == b':');
    let mut choices = colons
        .map(|at| (Path::new(OsStr::from_bytes(&bytes[..at])), Some(String::from_utf8_lossy(&bytes[at + 1..]).into())));
    choices.find(|(path, _)| !name.exists() && path.exists()).unwrap_or((name, None))
}

fn choose(mut all: Vec<Descriptor>, tag: Option<&str>) -> io::Result<Descriptor> {
    fn names(blob: &Descriptor) -> impl Iterator<Item = &str> {
        NAMES.iter().filter_map(|key| blob.annotations.get(*key).map(String::as_str))
    }
    all.retain(|blob| blob.platform.as_ref().is_none_or(Platform::is_ours));
    let tags = format!("{:?}", all.iter().flat_map(names).collect::<Vec<_>>());
    all.retain(|blob| tag.is_none_or(|tag| names(blob).any(|name| name == tag)));
    all.dedup_by(|one, other| one.digest == other.digest);
    match (all.len(), tag) {
        (0, None) => fault("it holds no image for linux/amd64"),
        (0, Some(tag)) => fault(format!("it has no tag {tag:?} for linux/amd64; its tags are {tags}")),
        // An index of one image's variants lists the plainest first.
        _ if all.len() == 1 || tag.is_some() || all.iter().all(|blob| names(blob).next().is_none()) => {
            Ok(all.swap_remove(0))
        }
        _ => fault(format!("it holds several images; end its path with a colon and one of {tags}")),
    }
}
