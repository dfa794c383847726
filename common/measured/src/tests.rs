//! A host that changes the boot message.

use alloc::vec;

use cloister_boot::attestation::KeyServer;
use cloister_boot::network::{Connect, Subnet};
use cloister_boot::volume::{KeySource, SealedTo, Volume};
use cloister_boot::{Code, Content, Entry, Program, Safeguards, Signed};
use cloister_hostcall::Handle;
use cloister_signed::{HEADER, SIGNATURE, Statement};
use sha2::{Digest, Sha256};

use super::*;

/// The library `sample`, at security version 7, in /opt/sample.
const LIBRARY: &[u8] = include_bytes!("../../../host/signer/src/tests/samples/version-1.signed");

fn library() -> (Vec<u8>, Statement) {
    let end = HEADER + Statement::length_after(LIBRARY.first_chunk().unwrap()).unwrap();
    (LIBRARY[..end + SIGNATURE].into(), Statement::decode(&LIBRARY[..end]).unwrap())
}

fn entry(path: &str, content: Content) -> Entry {
    Entry { path: path.into(), content }
}

fn host(writable: bool) -> Content {
    Content::Host { folder: Handle(5), file: None, writable }
}

fn connect(address: [u8; 4], port: u16) -> Connect {
    Connect { subnet: Subnet::single(address.into()), port }
}

fn sealed(holder: SealedTo, import: Option<Handle>) -> KeySource {
    KeySource::Sealed { file: Handle(7), holder, import }
}

fn honest() -> Boot {
    let (front, statement) = library();
    let node = statement.mounts[0].node.clone();
    let volume = |key, expected_root| Volume {
        file: Handle(6),
        name: "data.vol".into(),
        writable: true,
        expected_root,
        key,
        final_root: None,
    };
    let mut boot = Boot {
        program: Program {
            path: "/app/run".into(),
            arguments: vec!["/app/run".into(), "serve".into()],
            environment: vec!["LANG=C".into(), "TZ=UTC".into()],
            ..Program::default()
        },
        tree: vec![
            entry("/app", Content::Trusted { signed: 0, node: node.clone() }),
            entry("/etc/hosts", Content::Text("192.0.2.1 db\n".into())),
            entry("/opt", host(false)),
            entry("/opt/sample", Content::Trusted { signed: 1, node }),
            entry("/tmp", Content::Memory),
        ],
        signed: vec![Signed::default(), Signed { front, ..Signed::default() }],
        volumes: vec![volume(sealed(SealedTo::Enclave, None), None), volume(KeySource::Pipe(Handle(8)), Some([1; 32]))],
        code: Some(Code { generate: false, programs: vec![], unsigned: vec![] }),
        safeguards: Safeguards { is_private: true, domains_only: false },
        ..Boot::default()
    };
    boot.attestation.key_server =
        Some(KeyServer { identity: [1; 32], application: "app".into(), files: vec![], variables: vec![] });
    boot.network.grants.connect = vec![connect([192, 0, 2, 1], 5432), connect([192, 0, 2, 2], 80)];
    boot
}

fn leeway() -> Leeway {
    Leeway {
        arguments_before: Some(2),
        variables: vec!["TZ".into()],
        user: true,
        hostname: true,
        ports: vec![5432],
        hosts: Some("/etc/hosts".into()),
        roots: vec![0],
        libraries: vec![Library {
            signer: Sha256::digest(library().1.signer).into(),
            heading: "version = 1\nname = \"sample\"\n".into(),
            lowest_version: 7,
            folder: "/opt/sample".into(),
        }],
    }
}

type Change = fn(&mut Boot);

/// What an enclave that was measured with `leeway` says to the changed message. It is one that the kernel would take.
fn verdict(leeway: Leeway, change: Change) -> Option<Refusal> {
    let mut boot = honest();
    change(&mut boot);
    let message = boot.encode().unwrap();
    assert!(Boot::decode(&message).is_ok());
    admit(&measure(&honest(), leeway).unwrap(), &message).err()
}

#[test]
fn the_host_chooses_only_what_the_manifest_leaves_to_it() {
    let choices: [(Change, Part); 7] = [
        (|boot| boot.program.arguments.push("--fast".into()), Part::Command),
        (|boot| boot.program.environment[1] = "TZ=CET".into(), Part::Environment),
        (|boot| boot.program.uid = 1000, Part::User),
        (|boot| boot.machine.hostname = "box".into(), Part::User),
        (|boot| boot.tree[1].content = Content::Text("192.0.2.9 db\n".into()), Part::Files),
        (|boot| boot.volumes[0].expected_root = Some([2; 32]), Part::Volumes),
        (|boot| boot.network.grants.connect[0] = connect([192, 0, 2, 9], 5432), Part::Network),
    ];
    for (change, part) in choices {
        assert_eq!(verdict(leeway(), change), None, "{part}");
        assert_eq!(verdict(Leeway::default(), change), Some(Refusal::Differs(part)));
    }
}

#[test]
fn handles_and_what_the_host_hides_of_its_own_are_not_measured() {
    let change: Change = |boot| {
        (boot.control, boot.machine.memory, boot.volumes[0].file) = (Handle(99), 1, Handle(98));
        boot.tree.insert(3, entry("/opt/data.key", Content::Text(vec![])));
    };
    assert_eq!(verdict(leeway(), change), None);
}

#[test]
fn a_library_may_supply_the_working_folder() {
    let mut boot = honest();
    boot.program.folder = "/opt/sample/work".into();
    let message = boot.encode().unwrap();
    boot.tree.insert(4, entry("/opt/sample/work", Content::Folder));
    assert!(admit(&measure(&boot, leeway()).unwrap(), &message).is_ok());
}

/// A signed file keeps its image and its measured bytes, and later launchers must still speak to it.
#[test]
fn the_encodings_change_only_with_the_version_of_the_enclaves_interface() {
    let both = [honest().encode().unwrap(), measure(&honest(), leeway()).unwrap()].concat();
    assert_eq!(Sha256::digest(both).first_chunk().copied().map(u64::from_be_bytes), Some(12_803_619_583_552_291_471));
}

#[test]
fn any_other_change_is_refused_by_name() {
    let changes: [(Change, Part); 29] = [
        (|boot| boot.program.path = "/bin/sh".into(), Part::Command),
        (|boot| boot.program.arguments[1] = "dump".into(), Part::Command),
        (|boot| boot.program.arguments.truncate(1), Part::Command),
        (|boot| boot.program.umask = 0o777, Part::Command),
        (|boot| boot.program.environment.push("LD_PRELOAD=/opt/x".into()), Part::Environment),
        (|boot| boot.program.environment.push("TZDIR=/opt".into()), Part::Environment),
        (|boot| boot.tree[0].content = host(false), Part::Files),
        (|boot| boot.tree[2].content = host(true), Part::Files),
        (|boot| boot.tree[4].content = host(true), Part::Files),
        (|boot| boot.tree.insert(1, entry("/app/rules", Content::Text(vec![]))), Part::Files),
        (|boot| boot.tree.insert(4, entry("/opt/sample/text", Content::Text(vec![]))), Part::Files),
        (|boot| boot.tree.insert(4, entry("/opt/sample/folder", Content::Folder)), Part::Files),
        (|boot| boot.volumes[0].key = KeySource::Pipe(Handle(8)), Part::Volumes),
        (|boot| boot.volumes[0].key = sealed(SealedTo::Signer, None), Part::Volumes),
        (|boot| boot.volumes[0].key = sealed(SealedTo::Enclave, Some(Handle(8))), Part::Volumes),
        (|boot| boot.volumes[1].expected_root = None, Part::Volumes),
        (|boot| boot.layer = Some(1), Part::Volumes),
        (|boot| boot.network.grants.everything = true, Part::Network),
        (|boot| boot.network.grants.connect[1] = connect([192, 0, 2, 9], 80), Part::Network),
        (|boot| boot.code = None, Part::Rules),
        (|boot| boot.trace = true, Part::Rules),
        (|boot| boot.debug = Some(Handle(9)), Part::Rules),
        (|boot| boot.volumes[1].key = KeySource::Released("data".into()), Part::Volumes),
        (|boot| boot.attestation.key_server = None, Part::Attestation),
        (|boot| boot.attestation.key_server.as_mut().unwrap().identity = [2; 32], Part::Attestation),
        (|boot| boot.attestation.key_server.as_mut().unwrap().files.push("token".into()), Part::Attestation),
        (|boot| boot.attestation.tls_names.push("localhost".into()), Part::Attestation),
        (|boot| boot.safeguards.is_private = false, Part::Rules),
        (|boot| boot.safeguards.domains_only = true, Part::Rules),
    ];
    for (index, (change, part)) in changes.into_iter().enumerate() {
        assert_eq!(verdict(leeway(), change), Some(Refusal::Differs(part)), "{index}");
    }
}

#[test]
fn a_message_that_could_be_read_in_two_ways_is_refused() {
    let changes: [Change; 3] = [
        |boot| boot.program.environment[1] = "TZ=\0LD_PRELOAD=/opt/x".into(),
        |boot| boot.tree.swap(2, 3),
        |boot| boot.tree.insert(3, entry("/opt//sample/text", Content::Text(vec![]))),
    ];
    for change in changes {
        assert_eq!(verdict(leeway(), change), Some(Refusal::Malformed));
    }
}

#[test]
fn an_image_refuses_a_safeguard_that_it_does_not_know() {
    // The first images read the message's last byte as `is_private` alone.
    let as_first_images_read = |is_private, domains_only| {
        let message = Boot { safeguards: Safeguards { is_private, domains_only }, ..honest() }.encode().unwrap();
        postcard::from_bytes::<bool>(&message[message.len() - 1..]).ok()
    };
    for is_private in [false, true] {
        assert_eq!(as_first_images_read(is_private, false), Some(is_private));
        assert_eq!(as_first_images_read(is_private, true), None);
    }
    let mut message = honest().encode().unwrap();
    *message.last_mut().unwrap() |= 4;
    assert_eq!(admit(&measure(&honest(), leeway()).unwrap(), &message).err(), Some(Refusal::Malformed));
}

#[test]
fn a_library_must_be_whole_and_its_publishers() {
    let refused = Some(Refusal::Library("/opt/sample".into()));
    let changes: [Change; 5] = [
        |boot| drop(boot.tree.remove(3)),
        |boot| drop(boot.signed.pop()),
        |boot| *boot.signed[1].front.last_mut().unwrap() ^= 1,
        |boot| boot.tree.push(Entry { path: "/usr".into(), ..boot.tree[3].clone() }),
        |boot| {
            if let Content::Trusted { node, .. } = &mut boot.tree[3].content {
                node.mode ^= 1;
            }
        },
    ];
    for change in changes {
        assert_eq!(verdict(leeway(), change), refused);
    }
    let demands: [fn(&mut Library); 3] = [
        |library| library.signer[0] ^= 1,
        |library| library.lowest_version = 8,
        |library| library.heading = library.heading.replace("sample", "other"),
    ];
    for demand in demands {
        let mut leeway = leeway();
        demand(&mut leeway.libraries[0]);
        assert_eq!(verdict(leeway, |_| ()), refused);
    }
}
