use alloc::vec::Vec;
use alloc::{format, vec};

use fastrand::Rng;

use super::Counted;
use crate::build::encode;
use crate::listing::{Branch, Page};
use crate::{Builder, Entry, Error, Folder, Kind, Listing, MAX_NAME, MAX_PATH, Node, Time};

fn link(name: &[u8], target: &[u8]) -> Entry {
    Entry { name: name.into(), node: Builder::new(Vec::new()).node(0o777, Kind::Link(target.into())) }
}

fn leaf(builder: &mut Builder<Vec<u8>>, names: &[&[u8]]) -> Branch {
    builder.page(&Page::Entries(names.iter().map(|name| link(name, b"target")).collect()))
}

fn read_all(folder: Folder, heap: &[u8]) -> Result<Vec<Entry>, Error> {
    let mut listing = Listing::new(folder);
    (0..).map_while(|index| listing.entry(heap, index).map(|entry| entry.cloned()).transpose()).collect()
}

#[test]
fn entries_come_back_sorted_and_by_name() {
    for count in [0, 1, 2, 40, 700] {
        let mut random = Rng::with_seed(count);
        let mut entries = Vec::new();
        for number in 0..count {
            let name = [format!("{number:03}").as_bytes(), &vec![0xff; random.usize(..=MAX_NAME - 3)]].concat();
            entries.push(link(&name, &vec![b'x'; if number % 9 == 0 { MAX_PATH } else { 1 }]));
        }
        let mut shuffled = entries.clone();
        random.shuffle(&mut shuffled);
        let mut builder = Builder::new(Vec::new());
        let (folder, heap) = (builder.folder(shuffled.clone()), builder.into_heap());
        assert_eq!(read_all(folder, &heap), Ok(entries));
        let mut listing = Listing::new(folder);
        for entry in &shuffled {
            assert_eq!(listing.lookup(&heap, &entry.name), Ok(Some(entry)));
            assert_eq!(listing.lookup(&heap, &[&entry.name[..3], b"!"].concat()), Ok(None));
        }
        assert_eq!(listing.lookup(&heap, b"!"), Ok(None));
        assert_eq!(listing.entry(&heap, u64::MAX), Ok(None));
    }
}

#[test]
fn a_lookup_among_100_000_names_reads_a_few_pages() {
    let mut builder = Builder::new(Vec::new());
    let kind = Kind::File(builder.contents(b"text"));
    let entry = |number| Entry { name: format!("file-{number}").into(), node: builder.node(0o644, kind.clone()) };
    let entries = (0..100_000).map(entry).collect();
    let (folder, heap) = (builder.folder(entries), Counted(builder.into_heap(), 0.into()));
    assert_eq!(Listing::new(folder).lookup(&heap, b"file-54321").unwrap().unwrap().node.number, 54_322);
    assert!(heap.1.get() < 9000, "{}", heap.1.get());
}

#[test]
fn every_byte_of_a_listing_is_checked() {
    let mut builder = Builder::new(Vec::new());
    let folder = builder.folder((b'a'..=b'c').map(|name| link(&[name], &[name; 1100])).collect());
    let mut heap = builder.into_heap();
    for at in 0..heap.len() {
        heap[at] ^= 1;
        assert_eq!(read_all(folder, &heap), Err(Error::Damaged), "{at}");
        heap[at] ^= 1;
    }
    assert_eq!(read_all(folder, &heap).unwrap().len(), 3);
}

#[test]
fn a_well_hashed_entry_that_linux_could_not_have_is_refused() {
    let good = link(b"name", b"target");
    let with = |node| Entry { node, ..good.clone() };
    let names: [&[u8]; 6] = [b"", b".", b"..", b"a/b", b"a\0", &[b'a'; MAX_NAME + 1]];
    let targets: [&[u8]; 3] = [b"", b"a\0", &[b'a'; MAX_PATH + 1]];
    let huge = crate::Contents { size: 1 << 63, offset: 0, hash: [0; 32] };
    let nodes = [
        with(Node { mode: 0o10000, ..good.node.clone() }),
        with(Node { modified: Time { seconds: 0, nanoseconds: 1_000_000_000 }, ..good.node.clone() }),
        with(Node { kind: Kind::File(huge), ..good.node.clone() }),
    ];
    let bad = names.map(|name| link(name, b"target")).into_iter().chain(targets.map(|target| link(b"name", target)));
    for entry in bad.chain(nodes).chain([good.clone()]) {
        let mut builder = Builder::new(Vec::new());
        let result = read_all(builder.folder(vec![entry.clone()]), &builder.into_heap());
        assert_eq!(result, if entry == good { Ok(vec![entry]) } else { Err(Error::Malformed) });
    }
}

#[test]
fn well_hashed_pages_that_disagree_are_refused() {
    let mut builder = Builder::new(Vec::new());
    let [ab, ac, cd, b, ba, aa, none] =
        [&[&b"a"[..], b"b"][..], &[b"a", b"c"], &[b"c", b"d"], &[b"b"], &[b"b", b"a"], &[b"a", b"a"], &[]]
            .map(|names| leaf(&mut builder, names));
    let mut over = |branches: &[&Branch]| builder.page(&Page::Branches(branches.iter().copied().cloned().collect()));
    let good = over(&[&ab, &cd]);
    let deep_overlap = over(&[&ac]);
    let bad = [
        ba,
        aa,
        over(&[&cd, &ab]),
        over(&[&ac, &b]),
        over(&[&deep_overlap, &b]),
        over(&[&Branch { first: b"a".into(), ..cd.clone() }]),
        over(&[&Branch { first: b"a".into(), ..none }, &cd]),
        over(&[&Branch { part: Folder { count: 3, ..ab.part }, ..ab.clone() }]),
        Branch { part: Folder { length: u32::MAX, ..ab.part }, ..ab.clone() },
        (0..16).fold(ab, |below, _| over(&[&below])),
    ];
    let heap = builder.into_heap();
    assert_eq!(read_all(good.part, &heap).unwrap().len(), 4);
    for (case, top) in bad.iter().enumerate() {
        assert_eq!(read_all(top.part, &heap), Err(Error::Malformed), "{case}");
    }
}

/// Writes pages over `names`, and damages some before they are hashed.
fn damaged_pages(builder: &mut Builder<Vec<u8>>, random: &mut Rng, names: &[u8]) -> Branch {
    let page = if names.len() <= 3 {
        Page::Entries(names.iter().map(|&name| link(&[name], b"t")).collect())
    } else {
        Page::Branches(names.chunks(names.len() / 2).map(|names| damaged_pages(builder, random, names)).collect())
    };
    let mut bytes = encode(&page);
    let at = random.usize(..bytes.len());
    match random.u8(..24) {
        0 => bytes[at] = random.u8(..),
        1 => bytes[at] = bytes[at].wrapping_add(1),
        2 => bytes.truncate(at),
        3 => drop(bytes.splice(at..=at, [0xff; 9].into_iter().chain([1]))),
        _ => {}
    }
    Branch { first: names[..1].into(), part: builder.raw_page(page.count(), &bytes) }
}

#[test]
fn fuzz_well_hashed_pages() {
    let (names, mut outcomes): (Vec<_>, _) = ((b'a'..=b'p').collect(), Vec::new());
    for seed in 0..3000 {
        let mut builder = Builder::new(Vec::new());
        let (top, heap) = (damaged_pages(&mut builder, &mut Rng::with_seed(seed), &names), builder.into_heap());
        let (result, mut listing) = (read_all(top.part, &heap), Listing::new(top.part));
        for &name in &names {
            assert!(!listing.lookup(&heap, &[name]).is_ok_and(|found| found.is_some_and(|found| found.name != [name])));
        }
        if let Ok(entries) = &result {
            assert_eq!(entries.len(), names.len(), "{seed}");
            assert!(entries.iter().all(|entry| listing.lookup(&heap, &entry.name) == Ok(Some(entry))), "{seed}");
        }
        outcomes.push(result.err());
    }
    for outcome in [None, Some(Error::Malformed), Some(Error::Damaged), Some(Error::Unreadable)] {
        assert!(outcomes.contains(&outcome), "{outcome:?}");
    }
}
