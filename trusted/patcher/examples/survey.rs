//! Prints how many sites are patched in each file named, and how long that takes.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use cloister_patcher::{Source, patch};

struct Counted(File, Cell<usize>);

impl Source for Counted {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        self.1.set(self.1.get() + 1);
        self.0.read_exact_at(buffer, offset).ok()
    }
}

fn main() -> std::io::Result<()> {
    for path in std::env::args().skip(1) {
        let file = Counted(File::open(&path)?, Cell::new(0));
        let len = file.0.metadata()?.len();
        let start = Instant::now();
        let sites = patch(&file, len, 0..len, 1 << 30).map_or(0, |patches| patches.edits.len());
        let time = start.elapsed();
        println!("{path}: {sites} sites, {} reads, {time:.2?}", file.1.get());
    }
    Ok(())
}
