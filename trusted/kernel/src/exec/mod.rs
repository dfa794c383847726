//! Starting programs. All that can fail and be reported happens here, before the old program is given up.

mod binary;
mod elf;
mod load;
mod script;
mod stack;
mod strings;
mod switch;
mod vdso;

use binary::{Binary, Form};
use cloister_platform::SpaceKind;
use elf::ElfError;
pub use strings::{Budget, Strings};
pub use vdso::build as build_vdso;

use crate::domain::{Breach, PieceError, REMEDY};
use crate::file::{Fd, OpenFile};
use crate::fs;
use crate::prelude::*;

/// How many scripts may stand between `execve` and a real program, as on Linux.
const MAX_SCRIPTS: usize = 5;
const WORKING_FOLDER: Fd = Fd(linux::AT_FDCWD);

/// Why a program cannot start.
#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("{}", explain(*.0))]
    Open(Errno),
    #[error(transparent)]
    Format(ElfError),
    #[error("its #! line names no interpreter within {} bytes; correct that line", script::START_SIZE)]
    BadScript,
    #[error("the manifest's `code.programs` does not list it")]
    Unlisted,
    #[error("the manifest's `files.trusted` does not list it")]
    Untrusted,
    #[error("it asks for an executable stack or writable code, and the manifest's `code.generate` is off")]
    WritableCode,
    #[error("it is not a domain binary, and this application runs only domains; build it with `cloister cc`")]
    Ordinary,
    #[error("{0}; {REMEDY}")]
    Refused(Breach),
    #[error("it needs the interpreter \"{}\": {}", .0.escape_ascii(), explain_interpreter(.0, .1))]
    Interpreter(Vec<u8>, Box<ExecError>),
    #[error("it needs the dynamic linker \"{}\": {}", .0.escape_ascii(), .1)]
    Linker(Vec<u8>, Box<ExecError>),
}

fn explain(error: Errno) -> String {
    match error {
        Errno::ENOENT | Errno::ENOTDIR => {
            "no such file; check the path, or grant its folder with --ro or in the manifest's [files]".into()
        }
        Errno::EACCES => "permission denied; it must be a file that you can read and execute".into(),
        Errno::ELOOP => "too many links or scripts lead to it; look for a loop".into(),
        Errno::EIO => "it cannot be read".into(),
        Errno::E2BIG => "its arguments and variables are too long; pass fewer".into(),
        other => format!("it failed with {other}"),
    }
}

fn explain_interpreter(name: &[u8], error: &ExecError) -> String {
    if name.ends_with(b"\r") {
        "the script has CRLF line ends, which Linux refuses too; convert it".into()
    } else {
        format!("{error}")
    }
}

impl From<Errno> for ExecError {
    fn from(error: Errno) -> Self {
        Self::Open(error)
    }
}

impl From<ExecError> for Errno {
    fn from(error: ExecError) -> Self {
        match error {
            ExecError::Open(error) | ExecError::Format(ElfError::Unreadable(error)) => error,
            ExecError::Format(_) | ExecError::BadScript => Self::ENOEXEC,
            ExecError::Unlisted | ExecError::Untrusted | ExecError::WritableCode => Self::EACCES,
            // For ENOEXEC, a shell would try the file as a script.
            ExecError::Ordinary | ExecError::Refused(_) => Self::EACCES,
            ExecError::Linker(_, cause) if matches!(*cause, ExecError::Format(_)) => Self::ELIBBAD,
            ExecError::Interpreter(_, cause) | ExecError::Linker(_, cause) => (*cause).into(),
        }
    }
}

impl From<PieceError> for ExecError {
    fn from(error: PieceError) -> Self {
        match error {
            PieceError::Refused(breach) => Self::Refused(breach),
            PieceError::Failed(error) => Self::Open(error),
        }
    }
}

impl ExecError {
    /// Whether it comes of a rule for domains, which no error number could explain.
    pub fn concerns_domains(&self) -> bool {
        match self {
            Self::Interpreter(_, cause) | Self::Linker(_, cause) => cause.concerns_domains(),
            _ => matches!(self, Self::Ordinary | Self::Refused(_) | Self::Format(ElfError::Note(_))),
        }
    }
}

/// Opens a program, a script or an interpreter.
fn open_program(task: &Task, folder: Fd, path: &[u8], flags: u32) -> Result<Arc<OpenFile>, ExecError> {
    let file = fs::open_executable(task, folder, path, flags)?;
    task.kernel.policy.may_start(task, &file).map_err(|_| ExecError::Unlisted)?;
    task.kernel.policy.may_execute(task, &file).map_err(|_| ExecError::Untrusted)?;
    Ok(file)
}

/// Opens a dynamic linker. A manifest need not list it among the programs, since that would let it load any other.
fn open_linker(task: &Task, path: &[u8], kind: SpaceKind) -> Result<Binary, ExecError> {
    let file = fs::open_executable(task, WORKING_FOLDER, path, 0)?;
    task.kernel.policy.may_execute(task, &file).map_err(|_| ExecError::Untrusted)?;
    match Form::read(task, file, Some(kind))? {
        Form::Binary(linker) => Ok(linker),
        Form::Script(_) => Err(ExecError::Format(ElfError::NotElf)),
    }
}

/// The file that `execveat` names.
pub struct Target<'a> {
    /// The folder that a relative path starts from.
    pub folder: Fd,
    /// The path, which is empty for the folder's descriptor itself.
    pub path: &'a [u8],
    /// The `AT_*` flags.
    pub flags: u32,
}

impl Target<'_> {
    /// A path from the working folder.
    pub fn at(path: &[u8]) -> Target<'_> {
        Target { folder: WORKING_FOLDER, path, flags: 0 }
    }

    fn uses_descriptor(&self) -> bool {
        self.folder != WORKING_FOLDER && !self.path.starts_with(b"/")
    }

    /// A path by which the new program can find the file.
    pub fn full_path(&self) -> Vec<u8> {
        if !self.uses_descriptor() {
            return self.path.to_vec();
        }
        let separator = if self.path.is_empty() { "" } else { "/" };
        [format!("/dev/fd/{}{separator}", self.folder.0).as_bytes(), self.path].concat()
    }
}

/// A program that is ready to load.
pub struct Program {
    main: Binary,
    linker: Option<Binary>,
    /// The path that it was started by.
    path: Vec<u8>,
    arguments: Strings,
    environment: Strings,
}

impl Program {
    /// Finds and checks a program. `strings` gives its arguments and environment, once the file is known to be there.
    pub fn open(
        task: &Task,
        target: &Target<'_>,
        strings: impl FnOnce(&mut Budget) -> Result<(Strings, Strings)>,
    ) -> Result<Box<Self>, ExecError> {
        let file = open_program(task, target.folder, target.path, target.flags)?;
        let (path, mut budget) = (target.full_path(), Budget::of(task));
        budget.spend(&path)?;
        let (mut arguments, environment) = strings(&mut budget)?;
        if arguments.0.is_empty() {
            arguments = budget.take([b""])?;
        }
        let form = Form::read(task, file, None)?;
        // An interpreter could not open a script whose descriptor is about to close.
        if matches!(form, Form::Script(_)) && target.uses_descriptor() && task.files().close_on_exec(target.folder)? {
            return Err(Errno::ENOENT.into());
        }
        let main = follow_scripts(task, (form, &path), &mut arguments, &mut budget, MAX_SCRIPTS)?;
        let linker = |name: &Vec<u8>| {
            open_linker(task, name, main.kind()).map_err(|cause| ExecError::Linker(name.clone(), Box::new(cause)))
        };
        let linker = main.contents.elf.interpreter.as_ref().map(linker).transpose()?;
        Ok(Box::new(Self { main, linker, path, arguments, environment }))
    }
}

/// The ELF file that runs `form`, which may be a script. Each script puts its interpreter before the arguments.
fn follow_scripts(
    task: &Task,
    (form, path): (Form, &[u8]),
    arguments: &mut Strings,
    budget: &mut Budget,
    scripts_left: usize,
) -> Result<Binary, ExecError> {
    let line = match form {
        Form::Binary(binary) => return Ok(binary),
        Form::Script(line) => line,
    };
    let (name, argument) = script::parse(&line).ok_or(ExecError::BadScript)?;
    let scripts_left = scripts_left.checked_sub(1).ok_or(Errno::ELOOP)?;
    arguments.replace_first(budget.take([Some(name), argument, Some(path)].into_iter().flatten())?);
    open_program(task, WORKING_FOLDER, name, 0)
        .and_then(|file| Form::read(task, file, None))
        .and_then(|interpreter| follow_scripts(task, (interpreter, name), arguments, budget, scripts_left))
        .map_err(|cause| ExecError::Interpreter(name.to_vec(), Box::new(cause)))
}
