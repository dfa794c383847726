//! Which folders to trust whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cloister_launcher::{UsedFile, quoted};
use cloister_manifest::Access;
use walkdir::WalkDir;

use super::Known;
use super::places::{Places, is_collection};

/// A folder with fewer used files than this is as short to list file by file.
const MIN_USED: usize = 4;
/// Outside the system's folders, one file in this many must have been used.
const SHARE: usize = 4;
/// There, a folder that was only examined may hold this many.
const MAX_UNUSED: usize = 100;
/// What signing hashes in a few seconds.
const MAX_FILES: usize = 50_000;
const MAX_BYTES: u64 = 2 << 30;
/// A folder that holds one of these is a package, or Python's own library. Any of it may be loaded later.
const PACKAGE_SIGNS: [&str; 3] = ["__init__.py", "os.py", "package.json"];

/// What was used of one folder.
#[derive(Default)]
struct Usage<'a> {
    host: PathBuf,
    /// The files below it, leaving out those in a collection of packages.
    files: usize,
    /// The names in it that lead to them.
    names: BTreeSet<&'a OsStr>,
    was_listed: bool,
    /// Whether anything at all was used below it.
    has_used_contents: bool,
}

/// What a folder holds.
struct Survey {
    files: usize,
    /// Whether some of it has a name that starts with a dot, or is not for everyone to read.
    has_private_parts: bool,
}

/// The outermost folders to take whole, each with its path on the host.
pub(super) fn choose(
    used: &BTreeMap<&Path, &UsedFile>,
    known: &Known,
    places: &Places<'_>,
    notes: &mut Vec<String>,
) -> Vec<(PathBuf, PathBuf)> {
    let mut chosen = Vec::<(PathBuf, PathBuf)>::new();
    for (guest, usage) in usage_by_folder(used, places) {
        let is_covered = chosen.last().is_some_and(|(above, _)| guest.starts_with(above));
        // Where the manifest picks from a folder, the user may have narrowed it on purpose.
        if is_covered || known.picks_from(guest) || !places.may_show(guest, &usage.host) {
            continue;
        }
        if is_worth_taking(&usage, places) && places.access(&usage.host) == Access::Trusted {
            chosen.push((guest.into(), usage.host));
        } else if usage.was_listed {
            notes.push(format!("the program listed {}, of which it will see only what it used", quoted(&usage.host)));
        } else if !usage.has_used_contents {
            notes.push(format!(
                "the program examined {}, which is left out; list it if it must exist",
                quoted(&usage.host)
            ));
        }
    }
    chosen
}

fn usage_by_folder<'a>(used: &BTreeMap<&'a Path, &UsedFile>, places: &Places<'_>) -> BTreeMap<&'a Path, Usage<'a>> {
    let mut folders = BTreeMap::<&Path, Usage<'_>>::new();
    for (&guest, file) in used {
        let (mut counts, mut name) = (!file.is_folder, None);
        for (folder, host) in guest.ancestors().zip(file.host.ancestors()) {
            if name.is_some() || file.is_folder {
                let usage = folders.entry(folder).or_insert_with(|| Usage { host: host.into(), ..Usage::default() });
                usage.was_listed |= name.is_none() && file.was_listed;
                usage.has_used_contents |= name.is_some();
                counts &= !is_collection(host);
                usage.files += usize::from(counts);
                usage.names.extend(name.filter(|_| counts));
            }
            name = folder.file_name();
        }
    }
    folders.retain(|_, usage| !places.is_too_wide(&usage.host));
    folders
}

fn is_worth_taking(usage: &Usage<'_>, places: &Places<'_>) -> bool {
    let folder = &usage.host;
    let is_installed =
        ["/usr", "/opt"].iter().any(|system| folder.starts_with(system)) || folder.ancestors().any(is_collection);
    let is_package = places.is_a_programs_own(folder)
        || folder.parent().is_some_and(is_collection)
        || PACKAGE_SIGNS.iter().any(|sign| folder.join(sign).exists());
    let is_well_used = usage.files >= MIN_USED && usage.names.len() > 1;
    let is_only_examined = !usage.was_listed && !usage.has_used_contents;
    if !(usage.was_listed || is_only_examined || is_well_used || (is_package && usage.files > 0)) {
        return false;
    }
    match survey(folder, if is_only_examined && !is_installed { MAX_UNUSED } else { MAX_FILES }) {
        None => false,
        Some(_) if is_installed && is_package => true,
        Some(Survey { has_private_parts: true, .. }) => false,
        Some(Survey { files, .. }) => {
            is_installed || is_package || usage.was_listed || is_only_examined || usage.files * SHARE >= files
        }
    }
}

/// `None` if `folder` holds too much, or something that could not be read to sign it.
fn survey(folder: &Path, max_files: usize) -> Option<Survey> {
    let (mut survey, mut bytes) = (Survey { files: 0, has_private_parts: false }, 0);
    for entry in WalkDir::new(folder) {
        let entry = entry.ok()?;
        let metadata = entry.metadata().ok()?;
        if metadata.is_file() {
            rustix::fs::access(entry.path(), rustix::fs::Access::READ_OK).ok()?;
            (survey.files, bytes) = (survey.files + 1, metadata.len().saturating_add(bytes));
        }
        survey.has_private_parts |= entry.file_name().as_bytes().starts_with(b".") || metadata.mode() & 0o004 == 0;
        if survey.files > max_files || bytes > MAX_BYTES {
            return None;
        }
    }
    Some(survey)
}
