//! Builds other people's programs from their unchanged sources, both for Linux and as domains.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cloister_toolchain::{Cache, tool};
use serde::Deserialize;

use crate::packages::Package;
use crate::{command, execute};

/// What the recipes use.
pub const PACKAGES: &[Package] = &[
    ("bzip2", "bzip2"),
    ("cmake", "cmake"),
    ("ed", "ed"),
    ("gcc", "gcc"),
    ("libc6-dev", "/usr/include/stdio.h"),
    ("make", "make"),
    ("musl-tools", "musl-gcc"),
    ("perl", "/usr/bin/perl"),
    ("pkgconf", "pkg-config"),
    ("tcl", "tclsh"),
    ("xz-utils", "xz"),
];

const RECIPES: &str = include_str!("../../tests/ports/recipes.toml");
/// Linux's own headers, which musl-gcc does not look for.
const LINUX_HEADERS: [&str; 4] = ["asm-generic", "linux", "mtd", "x86_64-linux-gnu/asm"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    package: String,
    release: String,
    build: String,
}

/// A C compiler, and what has been built with it.
pub struct Compiler {
    /// Holds a tree for each recipe, and its log.
    folder: PathBuf,
    /// The value of `CC`.
    line: &'static str,
    variable: (&'static str, std::ffi::OsString),
    /// Changes when the compiler would make other code.
    identity: String,
}

impl Compiler {
    /// Debian's musl-gcc.
    pub fn musl() -> Result<Self> {
        let headers = Self::folder("linux-headers")?;
        for folder in LINUX_HEADERS.map(|folder| Path::new("/usr/include").join(folder)) {
            link(&folder, &headers.join(folder.file_name().unwrap_or_default()))?;
        }
        let identity = tool::run(&mut command("musl-gcc --version"))?;
        Ok(Self {
            folder: Self::folder("musl")?,
            line: "musl-gcc",
            variable: ("C_INCLUDE_PATH", headers.into()),
            identity,
        })
    }

    /// `cloister cc`, of the binary at the absolute path `cloister`.
    pub fn domain(cloister: &Path) -> Result<Self> {
        let programs = Self::folder("bin")?;
        link(cloister, &programs.join("cloister"))?;
        let others = std::env::var_os("PATH").unwrap_or_default();
        let search_path = std::env::join_paths([programs].into_iter().chain(std::env::split_paths(&others)))?;
        // The library's folder is named after a digest of the rewriter and of gcc.
        let identity = tool::run(Command::new(cloister).args(["cc", "-print-file-name=libc.so"]))?;
        Ok(Self { folder: Self::folder("domain")?, line: "cloister cc", variable: ("PATH", search_path), identity })
    }

    fn folder(name: &str) -> Result<PathBuf> {
        let folder = Path::new("target/ports").join(name);
        fs::create_dir_all(&folder)?;
        Ok(folder.canonicalize()?)
    }

    /// The compiler, with no arguments yet.
    pub fn command(&self) -> Command {
        let mut compiler = command(self.line);
        compiler.env(self.variable.0, &self.variable.1);
        compiler
    }

    /// The tree in which the recipe called `name` has been followed, now or earlier.
    pub fn build(&self, name: &str) -> Result<PathBuf> {
        let recipe = recipes()?.remove(name).with_context(|| format!("there is no recipe for {name}"))?;
        let tree = self.folder.join(name);
        let (stamp, log, inputs) =
            (tree.join(".built"), tree.with_extension("log"), self.identity.clone() + &recipe.build);
        if fs::read_to_string(&stamp).is_ok_and(|built| built == inputs) {
            return Ok(tree);
        }
        eprintln!("Building {name} with {}", self.line);
        execute(command("rm -rf").arg(&tree))?;
        cloister_toolchain::Package::new(recipe.package, recipe.release).unpack(&Cache::open()?.watched(), &tree)?;
        let output = File::create(&log)?;
        let mut shell = command("sh -ec");
        shell.arg(recipe.build).current_dir(&tree).env("CC", self.line).env(self.variable.0, &self.variable.1);
        let status = shell.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).status()?;
        ensure!(status.success(), "{name} did not build with {}; see {}", self.line, log.display());
        fs::write(stamp, inputs)?;
        Ok(tree)
    }
}

fn recipes() -> Result<BTreeMap<String, Recipe>> {
    toml::from_str(RECIPES).context("tests/ports/recipes.toml is not valid")
}

fn link(target: &Path, name: &Path) -> Result<()> {
    if name.is_symlink() {
        fs::remove_file(name)?;
    }
    Ok(symlink(target, name)?)
}
