//! Damages what comes before the signature is made, so that the readers behind it are reached.

use std::collections::BTreeSet;

use cloister_signed::{Builder, CHUNK, HEADER, Kind, Node};
use fastrand::Rng;
use rsa::pkcs8::der::pem::{self, LineEnding};

use super::{Forgery, KEY, fault, folder};
use crate::draft::BLANK;
use crate::envelope::Envelope;
use crate::{Comparison, Key, Signed};

fn damage(bytes: &mut Vec<u8>, from: usize, random: &mut Rng) {
    let at = random.usize(from..bytes.len());
    match random.u8(..6) {
        0 => drop(bytes.remove(at)),
        1 => drop(bytes.splice(at..=at, [0xff; 9].into_iter().chain([1]))),
        2 => bytes[at] = 0,
        3 => bytes[at] = random.u8(..),
        _ => bytes[at] ^= 1 << random.u8(..8),
    }
}

/// A node whose hashes are good, and whose numbers may not be.
fn odd_node(builder: &mut Builder<Vec<u8>>, random: &mut Rng, depth: u32) -> Node {
    let mut node = if depth == 0 {
        let kind = Kind::File(builder.contents(&vec![7; random.usize(..3 * CHUNK)]));
        builder.node(0o644, kind)
    } else {
        let children = [(); 2].map(|()| odd_node(builder, random, depth - 1));
        let link = builder.node(0o777, Kind::Link("a".into()));
        folder(builder, &[("a", &children[0]), ("b", &children[1]), ("c", &link)])
    };
    let number = u64::MAX >> random.u32(..64);
    match (&mut node.kind, random.u8(..50)) {
        (Kind::File(contents), 0) => contents.size = number,
        (Kind::File(contents), 1) => contents.offset = number,
        (Kind::Folder(folder), 0) => folder.count = number,
        (Kind::Folder(folder), 1) => folder.offset = number,
        (Kind::Folder(folder), 2) => folder.length = number.try_into().unwrap_or(0),
        _ => {}
    }
    node
}

#[test]
fn signed_files() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..1500 {
        let mut random = Rng::with_seed(seed);
        let mut forgery = Forgery::new(|builder| odd_node(builder, &mut random, 2));
        let part = random.u8(..4);
        if part == 0 {
            damage(&mut forgery.heap, 0, &mut random);
        }
        let mut message = forgery.message();
        if part >= 2 {
            // The key is most of the statement, so half of the damage goes behind it.
            let from = if part == 2 { HEADER } else { HEADER + KEY.public().der().len() };
            damage(&mut message, from, &mut random);
            let length = u32::try_from(message.len() - HEADER).unwrap();
            message[HEADER - 4..HEADER].copy_from_slice(&length.to_le_bytes());
        }
        let path = forgery.write(&message, &BLANK);
        let signed = Envelope::read(&path).and_then(|envelope| Signed::accept(&path, envelope));
        let items = signed.map_err(|fault| fault.of(&path)).and_then(|signed| signed.items());
        let outcome = fault(items.map(|items| assert_eq!((items.len(), Comparison::of(&items).bytes()), (10, 0))));
        outcomes.insert(format!("{outcome:?}").split(['(', ')']).nth(1).unwrap_or("Good").to_owned());
    }
    for outcome in ["Good", "Edited", "CutOff", "Lengthened", "Damaged", "Manifest", "Malformed"] {
        assert!(outcomes.contains(outcome), "{outcome} is not among {outcomes:?}");
    }
}

#[test]
fn key_files() {
    let (private, public) = KEY.to_pem().unwrap();
    for text in [private.as_bytes().to_vec(), public.into_bytes()] {
        let (label, der) = pem::decode_vec(&text).unwrap();
        let mut refused = 0;
        for seed in 0..300 {
            let (mut random, mut text, mut der) = (Rng::with_seed(seed), text.clone(), der.clone());
            if seed % 3 == 0 {
                damage(&mut text, 0, &mut random);
            } else {
                damage(&mut der, 0, &mut random);
                text = pem::encode_string(label, LineEnding::LF, &der).unwrap().into();
            }
            match Key::parse(&text) {
                Ok(Key::Public(key)) => assert!(!key.verifies(b"text", &[1; 384])),
                Ok(Key::Private(key)) => assert!(key.public().verifies(b"text", &key.sign(b"text").unwrap())),
                Err(_) => refused += 1,
            }
        }
        assert!((50..300).contains(&refused), "{refused}");
    }
}
