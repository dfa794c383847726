//! Finds the program, and shows the places where it and its interpreters are installed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::view::{Node, View};

/// Folders that hold an installation's programs.
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "sbin", "libexec", "shims"];
/// Folders that tell an install prefix from some other folder that has a `bin`, such as `~/.cargo` with its tokens.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "libexec"];
/// How much of a script Linux reads to find its interpreter.
const SCRIPT_HEAD: u64 = 256;
/// How much of a `pyvenv.cfg` is read. Its `home` is the first line.
const VENV_HEAD: u64 = 8192;
/// How many files one program may bring in. This ends a cycle of scripts.
const MAX_PROGRAMS: usize = 16;

/// Looks for programs on behalf of the first process.
pub(crate) struct Finder<'a> {
    pub view: &'a mut View,
    /// The folder that relative paths start at.
    pub current: &'a Path,
    /// The program's `PATH`.
    pub search_path: &'a OsStr,
}

impl Finder<'_> {
    /// Finds `name` as a shell would, shows what it needs to run, and returns the path to execute.
    ///
    /// Whatever is wrong with the file at that path is left for the kernel to report.
    pub fn install(&mut self, name: &OsStr) -> Result<PathBuf, Error> {
        let path =
            self.search(name).ok_or_else(|| Error::NotFound { name: name.into(), path: self.search_path.into() })?;
        let mut waiting = vec![path.clone()];
        for _ in 0..MAX_PROGRAMS {
            let Some(program) = waiting.pop() else { break };
            let needed = self.show_program(&program);
            // The program chose these paths, so they must not become a way to read just any file.
            waiting.extend(needed.into_iter().filter(|path| self.file(path).is_some_and(|file| is_executable(&file))));
        }
        Ok(path)
    }

    /// The first executable file called `name`, or failing that the first file.
    fn search(&self, name: &OsStr) -> Option<PathBuf> {
        if name.as_bytes().contains(&b'/') {
            return Some(name.into());
        }
        let mut first = None;
        for path in std::env::split_paths(self.search_path).map(|folder| folder.join(name)) {
            match self.file(&path) {
                Some(file) if is_executable(&file) => return Some(path),
                Some(_) => first = first.or(Some(path)),
                None => {}
            }
        }
        first
    }

    /// Where on the host the regular file at `path` is.
    fn file(&self, path: &Path) -> Option<PathBuf> {
        let trail = self.view.find(&self.current.join(path))?;
        self.view.source(&trail.end).filter(|file| file.is_file())
    }

    /// Shows one program, and returns the others that it needs.
    fn show_program(&mut self, path: &Path) -> Vec<PathBuf> {
        let Some(trail) = self.view.find(&self.current.join(path)) else { return Vec::new() };
        self.view.keep_links(&trail);
        let Some(file) = self.view.source(&trail.end).filter(|file| file.is_file()) else {
            self.view.add_default(&trail.end, Node::Folder);
            return Vec::new();
        };
        self.view.show(&trail.end);
        if !is_executable(&file) {
            return Vec::new();
        }

        let mut needed = self.interpreters(&file);
        let names = trail.links.iter().filter(|link| link.names_the_end).map(|link| &link.path).chain([&trail.end]);
        for folder in names.filter_map(|name| name.parent()) {
            if let Some(prefix) = prefix_of(folder) {
                self.show_prefix(prefix, folder);
                needed.extend(self.base_python(prefix));
            } else if Some(folder) == trail.end.parent() {
                self.view.show(folder);
            }
        }
        needed
    }

    fn show_prefix(&mut self, prefix: &Path, programs: &Path) {
        if self.view.is_too_much(prefix) {
            return;
        }
        let libraries = LIBRARY_FOLDERS.map(|name| prefix.join(name));
        let libraries: Vec<_> = libraries.iter().filter_map(|folder| self.view.find(folder)).collect();
        // `~/.local` is a prefix, but its `share` and `state` hold the user's own data.
        if !libraries.is_empty() && !prefix.ends_with(".local") {
            self.view.show(prefix);
            return;
        }
        self.view.show(programs);
        for library in libraries.iter().filter(|library| library.end.parent() == Some(prefix)) {
            self.view.show(&library.end);
        }
    }

    /// The program that a `#!` line names and, if that is `env`, the one that it will look for.
    fn interpreters(&self, script: &Path) -> Vec<PathBuf> {
        let head = read_head(script, SCRIPT_HEAD);
        let line = head.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
        let mut words = line.unwrap_or_default().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let Some(interpreter) = words.next().map(|word| PathBuf::from(OsStr::from_bytes(word))) else {
            return Vec::new();
        };
        let command = words
            .find(|word| !word.starts_with(b"-") && !word.contains(&b'='))
            .filter(|_| interpreter.ends_with("env"))
            .and_then(|word| self.search(OsStr::from_bytes(word)));
        command.into_iter().chain([interpreter]).collect()
    }

    /// The Python that a virtual environment was made from. Its own may be a copy, with no link to follow.
    fn base_python(&self, prefix: &Path) -> Option<PathBuf> {
        let settings = read_head(&self.file(&prefix.join("pyvenv.cfg"))?, VENV_HEAD);
        let home = settings.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"home = "))?;
        Some(Path::new(OsStr::from_bytes(home.trim_ascii())).join("python3"))
    }
}

fn prefix_of(folder: &Path) -> Option<&Path> {
    folder.parent().filter(|_| PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name)))
}

fn is_executable(file: &Path) -> bool {
    rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
}

/// The start of a file, or nothing if it cannot be read.
fn read_head(file: &Path, limit: u64) -> Vec<u8> {
    let mut head = Vec::new();
    File::open(file).and_then(|file| file.take(limit).read_to_end(&mut head)).map_or_else(|_| Vec::new(), |_| head)
}
