//! What a client can reach. Each thing that is refused is shown to work under a wider grant.

use std::io::{Read, read_to_string};
use std::os::unix::fs::symlink;

use cloister_abi::linux::general::{O_CREAT, O_DIRECTORY, O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use cloister_abi::{FileKind, Timespec};
use cloister_boot::broker::Ticket;
use cloister_hostcall::files::{Change, Detail, Make};
use cloister_linux::wire::ATTACHED;

use super::*;

/// The requests that change the regular file at `place`.
pub fn changes(place: Place<'_>) -> Vec<Request<'_>> {
    let (epoch, user) = (Timespec::default(), rustix::process::geteuid().as_raw());
    vec![
        Request::Open(place, O_WRONLY, 0),
        Request::Open(place, O_RDONLY | O_TRUNC, 0),
        Request::Change(place, Change::Mode(0o600)),
        Request::Change(place, Change::Owner(Some(user), None)),
        Request::Change(place, Change::Times(epoch, epoch)),
    ]
}

/// The requests that change the names in `folder`, which holds `file`.
pub fn edits(folder: Handle) -> Vec<Request<'static>> {
    vec![
        Request::Open(at(folder, "created"), O_RDONLY | O_CREAT, 0o644),
        Request::Make(at(folder, "folder"), Make::Folder(0o755)),
        Request::Make(at(folder, "fifo"), Make::Node(FileKind::Fifo, 0o644)),
        Request::Make(at(folder, "symlink"), Make::Symlink(b"../home/secret")),
        Request::Make(at(folder, "link"), Make::Link(at(folder, "file"))),
        Request::Rename(at(folder, "file"), at(folder, "moved"), 0),
        Request::Remove(at(folder, "moved"), false),
    ]
}

#[test]
fn only_a_writable_grant_can_be_changed() {
    for writable in [true, false] {
        let broker = Fixture::new(&[("work", writable)]);
        let (work, before) = (broker.grants[0], broker.snapshot("work"));
        let (file, opened) = broker.open(at(work, "file"), O_RDONLY).unwrap();
        assert_eq!(read_to_string(opened).unwrap(), "work/file");
        for request in [changes(at(work, "file")), changes(file.into()), edits(work)].concat() {
            assert_eq!(broker.ask(request.clone()).err(), (!writable).then_some(Errno::EROFS), "{request:?}");
        }
        assert_eq!(broker.snapshot("work") == before, !writable);
    }
}

#[test]
fn attributes_are_read_anywhere_and_set_only_in_a_writable_grant() {
    let broker = Fixture::new(&[("work", true), ("home", false)]);
    let (work, home) = (at(broker.grants[0], "file"), at(broker.grants[1], "secret"));
    let set = Change::SetAttribute { name: b"user.a", value: b"value", flags: 0 };
    assert_eq!(broker.ask(Request::Change(home, set.clone())), Err(Errno::EROFS));
    assert_eq!(broker.ask(Request::Change(home, Change::RemoveAttribute(b"user.a"))), Err(Errno::EROFS));
    let get = |place| broker.ask_on(0, &Request::Inspect(place, Detail::Attribute(b"user.a"), usize::MAX), &[]);
    match broker.ask(Request::Change(work, set)) {
        // That came from the file system, so the request got through.
        Err(Errno::EOPNOTSUPP) => {}
        _ => assert_eq!((get(work).unwrap().bytes, get(home).err()), (b"value".into(), Some(Errno::ENODATA))),
    }
}

#[test]
fn no_name_or_link_leads_out_of_a_grant() {
    let broker = Fixture::new(&[("work", true)]);
    let (work, before) = (broker.grants[0], broker.snapshot("home"));
    symlink("../home/secret", broker.path("work/to-file")).unwrap();
    symlink("../home", broker.path("work/to-folder")).unwrap();
    assert_eq!(fs::read(broker.path("work/to-file")).unwrap(), b"home/secret");
    let absolute = broker.path("home/secret");
    for name in ["..", "../home/secret", "to-folder/secret", "to-folder/", "..\0", absolute.to_str().unwrap()] {
        assert_eq!(broker.ask(Request::Stat(at(work, name))), Err(Errno::EINVAL), "{name}");
        assert_eq!(broker.open(at(work, name), O_PATH).err(), Some(Errno::EINVAL), "{name}");
    }
    let [file, folder] = ["to-file", "to-folder"].map(|name| broker.open(at(work, name), O_PATH).unwrap().0);
    for place in [at(work, "to-file"), file.into(), at(folder, "secret"), at(folder, ".")] {
        assert!(broker.open(place, O_RDONLY).is_err());
        for request in [changes(place), vec![Request::Make(at(work, "link"), Make::Link(place))]].concat() {
            // Some succeed, on the link itself.
            let _ = broker.ask(request);
        }
    }
    assert_eq!(broker.snapshot("home"), before);
}

#[test]
fn a_read_only_folder_inside_a_writable_one_holds() {
    for (grants, is_guarded) in
        [(&[("work", true)][..], false), (&[("work", true), ("work/.git", false), ("work/a/b", false)], true)]
    {
        let broker = Fixture::new(grants);
        let (dot, before) = (broker.open(at(broker.grants[0], "."), O_PATH).unwrap().0, broker.snapshot("work/.git"));
        let a = broker.open(at(dot, "a"), O_PATH).unwrap().0;
        broker.ask(Request::Make(at(a, "spare"), Make::Folder(0o755))).unwrap();
        for request in [
            Request::Open(at(dot, ".git"), O_PATH, 0),
            Request::Open(at(a, "b"), O_DIRECTORY, 0),
            Request::Change(at(dot, ".git"), Change::Mode(0o777)),
            Request::Rename(at(a, "spare"), at(a, "b"), libc::RENAME_EXCHANGE),
            Request::Rename(at(dot, ".git"), at(dot, "old"), 0),
            Request::Rename(at(dot, "a"), at(dot, "moved"), 0),
        ] {
            assert_eq!(broker.ask(request.clone()).is_err(), is_guarded, "{request:?}");
        }
        if is_guarded {
            let config = broker.open(at(broker.grants[1], "config"), O_RDONLY).unwrap().0;
            for place in [config.into(), at(broker.grants[1], "config")] {
                assert_eq!(broker.ask(Request::Make(at(dot, "link"), Make::Link(place))), Err(Errno::EXDEV));
                assert_eq!(broker.ask(Request::Rename(place, at(dot, "taken"), 0)), Err(Errno::EROFS));
            }
            assert_eq!(broker.snapshot("work/.git"), before);
        }
    }
}

/// A hard link stands in for another spelling, on a file system that ignores case.
#[test]
fn a_hidden_file_is_hidden_under_any_name_in_its_folder() {
    for (grants, is_guarded) in [(&[("work", true)][..], false), (&[("work", true), ("work/file", false)], true)] {
        let broker = Fixture::new(grants);
        fs::hard_link(broker.path("work/file"), broker.path("work/other")).unwrap();
        assert_eq!(broker.open(at(broker.grants[0], "other"), O_RDWR).is_err(), is_guarded);
    }
}

#[test]
fn a_hidden_file_shows_only_its_kind() {
    for (grants, size) in [(&[("work", true)][..], 9), (&[("work", true), ("work/file", false)], 0)] {
        let broker = Fixture::new(grants);
        let Ok(Answer::Metadata(file)) = broker.ask(Request::Stat(at(broker.grants[0], "file"))) else { panic!() };
        assert_eq!((file.kind(), file.size), (FileKind::Regular, size));
        assert_eq!(file.modified == Timespec::default(), size == 0);
    }
}

#[test]
fn creating_never_opens_what_is_there() {
    let broker = Fixture::new(&[("work", true)]);
    let create = || broker.open(at(broker.grants[0], "new"), O_RDWR | O_CREAT).err();
    assert_eq!([create(), create()], [None, Some(Errno::EEXIST)]);
}

#[test]
fn a_granted_file_can_be_replaced_and_gives_nothing_else_away() {
    let broker = Fixture::new(&[("home/settings", true), ("home", true)]);
    let (single, whole) = (broker.grants[0], broker.grants[1]);
    for name in ["secret", ".", ""] {
        assert!(broker.open(at(whole, name), O_RDONLY).is_ok());
        assert_eq!(broker.open(at(single, name), O_RDONLY).err(), Some(Errno::EACCES));
        assert_eq!(broker.ask(Request::Stat(at(single, name))), Err(Errno::EACCES));
    }
    let settings = at(single, "settings");
    assert_eq!(broker.ask(Request::Remove(settings, false)), Err(Errno::EBUSY));
    fs::rename(broker.path("work/file"), broker.path("home/settings")).unwrap();
    assert_eq!(read_to_string(broker.open(settings, O_RDWR).unwrap().1).unwrap(), "work/file");
    fs::remove_file(broker.path("home/settings")).unwrap();
    fs::rename(broker.path("work/a"), broker.path("home/settings")).unwrap();
    assert_eq!(broker.open(settings, O_PATH).err(), Some(Errno::EISDIR));
}

#[test]
fn a_descriptor_from_elsewhere_can_only_be_looked_at() {
    // In the second, the test's own mounts pass for the kernel's.
    for (mode, is_guarded) in [(Mode::Brokered, true), (Mode::Namespace, false)] {
        let broker = Fixture::start(mode, &[("work", true)], Grants::default());
        let [file, folder] = ["home/secret", "home"].map(|path| fs::File::open(broker.path(path)).unwrap());
        let (itself, inside) = (Place::from(ATTACHED[0]), at(ATTACHED[1], "secret"));
        let ask = |request: &Request<'_>| broker.ask_on(0, request, &[file.as_fd(), folder.as_fd()]).is_err();
        assert!(!ask(&Request::Stat(itself)));
        let link = Request::Make(at(broker.grants[0], "link"), Make::Link(itself));
        let others = vec![Request::Open(itself, O_RDONLY, 0), Request::Stat(inside), link];
        for request in [changes(itself), changes(inside), others].concat() {
            assert_eq!(ask(&request), is_guarded, "{request:?}");
        }
        assert!(ask(&Request::Remove(inside, false)) && ask(&Request::Rename(inside, at(ATTACHED[1], "moved"), 0)));
    }
}

#[test]
fn renames_that_race_with_requests_lead_nowhere_else() {
    let broker = &Fixture::new(&[("work", true), ("work/.git", false)]);
    let (work, before) = (broker.grants[0], [broker.snapshot("home"), broker.snapshot("work/.git")]);
    let requests = [
        Request::Rename(at(work, "file"), at(work, "out"), libc::RENAME_EXCHANGE),
        Request::Rename(at(work, "file"), at(work, "in"), libc::RENAME_EXCHANGE),
        Request::Change(at(work, "file"), Change::Mode(0o666)),
        Request::Change(at(work, "file"), Change::Times(Timespec::default(), Timespec::default())),
    ];
    symlink("../home/secret", broker.path("work/out")).unwrap();
    symlink(".git/config", broker.path("work/in")).unwrap();
    thread::scope(|scope| {
        for (lane, request) in requests.iter().enumerate() {
            let swaps = matches!(request, Request::Rename(..));
            scope.spawn(move || (0..1000).for_each(|_| assert!(broker.ask_on(lane, request, &[]).is_ok() || !swaps)));
        }
    });
    assert_eq!([broker.snapshot("home"), broker.snapshot("work/.git")], before);
}

#[test]
fn a_ticket_ends_with_its_release_and_never_holds_a_fifo_open() {
    let broker = Fixture::new(&[("work", true)]);
    let fifo = at(broker.grants[0], "fifo");
    broker.ask(Request::Make(fifo, Make::Node(FileKind::Fifo, 0o600))).unwrap();
    let (_, mut reader) = broker.open(fifo, O_RDONLY).unwrap();
    let (ticket, writer) = broker.open(fifo, O_WRONLY).unwrap();
    assert!(reader.read(&mut [0]).is_err());
    drop(writer);
    assert!(broker.ask(Request::Stat(ticket.into())).is_ok());
    assert_eq!(reader.read(&mut [0]).unwrap(), 0);
    broker.post(0, [&encode(&Request::Release(Ticket(ticket.0))), &[]], &[]).unwrap();
    assert_eq!(broker.ask(Request::Stat(ticket.into())), Err(Errno::EBADF));
}

#[test]
fn a_trusted_folder_gives_only_its_regular_files_to_read() {
    let broker = Fixture::new(&[]);
    symlink("../home", broker.path("signed/link")).unwrap();
    let open = |path: &str| broker.ask_on(0, &Request::OpenTrusted(path.as_bytes()), &[]);
    let file = fs::File::from(open("/signed/lib").unwrap().file.unwrap());
    assert_eq!(read_to_string(&file).unwrap(), "signed/lib");
    for request in changes(ATTACHED[0].into()) {
        assert_eq!(broker.ask_on(0, &request, &[file.as_fd()]).err(), Some(Errno::EPERM));
    }
    let errors = ["/signed", "/signed/../home/secret", "/signed/link/secret", "/signedlib", "lib"]
        .map(|path| open(path).err().unwrap());
    assert_eq!(errors, [Errno::EINVAL, Errno::EINVAL, Errno::ELOOP, Errno::ENOENT, Errno::ENOENT]);
}

#[test]
fn what_another_entry_hides_of_a_trusted_folder_stays_hidden() {
    for (grants, error) in [(&[][..], None), (&[("signed/lib", false)], Some(Errno::ENOENT))] {
        for path in ["/signed/lib", "//signed/./lib/."] {
            assert_eq!(Fixture::new(grants).ask(Request::OpenTrusted(path.as_bytes())).err(), error, "{path}");
        }
    }
}
