//! The folder in which the compiler finds its `as` and `ld`, and what each link takes from there.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use cloister_domain_abi::{Note, VERSION};

use crate::cache::Key;
use crate::driver::Driver;
use crate::error::{About, Result};
use crate::{stub, tool};

/// The first argument of `cloister cc` when it stands in for the assembler.
pub const ASSEMBLE: &str = "--as-assembler";
/// The same for the linker.
pub const LINK: &str = "--as-linker";

/// The objects that mark each kind of output.
pub const STATIC: &str = "static.o";
pub const DYNAMIC: &str = "dynamic.o";
pub const SHARED: &str = "shared.o";
/// The linker's script that leaves room for guarded stubs: a bundle for each entry of 16 or of 8 bytes.
pub const SCRIPT: &str = "stubs.ld";
const SCRIPT_TEXT: &str = "SECTIONS { .plt.guarded : ALIGN(32) {
    KEEP(*(.plt.guarded)) . += 2 * SIZEOF(.plt) + 4 * SIZEOF(.plt.got); . = ALIGN(4096);
} } INSERT AFTER .fini;\n";
/// The link to the interpreter that Linux runs.
pub const INTERPRETER: &str = "interpreter";

pub fn folder(driver: &Driver) -> Result<PathBuf> {
    let stub = stub::path(&driver.cache, &driver.cloister)?;
    let key = Key::new().with(include_str!("hooks.rs")).with(stub.as_os_str().as_bytes());
    driver.cache.entry("hooks", &key, "the compiler's hooks", |draft| {
        for (name, role) in [("as", ASSEMBLE), ("ld", LINK)] {
            let (path, cloister) = (draft.out.join(name), shell_word(&driver.cloister));
            let script = [b"#!/bin/sh\nexec ", &cloister[..], b" cc ", role.as_bytes(), b" \"$@\"\n"].concat();
            fs::write(&path, script)
                .and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o755)))
                .about(&path)?;
        }
        fs::write(draft.out.join(SCRIPT), SCRIPT_TEXT).about(&draft.out)?;
        std::os::unix::fs::symlink(&stub, draft.out.join(INTERPRETER)).about(&draft.out)?;

        // The linker names an interpreter only in a dynamic program, unless it is given the section.
        let path: String = stub.as_os_str().as_bytes().iter().map(|byte| format!("{byte},")).collect();
        let interpreter = format!(".section .interp,\"a\"\n.byte {path}0\n");
        for (name, flags, more) in [(STATIC, 0, &*interpreter), (DYNAMIC, Note::NEEDS_LOADER, ""), (SHARED, 0, "")] {
            let source = draft.scratch.join("mark.s");
            fs::write(&source, mark(flags) + more).about(&source)?;
            tool::run(Command::new("as").arg("--noexecstack").arg(source).arg("-o").arg(draft.out.join(name)))?;
        }
        Ok(())
    })
}

fn mark(flags: u32) -> String {
    let (owner, kind) = (Note::OWNER, Note::TYPE);
    format!(
        ".section .note.cloister,\"a\",@note\n.balign 4\n.long {}, 8, {kind}\n.asciz \"{owner}\"\n.balign 4\n\
         .long {VERSION}, {flags}\n.section .plt.guarded,\"ax\"\n.fill 32, 1, 0xf4\n",
        owner.len() + 1
    )
}

fn shell_word(path: &Path) -> Vec<u8> {
    let parts: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&b"'\\''"[..])[..], b"'"].concat()
}
