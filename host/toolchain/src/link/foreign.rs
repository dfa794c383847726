//! Finds shared libraries from other compilers. None of their code is in the output, so verifying that would miss them.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use cloister_domain_abi::Note;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectKind, elf};

use crate::arguments::after;
use crate::error::{Error, Result};

/// Refuses a link that names such a library, by its path or with `-l`.
pub fn refuse(arguments: &[OsString], output: &Path) -> Result<()> {
    let folders: Vec<_> = arguments.iter().filter_map(|argument| after(argument, "-L")).map(Path::new).collect();
    let library = |argument: &OsString| match after(argument, "-l") {
        Some(name) => {
            let mut paths = folders.iter().map(|folder| folder.join(format!("lib{}.so", name.display())));
            paths.find(|path| path.exists() || path.with_extension("a").exists())
        }
        None => Some(PathBuf::from(argument))
            .filter(|path| path != output && path.extension().is_none_or(|end| end != "o" && end != "a")),
    };
    // What follows these options is linked statically, or is only a name.
    let dynamic = arguments.iter().take_while(|argument| *argument != "-static" && *argument != "-Bstatic");
    let inputs = dynamic.zip(arguments.iter().skip(1)).filter(|(option, _)| *option != "-soname");
    match inputs.filter_map(|(_, argument)| library(argument)).find(|path| is_foreign(path)) {
        Some(path) => Err(Error::Unverified { path, fault: "build this library with `cloister cc`".into() }),
        None => Ok(()),
    }
}

fn is_foreign(path: &Path) -> bool {
    let bytes = if path.is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() };
    let Ok(file) = ElfFile64::<LittleEndian>::parse(&*bytes) else { return false };
    let mut notes = file.elf_program_headers().iter().filter(|segment| segment.p_type(LittleEndian) == elf::PT_NOTE);
    file.kind() == ObjectKind::Dynamic
        && !notes.any(|segment| {
            let contents = segment.data(LittleEndian, &*bytes).unwrap_or_default();
            matches!(Note::find(contents, segment.p_align(LittleEndian)), Ok(Some(_)))
        })
}
