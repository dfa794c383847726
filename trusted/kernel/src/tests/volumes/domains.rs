//! Domains whose code is in a volume, or in a layer.

use cloister_boot::{Boot, Content, Entry};

use super::super::domains::{check_changes, program, spawn, until_cached, write};
use super::super::prelude::*;
use super::{KEY, MIB, Setup, image_with};

/// Changes a program and a library in `folder`, from a domain.
fn check(setup: Setup, folder: &'static str, amend: fn(&mut Boot)) {
    let application = setup.application;
    let exits_with = move |status: u32| program(application, b"", move |guest| _ = sys!(guest, exit_group(status)));
    let script = move |guest: &Guest| {
        let (child, library) = (format!("{folder}/child"), format!("{folder}/library"));
        for status in [2, 3] {
            write(guest, &child, &exits_with(status));
            until_cached(application, || assert_eq!(spawn(guest, 0, &child), Ok(status << 8)));
        }
        check_changes(guest, Some(application), |flags| sys!(guest, open(&*library, flags | O_CREAT, 0o600)).unwrap());
    };
    application.host.put(application.folder, "child", &exits_with(1));
    application.host.put(application.folder, "domain", &program(application, b"", script));
    let first = move |guest: &Guest, _| {
        until_cached(application, || assert_eq!(spawn(guest, 0, "/host/child"), Ok(1 << 8)));
        panic!("{:?}", sys!(guest, execve("/host/domain", 0, 0)));
    };
    assert_eq!(setup.run_amended(&KEY, amend, first), Ok(0));
}

#[test]
fn a_change_to_code_in_a_volume_is_seen() {
    check(Setup::new(&image_with(&[]), 16 * MIB), "/vol", |_| {});
}

#[test]
fn a_change_to_code_under_a_layer_is_seen() {
    let mut setup = Setup::new(&image_with(&[]), 16 * MIB);
    setup.application.user = 0;
    check(setup, "/host", |boot| {
        boot.tree.pop();
        boot.layer = Some(0);
        if let Entry { content: Content::Host { writable, .. }, .. } = &mut boot.tree[0] {
            *writable = false;
        }
    });
}
