//! The tree that a manifest gives, on a small host that each test builds.

#![cfg(test)]

use std::fs;
use std::os::unix::fs::symlink;

use cloister_manifest::{Error, Manifest, Node, Tree};
use tempfile::TempDir;

struct Host {
    root: String,
    _folder: TempDir,
}

impl Host {
    /// Each item is `link -> target` or `file content`.
    fn with(items: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for item in items {
            let (name, content) = item.split_once(' ').unwrap_or((item, ""));
            let path = root.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            content.strip_prefix("-> ").map_or_else(|| fs::write(&path, content), |to| symlink(to, &path)).unwrap();
        }
        Self { root: root.display().to_string(), _folder: folder }
    }

    /// The canonical form, which must be its own. `@` is the host's root.
    fn canonical(&self, keys: &str) -> Result<Manifest, Error> {
        let text = format!("version = 1\nprogram = './main'\n{}", keys.replace('@', &self.root));
        let manifest = Manifest::parse(&text, self.root.as_ref())?.canonical()?;
        assert_eq!(Manifest::parse(&manifest.to_toml()?, "/".as_ref())?.canonical()?, manifest);
        Ok(manifest)
    }

    fn tree(&self, files: &str) -> Vec<String> {
        let tree = Tree::of(&self.canonical(&format!("[files]\n{files}")).unwrap());
        let lines = tree.nodes().map(|(path, node)| match node {
            Node::Host(host, access) if host == path => format!("{} {access:?}", path.display()),
            Node::Host(host, access) => format!("{} {access:?} {}", path.display(), host.display()),
            Node::Link(target) => format!("{} -> {}", path.display(), target.display()),
            Node::Memory => format!("{} Memory", path.display()),
            Node::Volume(_) => format!("{} Volume", path.display()),
        });
        lines.map(|line| line.replace(&format!("{}/", self.root), "")).collect()
    }
}

#[test]
fn links_on_the_way_are_kept_and_their_targets_shown() {
    let host = Host::with(&["lib -> usr/lib", "usr/lib/z.so -> z.so.1", "usr/lib/z.so.1", "usr/lib/other"]);
    let expected = ["lib -> usr/lib", "usr/lib/z.so -> z.so.1", "usr/lib/z.so.1 Trusted"];
    assert_eq!(host.tree("trusted = ['lib/z.so']"), expected);
    assert_eq!(host.tree("trusted = ['lib/z.so', 'usr', 'lib/../lib']"), ["lib -> usr/lib", "usr Trusted"]);
}

#[test]
fn only_the_way_to_a_trusted_file_is_fixed_inside_an_unchecked_folder() {
    let host = Host::with(&["data/now -> 2", "data/2"]);
    assert_eq!(host.tree("writable = ['data']\nread-only = ['data/now']"), ["data Writable", "data/2 ReadOnly"]);
    let expected = ["data Writable", "data/2 Trusted", "data/now -> 2"];
    assert_eq!(host.tree("writable = ['data']\ntrusted = ['data/now']"), expected);
}

#[test]
fn a_volume_hides_the_hosts_links_and_need_not_exist() {
    let host = Host::with(&["now -> store", "store/other", "data/app -> ../store"]);
    let keys = "workdir = 'data/app'\n[[volume]]\nfile = 'now/a.vol'\nfolder = 'data'";
    let manifest = host.canonical(keys).unwrap();
    assert!(manifest.volumes[0].file.ends_with("store/a.vol") && manifest.workdir.unwrap().ends_with("data/app"));
    assert!(manifest.files.links.is_empty());
}

#[test]
fn a_volume_needs_a_folder_to_itself() {
    let (host, volume) = (Host::with(&["data/a"]), "[[volume]]\nfile = 'a.vol'\nfolder = 'data'\n");
    for (keys, words) in [
        (volume.repeat(2), "`volume.folder` already puts something else"),
        (format!("files.writable = ['data']\n{volume}"), "`files.writable` already puts something else"),
        (volume.replace("'data'", "'/'"), "it is the root folder; check `volume.folder`"),
    ] {
        let message = host.canonical(&keys).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_guest_path_follows_the_programs_links_in_any_order() {
    let host = Host::with(&["lib -> usr/lib", "usr/lib/a", "mine", "root/var/run -> ../run"]);
    let expected = ["lib -> usr/lib", "usr/lib/a Trusted", "usr/lib/b Trusted mine"];
    assert_eq!(host.tree("trusted = ['mine:@/lib/b', 'lib/a']"), expected);
    assert_eq!(host.tree("trusted = ['lib/a', 'mine:@/lib/b']"), expected);
    assert_eq!(host.tree("memory = ['/var/run/x']\ntrusted = ['root:/']"), ["/ Trusted root", "/run/x Memory"]);
    assert_eq!(host.tree("trusted = ['mine:@/lib/b']"), ["lib/b Trusted mine"]);
}

#[test]
fn what_a_private_folder_would_hide_is_not_dropped() {
    let host = Host::with(&["root/tmp/a", "root/srv/a"]);
    let files = "trusted = ['root:/', 'root/tmp/a:/tmp/a', 'root/srv/a:/srv/a']";
    assert_eq!(host.tree(files), ["/ Trusted root", "/tmp/a Trusted root/tmp/a"]);
}

#[test]
fn programs_become_the_files_behind_their_names() {
    let host = Host::with(&["main -> bin/sh", "bin -> usr/bin", "usr/bin/sh -> dash", "usr/bin/dash", "later -> usr2"]);
    let manifest = host.canonical("files.trusted = ['usr']\ncode.programs = ['bin/sh', 'later']").unwrap();
    let names: Vec<_> = manifest.code.programs.iter().map(|path| path.strip_prefix(&host.root).unwrap()).collect();
    assert_eq!(names, ["later", "usr/bin/dash"].map(std::path::Path::new));
    assert!(manifest.program.unwrap().ends_with("main"));
    assert_eq!(manifest.files.links.len(), 2);
}

#[test]
fn the_user_comes_from_the_programs_own_files() {
    let host = Host::with(&["etc/passwd db:x:70:71::/srv/db:/bin/sh", "etc/group ssl:x:80:db"]);
    let manifest = host.canonical("user = 'db'\ngroups = [5]\nfiles.trusted = ['etc:/etc']").unwrap();
    assert_eq!((manifest.user.unwrap(), manifest.groups), ("70:71".into(), vec![5, 80]));
    assert_eq!(manifest.environment.set["HOME"], "/srv/db");
    assert!(host.canonical("user = 'root'").unwrap_err().to_string().contains("not in the program's /etc/passwd"));
}

#[test]
fn a_bad_entry_is_refused_with_its_key() {
    let host = Host::with(&["file", "alias -> file", "loop -> loop"]);
    for (files, words) in [
        ("trusted = ['missing']", "missing\": No such file or directory (os error 2); check `files.trusted`"),
        ("writable = ['/dev/null']", "neither a folder nor a regular file; check `files.writable`"),
        ("read-only = ['loop']", "too many links"),
        ("trusted = ['file:/']", "a file cannot be the root folder"),
        ("memory = ['/']", "it is the root folder; check `files.memory`"),
        ("trusted = ['file']\nwritable = ['alias']", "`files.trusted` already puts something else at"),
    ] {
        let message = host.canonical(&format!("[files]\n{files}")).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
