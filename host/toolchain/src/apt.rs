//! Downloads a source package from wherever the machine gets its binary packages.
//!
//! apt runs with the machine's mirrors, proxies and keys, so it checks the archive's signatures. Its lists are private,
//! so it needs no root and changes nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{About, Error, Result};
use crate::tool;

/// The machine's hooks look after its own lists.
const NO_HOOKS: &str = "\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
";

/// Puts the tarballs of the source package `name` in `out`.
pub fn download(name: &str, out: &Path, scratch: &Path) -> Result<()> {
    let [lists, sources, settings] = ["lists", "sources", "settings"].map(|name| scratch.join(name));
    fs::create_dir_all(lists.join("partial")).about(&lists)?;
    fs::create_dir(&sources).about(&sources)?;
    fs::write(&settings, NO_HOOKS).about(&settings)?;
    for (index, path) in machines_sources()?.iter().enumerate() {
        let (Ok(text), Some(format)) = (fs::read_to_string(path), path.extension()) else { continue };
        let copy = sources.join(index.to_string()).with_extension(format);
        fs::write(&copy, for_source_packages(&text)).about(&copy)?;
    }

    let apt = |program, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.current_dir(out).arg("--config-file").arg(&settings).args(["-o", "Dir::Etc::sourcelist=/dev/null"]);
        for (option, folder) in [("State::lists", &*lists), ("Etc::sourceparts", &sources), ("Cache", scratch)] {
            command.arg("-o").arg(format!("Dir::{option}={}", folder.display()));
        }
        tool::run(command.args(arguments))
    };
    // A repository that has no source packages fails the update, which matters only if no other has ours.
    let mut outcome = apt("apt-get", &["update", "--error-on=any"]).and(Err(Error::NotOffered));
    // Any version will do, and a security archive may list one whose tarball it does not hold.
    for version in apt("apt-cache", &["madison", name])?.lines().filter_map(|line| line.split('|').nth(1)) {
        let wanted = format!("{name}={}", version.trim());
        outcome = apt("apt-get", &["source", "--download-only", "--tar-only", "--only-source", &wanted]).map(drop);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// The files that may list the machine's repositories. apt ignores those with the wrong extension.
fn machines_sources() -> Result<Vec<PathBuf>> {
    let setting = |name| {
        let assignment = tool::run(Command::new("apt-config").args(["shell", "path", name]))?;
        Ok(PathBuf::from(assignment.trim().trim_start_matches("path=").trim_matches('\'')))
    };
    let parts = fs::read_dir(setting("Dir::Etc::sourceparts/d")?).into_iter().flatten().flatten();
    Ok(parts.map(|file| file.path()).chain([setting("Dir::Etc::sourcelist/f")?]).collect())
}

/// Makes a list of repositories, in either of apt's formats, ask for their source packages alone.
fn for_source_packages(list: &str) -> String {
    let convert = |line: &str| match line.trim_start().split_once([' ', '\t', ':']) {
        Some(("deb", rest)) => format!("deb-src {rest}\n"),
        Some((field, _)) if field.eq_ignore_ascii_case("Types") => "Types: deb-src\n".to_owned(),
        _ => format!("{line}\n"),
    };
    list.lines().map(convert).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_of_list_are_converted() {
        assert_eq!(
            for_source_packages("# deb file:/old a\n deb\t[signed-by=/key] file:/mirror a main\r\n"),
            "# deb file:/old a\ndeb-src [signed-by=/key] file:/mirror a main\n"
        );
        assert_eq!(
            for_source_packages("types:deb\nURIs: file:/mirror\nSigned-By:\n key\n"),
            "Types: deb-src\nURIs: file:/mirror\nSigned-By:\n key\n"
        );
    }
}
