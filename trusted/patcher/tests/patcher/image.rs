//! Makes ELF files with the system's compiler.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The file that `cc` makes from `source`.
pub fn compile(source: &str, flags: &[&str]) -> Vec<u8> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("patcher-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut cc = Command::new("cc").args(flags).arg("-o").arg(&path).arg("-").stdin(Stdio::piped()).spawn().unwrap();
    cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(cc.wait().unwrap().success());
    let file = std::fs::read(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    file
}

/// Where the code starts in the file that [`library`] makes.
pub const TEXT: usize = 0x1000;

/// A shared library with a function made of `body`, followed by `after`.
pub fn library(body: &str, after: &str, flags: &[&str]) -> Vec<u8> {
    let source = format!(
        ".intel_syntax noprefix; .type f, @function
        f: .cfi_startproc; {body}; .cfi_endproc; .size f, . - f
        {after}\n"
    );
    compile(&source, &[&["-xassembler", "-nostdlib", "-shared", "-Wl,-z,separate-code"], flags].concat())
}
