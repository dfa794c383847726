//! An application that a manifest describes, and what the command line may add to it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cloister_boot::Limits;
use cloister_manifest::{Code, Manifest, Signer, Tree, User};
use cloister_signer::Signed;

use crate::environment::{self, Environment};
use crate::error::Step;
use crate::view::{Node, View};
use crate::{AttestationRequest, Error, LAYER, NetworkRequest, Operation, PerVolume, Request, VolumeRequest};

/// A manifest that has been read. If it is signed, the signature is good.
#[derive(Debug)]
pub struct Application {
    path: PathBuf,
    manifest: Manifest,
    signed: Option<Signed>,
}

/// What a plan needs of an [`Application`].
pub(crate) struct Settled {
    /// The command line's request, with the manifest's values in it.
    pub request: Request,
    pub view: View,
    pub environment: Environment,
    pub user: Option<User>,
    pub rules: Rules,
}

/// What only a manifest gives a plan.
#[derive(Debug)]
pub(crate) struct Rules {
    /// The manifest's file.
    pub path: PathBuf,
    pub code: Code,
    pub is_signed: bool,
    /// The files that the view's trusted nodes count in.
    pub signed: Vec<Signed>,
}

impl Application {
    /// Reads the manifest at `path`. With a `signer`, that key must have signed it, at `lowest_version` or above.
    pub fn open(path: &Path, signer: Option<&Signer>, lowest_version: u32) -> Result<Self, Error> {
        let is_signed = signer.is_some() || cloister_signer::is_signed(path);
        let signed = is_signed.then(|| Signed::open(path, signer)?.at_least(lowest_version)).transpose()?;
        let manifest = signed.as_ref().map_or_else(|| Manifest::read(path), |signed| Ok(signed.manifest.clone()))?;
        Ok(Self { path: path.into(), manifest, signed })
    }

    /// Joins the manifest and `flags`, whose arguments follow the manifest's.
    pub(crate) fn settle(self, flags: Request) -> Result<Settled, Error> {
        let Self { path, manifest, signed } = self;
        let program = manifest.program.clone().ok_or_else(|| Error::Library(path.clone()))?;
        let is_signed = signed.is_some();
        let manifest = if !is_signed {
            replace_values(manifest, &flags).canonical()?
        } else if let Some(flag) = first_widening(&flags, &manifest) {
            return Err(Error::Widening { flag, path });
        } else if !flags.arguments.is_empty() && !manifest.more_arguments {
            return Err(Error::Arguments(path));
        } else if flags.operation.debug_socket.is_some() && !manifest.enclave.debug {
            return Err(Error::Private(path));
        } else {
            manifest
        };

        let libraries = manifest.libraries.iter().map(Signed::library);
        let signed: Vec<_> = signed.map(Ok).into_iter().chain(libraries).collect::<Result<_, _>>()?;
        let mut view = View::of_tree(&Tree::of(&manifest));
        signed.iter().enumerate().for_each(|(index, file)| view.trust(index, &file.mounts));
        if is_signed {
            view.locate(&manifest)?;
        } else {
            let current = std::env::current_dir().step("find the current folder")?;
            view.widen(&flags.grants, &flags.memory_folders, &current)?;
        }
        let layer_seal = manifest.layer.as_ref().and_then(|layer| layer.seal);
        let layer_seal = layer_seal.map(|value| PerVolume { value, folder: Some(LAYER.into()) });
        let volumes = VolumeRequest {
            seals: flags.volumes.seals.into_iter().chain(layer_seal).collect(),
            volumes: [manifest.volumes.clone(), flags.volumes.volumes].concat(),
            layer: flags.volumes.layer.or(manifest.layer.clone().map(|layer| layer.file)),
            layer_secret: manifest.layer.as_ref().and_then(|layer| layer.secret.clone()),
            ..flags.volumes
        };
        volumes.place(&mut view, manifest.volumes.len())?;
        if let Some(folder) = &manifest.workdir {
            view.add_default(folder, Node::Folder);
        }

        let user = user_of(&manifest)?;
        let host = std::env::vars_os().collect();
        let environment = environment::from_manifest(&manifest.environment, &host, &flags.variables);
        let request = Request {
            program: program.into(),
            arguments: manifest.arguments.iter().map(OsString::from).chain(flags.arguments).collect(),
            network: NetworkRequest {
                everything: manifest.network.all || flags.network.everything,
                listen: [manifest.network.listen.clone(), flags.network.listen].concat(),
                connect: [manifest.network.connect.clone(), flags.network.connect].concat(),
            },
            volumes,
            folder: manifest.workdir.clone(),
            hostname: manifest.hostname.clone(),
            limits: Limits { memory: manifest.limits.memory, threads: manifest.limits.threads.map(u32::from) },
            domains_only: manifest.code.domains_only || flags.domains_only,
            attestation: AttestationRequest {
                secrets: manifest.key_server.clone(),
                tls_names: [manifest.attested_tls.names.clone(), flags.attestation.tls_names].concat(),
                ..flags.attestation
            },
            operation: Operation {
                stop_signal: flags.operation.stop_signal.or(manifest.stop_signal),
                ..flags.operation
            },
            ..flags
        };
        Ok(Settled { request, view, environment, user, rules: Rules { path, code: manifest.code, is_signed, signed } })
    }
}

/// Who a canonical manifest runs as. Its user is a number, so no file is read for it.
pub(crate) fn user_of(manifest: &Manifest) -> Result<Option<User>, Error> {
    let mut user = manifest.user.as_ref().map(|ids| User::look_up(ids, "", "")).transpose()?;
    user.iter_mut().for_each(|user| user.groups.extend(&manifest.groups));
    Ok(user)
}

/// Puts the flags that have one value in place of an unsigned manifest's keys.
fn replace_values(mut manifest: Manifest, flags: &Request) -> Manifest {
    if let Some((workdir, folder)) = manifest.workdir.as_mut().zip(flags.folder.as_ref()) {
        workdir.push(folder);
    }
    manifest.user = flags.user.clone().or(manifest.user);
    manifest.hostname = flags.hostname.clone().or(manifest.hostname);
    manifest.limits.memory = flags.limits.memory.or(manifest.limits.memory);
    manifest.limits.threads = flags.limits.threads.and_then(|count| count.try_into().ok()).or(manifest.limits.threads);
    manifest
}

/// The first flag that would change what a signed manifest runs, or show its data.
fn first_widening(flags: &Request, manifest: &Manifest) -> Option<&'static str> {
    // Every field is named, so that a new one must be judged here.
    let Request {
        program: _,
        arguments: _,
        libraries: _,
        log_file: _,
        patching: _,
        platform: _,
        confine: _,
        statistics: _,
        model: _,
        operation: _,
        image_variables: _,
        attestation: AttestationRequest { tls_names, key_servers: _, authority: _, secrets: _, aesm_socket: _ },
        name,
        grants,
        network: NetworkRequest { everything, listen, connect },
        volumes: VolumeRequest { volumes, layer, seals, keys: _, layer_secret: _, expected_roots: _, root_files: _ },
        variables,
        root,
        memory_folders,
        folder,
        user,
        hostname,
        limits: Limits { memory, threads },
        domains_only,
        trace,
        record,
    } = flags;
    let others = [
        ("--argv0", name.is_some()),
        ("--net", *everything),
        ("--listen", !listen.is_empty()),
        ("--connect", !connect.is_empty()),
        ("--volume", volumes.iter().any(|volume| !volume.read_only)),
        ("--ro-volume", !volumes.is_empty()),
        ("--layer", layer.is_some()),
        ("--seal", !seals.is_empty()),
        ("--attested-tls", !tls_names.is_empty()),
        ("--env", !variables.is_empty()),
        ("--rootfs", root.is_some()),
        ("--tmpfs", !memory_folders.is_empty()),
        ("--workdir", folder.is_some()),
        ("--user", user.is_some()),
        ("--hostname", hostname.is_some()),
        ("--memory", memory.is_some()),
        ("--threads", threads.is_some()),
        // It only narrows, but the enclave measures it, and an older image could not keep it.
        ("--domains-only", *domains_only && !manifest.code.domains_only),
        ("--trace", *trace),
        ("recording", *record),
    ];
    let grant = grants.first().map(|grant| grant.access.flag());
    grant.or_else(|| others.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag)))
}
