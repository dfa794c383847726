//! The `[files]` that a run needs: few entries, which will still serve when the next run takes another path.

mod folders;
mod places;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cloister_launcher::{self as launcher, Footprint, UsedFile, quoted};
use cloister_manifest::walk::walk;
use cloister_manifest::{Access, Files, Manifest, Mount, PRIVATE, Tree};
use places::Places;

/// What the manifest shows already.
pub(crate) struct Known {
    tree: Tree,
    libraries: Vec<PathBuf>,
}

impl Known {
    pub fn of(canonical: &Manifest) -> Self {
        let libraries = canonical.libraries.iter().map(|library| library.folder.clone()).collect();
        Self { tree: Tree::of(canonical), libraries }
    }

    /// Whether the manifest has its own idea of what is at `guest`.
    fn settles(&self, guest: &Path) -> bool {
        let mut above = guest.ancestors().take_while(|step| !is_private(step));
        above.any(|step| self.tree.get(step).is_some() || self.libraries.iter().any(|library| library == step))
    }

    /// Whether it lists something below `guest`.
    fn picks_from(&self, guest: &Path) -> bool {
        self.tree.nodes().any(|(path, _)| path.starts_with(guest))
    }
}

fn is_private(guest: &Path) -> bool {
    PRIVATE.iter().any(|private| guest == Path::new(private))
}

/// Entries by the program's paths for them.
#[derive(Default)]
struct Entries(BTreeMap<PathBuf, (PathBuf, Access)>);

impl Entries {
    /// Whether one of them shows the host's files at `guest`.
    fn show(&self, guest: &Path) -> bool {
        guest.ancestors().take_while(|step| !is_private(step)).any(|step| self.0.contains_key(step))
    }
}

/// The entries that `known` lacks. `base` is the manifest's folder.
pub(crate) fn choose(footprint: &Footprint, known: &Known, base: &Path, notes: &mut Vec<String>) -> Files {
    let places = Places::new(footprint, base);
    let mut entries = granted(footprint, known, &places, notes);
    let mut used: BTreeMap<&Path, &UsedFile> = BTreeMap::new();
    for (guest, file) in &footprint.files {
        if known.settles(guest) || entries.show(guest) || places.is_needless(guest) {
            continue;
        }
        // The program can change this file under another name, and so could make a link of any entry but the whole.
        match places.writable_above(&file.host).filter(|_| *guest == file.host) {
            Some(folder) => drop(entries.0.entry(folder.into()).or_insert((folder.into(), Access::ReadOnly))),
            None => drop(used.insert(guest, file)),
        }
    }
    for (guest, host) in folders::choose(&used, known, &places, notes) {
        entries.0.insert(guest, (host, Access::Trusted));
    }
    for (&guest, file) in used.iter().filter(|(_, file)| !file.is_folder) {
        if !entries.show(guest) {
            entries.0.insert(guest.into(), (file.host.clone(), places.access(&file.host)));
        }
    }

    let mut files = Files::default();
    let implied = name_by_links(footprint, &mut entries, &places);
    let is_needed = |link: &Path| !known.settles(link) && !entries.show(link) && !implied.contains(link);
    files.links = footprint.links.clone().into_iter().filter(|(link, _)| is_needed(link)).collect();
    files.links.retain(|link, target| link.to_str().and(target.to_str()).is_some());
    let is_new = |guest: &&PathBuf| !is_private(guest) && known.tree.get(guest).is_none();
    files.memory = footprint.memory.iter().filter(is_new).cloned().collect();
    for (guest, (host, access)) in entries.0 {
        let list = match access {
            _ if guest.to_str().and(host.to_str()).is_none() => {
                notes.push(format!("{} is left out, as its name is not UTF-8; list its folder", quoted(&host)));
                continue;
            }
            Access::Trusted => &mut files.trusted,
            Access::ReadOnly => &mut files.read_only,
            Access::Writable => &mut files.writable,
        };
        list.push(Mount { guest: (guest != host).then_some(guest), host });
    }
    files
}

/// The user's grants, apart from those that are so wide that only what was used of them is listed.
fn granted(footprint: &Footprint, known: &Known, places: &Places<'_>, notes: &mut Vec<String>) -> Entries {
    let mut entries = Entries::default();
    for (guest, (host, access)) in &footprint.grants {
        // Left out, this grant would show what the one above has there, or become writable.
        let is_nested = guest.parent().is_some_and(|folder| entries.show(folder));
        let access = match access {
            launcher::Access::Write => Access::Writable,
            launcher::Access::Read if places.writable_above(host).is_some() => Access::ReadOnly,
            launcher::Access::Read if places.is_too_wide(host) && !is_nested => continue,
            launcher::Access::Read => places.access(host),
        };
        let is_alike = |(shown, old): (PathBuf, Access)| {
            shown == *host && (old == Access::Writable) == (access == Access::Writable)
        };
        if known.settles(guest) && known.tree.host_path(guest).is_some_and(is_alike) {
            continue;
        }
        if let Some(node) = known.tree.get(guest) {
            let key = node.key();
            notes.push(format!("{} stays as {key} has it, although this run had another grant there", quoted(guest)));
            continue;
        }
        if access == Access::Writable && places.holds_project(host) {
            notes.push(format!(
                "signing will cover nothing in {}, as it is writable; grant only a folder for data",
                quoted(host)
            ));
        }
        entries.0.insert(guest.clone(), (host.clone(), access));
    }
    entries
}

/// Lists files by the links that led to them, since `libz.so.1` outlasts `libz.so.1.2.13`. Returns the links that the
/// entries now bring with them.
fn name_by_links(footprint: &Footprint, entries: &mut Entries, places: &Places<'_>) -> BTreeSet<PathBuf> {
    let follow = |link: &Path| walk(link, |step| footprint.links.get(step).cloned()).ok();
    let mut trails: Vec<_> = footprint.links.keys().filter_map(|link| Some((link, follow(link)?))).collect();
    trails.sort_by_key(|(_, trail)| std::cmp::Reverse(trail.links.iter().filter(|link| link.names_the_end).count()));
    let mut implied = BTreeSet::new();
    for (link, trail) in trails {
        // The manifest follows an entry's links on the host, so they must lead there where they led the program.
        let is_as_on_host = link.canonicalize().is_ok_and(|end| end == trail.end);
        let is_plain_file =
            footprint.files.get(&trail.end).is_some_and(|file| !file.is_folder && file.host == trail.end);
        if !is_as_on_host
            || !is_plain_file
            || places.writable_above(link).is_some()
            || footprint.grants.contains_key(&trail.end)
        {
            continue;
        }
        if let Some((_, access)) = entries.0.remove(&trail.end) {
            let access = if access == Access::Trusted { places.access(link) } else { access };
            entries.0.insert(link.clone(), (link.clone(), access));
            implied.extend(trail.links.into_iter().map(|link| link.path));
        }
    }
    implied
}
