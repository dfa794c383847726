//! Which of a run's variables are written down, and which are passed from the host.

use std::ffi::OsStr;
use std::path::Path;

use cloister_launcher::{Footprint, Variable};
use cloister_manifest::Environment;

use crate::recording::text;
use crate::{Error, printable};

/// A name that holds one of these is taken for a secret's.
const SECRET_WORDS: [&str; 10] =
    ["AUTH", "COOKIE", "CREDENTIAL", "KEY", "PASS", "PRIVATE", "PWD", "SECRET", "SESSION", "TOKEN"];

/// The variables of `footprint` that `old` does not have. `flags` are those that the user named, and `published` an image's.
pub(crate) fn choose(
    footprint: &Footprint,
    flags: &[Variable],
    published: &[Variable],
    old: &Environment,
    notes: &mut Vec<String>,
) -> Result<Environment, Error> {
    let mut new = Environment::default();
    let flag = |name: &OsStr| flags.iter().rfind(|flag| flag.name == name);
    let names = footprint.environment.keys().chain(flags.iter().map(|flag| &flag.name));
    for name in std::collections::BTreeSet::from_iter(names) {
        let is_published = flag(name).is_none() && published.iter().any(|variable| variable.name == *name);
        let value = match (flag(name), footprint.environment.get(name)) {
            (None, value) if is_published => value.map(text).transpose()?,
            (Some(flag), _) => flag.value.as_deref().map(text).transpose()?,
            (None, Some(value)) if name == "PATH" => Some(useful_folders(&text(value)?, footprint)),
            // The terminal is whoever's runs it. The locale stays, since only its files were recorded.
            (None, value) => value.filter(|_| name != "TERM").map(text).transpose()?,
        };
        let name = text(name)?;
        match (value, old.set.get(&name)) {
            _ if old.pass.contains(&name) => {}
            (Some(value), Some(kept)) if value != *kept => {
                notes.push(printable(format!("{name} keeps its value in the manifest, although this run had another")));
            }
            (_, Some(_)) => {}
            (Some(value), None) if !is_published && is_secret(&name, &value) => {
                notes.push(printable(format!(
                    "{name} looks like a secret, so it is not written down: set it for each run"
                )));
                new.pass.push(name);
            }
            (Some(value), None) => drop(new.set.insert(name, value)),
            (None, None) => new.pass.push(name),
        }
    }
    Ok(new)
}

fn is_secret(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_uppercase(), value.to_uppercase());
    let is_url_with_user = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    is_url_with_user
        || SECRET_WORDS.iter().any(|word| name.contains(word) || value.contains(&format!("{word}=")))
        || value.contains("PASSWORD")
}

/// `PATH` without the user's own folders that the program did not use.
fn useful_folders(search_path: &str, footprint: &Footprint) -> String {
    let is_useful = |folder: &&str| {
        let is_system =
            ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"].contains(folder);
        let real = footprint.workdir.join(folder).canonicalize().unwrap_or_else(|_| Path::new(folder).into());
        let mut used = footprint.files.keys().chain(footprint.links.keys()).chain(&footprint.programs);
        is_system || used.any(|file| file.parent() == Some(&real))
    };
    search_path.split(':').filter(is_useful).collect::<Vec<_>>().join(":")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_and_the_terminal_are_passed_and_the_rest_is_set() {
        let flags = ["API_Key=1", "DB=postgres://me:pw@db/x", "DSN=host=db password=pw", "MODE=a", "MODE=b", "LATER"];
        let inherited = [("PATH", "/home/me/bin:/no/tools:/usr/bin"), ("TERM", "xterm"), ("LANG", "C")];
        let footprint = Footprint {
            environment: inherited.map(|(name, value)| (name.into(), value.into())).into(),
            programs: ["/no/tools/tool".into()].into(),
            ..Footprint::default()
        };
        let (flags, mut notes) = (flags.map(|flag| Variable::parse(flag.as_ref()).unwrap()), Vec::new());
        let new = choose(&footprint, &flags, &[], &Environment::default(), &mut notes).unwrap();
        assert_eq!(new.pass, ["API_Key", "DB", "DSN", "LATER", "TERM"]);
        assert_eq!(format!("{:?}", new.set), r#"{"LANG": "C", "MODE": "b", "PATH": "/no/tools:/usr/bin"}"#);
        assert_eq!(notes.len(), 3);
        assert_eq!(choose(&footprint, &flags, &[], &new, &mut notes).unwrap(), Environment::default());
    }
}
