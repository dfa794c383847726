//! Names, attributes and links, which the host has no say in.

use cloister_hostcall::files::Make;

use super::*;

/// The mode and the size that `lstat` gives.
fn mode_and_size(guest: &Guest, path: &str) -> Result<(u32, usize)> {
    let stat = guest.push(&[0_u8; 144]);
    sys!(guest, lstat(path, stat)).map(|_| (guest.load(stat + 24), guest.load(stat + 48)))
}

#[test]
fn names_and_attributes_are_those_that_were_signed() {
    trusting(|guest, host| {
        host.put("small", b"longer than it once was");
        host.put("planted", b"");
        host.remove("empty");
        assert_eq!(mode_and_size(guest, "/host/small"), Ok((S_IFREG | 0o777, 23)));
        assert!(guest.list("/host").unwrap().contains(&"planted".into()));

        host.application.host.take_calls();
        assert_eq!(guest.list("/signed").unwrap(), [".", "..", "empty", "large", "link", "small"]);
        assert_eq!(mode_and_size(guest, "/signed/small"), Ok((S_IFREG | 0o755, SMALL.len())));
        assert_eq!(mode_and_size(guest, "/signed/link"), Ok((S_IFLNK | 0o777, 5)));
        assert_eq!(mode_and_size(guest, "/signed/planted"), Err(Errno::ENOENT));
        assert_eq!(guest.text(|buffer, size| sys!(guest, readlink("/signed/link", buffer, size))).unwrap(), "small");
        let calls = host.application.host.take_calls();
        assert!(calls.keys().all(|call| ["read", "park", "clock"].contains(call)), "{calls:?}");
    });
}

#[test]
fn nothing_can_be_changed() {
    let script = |guest: &Guest, _| {
        assert_eq!(sys!(guest, open("/signed/small", O_RDWR)), Err(Errno::EROFS));
        assert_eq!(sys!(guest, open("/signed/new", O_CREAT, 0o666)), Err(Errno::EROFS));
        assert_eq!(sys!(guest, unlink("/signed/small")), Err(Errno::EROFS));
        assert_eq!(sys!(guest, chmod("/signed/small", 0)), Err(Errno::EROFS));
    };
    assert_eq!(Trusting::new(&[]).start(|boot| boot.program.uid = 0, script), Ok(0));
}

#[test]
fn a_mount_within_a_trusted_folder_is_listed() {
    let amend = |boot: &mut Boot| {
        boot.tree.push(cloister_boot::Entry { path: "/signed/data/cache".into(), content: Content::Memory });
        boot.tree.push(cloister_boot::Entry { path: "/signed/small".into(), content: Content::Text("other".into()) });
    };
    let script = |guest: &Guest, _| {
        assert_eq!(guest.list("/signed").unwrap(), [".", "..", "empty", "large", "link", "small", "data"]);
        guest.create("/signed/data/cache/file", "text");
    };
    assert_eq!(Trusting::new(&[]).start(amend, script), Ok(0));
}

#[test]
fn the_host_cannot_replace_a_folder_on_the_way_to_a_trusted_file() {
    for (is_trusted, expected) in [(false, &b"planted"[..]), (true, SMALL)] {
        let trusting = Trusting::new(&[]);
        let host = trusting.application.host;
        let make_folders = move || {
            host.make(trusting.place("way"), Make::Folder(0o777)).accept(&[], Some).unwrap();
            let way = host.open(trusting.place("way"), O_PATH, 0).accept(&[], Some).unwrap().0;
            let inner = Place { handle: way, name: b"inner" };
            host.make(inner, Make::Folder(0o777)).accept(&[], Some).unwrap();
            host.put(host.open(inner, O_PATH, 0).accept(&[], Some).unwrap().0, "small", b"planted");
        };
        make_folders();
        let plain = cloister_boot::Entry { path: "/host/way/inner/small".into(), content: Content::Text(SMALL.into()) };
        let entry = if is_trusted { trusting.entry("/host/way/inner") } else { plain };
        let script = move |guest: &Guest, _| {
            host.rename(trusting.place("way"), trusting.place("old"), 0).accept(&[], Some).unwrap();
            make_folders();
            sys!(guest, chdir("/host/way")).unwrap();
            assert_eq!(guest.read_file("inner/small").as_bytes(), expected);
        };
        assert_eq!(trusting.start(|boot| boot.tree.push(entry), script), Ok(0));
    }
}
