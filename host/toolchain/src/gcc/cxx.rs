//! The C++ library.
//!
//! Programs use the machine's own C++ headers, which match its compiler. A folder in front of them replaces the few
//! that are written for glibc with libstdc++'s portable ones.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::library::Library;
use super::{Gcc, copy, write};
use crate::cache::Key;
use crate::error::{About, Error, Result};
use crate::tool;

/// Our own headers under `bits`, each of which amends the machine's.
const AMENDMENTS: [(&str, &str); 2] =
    [("c++config.h", include_str!("c++config.h")), ("gthr-default.h", include_str!("gthr-default.h"))];

/// The portable code has only the C locale, and refuses other names, so `std::locale("")` would throw for most users.
/// musl takes any name for the C locale. This does the same, by way of the file's one comparison.
const ANY_LOCALE: &str = "\
#include <cstring>
#include <locale>
#define strcmp(name, c) 0
#include \"c_locale.cc\"
";

/// Where each portable header is under `config`, and its name under `bits`.
const PORTABLE_HEADERS: [(&str, &str); 6] = [
    ("os/generic/os_defines.h", "os_defines.h"),
    ("os/generic/ctype_base.h", "ctype_base.h"),
    ("os/generic/ctype_inline.h", "ctype_inline.h"),
    ("locale/generic/c_locale.h", "c++locale.h"),
    ("locale/generic/messages_members.h", "messages_members.h"),
    ("locale/generic/time_members.h", "time_members.h"),
];

/// A header from each of the machine's folders of C++ headers, in the order that they are searched.
const LANDMARKS: [&str; 3] = ["cstddef", "bits/c++config.h", "backward_warning.h"];

/// Each folder whose files we compile, and its flags. Those that take longest come first.
const FOLDERS: [(&str, &str); 8] = [
    ("src/c++17", "-std=gnu++17 -fimplicit-templates"),
    ("src/c++11", "-std=gnu++11"),
    ("src/c++20", "-std=gnu++20 -fimplicit-templates"),
    ("src/c++98", "-std=gnu++98"),
    ("config/locale/generic", "-std=gnu++98 -fimplicit-templates"),
    ("config/os/generic", "-std=gnu++11"),
    ("config/io", "-std=gnu++98"),
    ("libsupc++", "-fimplicit-templates"),
];

/// How the paths start of files that are for other targets, for old binaries, or for `_GLIBCXX_USE_CXX11_ABI=0`.
/// The first is compiled as part of [`ANY_LOCALE`].
const LEFT_OUT: [&str; 10] = [
    "config/locale/generic/c_locale",
    "src/c++98/compatibility-",
    "src/c++98/hash-long-double",
    "src/c++98/concept-inst",
    "src/c++98/parallel_settings",
    "src/c++11/compatibility",
    "src/c++11/cow-fstream",
    "src/c++11/cow-sstream",
    "src/c++17/cow-",
    "libsupc++/vtv_stubs",
];

/// Files with flags of their own.
const EXCEPTIONS: [(&str, &str); 8] = [
    ("src/c++98/hashtable_tr1.cc", "-fimplicit-templates"),
    ("src/c++98/locale_init.cc", "-std=gnu++11 -fchar8_t"),
    ("src/c++98/localename.cc", "-std=gnu++11 -fchar8_t"),
    ("src/c++11/codecvt.cc", "-fchar8_t"),
    ("src/c++11/limits.cc", "-fchar8_t"),
    ("src/c++11/hashtable_c++0x.cc", "-fimplicit-templates"),
    ("config/locale/generic/ctype_members.cc", "-std=gnu++11"),
    ("libsupc++/bad_array_length.cc", "-std=gnu++11"),
];

/// The facets that exist once for each layout of `std::string`. The locale's own code needs both.
const TWINNED: [&str; 4] = ["collate", "messages", "monetary", "numeric"];

impl Gcc<'_> {
    /// The folders to search for C++ headers, before the C library's.
    pub fn cxx_headers(&self) -> Result<Vec<PathBuf>> {
        let folder = |top: &Path, index: usize| top.join(index.to_string());
        let key = with_recipe(Key::new())?;
        let top = self.cache.entry("c++-headers", &key, "the C++ headers", |draft| {
            let (config, bits) = (self.source()?.join("libstdc++-v3/config"), folder(&draft.out, 0).join("bits"));
            fs::create_dir_all(&bits).about(&bits)?;
            for (name, text) in AMENDMENTS {
                write(&bits.join(name), text)?;
            }
            for (from, to) in PORTABLE_HEADERS {
                copy(&config.join(from), &bits.join(to))?;
            }
            for (index, landmark) in LANDMARKS.into_iter().enumerate() {
                let link = folder(&draft.out, index + 1);
                symlink(folder_of(landmark)?, &link).about(&link)?;
            }
            Ok(())
        })?;
        Ok((0..=LANDMARKS.len()).map(|index| folder(&top, index)).collect())
    }

    /// The folder that holds libstdc++.
    pub fn cxx_library(&self) -> Result<PathBuf> {
        let key = with_recipe(self.runtime_key())?;
        self.cache.entry("c++", &key, "the C++ library, which takes a few minutes", |draft| {
            let (source, runtime) = (self.source()?, self.runtime()?);
            let top = source.join("libstdc++-v3");
            let flags = "-fno-implicit-templates -ffunction-sections -fdata-sections -D_GLIBCXX_SHARED";
            let mut library = Library::new(self, draft, "stdc++", flags);
            configure(&top, &draft.scratch)?;
            library.include(
                "-iquote",
                ["libsupc++", "config/locale/generic", "../libgcc", "../include"].map(|folder| top.join(folder)),
            );
            library.include("-I", [draft.scratch.clone()]);

            for (folder, flags) in FOLDERS {
                for file in files(&top, folder)? {
                    let extra = EXCEPTIONS.iter().find(|(name, _)| *name == file).map_or("", |(_, flags)| flags);
                    library.add(&top.join(file), &format!("{flags} {extra}"));
                }
            }
            for facet in TWINNED {
                let file = top.join(format!("config/locale/generic/{facet}_members.cc"));
                library.add(&file, "-std=gnu++98 -fimplicit-templates -D_GLIBCXX_USE_CXX11_ABI=0");
            }
            library.add(&draft.scratch.join("any_locale.cc"), "-std=gnu++98");
            library.add(&top.join("config/cpu/generic/atomicity_builtins/atomicity.h"), "-x c++");
            library.add(&source.join("libiberty/cp-demangle.c"), "-DIN_GLIBCPP_V3 -DHAVE_STDLIB_H -DHAVE_STRING_H");
            // Makefiles from before std::filesystem joined the library still ask for this.
            Library::new(self, draft, "stdc++fs", "").archive()?;
            self.share(
                &library.archive()?,
                "libstdc++.so",
                6,
                &["libgcc_s.so", "libgcc.a"].map(|name| runtime.join(name)),
            )
        })
    }
}

fn with_recipe(key: Key) -> Result<Key> {
    AMENDMENTS.iter().fold(key.with(include_str!("cxx.rs")), |key, (_, text)| key.with(text)).with_program("g++")
}

/// Writes what only the library's own build uses.
fn configure(top: &Path, scratch: &Path) -> Result<()> {
    fs::create_dir(scratch.join("bits")).about(scratch)?;
    for name in ["config.h", "bits/largefile-config.h"] {
        write(&scratch.join(name), "")?;
    }
    write(&scratch.join("any_locale.cc"), ANY_LOCALE)?;
    write(&scratch.join("cxxabi_forced.h"), "#include <bits/cxxabi_forced.h>\n")?;
    copy(&top.join("config/locale/generic/c++locale_internal.h"), &scratch.join("bits/c++locale_internal.h"))
}

/// The paths from `top` of the files in `folder` that we compile.
fn files(top: &Path, folder: &str) -> Result<Vec<String>> {
    let names = fs::read_dir(top.join(folder)).about(top.join(folder))?.flatten();
    let mut files: Vec<_> = names.map(|file| format!("{folder}/{}", file.file_name().display())).collect();
    files.retain(|file| file.ends_with(".cc") && !LEFT_OUT.iter().any(|start| file.starts_with(start)));
    files.sort();
    Ok(files)
}

/// The folder in which the machine's compiler finds `header`.
fn folder_of(header: &str) -> Result<PathBuf> {
    let rule = tool::run(Command::new("g++").args(["-M", "-w", "-x", "c++", "-include", header, "/dev/null"]))?;
    let folder = rule.split_whitespace().find_map(|path| path.strip_suffix(header)?.strip_suffix('/'));
    folder.map(PathBuf::from).ok_or_else(|| Error::NoHeader(header.into()))
}
