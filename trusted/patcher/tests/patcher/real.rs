//! The machine's own C library: checked against `objdump`, and damaged at random.

use std::collections::BTreeMap;
use std::process::Command;

use crate::image::compile;
use crate::{entries, patch_all, sites};

/// Where `cc` finds a library.
fn find(name: &str) -> String {
    let output = Command::new("cc").arg(format!("-print-file-name={name}")).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn objdump_agrees_with_every_site_and_most_are_patched() {
    for name in ["libc.so.6", "ld-linux-x86-64.so.2"] {
        let path = find(name);
        let output = Command::new("objdump").args(["-d", "--no-show-raw-insn", &path]).output().unwrap();
        let listing = String::from_utf8(output.stdout).unwrap();
        // In these libraries the code's addresses are its offsets.
        let instructions: BTreeMap<usize, &str> = listing
            .lines()
            .filter_map(|line| line.split_once(":\t"))
            .map(|(address, text)| (usize::from_str_radix(address.trim(), 16).unwrap(), text.trim()))
            .collect();

        let patches = patch_all(&std::fs::read(&path).unwrap()).unwrap();
        for site in sites(&patches) {
            assert_eq!(instructions.get(&site), Some(&"syscall"), "{name} at {site:#x}");
        }
        for edit in &patches.edits {
            let covered: Vec<_> = instructions.range(edit.offset..edit.offset + 5).map(|(&at, _)| at).collect();
            assert_eq!(covered, [edit.offset], "{name}");
        }
        for origin in (0..patches.stubs.len()).filter_map(|at| patches.origins.translate(at)) {
            assert!(instructions.contains_key(&origin), "{name} at {origin:#x}");
        }

        let (patched, all) = (patches.edits.len(), instructions.values().filter(|&&text| text == "syscall").count());
        println!("{name}: {patched} of {all} sites");
        assert!(patched * 10 >= all * 8, "{name}: {patched} of {all}");
    }
}

#[test]
fn damaged_files_give_sound_patches_or_none() {
    let mut state = 0x5eed_u64;
    let mut below = move |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(state >> 32).unwrap() % bound
    };
    let small = |flags| crate::image::library("cmp byte ptr [rip + 9], 0; je 1f; syscall; 1: ret", "", flags);
    let originals = [
        (std::fs::read(find("ld-linux-x86-64.so.2")).unwrap(), 60),
        (compile("int main(void) { return 0; }", &["-xc", "-static"]), 20),
        (small(&[]), 3000),
        (small(&["-Wl,--no-eh-frame-hdr"]), 3000),
    ];
    for (original, rounds) in originals {
        // Most of a small file is padding, and the fields that matter lie among the other bytes.
        let used: Vec<_> = (0..original.len()).filter(|&at| original[at] != 0).collect();
        let mut survivors = 0;
        for _ in 0..rounds {
            let mut file = original.clone();
            for _ in 0..=below(used.len() / 100) {
                let at = used[below(used.len())];
                let end = file.len().min(at + 1 + below(8));
                file[at..end].fill([0, 0x7f, 0x80, 0xff, below(256).try_into().unwrap()][below(5)]);
            }
            if below(8) == 0 {
                file.truncate(below(file.len()));
            }
            let Some(patches) = patch_all(&file) else { continue };
            survivors += 1;
            assert!(patches.stubs.len() <= file.len().next_multiple_of(4096));
            assert!(patches.edits.is_sorted_by(|first, second| first.offset + 5 <= second.offset));
            for ((edit, entry), site) in patches.edits.iter().zip(entries(&patches)).zip(sites(&patches)) {
                assert_eq!(patches.origins.translate(entry), Some(edit.offset));
                assert!(edit.offset + 5 <= site);
                assert_eq!(file[site..site + 2], [0x0f, 0x05]);
            }
        }
        assert!(survivors > 0 && rounds / survivors < 10, "too few of the damaged files reach the stub writer");
    }
}
