//! Converts a manifest of Gramine's.

mod files;
mod keys;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use cloister_manifest::{Code, Enclave, Environment, Manifest, Position};
use keys::Keys;
use toml::Value;

use crate::{Error, Report, Target, printable};

/// A manifest that lists every file of a container image has some tens of megabytes.
const MAX_SIZE: u64 = 64 << 20;

/// Converts the file at `path`, and writes the result to `target`, which must be new.
///
/// The report's notes list what was not carried over. They are in the file too.
pub fn convert(path: &Path, target: &Target) -> Result<Report, Error> {
    if target.exists() {
        return Err(target.refuse(io::Error::other("it exists, and a conversion replaces nothing")));
    }
    let mut report = Report::default();
    let manifest = read(path, &mut report.notes)
        .map_err(|reason| Error::Gramine { path: path.into(), reason: printable(reason) })?;
    report.notes = report.notes.iter().map(printable).collect();
    let heading = format!(
        "Converted from Gramine's {} by `cloister init`. Relative paths start at this file's folder.\n\
         Gramine does not limit the network, programs or generated code, so narrow [network] and [code].\n\
         {}",
        printable(path.display()),
        report.notes.iter().map(|note| format!("\n- {note}")).collect::<String>(),
    );
    target.write(&heading, &manifest, &mut report)?;
    Ok(report)
}

fn read(path: &Path, notes: &mut Vec<String>) -> Result<Manifest, String> {
    let text = read_text(path).map_err(|error| format!("{error}; check --from-gramine"))?;
    // Gramine's relative paths start at the folder that it is run in, which is where it finds its manifest.
    let folder = std::path::absolute(path).and_then(|path| path.parent().unwrap_or(&path).canonicalize());
    let folder = folder.map_err(|error| error.to_string())?;
    let mut keys = Keys::new(parse(text.trim_start_matches('\u{feff}'), path)?);

    let workdir = Path::new("/").join(keys.text("fs.start_dir")?.unwrap_or_default());
    let program = keys.text("libos.entrypoint")?.ok_or("it has no libos.entrypoint; check --from-gramine")?;
    let ids = [keys.number("loader.uid")?, keys.number("loader.gid")?];
    let product_id = keys.number("sgx.isvprodid")?.unwrap_or(0).try_into().or(Err("sgx.isvprodid is above 65535"))?;
    let mut manifest = Manifest {
        program: Some(workdir.join(program.trim_start_matches("file:")).components().collect()),
        arguments: arguments(&mut keys, &folder, notes)?,
        more_arguments: keys.flag("loader.insecure__use_cmdline_argv")?,
        workdir: Some(workdir),
        user: (ids != [None; 2]).then(|| format!("{}:{}", ids[0].unwrap_or(0), ids[1].unwrap_or(0))),
        security_version: keys.number("sgx.isvsvn")?.unwrap_or(0),
        enclave: Enclave { product_id, ..Enclave::default() },
        environment: environment(&mut keys, &folder, notes)?,
        code: Code { generate: true, programs: vec!["/".into()], domains_only: false },
        ..files::convert(&mut keys, &folder, notes)?
    };
    manifest.network.all = true;
    notes.extend(keys.left_over());
    Ok(manifest)
}

fn read_text(path: &Path) -> io::Result<String> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_SIZE {
        return Err(io::Error::other(format!("it is not a regular file of {} MiB at most", MAX_SIZE >> 20)));
    }
    let mut text = String::new();
    File::open(path)?.take(MAX_SIZE).read_to_string(&mut text).map(|_| text)
}

fn parse(text: &str, path: &Path) -> Result<toml::Table, String> {
    let table = text.parse::<toml::Table>();
    // A template can be good TOML, and a finished manifest can have braces in a value.
    let is_finished = table.is_ok() && path.extension().is_some_and(|ending| ending == "manifest" || ending == "sgx");
    let has_markup = |line: &str| !line.trim_start().starts_with('#') && (line.contains("{{") || line.contains("{%"));
    if let Some(index) = text.lines().position(has_markup).filter(|_| !is_finished) {
        return Err(format!(
            "it is a Jinja template (see line {}), which only Gramine can fill in; make the manifest from it as you do \
             now, with `make` or `gramine-manifest -D NAME=VALUE app.manifest.template app.manifest`, and convert \
             app.manifest",
            index + 1
        ));
    }
    table.map_err(|error| {
        let position = Position::after(&text[..text.floor_char_boundary(error.span().map_or(0, |span| span.start))]);
        format!("at {position} it is not TOML: {}", error.message())
    })
}

/// The strings in the file that `key` names, as `gramine-argv-serializer` writes them.
fn serialized(keys: &mut Keys, key: &str, folder: &Path, notes: &mut Vec<String>) -> Result<Vec<String>, String> {
    let Some(uri) = keys.text(key)? else { return Ok(Vec::new()) };
    let text = read_text(&folder.join(uri.trim_start_matches("file:")));
    let text = text.inspect_err(|error| notes.push(format!("{key} is not carried over: cannot read {uri}: {error}")));
    Ok(text.unwrap_or_default().split_terminator('\0').map(String::from).collect())
}

fn arguments(keys: &mut Keys, folder: &Path, notes: &mut Vec<String>) -> Result<Vec<String>, String> {
    let listed = keys.list("loader.argv")?.into_iter().map(|argument| argument.as_str().map(String::from));
    let mut all: Vec<_> = listed.collect::<Option<_>>().ok_or("loader.argv must hold only strings")?;
    all.extend(serialized(keys, "loader.argv_src_file", folder, notes)?);
    if let Some(name) = all.first() {
        notes.push(format!("argv[0] is the program's path, and no longer {name:?}"));
    }
    Ok(all.into_iter().skip(1).collect())
}

fn environment(keys: &mut Keys, folder: &Path, notes: &mut Vec<String>) -> Result<Environment, String> {
    let mut environment = Environment::default();
    for assignment in serialized(keys, "loader.env_src_file", folder, notes)? {
        environment.set.extend(assignment.split_once('=').map(|(name, value)| (name.into(), value.into())));
    }
    for (name, setting) in keys.table("loader.env")? {
        match (setting.get("value").unwrap_or(&setting), setting.get("passthrough")) {
            (Value::String(value), None) => drop(environment.set.insert(name, value.clone())),
            (Value::Table(_), Some(Value::Boolean(true))) => environment.pass.push(name),
            _ => {
                return Err(format!(
                    "loader.env.{name} must be a string, {{ value = ... }} or {{ passthrough = true }}"
                ));
            }
        }
    }
    Ok(environment)
}
