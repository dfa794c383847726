//! `cloister cc` and `cloister c++`.
//!
//! The machine's compiler reads the command line and runs the steps. It is given a folder whose `as` and `ld` lead back
//! here, so every piece of assembly is rewritten and every link is checked, however they came about.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::arguments::{self, after};
use crate::cache::Cache;
use crate::error::{About, Error, Result};
use crate::gcc::Gcc;
use crate::{assemble, hooks, libc, link, tool};

/// What every compiler is told, after the user's flags. docs/cc.md gives the reasons.
const FLAGS: [&str; 7] = [
    "-fno-lto",
    "-fplt",
    "-fcf-protection=none",
    "-mno-tls-direct-seg-refs",
    "-mstack-protector-guard=global",
    "-D__CLOISTER_DOMAIN__",
    "-D__builtin_return_address(n)=((void *)((unsigned long)__builtin_return_address(n) & 0xffffffff))",
];
const GCC_FLAGS: [&str; 4] = ["-mtune=generic", "-fno-ipa-ra", "-mindirect-branch-register", "-mtls-dialect=gnu"];
const CLANG_FLAGS: [&str; 4] =
    ["-fno-integrated-as", "-fno-addrsig", "-Qunused-arguments", "-fdebug-default-version=4"];

/// All that decides how the compiler is run.
pub fn recipe() -> String {
    FLAGS.concat() + &GCC_FLAGS.concat()
}

/// Without these, the address of a library's function would be that of its stub, which starts no bundle.
const FIXED_POSITION: [&str; 4] = ["-fno-pie", "-fno-PIE", "-fno-pic", "-fno-PIC"];
const HOST_HEADERS: [&str; 2] = ["/usr/include", "/usr/include/x86_64-linux-gnu"];
const CXX_EXTENSIONS: [&str; 8] = ["cc", "cp", "cpp", "cxx", "c++", "C", "hh", "hpp"];

/// Which of the compiler's two drivers to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// `gcc`, or `$CLOISTER_CC`.
    C,
    /// `g++`, or `$CLOISTER_CXX`.
    Cxx,
}

/// A compiler for domains.
pub struct Driver {
    pub(crate) cache: Cache,
    /// The command whose subcommand `cc` this is.
    pub(crate) cloister: PathBuf,
}

impl Driver {
    /// The compiler that the running program offers as its subcommand `cc`, with the user's cache.
    pub fn open() -> Result<Self> {
        Ok(Self { cache: Cache::open()?, cloister: env::current_exe().about("/proc/self/exe")? })
    }

    /// Does what GCC would with these arguments, and returns the exit status. It may replace this process.
    pub fn run(&self, language: Language, arguments: Vec<OsString>) -> Result<u8> {
        let mut arguments = arguments::expand(arguments)?;
        match arguments.first().and_then(|first| first.to_str()) {
            Some(hooks::ASSEMBLE) => return assemble::run(arguments.split_off(1)),
            Some(hooks::LINK) => return link::run(self, arguments.split_off(1)),
            Some("--prepare") if arguments.len() == 1 => return self.prepare(language).map(|()| 0),
            _ => {}
        }
        if let Some(answer) = self.answer(&arguments)? {
            return io::stdout().write_all(&[answer.as_bytes(), b"\n"].concat()).about("standard output").map(|()| 0);
        }
        let mut compiler = self.compiler(language, arguments::join(arguments, &["-I", "-isystem", "-x"]))?;
        let cause = compiler.exec();
        if cause.kind() == io::ErrorKind::ArgumentListTooLong {
            let (_file, all) = arguments::put_in_file(&compiler.get_args().map(OsString::from).collect::<Vec<_>>())?;
            return tool::status(
                Command::new(compiler.get_program()).env("CLOISTER_CACHE", self.cache.root()).arg(all),
            );
        }
        Err(Error::Start { program: compiler.get_program().to_string_lossy().into_owned(), cause })
    }

    /// Builds all that a program in `language` can need, so that no later compilation waits or uses the network.
    fn prepare(&self, language: Language) -> Result<()> {
        let driver = Self { cache: self.cache.clone().watched(), cloister: self.cloister.clone() };
        link::folder_for(&driver, "libc")?;
        link::folder_for(&driver, "libgcc")?;
        if language == Language::Cxx {
            link::folder_for(&driver, "libstdc++")?;
        }
        hooks::folder(&driver).map(drop)
    }

    /// This compiler as a command. Our own libraries are always built by GCC.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.cloister);
        command.arg("cc").env("CLOISTER_CACHE", self.cache.root()).env_remove("CLOISTER_CC");
        command
    }

    pub(crate) fn with_gcc<T>(&self, work: impl FnOnce(&Gcc) -> Result<T>) -> Result<T> {
        work(&Gcc { cache: &self.cache, key: libc::key()?, compiler: &|| self.command() })
    }

    /// Answers the questions to which the machine's compiler would give its own libraries.
    fn answer(&self, arguments: &[OsString]) -> Result<Option<OsString>> {
        for argument in arguments {
            let question = after(argument, "-print-").or_else(|| after(argument, "--print-")).unwrap_or_default();
            if question == "search-dirs" {
                let (hooks, libc) = (hooks::folder(self)?, libc::libraries(self)?);
                let (hooks, libc) = (hooks.display(), libc.display());
                return Ok(Some(format!("install: {hooks}/\nprograms: ={hooks}/\nlibraries: ={libc}/").into()));
            }
            let name =
                after(question, "file-name=").or((question == "libgcc-file-name").then_some("libgcc.a".as_ref()));
            if let Some(name) = name.filter(|name| Path::new(name).extension().is_some()) {
                let stem = name.to_string_lossy();
                let path = link::folder_for(self, stem.split('.').next().unwrap_or_default())?.join(name);
                return Ok(Some(if path.exists() { path.into() } else { name.into() }));
            }
        }
        Ok(None)
    }

    fn compiler(&self, language: Language, mut arguments: Vec<OsString>) -> Result<Command> {
        let (variable, usual) = if language == Language::C { ("CLOISTER_CC", "gcc") } else { ("CLOISTER_CXX", "g++") };
        let program = env::var_os(variable).filter(|program| !program.is_empty()).unwrap_or(usual.into());
        let is_clang = tool::locate(&program.to_string_lossy())?
            .canonicalize()
            .is_ok_and(|path| path.file_name().unwrap_or_default().to_string_lossy().contains("clang"));
        arguments.retain(|argument| !is_ignored(argument));

        let mut compiler = Command::new(&program);
        compiler.env("CLOISTER_CACHE", self.cache.root()).arg("-B").arg(hooks::folder(self)?.join(""));
        compiler.args(&arguments).args(FLAGS).args(if is_clang { &CLANG_FLAGS[..] } else { &GCC_FLAGS });
        let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
        let has_input = has("-") || arguments.iter().any(|argument| after(argument, "-").is_none());
        if has_input && !has("-nostdinc") {
            let mut folders = Vec::new();
            if !has("-nostdinc++") && (language == Language::Cxx || arguments.iter().any(|argument| is_cxx(argument))) {
                folders = self.with_gcc(|gcc| gcc.cxx_headers())?;
            }
            folders.extend(libc::headers(self)?);
            folders.push(tool::run(Command::new(&program).arg("-print-file-name=include"))?.trim_end().into());
            compiler.arg("-nostdinc").args(folders.iter().flat_map(|folder| ["-isystem".as_ref(), folder.as_os_str()]));
        }
        Ok(compiler)
    }
}

fn is_ignored(argument: &OsStr) -> bool {
    let folder = after(argument, "-I").or_else(|| after(argument, "-isystem"));
    folder.is_some_and(|folder| HOST_HEADERS.iter().any(|host| Path::new(host) == folder))
        || FIXED_POSITION.iter().any(|flag| argument == *flag)
        || after(argument, "-fuse-ld=").is_some()
}

fn is_cxx(argument: &OsStr) -> bool {
    after(argument, "-xc++").is_some()
        || Path::new(argument).extension().is_some_and(|found| CXX_EXTENSIONS.iter().any(|known| found == *known))
}
