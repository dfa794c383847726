//! Finds a program's dynamic linker and libraries, in the files of an arm64 system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, ResolveFlags};

use crate::elf::Object;
use crate::layout::MAX_INPUT;
use crate::{Error, Fault, file};

/// The Guardian serves this linker's files, and relies on its being apart from the C library.
const LINKER: &str = "ld-linux-aarch64.so.1";
/// glibc loads it when a thread exits or is cancelled.
const UNWINDER: &str = "libgcc_s.so.1";
const FOLDERS: [&str; 4] = ["lib/aarch64-linux-gnu", "usr/lib/aarch64-linux-gnu", "lib", "usr/lib"];
/// Where Debian's cross compiler keeps its libraries.
const CROSS_ROOT: &str = "/usr/aarch64-linux-gnu";

/// Where to look for libraries.
#[derive(Default)]
pub struct Search {
    /// The root of an arm64 system. Without it, that is this machine's, or its cross compiler's.
    pub root: Option<PathBuf>,
    /// Those that the program loads as it runs: names to look for, or paths on this machine.
    pub loaded: Vec<PathBuf>,
}

/// All that a dynamic program needs besides itself.
pub(crate) struct Linked {
    pub linker: Object,
    /// By the last part of their paths.
    pub libraries: BTreeMap<OsString, Object>,
}

/// A path on this machine, or in the arm64 system, whose links lead nowhere else.
#[derive(Clone)]
struct Place {
    path: PathBuf,
    is_in_root: bool,
}

impl Place {
    fn inside(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), is_in_root: true }
    }

    /// The folders that an object here has its libraries in.
    fn folders(&self, object: &Object) -> Vec<Self> {
        let folder = |named: &PathBuf| match named.strip_prefix("$ORIGIN").or(named.strip_prefix("${ORIGIN}")) {
            Ok(rest) => Self { path: self.path.with_file_name(".").join(rest), ..*self },
            Err(_) => Self::inside(named),
        };
        object.folders.iter().map(folder).collect()
    }
}

impl Search {
    /// Gives nothing for a static program.
    pub(crate) fn link(&self, path: &Path, program: &Object) -> Result<Option<Linked>, Error> {
        let Some(linker) = &program.linker else { return Ok(None) };
        if !linker.ends_with(LINKER) {
            return Err(Error::unfit(path, Fault::OtherLinker));
        }
        let own_root = if Path::new("/lib").join(LINKER).exists() { "/" } else { CROSS_ROOT };
        let root = self.root.as_deref().unwrap_or(own_root.as_ref());
        let missing = |name: &Path, user: &Path| Error::NoLibrary {
            name: name.display().to_string(),
            user: user.into(),
            root: root.into(),
        };
        let (_, linker) = find(root, &[], LINKER.as_ref())?.ok_or_else(|| missing(linker, path))?;

        let start = Place { path: path.into(), is_in_root: false };
        let own_folders = start.folders(program);
        let mut wanted: Vec<_> = program.needed.iter().map(|name| (name.clone(), start.clone(), Vec::new())).collect();
        for library in &self.loaded {
            // A path replaces the folder that it is joined to.
            let is_path = library.components().nth(1).is_some();
            let here = is_path.then(|| Place { path: PathBuf::new(), is_in_root: false });
            wanted.push((library.clone(), start.clone(), here.into_iter().collect()));
        }
        let (mut libraries, mut total) = (BTreeMap::<OsString, Object>::new(), program.bytes.len());
        while let Some((name, user, folders)) = wanted.pop() {
            let key = name.file_name().ok_or_else(|| missing(&name, &user.path))?;
            if key == LINKER || key == name && libraries.contains_key(key) {
                continue;
            }
            let found = find(root, &[folders, own_folders.clone()].concat(), &name)?;
            let (place, library) = found.ok_or_else(|| missing(&name, &user.path))?;
            match libraries.get(key) {
                Some(other) if other.bytes == library.bytes => continue,
                Some(_) => return Err(Error::unfit(&place.path, Fault::SameName)),
                None => total += library.bytes.len(),
            }
            if total > MAX_INPUT {
                return Err(Error::unfit(path, Fault::TooLarge));
            }
            wanted.extend(library.needed.iter().map(|name| (name.clone(), place.clone(), place.folders(&library))));
            libraries.insert(key.into(), library);
        }
        if let Some((_, unwinder)) = find(root, &[], UNWINDER.as_ref())? {
            libraries.entry(UNWINDER.into()).or_insert(unwinder);
        }
        Ok(Some(Linked { linker, libraries }))
    }
}

/// The first file for arm64 of this name, in `folders` or the usual ones.
fn find(root: &Path, folders: &[Place], name: &Path) -> Result<Option<(Place, Object)>, Error> {
    for folder in folders.iter().cloned().chain(FOLDERS.map(Place::inside)) {
        let place = Place { path: folder.path.join(name), ..folder };
        let opened = if place.is_in_root { open_inside(root, &place.path) } else { file::open(&place.path) };
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            continue;
        }
        match Object::parse(file::read(&place.path, opened, MAX_INPUT)?) {
            Ok(object) => return Ok(Some((place, object))),
            // A search goes on, as the dynamic linker's does.
            Err(Fault::NotArm64) if name.file_name() == Some(name.as_os_str()) => (),
            Err(fault) => return Err(Error::unfit(&place.path, fault)),
        }
    }
    Ok(None)
}

fn open_inside(root: &Path, path: &Path) -> io::Result<File> {
    Ok(rustix::fs::openat2(file::open(root)?, path, file::FOR_READING, Mode::empty(), ResolveFlags::IN_ROOT)?.into())
}
