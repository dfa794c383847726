//! The hashes. Each use has a first byte of its own, so that no hash can pass for one of another kind.

use sha2::{Digest, Sha256};

/// A SHA-256 hash.
pub type Hash = [u8; 32];

/// The hash of one chunk of a file.
pub fn hash_chunk(chunk: &[u8]) -> Hash {
    hash(0, &[chunk])
}

/// The hash of one block of a tree.
pub(crate) fn hash_block(hashes: &[Hash]) -> Hash {
    hash(1, &[hashes.as_flattened()])
}

/// The hash of a whole file. The size settles the shape of the tree under `top`.
pub(crate) fn hash_file(size: u64, top: &Hash) -> Hash {
    hash(2, &[&size.to_le_bytes(), top])
}

/// The hash of one page of a listing.
pub(crate) fn hash_page(page: &[u8]) -> Hash {
    hash(3, &[page])
}

fn hash(domain: u8, parts: &[&[u8]]) -> Hash {
    let mut hasher = Sha256::new();
    hasher.update([domain]);
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().into()
}
