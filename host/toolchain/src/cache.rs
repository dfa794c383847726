//! Keeps what takes long to fetch or build.
//!
//! An entry is a folder whose name holds a digest of all that went into it. It is built under a lock in another folder
//! and then renamed, so an entry that exists is whole, and reading one takes no lock.

use std::env;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::error::{About, Error, Result};
use crate::tool;

/// A digest of all that decides an entry's contents.
#[derive(Clone, Default)]
pub struct Key(Sha256);

impl Key {
    /// The key of something that depends on nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `bytes`, such as the text of the code that builds the entry.
    pub fn with(self, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self(self.0.chain_update(bytes.len().to_le_bytes()).chain_update(bytes))
    }

    /// Adds a program on the PATH. Every compilation comes here, so its size and date stand in for its contents.
    pub fn with_program(self, program: &str) -> Result<Self> {
        let path = tool::locate(program)?;
        let file = fs::metadata(&path).about(&path)?;
        Ok(self.with(file.size().to_le_bytes()).with(file.mtime().to_le_bytes()))
    }
}

/// An entry that is being built.
pub struct Draft {
    /// The empty folder that becomes the entry.
    pub out: PathBuf,
    /// An empty folder that is thrown away.
    pub scratch: PathBuf,
    /// The path that the entry will have.
    pub home: PathBuf,
}

/// The folder that holds the entries.
#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    watched: bool,
}

impl Cache {
    /// The user's cache: `$CLOISTER_CACHE`, else `$XDG_CACHE_HOME/cloister`, else `~/.cache/cloister`.
    pub fn open() -> Result<Self> {
        let under =
            |variable, rest| Some(Path::new(&env::var_os(variable).filter(|value| !value.is_empty())?).join(rest));
        let root = under("CLOISTER_CACHE", "")
            .or_else(|| under("XDG_CACHE_HOME", "cloister").filter(|folder| folder.is_absolute()))
            .or_else(|| under("HOME", ".cache/cloister"));
        Self::at(root.ok_or(Error::NoCache)?)
    }

    /// The cache in `root`, which is made when something is first kept.
    pub fn at(root: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { root: path::absolute(&root).about(root)?, watched: io::stderr().is_terminal() })
    }

    /// Reports progress on standard error even if that is not a terminal.
    pub fn watched(self) -> Self {
        Self { watched: true, ..self }
    }

    /// The cache's folder, as an absolute path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// An entry, if it has been built.
    pub fn find(&self, name: &str, key: &Key) -> Option<PathBuf> {
        Some(self.home(name, key)).filter(|home| home.is_dir())
    }

    /// An entry, which `build` makes if nobody has. `what` names it to the user.
    pub fn entry(
        &self,
        name: &str,
        key: &Key,
        what: &str,
        build: impl FnOnce(&Draft) -> Result<()>,
    ) -> Result<PathBuf> {
        let home = self.home(name, key);
        if home.is_dir() {
            return Ok(home);
        }
        let unwritable = |cause| Error::Cache { path: self.root.clone(), cause };
        let drafts = self.root.join("drafts").join(name);
        fs::create_dir_all(&drafts).map_err(unwritable)?;
        let lock = File::open(&drafts).map_err(unwritable)?;
        lock.lock().map_err(unwritable)?;
        if home.is_dir() {
            return Ok(home);
        }
        self.announce(what);

        // These are left from builds that were killed. Their compilers may still be writing there, so each draft gets
        // a new name, and one that cannot be removed yet waits for the next build.
        for abandoned in fs::read_dir(&drafts).map_err(unwritable)?.flatten() {
            let _ = fs::remove_dir_all(abandoned.path());
        }
        let folder = tempfile::tempdir_in(&drafts).map_err(unwritable)?;
        let draft = Draft { out: folder.path().join("out"), scratch: folder.path().join("scratch"), home };
        fs::create_dir(&draft.out).and_then(|()| fs::create_dir(&draft.scratch)).map_err(unwritable)?;
        build(&draft)?;
        // Otherwise a crash could leave an entry of empty files, which would never be built again.
        for entry in WalkDir::new(&draft.out).into_iter().flatten().filter(|entry| !entry.path_is_symlink()) {
            File::open(entry.path()).and_then(|file| file.sync_all()).map_err(unwritable)?;
        }
        fs::rename(&draft.out, &draft.home).map_err(unwritable)?;
        Ok(draft.home)
    }

    fn home(&self, name: &str, key: &Key) -> PathBuf {
        self.root.join(format!("{name}-{}", hex::encode(&key.0.clone().finalize()[..8])))
    }

    /// A configure script may take anything on a compiler's standard error for a failure, and hides it from the user
    /// anyway. So when that is redirected, the line goes to the terminal, if there is one.
    fn announce(&self, what: &str) {
        let line = format!("cloister: preparing {what}, once, in {}\n", self.root.display());
        let _ = if self.watched {
            io::stderr().write_all(line.as_bytes())
        } else {
            File::options().write(true).open("/dev/tty").and_then(|mut terminal| terminal.write_all(line.as_bytes()))
        };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use super::*;

    fn fill(draft: &Draft) -> Result<()> {
        fs::write(draft.out.join("file"), "whole").about(&draft.out)
    }

    #[test]
    fn an_entry_is_built_once_however_many_ask() {
        let root = tempfile::tempdir().unwrap();
        let (cache, builds, start) = (Cache::at(&root).unwrap(), AtomicUsize::new(0), Barrier::new(8));
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    start.wait();
                    let home = cache.entry("entry", &Key::new(), "a test", |draft| {
                        builds.fetch_add(1, Ordering::Relaxed);
                        tool::run(std::process::Command::new("sleep").arg("0.1"))?;
                        fill(draft)
                    });
                    assert_eq!(fs::read(home.unwrap().join("file")).unwrap(), b"whole");
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn an_unfinished_build_leaves_no_entry_and_is_swept_up() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(&root).unwrap();
        let failed = cache.entry("entry", &Key::new(), "a test", |draft| {
            fill(draft)?;
            assert_eq!(cache.find("entry", &Key::new()), None);
            Err(Error::NotOffered)
        });
        assert!(failed.is_err());
        assert_eq!(cache.find("entry", &Key::new()), None);

        let drafts = root.path().join("drafts/entry");
        fs::create_dir_all(drafts.join("killed/out")).unwrap();
        let home = cache.entry("entry", &Key::new(), "a test", fill).unwrap();
        assert_eq!(cache.find("entry", &Key::new()), Some(home));
        assert_eq!(fs::read_dir(drafts).unwrap().count(), 0);
    }

    #[test]
    fn a_changed_input_or_program_makes_another_entry() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(&root).unwrap();
        let home = |key| cache.home("entry", &key);
        assert_ne!(home(Key::new().with("ab").with("c")), home(Key::new().with("a").with("bc")));

        let compiler = root.path().join("compiler");
        let with_compiler = || home(Key::new().with_program(compiler.to_str().unwrap()).unwrap());
        fs::write(&compiler, "old").unwrap();
        let old = with_compiler();
        assert_eq!(with_compiler(), old);
        fs::write(&compiler, "newer").unwrap();
        assert_ne!(with_compiler(), old);
    }
}
