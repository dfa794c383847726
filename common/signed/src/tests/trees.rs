use alloc::vec;
use alloc::vec::Vec;

use fastrand::Rng;

use super::Counted;
use crate::{Builder, CHUNK, Contents, Error, Tree, hash_chunk};

fn file(size: usize) -> (Vec<u8>, Contents, Vec<u8>) {
    let mut bytes = vec![0; size];
    Rng::with_seed(size as u64).fill(&mut bytes);
    let mut builder = Builder::new(Vec::new());
    let contents = builder.contents(&bytes);
    (bytes, contents, builder.into_heap())
}

#[test]
fn a_changed_byte_spoils_its_own_chunk_and_no_other() {
    for size in [1, CHUNK - 1, CHUNK, CHUNK + 1, 128 * CHUNK, 128 * CHUNK + 1, 300 * CHUNK + 7] {
        let (mut bytes, contents, heap) = file(size);
        assert_eq!(contents.tree_length(), heap.len() as u64);
        let mut tree = Tree::new(contents);
        assert_eq!(tree.check(&heap, 0, &bytes), Ok(()), "{size}");
        bytes[size / 2] ^= 1;
        for (index, chunk) in bytes.chunks(CHUNK).enumerate().rev() {
            let expected = if index == size / 2 / CHUNK { Err(Error::Changed) } else { Ok(()) };
            assert_eq!(tree.check(&heap, (index * CHUNK) as u64, chunk), expected, "{size}");
        }
    }
}

#[test]
fn only_whole_chunks_in_their_own_place_pass() {
    let (bytes, contents, heap) = file(3 * CHUNK + 5);
    let longer = [&bytes[3 * CHUNK..], &[0]].concat();
    for (offset, part) in [
        (CHUNK as u64, &bytes[..CHUNK]),
        (0, &bytes[..CHUNK - 1]),
        (1, &bytes[1..=CHUNK]),
        (3 * CHUNK as u64, &longer),
        (u64::MAX << 12, &bytes[..CHUNK]),
    ] {
        assert_eq!(Tree::new(contents).check(&heap, offset, part), Err(Error::Changed), "{offset}");
    }
}

#[test]
fn the_hash_binds_the_size_and_the_level() {
    let (bytes, contents, heap) = file(2 * CHUNK);
    let shorter = Contents { size: contents.size - 1, ..contents };
    assert_eq!(Tree::new(shorter).check(&heap, 0, &bytes[..CHUNK]), Err(Error::Damaged));
    let block_as_a_file = Contents { size: heap.len() as u64, ..contents };
    assert_eq!(Tree::new(block_as_a_file).check(&heap, 0, &heap), Err(Error::Changed));
}

#[test]
fn every_hash_in_the_heap_is_checked() {
    let (_, contents, mut heap) = file(130 * CHUNK);
    assert_eq!(Tree::new(contents).check_blocks(&heap), Ok(()));
    for at in (0..heap.len()).step_by(31) {
        heap[at] ^= 1;
        assert_eq!(Tree::new(contents).check_blocks(&heap), Err(Error::Damaged), "{at}");
        heap[at] ^= 1;
    }
    assert_eq!(Tree::new(contents).check_blocks(&heap[..heap.len() - 1]), Err(Error::Unreadable));
}

#[test]
fn a_chunk_of_a_large_file_costs_one_block_of_each_level() {
    let (zeros, chunks) = ([0; CHUNK], 3 * 128 * 128);
    let mut builder = Builder::new(Vec::new());
    let (mut tree, hash) = (builder.tree(chunks * CHUNK as u64), hash_chunk(&zeros));
    (0..chunks).for_each(|_| tree.push(hash));
    let mut tree = Tree::new(tree.finish());
    let heap = Counted(builder.into_heap(), 0.into());
    for chunk in [chunks - 1, chunks - 2] {
        assert_eq!(tree.check(&heap, chunk * CHUNK as u64, &zeros), Ok(()));
        assert_eq!(heap.1.get(), (128 + 128 + 3) * 32);
    }
}

#[test]
fn fuzz_sizes_and_offsets() {
    let (bytes, contents, heap) = file(200 * CHUNK);
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let mut number = || (u64::MAX - random.u64(..8192)) >> random.u32(..64);
        let (contents, offset) = (Contents { size: number(), offset: number(), ..contents }, number() << 12);
        assert!(Tree::new(contents).check(&heap, offset, &bytes[..CHUNK]).is_err(), "{seed}");
        assert_eq!(Tree::new(contents).check_blocks(&heap).is_ok(), contents.tree_length() == 0, "{seed}");
    }
}
