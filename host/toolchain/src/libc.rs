//! The C library: musl, built by its own makefile with our compiler.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use cloister_domain_abi::LIBRARY_FOLDER;

use crate::cache::{Draft, Key};
use crate::driver::{self, Driver};
use crate::error::{About, Error, Result};
use crate::sources::Package;
use crate::{link, rewrite, tool};

/// What musl's configure script would find. One set of objects serves both forms of the library. Without
/// -fcx-fortran-rules, cpow would need the compiler's runtime, which few programs do.
const CONFIGURATION: &str = "\
ARCH = x86_64
prefix = installed
CC = \"$$CLOISTER\" cc
CFLAGS = -O2 -w
CFLAGS_AUTO = -pipe -ffunction-sections -fdata-sections -fcx-fortran-rules -fno-strict-aliasing
CFLAGS_C99FSE = -std=c99 -nostdinc -ffreestanding -fexcess-precision=standard -frounding-math -Wa,--noexecstack
CFLAGS_MEMOPS = -fno-tree-loop-distribute-patterns
CFLAGS_NOSSP = -fno-stack-protector
LDFLAGS_AUTO = -Wl,--sort-section,alignment,--sort-common,--gc-sections,--hash-style=both,--no-undefined
LDFLAGS_AUTO += -Wl,--dynamic-list=dynamic.list
LIBCC =
AOBJS = $(LOBJS)
";

/// The headers that Linux exports, where Debian and others keep them.
const LINUX_HEADERS: [&str; 8] = ["asm", "asm-generic", "linux", "misc", "mtd", "rdma", "sound", "video"];
const LINUX_FOLDERS: [&str; 2] = ["/usr/include/x86_64-linux-gnu", "/usr/include"];

/// The parts of a program that the compiler would supply.
const OBJECTS: [(&str, &str); 3] = [
    ("crtbegin", "__attribute__((visibility(\"hidden\"))) void *__dso_handle = &__dso_handle;"),
    ("crtend", "__asm__(\".section .eh_frame,\\\"a\\\",@progbits; .long 0\");"),
    // -ffast-math has subnormal numbers read and written as zero.
    (
        "crtfastmath",
        "__attribute__((constructor)) static void flush(void) { __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); }",
    ),
];

pub fn key() -> Result<Key> {
    let recipe = [include_str!("libc.rs"), &driver::recipe()];
    let key = recipe.into_iter().chain(rewrite::RECIPE).chain(link::RECIPE).fold(Key::new(), Key::with);
    key.with_program("gcc")
}

/// The folders to search for headers.
pub fn headers(driver: &Driver) -> Result<[PathBuf; 2]> {
    entry(driver).map(|entry| ["include", "linux"].map(|name| entry.join(name)))
}

/// The folder of libraries and start files. Its loader becomes the one that programs get.
pub fn libraries(driver: &Driver) -> Result<PathBuf> {
    let folder = entry(driver)?.join("lib");
    driver.cache.publish(&folder.join("libc.so")).map(|()| folder)
}

fn entry(driver: &Driver) -> Result<PathBuf> {
    driver.cache.entry("libc", &key()?, "the C library, which takes about a minute", |draft| build(driver, draft))
}

fn build(driver: &Driver, draft: &Draft) -> Result<()> {
    let top = Package::new("musl", "musl-1.").unpack(&driver.cache, draft.scratch.join("musl"))?;
    // Two files read a return address, which is a real one and must be rounded up before a jump to it.
    edit(&top.join("src/setjmp/x86_64/longjmp.s"), "jmp *56(%rdi)", "pushq 56(%rdi); ret")?;
    edit(&top.join("src/ldso/x86_64/dlsym.s"), "(%rsp),%rdx", "(%rsp),%edx")?;
    // The machine's own libraries are of no use to a domain.
    edit(&top.join("ldso/dynlink.c"), "*sys_path;", &format!("*sys_path = \"{LIBRARY_FOLDER}\";"))?;
    fs::write(top.join("config.mak"), CONFIGURATION).about(&top)?;

    // The user's own make may be what started us, and its flags and variables are not meant for this one.
    let mut make = Command::new("make");
    make.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
    make.env("CLOISTER", &driver.cloister).env("CLOISTER_CACHE", driver.cache.root()).env("TMPDIR", &draft.scratch);
    make.current_dir(&top).arg(format!("-j{}", rayon::current_num_threads()));
    tool::run(make.args(["LDSO_PATHNAME=installed/loader", "install-libs", "install-headers"]))?;
    for name in ["include", "lib"] {
        fs::rename(top.join("installed").join(name), draft.out.join(name)).about(&top)?;
    }

    for (name, text) in OBJECTS {
        let (source, object) = (draft.scratch.join(format!("{name}.c")), draft.out.join(format!("lib/{name}.o")));
        fs::write(&source, text).about(&source)?;
        tool::run(driver.command().args(["-c", "-O2", "-fPIC", "-nostdinc", "-o"]).arg(object).arg(source))?;
    }
    let linux = draft.out.join("linux");
    fs::create_dir(&linux).about(&linux)?;
    for name in LINUX_HEADERS {
        if let Some(found) = LINUX_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.is_dir())
        {
            symlink(found, linux.join(name)).about(&linux)?;
        }
    }
    Ok(())
}

fn edit(path: &Path, old: &'static str, new: &str) -> Result<()> {
    let text = fs::read_to_string(path).about(path)?;
    if text.matches(old).count() != 1 {
        return Err(Error::UnknownLibc { path: path.into(), expected: old });
    }
    fs::write(path, text.replace(old, new)).about(path)
}
