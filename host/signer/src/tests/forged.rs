//! Files with a good signature over something that `cloister sign` would not write.

use std::fs;

use cloister_manifest::{Library, Signer};
use cloister_signed::{Kind, Mount};

use super::{Forgery, KEY, fault, folder};
use crate::signed::SMALL_HEAP;
use crate::{Fault, Signed};

fn empty() -> Forgery {
    Forgery::new(|builder| folder(builder, &[]))
}

fn count_items(forgery: &Forgery) -> Result<usize, crate::Error> {
    Ok(Signed::open(&forgery.sign(), None)?.items()?.len())
}

#[test]
fn mounts_must_be_what_the_manifest_lists() {
    let changes: [fn(&mut Vec<Mount>); 5] = [
        |mounts| mounts.clear(),
        |mounts| mounts[0].host = "/etc".into(),
        |mounts| mounts[0].guest = "/etc".into(),
        |mounts| mounts.push(Mount { guest: "/secret".into(), ..mounts[0].clone() }),
        |mounts| (mounts[0].host, mounts[0].node.kind) = (Vec::new(), Kind::Link("/etc".into())),
    ];
    assert_eq!(count_items(&empty()).unwrap(), 1);
    for (case, change) in changes.into_iter().enumerate() {
        let mut forgery = empty();
        change(&mut forgery.statement.mounts);
        assert!(matches!(fault(count_items(&forgery)), Some(Fault::Malformed)), "{case}");
    }
}

#[test]
fn a_path_that_climbs_is_refused() {
    let mut forgery = empty();
    let path = "/opt/lib/../../etc";
    forgery.statement.manifest = forgery.statement.manifest.replace("/opt/lib", path);
    forgery.statement.mounts[0] =
        Mount { guest: path.into(), host: path.into(), ..forgery.statement.mounts[0].clone() };
    assert!(fault(count_items(&forgery)).is_some());
}

#[test]
fn a_publisher_may_not_be_named_by_a_file_of_the_hosts() {
    for (signer, is_good) in [(KEY.public().fingerprint().to_string(), true), ("/opt/key.pub".into(), false)] {
        let mut forgery = empty();
        let library = format!("{{ name = 'a', signed = '/a.signed', signer = '{signer}', folder = '/a' }}");
        forgery.statement.manifest += &format!("program = '/bin/sh'\nlibrary = [{library}]\n");
        assert_eq!(fault(count_items(&forgery)).is_none(), is_good, "{signer}");
    }
}

#[test]
fn a_library_cannot_show_a_host_file_from_outside_its_folder() {
    for (host, is_good) in [("/opt/lib/real", true), ("/etc", false), ("/opt/library", false)] {
        let mut forgery = empty();
        forgery.statement.manifest = forgery.statement.manifest.replace("/opt/lib", &format!("{host}:/opt/lib"));
        forgery.statement.mounts[0].host = host.into();
        let signer = Signer::Fingerprint(KEY.public().fingerprint().0);
        let (name, signed, folder) = ("name".into(), forgery.sign(), "/opt/lib".into());
        let fault = fault(Signed::library(&Library { name, signed, signer, lowest_version: 0, folder }));
        assert!(if is_good { fault.is_none() } else { matches!(fault, Some(Fault::Outside { .. })) }, "{host}");
    }
}

#[test]
fn folders_that_share_their_pages_do_not_list_for_ever() {
    let forgery = Forgery::new(|builder| {
        (0..60).fold(folder(builder, &[]), |below, _| folder(builder, &[("a", &below), ("b", &below)]))
    });
    assert!(matches!(fault(count_items(&forgery)), Some(Fault::Malformed)));
}

#[test]
fn folders_nest_as_deep_as_a_path_can_go() {
    let nest = |depth| {
        Forgery::new(|builder| (0..depth).fold(folder(builder, &[]), |below, _| folder(builder, &[("a", &below)])))
    };
    assert_eq!(count_items(&nest(2043)).unwrap(), 2044);
    assert!(matches!(fault(count_items(&nest(2044))), Some(Fault::Malformed)));
}

#[test]
fn a_large_heap_is_checked_only_when_it_is_read() {
    for length in [SMALL_HEAP, SMALL_HEAP + 1] {
        let mut forgery = empty();
        forgery.heap.resize(length.try_into().unwrap(), 0);
        let path = forgery.sign();
        let mut bytes = fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() = 1;
        fs::write(&path, bytes).unwrap();
        let opened = Signed::open(&path, None);
        assert_eq!(opened.as_ref().unwrap().check_if_small().is_ok(), length > SMALL_HEAP);
        assert!(matches!(fault(opened.and_then(|signed| signed.items())), Some(Fault::Damaged)));
    }
}
