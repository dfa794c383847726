//! Runs a patched program beside the original.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use cloister_patcher::patch;
use object::LittleEndian as Le;
use object::elf::{FileHeader64, PF_X, PT_LOAD, PT_NOTE};
use object::read::elf::FileHeader;

use crate::DISTANCE;
use crate::image::compile;

const PROGRAM: &str = include_str!("program.c");

/// Applies the patches to a static program. The stubs take over a segment that held a note.
fn apply(mut file: Vec<u8>) -> Vec<u8> {
    let header = *FileHeader64::<Le>::parse(&*file).unwrap();
    let mut segments = header.program_headers(Le, &*file).unwrap().to_vec();
    let mut code = *segments.iter().find(|segment| segment.p_flags.get(Le).contains(PF_X)).unwrap();
    let start = code.p_offset.get(Le);
    let range = start..start + code.p_filesz.get(Le).next_multiple_of(4096);
    let patches = patch(&&file[..], file.len() as u64, range, DISTANCE).unwrap();
    for edit in patches.edits {
        file[usize::try_from(start).unwrap() + edit.offset..][..5].copy_from_slice(&edit.bytes);
    }

    file.resize(file.len().next_multiple_of(4096), 0);
    code.p_offset.set(Le, file.len() as u64);
    code.p_vaddr.set(Le, code.p_vaddr.get(Le) + u64::from(DISTANCE));
    code.p_filesz.set(Le, patches.stubs.len() as u64);
    code.p_memsz = code.p_filesz;
    assert_eq!(code.p_type.get(Le), PT_LOAD);
    *segments.iter_mut().find(|segment| segment.p_type.get(Le) == PT_NOTE).unwrap() = code;
    let table = object::pod::bytes_of_slice(&segments);
    file[usize::try_from(header.e_phoff.get(Le)).unwrap()..][..table.len()].copy_from_slice(table);
    [file, patches.stubs].concat()
}

/// The program's output, and how many calls went through its gate.
fn run(name: &str, file: &[u8]) -> (String, u32) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", std::process::id()));
    let source = path.with_extension("bytes");
    std::fs::write(&source, file).unwrap();
    std::fs::set_permissions(&source, PermissionsExt::from_mode(0o755)).unwrap();
    // Another test's child may inherit a descriptor that we write through, and Linux would then refuse to run the file.
    assert!(Command::new("cp").args([&source, &path]).status().unwrap().success());
    let output = Command::new("timeout").arg("20").arg(&path).output().unwrap();
    [source, path].into_iter().try_for_each(std::fs::remove_file).unwrap();
    assert!(output.status.success(), "{name}: {output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap().parse().unwrap())
}

#[test]
fn a_patched_program_does_the_same_through_the_gate() {
    let file = compile(PROGRAM, &["-xc", "-O2", "-static", "-s", "-pthread", "-Wl,--entry=install_gate"]);
    let expected = "one thread: 100 bytes\ntwo threads: 100 bytes\nsignal: 10\nchild: 7\nbad descriptor: -1 9\n";
    assert_eq!(run("original", &file), (expected.to_owned(), 0));
    let (output, calls) = run("patched", &apply(file));
    assert_eq!(output, expected);
    assert!(calls >= 400, "only {calls} calls went through the gate");
}
