//! Finds and unpacks the sources of other projects.

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::cache::{Cache, Key};
use crate::error::{About, Error, Result};
use crate::{apt, tool};

const ENDINGS: [&str; 5] = [".tar", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"];

/// A project's release as its authors published it, without a distribution's patches.
pub struct Package {
    name: String,
    release: String,
}

impl Package {
    /// `name` is that of Debian's source package, and `release` is how the name of the authors' own tarball starts.
    pub fn new(name: impl Into<String>, release: impl Into<String>) -> Self {
        Self { name: name.into(), release: release.into() }
    }

    /// The tarball: from the folder `$CLOISTER_SOURCES` if that is set, and otherwise from apt, by way of the cache.
    pub fn tarball(&self, cache: &Cache) -> Result<PathBuf> {
        let folder = match env::var_os("CLOISTER_SOURCES").filter(|folder| !folder.is_empty()) {
            Some(folder) => path::absolute(&folder).about(&folder)?,
            None => self.download(cache)?,
        };
        self.tarball_in(&folder)
    }

    /// Unpacks the release so that `folder` is its top, and returns that.
    pub fn unpack(&self, cache: &Cache, folder: impl Into<PathBuf>) -> Result<PathBuf> {
        let folder = folder.into();
        extract(&self.tarball(cache)?, &folder, &[])?;
        Ok(folder)
    }

    fn download(&self, cache: &Cache) -> Result<PathBuf> {
        let (entry, what) = (format!("source-{}", self.name), format!("the source of {}", self.name));
        cache.entry(&entry, &Key::new().with(&self.release), &what, |draft| {
            apt::download(&self.name, &draft.out, &draft.scratch).map_err(|cause| Error::Download {
                package: self.name.clone(),
                release: self.release.clone(),
                cause: cause.into(),
            })
        })
    }

    /// Of several, this takes the last by name.
    pub(crate) fn tarball_in(&self, folder: &Path) -> Result<PathBuf> {
        let names =
            fs::read_dir(folder).about(folder)?.flatten().filter_map(|file| file.file_name().into_string().ok());
        let name = names.filter(|name| self.is_tarball(name)).max().ok_or_else(|| Error::NoTarball {
            folder: folder.into(),
            package: self.name.clone(),
            release: self.release.clone(),
        })?;
        Ok(folder.join(name))
    }

    fn is_tarball(&self, file: &str) -> bool {
        ENDINGS.iter().filter_map(|ending| file.strip_suffix(ending)).any(|stem| match stem.split_once('_') {
            Some((name, version)) => name == self.name && version.ends_with(".orig"),
            None => stem.starts_with(&self.release),
        })
    }
}

/// Unpacks a tarball, without its top folder. `choice` is tar's arguments for taking only a part.
pub fn extract(tarball: &Path, folder: &Path, choice: &[&str]) -> Result<()> {
    fs::create_dir_all(folder).about(folder)?;
    let mut tar = Command::new("tar");
    tar.current_dir(folder).args(["--extract", "--no-same-owner", "--strip-components=1", "--file"]).arg(tarball);
    tool::run(tar.args(choice)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tarball_has_debians_name_or_its_authors() {
        let musl = Package::new("musl", "musl-1.");
        for name in ["musl_1.2.3.orig.tar.gz", "musl-1.2.5.tar.xz"] {
            assert!(musl.is_tarball(name), "{name}");
        }
        for name in ["musl_1.2.3.orig.tar.gz.asc", "musl_1-1.debian.tar.xz", "musl_1.orig-www.tar.xz", "musl-fts-1.tar"]
        {
            assert!(!musl.is_tarball(name), "{name}");
        }
    }

    #[test]
    fn a_folder_without_the_tarball_is_told_what_it_lacks() {
        let folder = tempfile::tempdir().unwrap();
        let error = Package::new("musl", "musl-1.").tarball_in(folder.path()).unwrap_err().to_string();
        assert!(error.contains("musl-1.*.tar.*") && error.contains("CLOISTER_SOURCES"), "{error}");
    }
}
