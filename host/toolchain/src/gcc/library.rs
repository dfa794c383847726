//! Compiles a list of files into a library.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Gcc;
use crate::cache::Draft;
use crate::error::{About, Result};
use crate::tool;

/// A library that is being put together. One set of objects serves its static and shared forms.
pub struct Library<'a> {
    gcc: &'a Gcc<'a>,
    draft: &'a Draft,
    name: &'a str,
    flags: Vec<OsString>,
    compilations: Vec<Command>,
    objects: Vec<PathBuf>,
}

impl<'a> Library<'a> {
    /// Starts `libNAME`, all of whose files are compiled with `flags`.
    pub fn new(gcc: &'a Gcc, draft: &'a Draft, name: &'a str, flags: &str) -> Self {
        let flags = "-c -O2 -fPIC -w".split(' ').chain(flags.split_whitespace()).map(OsString::from).collect();
        Self { gcc, draft, name, flags, compilations: Vec::new(), objects: Vec::new() }
    }

    /// Adds folders of headers, for the files that are added later.
    pub fn include(&mut self, option: &str, folders: impl IntoIterator<Item = PathBuf>) {
        self.flags.extend(folders.into_iter().flat_map(|folder| [option.into(), folder.into()]));
    }

    /// Adds a file, with some flags of its own.
    pub fn add(&mut self, file: &Path, flags: &str) {
        let stem = file.file_stem().unwrap_or_default().display();
        let object = self.draft.scratch.join(format!("{}-{}-{stem}.o", self.name, self.objects.len()));
        let mut command = (self.gcc.compiler)();
        command.args(&self.flags).args(flags.split_whitespace()).arg(file).arg("-o").arg(&object);
        self.compilations.push(command);
        self.objects.push(object);
    }

    /// Makes `libNAME.a`, and returns its path.
    pub fn archive(self) -> Result<PathBuf> {
        tool::run_all(self.compilations)?;
        let archive = self.draft.out.join(format!("lib{}.a", self.name));
        tool::run(Command::new("ar").arg("rcsD").arg(&archive).args(&self.objects))?;
        Ok(archive)
    }
}

impl Gcc<'_> {
    /// Links all of `archive` into `NAME.VERSION` beside it, with `NAME` as a link to that.
    pub(super) fn share(&self, archive: &Path, name: &str, version: u32, libraries: &[PathBuf]) -> Result<()> {
        let (soname, link) = (format!("{name}.{version}"), archive.with_file_name(name));
        let mut command = (self.compiler)();
        command.args(["-shared", "-nodefaultlibs", "-Wl,-z,defs"]);
        command.arg(format!("-Wl,-soname,{soname}")).arg("-o").arg(archive.with_file_name(&soname));
        command.arg("-Wl,--whole-archive").arg(archive).arg("-Wl,--no-whole-archive").args(libraries).arg("-lc");
        tool::run(&mut command)?;
        std::os::unix::fs::symlink(soname, &link).about(&link)
    }
}
