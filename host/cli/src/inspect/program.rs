//! Tells domain binaries from ordinary ones.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use cloister_domain_abi::Note;
use object::LittleEndian as Le;
use object::elf::{ELFMAG, FileHeader64, PT_NOTE};
use object::read::elf::{FileHeader, ProgramHeader};

/// Whether `path` is a regular file that starts as programs and their libraries do.
pub fn is_program(path: &Path) -> bool {
    let mut start = [0; ELFMAG.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == ELFMAG
}

/// What the program at `path` says of itself, if it is a domain binary.
pub fn note_of(path: &Path) -> Result<Option<Note>, String> {
    let refuse = |fault: &dyn std::fmt::Display| format!("cannot inspect {}: {fault}", path.display());
    let bytes = &*fs::read(path).map_err(|error| refuse(&error))?;
    let headers = FileHeader64::<Le>::parse(bytes).and_then(|header| header.program_headers(Le, bytes));
    let segments = headers.map_err(|error| refuse(&error))?.iter().filter(|header| header.p_type(Le) == PT_NOTE);
    let mut notes =
        segments.filter_map(|header| Note::find(header.data(Le, bytes).ok()?, header.p_align(Le)).transpose());
    notes.next().transpose().map_err(|error| refuse(&error))
}
