//! What random operations do not reach.

use super::super::upper::Upper;
use super::operations::survey;
use super::*;
use crate::fs::xattr;

/// Makes files, each of which holds its whole path, and the folders that lead to them.
fn plant(task: &Task, top: &str, names: &[&str]) {
    for name in names.iter().map(|name| format!("{top}/{name}")) {
        name.match_indices('/').for_each(|(end, _)| _ = make_folder(task, &name[..end]));
        write(task, &open(task, &name, linux::O_WRONLY | linux::O_CREAT).unwrap(), 0, name.as_bytes()).unwrap();
    }
}

fn rename(task: &Task, top: &str, from: &str, to: &str) {
    fs::rename(task, path(&format!("{top}/{from}")), path(&format!("{top}/{to}")), 0).unwrap();
}

fn names(task: &Task, top: &str) -> String {
    let tree = survey(task, top);
    assert_eq!(tree.values().map(|file| file.number).collect::<BTreeSet<_>>().len(), tree.len());
    tree.into_keys().collect::<Vec<_>>().join(" ").trim().into()
}

#[test]
fn a_listing_under_way_shows_each_name_once_whatever_is_copied_up() {
    as_root(|task| {
        let all: Vec<_> = (0..300).map(|number| format!("{number:03}")).collect();
        plant(task, "/tmp/lower", &all.iter().map(String::as_str).collect::<Vec<_>>());
        let top = start(task, "/tmp/lower", new_upper(task)).unwrap();
        let (folder, mut random, mut seen) = (open(task, &top, 0).unwrap(), fastrand::Rng::with_seed(1), Vec::new());
        while let Some(names) = Some(list_some(task, &folder, 7)).filter(|names| !names.is_empty()) {
            seen.extend(names.into_iter().map(|(name, ..)| name));
            for _ in 0..9 {
                open(task, &format!("{top}/{}", random.choice(&all).unwrap()), linux::O_WRONLY).unwrap();
            }
            plant(task, &top, &[&format!("new {}", seen.len())]);
            // Another reader starts afresh.
            list_some(task, &open(task, &top, 0).unwrap(), 1);
        }
        seen.retain(|name| !name.starts_with("new"));
        seen.sort();
        assert_eq!(seen, all);
    });
}

#[test]
fn the_lower_tree_may_change_between_runs() {
    as_root(|task| {
        let upper = new_upper(task);
        plant(task, "/tmp/one", &["edited", "deleted", "kind/file", "moved/file", "opaque/file", "vanishes/file"]);
        let top = start(task, "/tmp/one", upper).unwrap();
        plant(task, &top, &["edited", "kind/own", "made/own", "vanishes/own"]);
        rename(task, &top, "moved", "arrived");
        for name in ["deleted", "opaque/file"] {
            fs::remove_file(task, path(&format!("{top}/{name}"))).unwrap();
        }
        fs::remove_folder(task, path(&format!("{top}/opaque"))).unwrap();
        plant(task, &top, &["opaque/own"]);

        plant(task, "/tmp/two", &["edited/file", "deleted", "kind", "made/new", "moved/new", "opaque/new", "new"]);
        let top = start(task, "/tmp/two", upper).unwrap();
        let expected =
            "/arrived /arrived/new /edited /kind /kind/own /made /made/new /made/own /new /opaque /opaque/own";
        assert_eq!(names(task, &top), format!("{expected} /vanishes /vanishes/own"));
        rename(task, &top, "made", "both");
        rename(task, &top, "vanishes", "went");

        let top = start(task, "/tmp/one", upper).unwrap();
        let expected = "/arrived /arrived/file /both /both/own /edited /kind /kind/file /kind/own /opaque /opaque/own";
        assert_eq!(names(task, &top), format!("{expected} /went /went/file /went/own"));
    });
}

#[test]
fn marks_can_be_neither_seen_nor_forged() {
    as_root(|task| {
        plant(task, "/tmp/lower", &["folder/deleted", "folder/kept", "other/file"]);
        // Only a host that lies could show these.
        let (planted, forged) = (locate(task, "/tmp/lower/folder").unwrap(), b"\x09\0\0\0\0\0\0\0/other");
        for mark in [&b"cloister.origin"[..], b"cloister.whiteout.79f076abdd19a752db7267bfff2f9022"] {
            planted.entry.node.set_attribute(planted.at(task), mark, Some(forged), 0).unwrap();
        }
        let top = start(task, "/tmp/lower", new_upper(task)).unwrap();
        let folder = locate(task, &format!("{top}/folder")).unwrap();
        assert_eq!(xattr::list(task, &folder), Ok(vec![]));
        fs::remove_file(task, path(&format!("{top}/folder/deleted"))).unwrap();

        assert!(folder.entry.node.attribute(folder.at(task), b"cloister.origin").is_ok());
        assert_eq!(xattr::list(task, &folder), Ok(vec![]));
        assert_eq!(xattr::get(task, &folder, b"cloister.origin"), Err(Errno::EOPNOTSUPP));
        for value in [Some(&forged[..]), None] {
            assert_eq!(xattr::set(task, &folder, b"cloister.origin", value, 0), Err(Errno::EOPNOTSUPP));
        }
        assert_eq!(names(task, &top), "/folder /folder/kept /other /other/file");

        // Written past the VFS, the same whiteout does hide the file.
        let whiteout = b"cloister.whiteout.79f076abdd19a752db7267bfff2f9022";
        folder.entry.node.set_attribute(folder.at(task), whiteout, Some(b"kept"), 0).unwrap();
        assert_eq!(names(task, &top), "/folder /other /other/file");
    });
}

#[test]
fn a_mark_leads_nowhere_outside_the_lower_tree() {
    as_root(|task| {
        plant(task, "/tmp", &["lower/file", "outside/file"]);
        fs::create(task, path("/tmp/lower/link"), New { target: b"/tmp/outside", ..New::plain(FileKind::Symlink, 0) })
            .unwrap();
        for (origin, expected) in [("/../outside", Errno::EIO), ("/link", Errno::ENOENT)] {
            let upper = new_upper(task);
            let top = start(task, "/tmp/lower", upper).unwrap();
            make_folder(task, &format!("{top}/folder")).unwrap();
            let (folder, mark) = (locate(task, &format!("{top}/folder")).unwrap(), format!("12345678{origin}"));
            folder.entry.node.set_attribute(folder.at(task), b"cloister.origin", Some(mark.as_bytes()), 0).unwrap();
            assert_eq!(
                stat(task, &format!("{}/folder/file", start(task, "/tmp/lower", upper).unwrap())),
                Err(expected)
            );
        }
    });
}

#[test]
fn only_an_empty_volume_or_a_layer_of_this_version_is_taken() {
    as_root(|task| {
        let upper = new_upper(task);
        let top = Upper::new(task, upper.top()).unwrap();
        top.entry.node.create(top.at(task), b"work", New::plain(FileKind::Directory, 0)).unwrap();
        assert_eq!(start(task, "/tmp", upper), Err(Unfit::NotALayer));
        top.entry.node.set_attribute(top.at(task), b"cloister.layer", Some(&[2, 0, 0, 0]), 0).unwrap();
        assert_eq!(start(task, "/tmp", upper), Err(Unfit::Newer(2)));
    });
}

#[test]
fn a_deep_tree_is_copied_up() {
    as_root(|task| {
        let descend = |top: &str, make: bool| {
            fs::enter_folder(task, top.as_bytes()).unwrap();
            for _ in 0..3000 {
                if make {
                    make_folder(task, "d").unwrap();
                }
                fs::enter_folder(task, b"d").unwrap();
            }
        };
        descend("/tmp", true);
        let upper = new_upper(task);
        descend(&start(task, "/tmp", upper).unwrap(), false);
        make_folder(task, "bottom").unwrap();
        descend(&start(task, "/tmp", upper).unwrap(), false);
        assert!(stat(task, "bottom").is_ok());
    });
}
