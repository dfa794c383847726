//! Counts the lines of code in the enclave's image.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use walkdir::WalkDir;

use crate::command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// The lines of each package, by whether it is one of ours and by its name.
pub type Lines = BTreeMap<(bool, String), usize>;

/// Counts every file that the compiler reads for the image, apart from Rust's own `core` and `alloc`. That is more than is
/// linked: it takes in unused functions, and tests that share a file with their code.
pub fn count() -> Result<Lines> {
    let mut cargo = command(&format!(
        "cargo check --locked --package cloister-sgx --features image --profile image --target {TARGET} \
         --message-format json-render-diagnostics"
    ));
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
    ensure!(output.status.success(), "the enclave's image did not compile");
    let messages: Vec<_> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten().collect();
    let path = |value: &Value| value.as_str().map(PathBuf::from).context("cargo left out a path");

    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for artifact in messages.iter().filter(|message| message["reason"] == "compiler-artifact") {
        let (metadata, manifest) = (path(&artifact["filenames"][0])?, path(&artifact["manifest_path"])?);
        // Macros and build scripts are compiled for the host, in another folder.
        if !metadata.iter().any(|folder| folder == TARGET) {
            continue;
        }
        let is_ours = artifact["package_id"].as_str().is_some_and(|id| id.starts_with("path+"));
        let name = artifact["target"]["name"].as_str().unwrap_or_default().replace('_', "-");
        let files = files.entry((is_ours, name)).or_default();
        files.extend(rust_sources(&metadata)?);
        let is_its_script =
            |message: &&Value| message["package_id"] == artifact["package_id"] && message["out_dir"].is_string();
        for script in messages.iter().filter(is_its_script) {
            files.extend(other_sources(manifest.parent().unwrap_or(&manifest), &path(&script["out_dir"])?));
        }
    }
    files
        .into_iter()
        .map(|(package, files)| Ok((package, files.iter().map(|file| lines_in(file)).sum::<Result<_>>()?)))
        .collect()
}

/// What went into libNAME.rmeta, according to NAME.d.
fn rust_sources(metadata: &Path) -> Result<Vec<PathBuf>> {
    let name = metadata.file_stem().and_then(|name| name.to_str()?.strip_prefix("lib")).context("not a library")?;
    let rules = fs::read_to_string(metadata.with_file_name(format!("{name}.d")))?;
    let sources = rules.lines().filter_map(|line| line.strip_suffix(':')).filter(|source| source.ends_with(".rs"));
    Ok(sources.map(|source| source.replace("\\ ", " ").into()).collect())
}

/// The C and assembly files of `package` for which its build script left a HASH-NAME.o in `built`.
fn other_sources(package: &Path, built: &Path) -> Vec<PathBuf> {
    let files = |folder| WalkDir::new(folder).into_iter().flatten().map(walkdir::DirEntry::into_path);
    let object = |path: PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(".o")?.split_once('-')?.1.to_owned());
    let objects: BTreeSet<_> = files(built).filter_map(object).collect();
    let is_source = |path: &PathBuf| {
        path.extension().is_some_and(|kind| kind == "c" || kind == "S")
            && path.file_stem().is_some_and(|name| objects.contains(&*name.to_string_lossy()))
    };
    files(package).filter(is_source).collect()
}

/// The lines that are neither blank nor start a comment with `//`.
fn lines_in(file: &Path) -> Result<usize> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//")).count())
}
