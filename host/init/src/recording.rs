//! From one recorded run to what its manifest lacks.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use cloister_launcher::{self as launcher, Footprint, NetworkRequest, Request, Variable, quoted};
use cloister_manifest::{Access, AttestedTls, Code, Limits, Manifest, Tree};

use crate::document::kept_note;
use crate::files::{self, Known};
use crate::{Error, Report, Target, network, variables, volumes};

const HEADING: &str = "\
Written by `cloister init`, from what one run used. Edit it freely: a later `cloister init` only adds to it.
Relative paths start at this file's folder. Try it with `cloister run --manifest`, then `cloister sign` it.";

/// A run that is about to be recorded. All that can be checked beforehand has been.
#[derive(Debug)]
pub struct Recording {
    target: Target,
    /// The existing manifest in its canonical form, or an empty one.
    old: Manifest,
    /// What the flags alone settle.
    flags: Manifest,
    variables: Vec<Variable>,
    /// Those that an image sets, which are no secret.
    published: Vec<Variable>,
    network: NetworkRequest,
}

impl Recording {
    /// Prepares to write what `request` uses to `target`.
    pub fn new(target: Target, request: &Request) -> Result<Self, Error> {
        if target.manifest.as_ref().is_some_and(|manifest| manifest.program.is_none()) {
            return Err(target.refuse(std::io::Error::other("it is a library's manifest")));
        }
        let old = target.manifest.as_ref().map(Manifest::canonical).transpose()?.unwrap_or_default();
        for Variable { name, value } in &request.variables {
            [name].into_iter().chain(value).try_for_each(|part| text(part).map(drop))?;
        }
        let threads = request.limits.threads.and_then(|count| count.try_into().ok());
        let tls_names = request.attestation.tls_names.iter().filter(|name| !old.attested_tls.names.contains(name));
        let flags = Manifest {
            arguments: request.arguments.iter().map(text).collect::<Result<_, _>>()?,
            user: request.user.clone(),
            hostname: request.hostname.clone(),
            stop_signal: request.operation.stop_signal,
            attested_tls: AttestedTls { names: tls_names.cloned().collect() },
            limits: Limits { memory: request.limits.memory, threads },
            code: Code { domains_only: request.domains_only, ..Code::default() },
            ..volumes::of(&request.volumes)?
        };
        let published = request.image_variables.clone().unwrap_or_default();
        Ok(Self {
            target,
            old,
            flags,
            variables: request.variables.clone(),
            published,
            network: request.network.clone(),
        })
    }

    /// Writes the manifest, or adds to it.
    pub fn finish(self, footprint: &Footprint) -> Result<Report, Error> {
        if footprint.is_incomplete {
            return Err(Error::Overflow);
        }
        if footprint.programs.is_empty() {
            return Err(Error::NothingRan);
        }
        let mut report = Report::default();
        let written = self.target.manifest.clone().unwrap_or_default();
        let mut new = Manifest {
            program: Some(footprint.program.clone()),
            workdir: Some(footprint.workdir.clone()),
            environment: variables::choose(
                footprint,
                &self.variables,
                &self.published,
                &written.environment,
                &mut report.notes,
            )?,
            network: network::choose(footprint, &self.network, &written.network),
            files: files::choose(footprint, &Known::of(&self.old), &self.target.base, &mut report.notes),
            ..self.flags
        };

        let mut whole = if self.target.exists() { written.clone() } else { new.clone() };
        if self.target.exists() {
            whole.files.trusted.extend_from_slice(&new.files.trusted);
            whole.files.read_only.extend_from_slice(&new.files.read_only);
            whole.files.writable.extend_from_slice(&new.files.writable);
            whole.files.memory.extend_from_slice(&new.files.memory);
            whole.files.links.extend(new.files.links.clone());
            volumes::keep_new(&mut new, &self.old, &mut report.notes);
            whole.volumes.extend_from_slice(&new.volumes);
            new = keep_start(new, &written, &mut report.notes);
        }
        new.code =
            Code { domains_only: new.code.domains_only, ..code(footprint, &whole.canonical()?, &mut report.notes) };
        self.target.write(HEADING, &new, &mut report)?;
        Ok(report)
    }
}

pub(crate) fn text(value: impl AsRef<OsStr>) -> Result<String, Error> {
    value.as_ref().to_str().map(String::from).ok_or_else(|| Error::NotText(value.as_ref().into()))
}

/// `new` without the keys that say how the program starts, since those of `old` stand.
fn keep_start(new: Manifest, old: &Manifest, notes: &mut Vec<String>) -> Manifest {
    fn differs<T: PartialEq + Debug>(name: &str, kept: Option<T>, other: Option<T>) -> Option<String> {
        let show = |value: &Option<T>| value.as_ref().map_or("unset".into(), |value| format!("{value:?}"));
        (kept != other).then(|| kept_note(name, show(&kept), show(&other)))
    }
    let differences = [
        differs("program", old.program.as_ref(), new.program.as_ref()),
        differs("arguments", Some(&old.arguments), Some(&new.arguments)),
        differs("workdir", old.workdir.as_ref(), new.workdir.as_ref()),
        differs("user", old.user.as_ref(), new.user.as_ref()),
        differs("hostname", old.hostname.as_ref(), new.hostname.as_ref()),
    ];
    notes.extend(differences.into_iter().flatten());
    Manifest { program: None, arguments: Vec::new(), workdir: None, user: None, hostname: None, ..new }
}

/// The `[code]` that the canonical manifest `whole` lacks.
fn code(footprint: &Footprint, whole: &Manifest, notes: &mut Vec<String>) -> Code {
    let tree = Tree::of(whole);
    let is_trusted = |file: &Path| {
        whole.libraries.iter().any(|library| file.starts_with(&library.folder))
            || (footprint.files.contains_key(file) && matches!(tree.host_path(file), Some((_, Access::Trusted))))
    };
    let untrusted = footprint.programs.iter().chain(&footprint.code).find(|file| !is_trusted(file));
    let generate = (footprint.generated_code || untrusted.is_some()) && !whole.code.generate;
    if let Some(file) = untrusted.filter(|_| generate) {
        notes.push(format!("the program ran code from {}, which is not trusted", quoted(file)));
    }

    // What the program makes may have another name next time.
    let writable = footprint.grants.iter().filter(|(_, (_, access))| *access == launcher::Access::Write);
    let changing: Vec<_> =
        writable.map(|(guest, _)| guest).chain(&footprint.memory).chain(&footprint.volumes).collect();
    let mut programs = Vec::<PathBuf>::new();
    for file in footprint.programs.iter().filter(|file| file.to_str().is_some()) {
        let is_listed = whole.code.programs.iter().chain(&programs).any(|listed| file.starts_with(listed));
        let folder = changing.iter().find(|folder| !footprint.files.contains_key(file) && file.starts_with(folder));
        if !is_listed {
            programs.push(folder.map_or(file, |folder| folder).clone());
        }
    }
    Code { generate, programs, ..Code::default() }
}
