//! The compiler's runtime: arithmetic that has no instruction, the unwinder and large atomics.

use std::path::{Path, PathBuf};

use super::library::Library;
use super::{Gcc, copy, write};
use crate::cache::{Draft, Key};
use crate::error::Result;

const TARGET: &str = include_str!("target.h");
const ATOMIC: &str = include_str!("atomic.c");
const FLAGS: &str = "-DIN_GCC -DIN_LIBGCC2 -fbuilding-libgcc -fno-stack-protector";

/// The parts of libgcc2.c that code for x86-64 can call. There `si` stands for 64 bits, and `di` for 128.
const HELPERS: &str = "divdi3 moddi3 divmoddi4 udivdi3 umoddi3 udivmoddi4 popcountsi2 clrsbsi2 clear_cache \
    absvsi2 absvdi2 addvsi3 addvdi3 subvsi3 subvdi3 mulvsi3 mulvdi3 negvsi2 negvdi2 \
    powisf2 powidf2 powixf2 powitf2 mulhc3 mulsc3 muldc3 mulxc3 multc3 divhc3 divsc3 divdc3 divxc3 divtc3 \
    fixsfdi fixdfdi fixxfdi fixunssfdi fixunsdfdi fixunsxfdi \
    floatdisf floatdidf floatdixf floatundisf floatundidf floatundixf";

/// Arithmetic on `__float128` and `_Float16`. GCC has the second from version 12.
const SOFT_FLOAT: &str = "addtf3 subtf3 multf3 divtf3 negtf2 eqtf2 getf2 letf2 unordtf2 \
    fixtfsi fixtfdi fixtfti fixunstfsi fixunstfdi fixunstfti \
    floatsitf floatditf floattitf floatunsitf floatunditf floatuntitf \
    extendsftf2 extenddftf2 extendxftf2 trunctfsf2 trunctfdf2 trunctfxf2";
const HALF_FLOAT: &str = "eqhf2 fixhfti fixunshfti floattihf floatuntihf \
    extendhfsf2 extendhfdf2 extendhfxf2 extendhftf2 truncsfhf2 truncdfhf2 truncxfhf2 trunctfhf2";

impl Gcc<'_> {
    /// The folder that holds libgcc, libgcc_eh, libgcc_s and libatomic.
    pub fn runtime(&self) -> Result<PathBuf> {
        self.cache.entry("runtime", &self.runtime_key(), "the compiler's runtime", |draft| {
            let source = self.source()?;
            configure(&source.join("libgcc"), &draft.scratch)?;
            let helpers = [self.helpers(&source, draft)?];

            let mut unwinder = self.part_of_libgcc(&source, draft, "gcc_eh");
            for file in ["unwind-dw2.c", "unwind-dw2-fde-dip.c", "unwind-c.c"] {
                unwinder.add(&source.join("libgcc").join(file), "-fexceptions");
            }
            self.share(&unwinder.archive()?, "libgcc_s.so", 1, &helpers)?;

            let mut atomic = Library::new(self, draft, "atomic", "-mcx16");
            atomic.add(&draft.scratch.join("atomic.c"), "");
            self.share(&atomic.archive()?, "libatomic.so", 1, &helpers)
        })
    }

    /// The same, if it has been built.
    pub fn find_runtime(&self) -> Option<PathBuf> {
        self.cache.find("runtime", &self.runtime_key())
    }

    pub(super) fn runtime_key(&self) -> Key {
        let recipe = [include_str!("runtime.rs"), include_str!("library.rs"), TARGET, ATOMIC];
        recipe.into_iter().fold(self.key.clone(), Key::with)
    }

    fn helpers(&self, source: &Path, draft: &Draft) -> Result<PathBuf> {
        const HIDDEN: &str = "-fvisibility=hidden -DHIDE_EXPORTS";
        let (mut library, libgcc) = (self.part_of_libgcc(source, draft, "gcc"), source.join("libgcc"));
        for name in HELPERS.split_whitespace() {
            library.add(&libgcc.join("libgcc2.c"), &format!("{HIDDEN} -DL_{name}"));
        }
        let has_half = libgcc.join("config/i386/_mulhc3.c").exists();
        for name in SOFT_FLOAT.split_whitespace().chain(HALF_FLOAT.split_whitespace().filter(|_| has_half)) {
            library.add(&libgcc.join(format!("soft-fp/{name}.c")), HIDDEN);
        }
        for file in ["cpuinfo.c", "sfp-exceptions.c"] {
            library.add(&libgcc.join("config/i386").join(file), HIDDEN);
        }
        library.archive()
    }

    fn part_of_libgcc<'a>(&'a self, source: &Path, draft: &'a Draft, name: &'a str) -> Library<'a> {
        let mut library = Library::new(self, draft, name, FLAGS);
        library.include("-I", [draft.scratch.clone()]);
        library.include("-I", ["libgcc", "libgcc/config/i386", "gcc", "include"].map(|folder| source.join(folder)));
        library
    }
}

/// Writes the files that GCC's own build would generate.
fn configure(libgcc: &Path, scratch: &Path) -> Result<()> {
    for name in ["tconfig.h", "auto-target.h"] {
        write(&scratch.join(name), TARGET)?;
    }
    for name in ["tm.h", "coretypes.h", "libgcc_tm.h", "md-unwind-support.h"] {
        write(&scratch.join(name), "")?;
    }
    write(&scratch.join("atomic.c"), ATOMIC)?;
    copy(&libgcc.join("unwind-generic.h"), &scratch.join("unwind.h"))?;
    copy(&libgcc.join("gthr-posix.h"), &scratch.join("gthr-default.h"))
}
