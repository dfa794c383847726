//! Libraries that an application trusts by their publisher's key.

use cloister_manifest::{Library, Manifest, Signer, Tree};
use cloister_signed::Kind;

use crate::{Error, Fault, Fingerprint, Signed, as_path};

impl Signed {
    /// Opens the library that an application names. Every mount of the result lies in the library's folder, for the
    /// program and on the host.
    pub fn library(wanted: &Library) -> Result<Self, Error> {
        let mut library = Self::open(&wanted.signed, Some(&wanted.signer))?;
        library.confine(wanted).map_err(|fault| fault.of(&wanted.signed))?;
        library.at_least(wanted.lowest_version)
    }

    fn confine(&mut self, wanted: &Library) -> Result<(), Fault> {
        let name = self.manifest.name.clone().unwrap_or_default();
        if self.manifest.program.is_some() {
            return Err(Fault::NotLibrary(wanted.name.clone()));
        }
        if name != wanted.name {
            return Err(Fault::OtherName { found: name, expected: wanted.name.clone() });
        }
        let is_inside = |path: &[u8]| as_path(path).starts_with(&wanted.folder);
        // Links on the way to the folder, such as /lib, are for the application to make.
        self.mounts.retain(|mount| !matches!(mount.node.kind, Kind::Link(_)) || is_inside(&mount.guest));
        let mut paths = self.mounts.iter().flat_map(|mount| [&mount.guest, &mount.host]);
        match paths.find(|path| !path.is_empty() && !is_inside(path)) {
            Some(path) => Err(Fault::Outside { path: as_path(path).into(), folder: wanted.folder.clone() }),
            None => Ok(()),
        }
    }
}

/// Readies a canonical manifest, whose tree is `tree`, for signing.
///
/// An application's publishers become fingerprints. A library's files will be looked for where the program sees them,
/// wherever its publisher built them.
pub(crate) fn settle(manifest: &mut Manifest, tree: &Tree) -> Result<(), Error> {
    for (index, library) in manifest.libraries.iter().enumerate() {
        let others = manifest.libraries.iter().enumerate().filter(|&(other, _)| other != index);
        let mut listed = tree.nodes().map(|(path, _)| path).chain(others.map(|(_, other)| &*other.folder));
        if let Some(path) = listed.find(|path| path.starts_with(&library.folder)) {
            return Err(Error::Overlap { path: path.into(), library: library.name.clone() });
        }
    }
    for library in &mut manifest.libraries {
        library.signer = Signer::Fingerprint(Fingerprint::of(&library.signer)?.0);
    }
    if manifest.program.is_none() {
        for mount in &mut manifest.files.trusted {
            mount.host = mount.guest.take().unwrap_or_else(|| mount.host.clone());
        }
    }
    Ok(())
}
