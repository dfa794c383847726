//! Gramine says where files appear with mounts, and which may be used with lists of host paths. An entry says both.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use cloister_manifest::{Access, Layer, Manifest, Mount, PRIVATE, Seal, Volume};
use toml::Value;

use super::keys::Keys;

const LINKER: &str = "/lib64/ld-linux-x86-64.so.2";
/// The host's parts of glibc, for a program that had Gramine's.
const LIBC: [&str; 7] =
    ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1"];
const LIBC_FOLDERS: [&str; 2] = ["/lib/x86_64-linux-gnu", "/lib64"];
const NAME_SERVERS: &str = "/etc/resolv.conf";
/// How many missing files are named.
const MAX_MISSING: usize = 5;

/// The host path at each mount point, or `None` where the files are not the host's plain ones.
type Mounts = BTreeMap<PathBuf, Option<PathBuf>>;

/// A manifest that has only files, volumes and a layer. `folder` is where relative paths start.
pub(super) fn convert(keys: &mut Keys, folder: &Path, notes: &mut Vec<String>) -> Result<Manifest, String> {
    let mut manifest = Manifest::default();
    let (mounts, has_runtime) = mounts(keys, folder, &mut manifest, notes)?;
    let files = &mut manifest.files;
    let (trusted, allowed) = (paths(keys, "sgx.trusted_files", notes)?, paths(keys, "sgx.allowed_files", notes)?);
    let is_lax = keys.text("sgx.file_check_policy")?.is_some_and(|policy| policy != "strict");

    let mut entries = BTreeMap::new();
    if is_lax || (trusted.is_empty() && allowed.is_empty()) {
        notes.push("the mounts are read-only, although Gramine let the program write there; move those that it writes to files.writable".into());
        let plain = mounts.iter().filter_map(|(guest, host)| Some((guest.clone(), (host.clone()?, Access::ReadOnly))));
        entries.extend(plain);
    }
    for listed in &allowed {
        // Gramine has no list of files that are unchecked and read-only.
        let is_system = ["/etc", "/usr"].iter().any(|system| listed.starts_with(system));
        let access = if is_system { Access::ReadOnly } else { Access::Writable };
        entries.extend(places(listed, &mounts).map(|(guest, host)| (guest, (host, access))));
    }
    for listed in fold(&trusted, folder) {
        entries.extend(places(&listed, &mounts).map(|(guest, host)| (guest, (host, Access::Trusted))));
    }
    if keys.flag("sys.enable_extra_runtime_domain_names_conf")? {
        entries.insert(NAME_SERVERS.into(), (NAME_SERVERS.into(), Access::ReadOnly));
    }
    if has_runtime {
        notes.push("Gramine's own C library is left out; the host's glibc is listed in its place".into());
        let libraries = LIBC_FOLDERS.iter().flat_map(|folder| LIBC.map(|name| Path::new(folder).join(name)));
        for file in libraries.chain([LINKER.into()]).filter(|file| file.exists()) {
            if !file.ancestors().any(|above| above.parent().is_some() && entries.contains_key(above)) {
                entries.insert(file.clone(), (file, Access::Trusted));
            }
        }
    }

    let mut missing = BTreeSet::new();
    for (guest, (host, access)) in entries {
        let host = tidy(&folder.join(host));
        missing.extend((!host.exists()).then(|| host.clone()));
        let list = match access {
            Access::Trusted => &mut files.trusted,
            Access::ReadOnly => &mut files.read_only,
            Access::Writable => &mut files.writable,
        };
        list.push(Mount { guest: (guest != host).then_some(guest), host });
    }
    notes.extend(
        missing
            .iter()
            .take(MAX_MISSING)
            .map(|host| format!("{host:?} is listed, and must be made or taken out: it does not exist here")),
    );
    notes.extend((missing.len() > MAX_MISSING).then(|| format!("{} listed files do not exist here", missing.len())));
    Ok(manifest)
}

/// `path` with no `.`, and no doubled or final slash. The current folder is the empty path.
fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

/// The host path in a `file:` URI.
fn path_of(uri: &str) -> Option<PathBuf> {
    uri.strip_prefix("file:").map(|path| tidy(path.as_ref()))
}

/// Whether `path` is in Gramine's own installation, with its patched C library.
fn is_runtime(path: &Path) -> bool {
    path.ancestors().any(|above| above.ends_with("gramine/runtime") || above.ends_with("gramine/libsysdb.so"))
}

/// The mounts, and whether one is Gramine's C library. Those in memory and the encrypted ones go in `manifest` too.
fn mounts(
    keys: &mut Keys,
    folder: &Path,
    manifest: &mut Manifest,
    notes: &mut Vec<String>,
) -> Result<(Mounts, bool), String> {
    let mut root = keys.table("fs.root")?;
    root.insert("path".into(), "/".into());
    root.entry("uri").or_insert("file:.".into());
    let (mut mounts, mut has_runtime) = (Mounts::new(), false);
    for mount in [vec![root.into()], keys.list("fs.mount")?, keys.list("fs.mounts")?].concat() {
        let field = |name| mount.get(name).and_then(Value::as_str);
        let guest = tidy(&Path::new("/").join(field("path").ok_or("each of fs.mounts must have a path")?));
        let mut refuse = |reason| notes.push(format!("not carried over: the mount at {guest:?} ({reason})"));
        let host = match (field("type").unwrap_or("chroot"), field("uri").and_then(path_of)) {
            ("chroot", Some(host)) if is_runtime(&host) => {
                has_runtime = true;
                None
            }
            ("chroot", Some(host)) => Some(host),
            ("tmpfs", _) => {
                let is_there = guest.parent().is_none() || PRIVATE.iter().any(|private| guest == Path::new(private));
                manifest.files.memory.extend((!is_there).then(|| guest.clone()));
                None
            }
            ("encrypted", Some(host)) if !folder.join(&host).is_file() => {
                let seal = match field("key_name") {
                    Some("_sgx_mrenclave") => Some(Seal::Enclave),
                    Some("_sgx_mrsigner") => Some(Seal::Signer),
                    _ => None,
                };
                notes.push(add_volume(manifest, &tidy(&folder.join(&host)), &guest, seal));
                None
            }
            ("encrypted", _) => {
                refuse("a volume is a folder; add a [[volume]] for the folder that holds this file");
                None
            }
            _ => {
                refuse("no device or shared memory of the host's is shown");
                None
            }
        };
        mounts.insert(guest, host);
    }
    Ok((mounts, has_runtime))
}

/// Puts a volume in place of the encrypted mount of `host` at `guest`, and says what is left to do.
fn add_volume(manifest: &mut Manifest, host: &Path, guest: &Path, seal: Option<Seal>) -> String {
    let file = if host.file_name().is_some() { host.with_added_extension("vol") } else { host.join("encrypted.vol") };
    let rest = match seal {
        Some(_) => "is sealed, and which the first run in an enclave makes; its files are not carried over",
        None => {
            "`cloister volume create` makes; its files are not carried over, so decrypt them with \
             gramine-sgx-pf-crypt and add them with `cloister volume put`"
        }
    };
    let note = format!("the encrypted mount at {guest:?} is now the volume {file:?}, which {rest}");
    match guest.parent() {
        Some(_) => manifest.volumes.push(Volume {
            file,
            folder: guest.into(),
            read_only: false,
            root: None,
            seal,
            secret: None,
        }),
        None => manifest.layer = Some(Layer { file, seal, secret: None }),
    }
    note
}

/// The host paths that `key` lists.
fn paths(keys: &mut Keys, key: &str, notes: &mut Vec<String>) -> Result<BTreeSet<PathBuf>, String> {
    let (list, mut paths) = (keys.list(key)?, BTreeSet::new());
    if list.iter().any(|entry| entry.get("sha256").is_some()) {
        notes
            .push(format!("not carried over: the hashes in {key} (`cloister sign` hashes the files as they are then)"));
    }
    for entry in &list {
        let uri = entry.get("uri").unwrap_or(entry).as_str().ok_or_else(|| format!("each of {key} must be a URI"))?;
        match path_of(uri) {
            Some(path) => paths.extend((!is_runtime(&path)).then_some(path)),
            None => notes.push(format!("not carried over: {uri:?} in {key} (no device of the host's is shown)")),
        }
    }
    Ok(paths)
}

/// What is below `above` in `path`. Gramine compares the text, so a relative path is never below an absolute one.
fn below<'a>(path: &'a Path, above: &Path) -> Option<&'a Path> {
    path.strip_prefix(above).ok().filter(|rest| rest.is_relative() && !rest.starts_with(".."))
}

/// Each path at which the mounts show `listed` or a part of it, with the host's path for that.
fn places<'a>(listed: &'a Path, mounts: &'a Mounts) -> impl Iterator<Item = (PathBuf, PathBuf)> + 'a {
    mounts.iter().filter_map(move |(point, host)| {
        let host = host.as_ref()?;
        let Some(rest) = below(listed, host) else { return below(host, listed).map(|_| (point.clone(), host.clone())) };
        let guest = tidy(&point.join(rest));
        let is_hidden = guest.ancestors().take_while(|above| above != point).any(|above| mounts.contains_key(above));
        (!is_hidden).then(|| (guest, listed.into()))
    })
}

/// Puts a folder in place of its files where all of them are listed, since `gramine-manifest` did the reverse.
fn fold(listed: &BTreeSet<PathBuf>, base: &Path) -> BTreeSet<PathBuf> {
    fn is_complete(folder: &Path, listed: &BTreeSet<PathBuf>, base: &Path) -> bool {
        let Ok(mut entries) = base.join(folder).read_dir() else { return false };
        entries.all(|entry| {
            let Ok(path) = entry.map(|entry| folder.join(entry.file_name())) else { return false };
            let host = base.join(&path);
            listed.contains(&path)
                || if host.is_dir() && !host.is_symlink() { is_complete(&path, listed, base) } else { !host.is_file() }
        })
    }
    // A folder with one file was more likely listed as that file.
    let mut counts = BTreeMap::<&Path, usize>::new();
    for folder in listed.iter().filter_map(|path| path.parent()).filter(|folder| folder.file_name().is_some()) {
        *counts.entry(folder).or_default() += 1;
    }
    let mut all = listed.clone();
    let folders = counts.into_iter().rev().filter(|&(_, count)| count > 1);
    for (folder, _) in folders {
        if is_complete(folder, &all, base) {
            all.insert(folder.into());
        }
    }
    all.iter()
        .filter(|path| !path.ancestors().skip(1).any(|above| all.contains(above) && below(path, above).is_some()))
        .cloned()
        .collect()
}
