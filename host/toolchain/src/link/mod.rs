//! Stands in for the linker: gives it our libraries in place of the machine's, and finishes what it makes.

mod foreign;
mod image;
mod padding;
mod stubs;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use crate::arguments::{self, after};
use crate::driver::Driver;
use crate::error::{About, Error, Result};
use crate::{hooks, libc, tool};

/// All that decides what becomes of linked code.
pub const RECIPE: [&str; 2] = [include_str!("padding.rs"), include_str!("stubs.rs")];

const HOST_LIBRARIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// A stub is never bound lazily, and code has its pages to itself.
const FLAGS: [&str; 8] = ["-nostdlib", "--eh-frame-hdr", "-z", "now", "-z", "separate-code", "-z", "noexecstack"];
/// What a compiler adds to every link, whether it is needed or not.
const IMPLIED: [&str; 3] = ["-lgcc", "-lgcc_eh", "-lgcc_s"];

pub fn run(driver: &Driver, arguments: Vec<OsString>) -> Result<u8> {
    let arguments = arguments::join(arguments, &["-L", "-l"]);
    let has = |flags: &[&str]| arguments.iter().any(|argument| flags.iter().any(|flag| argument == flag));
    let output = arguments.iter().rposition(|argument| argument == "-o").and_then(|at| arguments.get(at + 1));
    let output = Path::new(output.map_or("a.out".as_ref(), OsString::as_os_str));
    if has(&["--version", "--help"]) || arguments.iter().all(|argument| after(argument, "-").is_some()) {
        return tool::status(Command::new("ld").args(&arguments));
    }
    let is_partial = has(&["-r", "-i", "--relocatable"]);
    let mut line = own_inputs(driver, &arguments)?;
    if is_partial {
        return report(&link(&[line, vec!["-nostdlib".into()]].concat())?);
    }
    foreign::refuse(&line, output)?;
    let hooks = hooks::folder(driver)?;
    line.extend(FLAGS.map(OsString::from));
    line.extend(["-T".into(), hooks.join(hooks::SCRIPT).into()]);
    if has(&["-shared", "-Bshareable"]) {
        line.push(hooks.join(hooks::SHARED).into());
    } else if !has(&["-dynamic-linker"]) {
        line.push(hooks.join(hooks::STATIC).into());
    } else {
        let interpreter = fs::read_link(hooks.join(hooks::INTERPRETER)).about(&hooks)?;
        line.extend([hooks.join(hooks::DYNAMIC).into(), "-dynamic-linker".into(), interpreter.into()]);
    }

    // The compiler's runtime comes from a large package, so it is built only once a link is seen to need it.
    let mut linked = None;
    if has(&IMPLIED) && !has(&["-lstdc++"]) && driver.with_gcc(|gcc| Ok(gcc.find_runtime()))?.is_none() {
        let without: Vec<_> = line.iter().filter(|word| !IMPLIED.iter().any(|name| word == name)).cloned().collect();
        let attempt = link(&without)?;
        let missing = match attempt.status.success() {
            true => image::imports(output)?,
            // The linker's messages are in the user's language, with its quotation marks.
            false => String::from_utf8_lossy(&attempt.stderr)
                .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
                .map(String::from)
                .collect(),
        };
        linked = Some(attempt).filter(|_| !missing.iter().any(|name| is_in_runtime(name)));
    }
    if linked.is_none() && has(&IMPLIED) {
        line.push(search(&folder_for(driver, "libgcc")?));
    }
    let status = report(&linked.map_or_else(|| link(&line), Ok)?)?;
    if status == 0 && output.is_file() {
        // Like the linker, leave nothing that make could take for a finished program.
        image::finish(output).inspect_err(|_| drop(fs::remove_file(output)))?;
    }
    Ok(status)
}

/// The folder of ours that would hold a library with this name. It is built if need be, and shown to programs.
pub fn folder_for(driver: &Driver, name: &str) -> Result<PathBuf> {
    let (folder, shared) = match name {
        "libstdc++" => (driver.with_gcc(|gcc| gcc.cxx_library())?, &["libstdc++.so.6"][..]),
        "libgcc" | "libgcc_eh" | "libgcc_s" | "libatomic" => {
            (driver.with_gcc(|gcc| gcc.runtime())?, &["libgcc_s.so.1", "libatomic.so.1"][..])
        }
        _ => return libc::libraries(driver),
    };
    shared.iter().try_for_each(|name| driver.cache.publish(&folder.join(name))).map(|()| folder)
}

/// The arguments, with the machine's libraries and start files replaced by ours.
fn own_inputs(driver: &Driver, arguments: &[OsString]) -> Result<Vec<OsString>> {
    let (mut line, mut folders) = (Vec::new(), Vec::new());
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let path = Path::new(argument);
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let word = match argument.to_str().unwrap_or_default() {
            "-plugin" | "-dynamic-linker" => {
                arguments.next();
                continue;
            }
            "-o" | "-rpath" | "-rpath-link" | "-soname" => {
                line.extend([argument].into_iter().chain(arguments.next()).cloned());
                continue;
            }
            word if word.starts_with("-plugin-opt") => continue,
            _ if after(argument, "-L").is_some_and(|folder| is_the_hosts(folder.as_ref())) => continue,
            _ if !is_the_hosts(path) => argument.clone(),
            _ if name.ends_with(".o") => {
                let common = ["crtbegin", "crtend"].into_iter().find(|stem| name.starts_with(stem));
                libc::libraries(driver)?.join(common.map_or(name.into(), |stem| format!("{stem}.o"))).into()
            }
            // CMake finds the machine's libm, and names it by its path.
            _ => match name.strip_prefix("lib").and_then(|name| name.split_once(".so").or(name.split_once(".a"))) {
                Some((library, _)) => format!("-l{library}").into(),
                None => argument.clone(),
            },
        };
        if let Some(library) = after(&word, "-l").filter(|_| !IMPLIED.iter().any(|name| word == *name)) {
            folders.push(search(&folder_for(driver, &format!("lib{}", library.display()))?));
        }
        line.push(word);
    }
    folders.dedup();
    Ok([line, folders].concat())
}

fn is_the_hosts(path: &Path) -> bool {
    path.is_absolute() && path.canonicalize().is_ok_and(|path| HOST_LIBRARIES.iter().any(|top| path.starts_with(top)))
}

fn search(folder: &Path) -> OsString {
    ["-L".as_ref(), folder.as_os_str()].into_iter().collect()
}

/// Whether GCC's runtime may define the symbol. Its arithmetic is named for machine modes, as in `__divti3`.
fn is_in_runtime(symbol: &str) -> bool {
    let modes = symbol.trim_end_matches(['2', '3', '4']);
    ["_Unwind_", "__gcc_personality", "__cpu_", "__clear_cache"].iter().any(|start| symbol.starts_with(start))
        || symbol.strip_prefix("__").is_some_and(|name| !name.contains('_'))
            && ["si", "di", "ti", "hf", "sf", "df", "xf", "tf", "hc", "sc", "dc", "xc", "tc"]
                .iter()
                .any(|mode| modes.ends_with(mode))
}

/// The arguments go in a file, since there may be more than a command line holds.
fn link(arguments: &[OsString]) -> Result<Output> {
    let (_file, argument) = arguments::put_in_file(arguments)?;
    Command::new("ld")
        .arg(argument)
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| Error::Start { program: "ld".into(), cause })
}

fn report(output: &Output) -> Result<u8> {
    io::stdout().write_all(&output.stdout).about("standard output")?;
    io::stderr().write_all(&output.stderr).about("standard error")?;
    Ok(u8::from(!output.status.success()))
}
