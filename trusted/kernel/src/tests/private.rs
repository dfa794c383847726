//! A host that wants a private application's secrets. Each trick first works on one that is not private.

use cloister_boot::{Boot, Content, Entry};
use cloister_hostcall::files::{Files, Make, Place};

use super::prelude::*;

/// Runs `script` in an ordinary application and in a private one, and tells it which.
fn compare(amend: fn(&mut Boot, Application), script: fn(&Guest, Application, bool)) {
    for is_private in [false, true] {
        let application = Application::new(false);
        let amend = |boot: &mut Boot| {
            boot.safeguards.is_private = is_private;
            amend(boot, application);
        };
        application.start_with(amend, move |guest, application| script(guest, application, is_private));
        assert_eq!(application.finish(), Ok(0));
    }
}

fn place(application: Application, name: &str) -> Place<'_> {
    Place { handle: application.folder, name: name.as_bytes() }
}

fn make(application: Application, name: &str, what: Make<'_>) {
    application.host.make(place(application, name), what).accept(&[], Some).unwrap();
}

#[test]
fn a_link_of_the_hosts_leads_to_nothing_private() {
    compare(
        |_, _| {},
        |guest, application, is_private| {
            let secret = guest.create("/tmp/secret", "secret");
            let by_number = format!("/proc/self/fd/{secret}");
            let links = [("a", "/tmp/secret"), ("b", "../tmp/secret"), ("c", "/"), ("d", "."), ("e", &by_number)];
            for (name, target) in links.into_iter().chain([("near", "first"), ("far", "/host/near")]) {
                make(application, name, Make::Symlink(target.as_bytes()));
            }
            let expected = if is_private { Err(Errno::EACCES) } else { Ok(()) };
            for path in ["a", "b", "c/tmp/secret", "d/../tmp/secret", "e"] {
                assert_eq!(sys!(guest, open(path, O_RDONLY)).map(drop), expected, "{path}");
                assert_eq!(sys!(guest, truncate(path, 0)).map(drop), expected, "{path}");
            }
            assert_eq!(sys!(guest, mkdir("c/tmp/new", 0o777)).map(drop), expected);

            sys!(guest, symlink("secret", "/tmp/own")).unwrap();
            for path in ["near", "far", "/tmp/own", "../tmp/secret"] {
                assert!(sys!(guest, open(path, O_RDONLY)).is_ok(), "{path}");
            }
        },
    );
}

#[test]
fn the_host_cannot_put_its_own_folder_in_place_of_a_private_one() {
    compare(
        |boot, application| {
            make(application, "way", Make::Folder(0o777));
            boot.tree.push(Entry { path: "/host/way/private".into(), content: Content::Memory });
        },
        |guest, application, is_private| {
            let host = application.host;
            host.rename(place(application, "way"), place(application, "old"), 0).accept(&[], Some).unwrap();
            make(application, "way", Make::Folder(0o777));
            let way = host.open(place(application, "way"), O_PATH, 0).accept(&[], Some).unwrap().0;
            let inner = Place { handle: way, name: b"private" };
            host.make(inner, Make::Folder(0o777)).accept(&[], Some).unwrap();
            let inner = host.open(inner, O_PATH, 0).accept(&[], Some).unwrap().0;

            sys!(guest, chdir("/host/way")).unwrap();
            guest.create("private/secret", "secret");
            let found = host.stat(Place { handle: inner, name: b"secret" }).accept(&[Errno::ENOENT], Some);
            assert_eq!(found.is_ok(), !is_private);
        },
    );
}

#[test]
fn a_withheld_standard_stream_does_not_become_the_programs_next_file() {
    compare(
        |boot, _| boot.stdio[0] = None,
        |guest, _, is_private| {
            guest.create("/tmp/secret", "secret");
            assert_eq!(guest.read(0).unwrap(), if is_private { "" } else { "secret" });
        },
    );
}
