//! What the enclave of a signed application measures. It follows from what is signed, and nothing on this host is read.

use std::path::Path;

use cloister_boot::network::{Connect, Grants, Network};
use cloister_boot::volume::{KeySource, Volume};
use cloister_boot::{Boot, Code, Content, Limits, Machine, Program, Safeguards};
use cloister_hostcall::Handle;
use cloister_manifest::{Host, Manifest, Seal, Tree};
use cloister_measured::{Leeway, Library};
use cloister_signed::Mount;
use cloister_signer::Fingerprint;

use crate::application::user_of;
use crate::environment::{self, Environment};
use crate::error::Step;
use crate::network::HOSTS;
use crate::plan::{SIGNED_UMASK, bytes};
use crate::view::{Node, View};
use crate::{Access, Error, courier};

/// The measured bytes for a canonical `manifest` whose trusted paths are `mounts`.
///
/// It describes the boot message that a [`Plan`](crate::Plan) will make of them, and the enclave compares the two.
pub fn measured_bytes(manifest: &Manifest, mounts: &[Mount]) -> Result<Vec<u8>, Error> {
    let mut view = View::of_tree(&Tree::of(manifest));
    view.trust(0, mounts);
    manifest.workdir.iter().for_each(|folder| view.add_default(folder, Node::Folder));
    let named = manifest.network.connect.iter().filter(|peer| matches!(peer.host, Host::Name(_)));
    let ports: Vec<_> = named.map(|peer| peer.port).collect();
    if !ports.is_empty() {
        view.replace(HOSTS.as_ref(), "what the names stand for".into()).step("find a place for /etc/hosts")?;
    }
    let boot = boot(manifest, &view)?;
    let leeway = Leeway {
        arguments_before: manifest.more_arguments.then_some(boot.program.arguments.len()),
        variables: manifest.environment.pass.iter().map(bytes).collect(),
        user: manifest.user.is_none(),
        hostname: manifest.hostname.is_none(),
        ports,
        hosts: view.nodes().find(|(_, node)| matches!(node, Node::Text(_))).map(|(path, _)| bytes(path)),
        roots: (0..).zip(&boot.volumes).filter(|(_, it)| it.expected_root.is_none()).map(|(index, _)| index).collect(),
        libraries: manifest.libraries.iter().map(library).collect::<Result<_, _>>()?,
    };
    Ok(cloister_measured::measure(&boot, leeway)?)
}

/// The message, with defaults for whatever the host chooses.
fn boot(manifest: &Manifest, view: &View) -> Result<Boot, Error> {
    let host =
        |_: &Path, access| Ok(Content::Host { folder: Handle(0), file: None, writable: access == Access::Write });
    let connect = manifest.network.connect.iter().filter_map(|peer| match peer.host {
        Host::Addresses(subnet) => Some(Connect { subnet, port: peer.port }),
        Host::Name(_) => None,
    });
    let grants = Grants {
        everything: manifest.network.all,
        listen: manifest.network.listen.clone(),
        connect: connect.collect(),
    };
    let volumes =
        manifest.volumes.iter().map(|it| volume(!it.read_only, it.root.map(|root| root.0), it.seal, it.secret.clone()));
    let programs = manifest.code.programs.iter().map(bytes).collect();
    Ok(Boot {
        program: program(manifest)?,
        tree: view.entries(host)?,
        volumes: volumes
            .chain(manifest.layer.iter().map(|layer| volume(true, None, layer.seal, layer.secret.clone())))
            .collect(),
        layer: manifest.layer.as_ref().map(|_| manifest.volumes.len()),
        machine: Machine { hostname: manifest.hostname.as_ref().map(bytes).unwrap_or_default(), ..Machine::default() },
        limits: Limits { memory: manifest.limits.memory, threads: manifest.limits.threads.map(u32::from) },
        network: Network { grants, interfaces: Vec::new() },
        code: Some(Code { generate: manifest.code.generate, programs, unsigned: Vec::new() }),
        attestation: courier::terms(manifest.key_server.as_ref(), &manifest.attested_tls.names),
        safeguards: Safeguards { is_private: !manifest.enclave.debug, domains_only: manifest.code.domains_only },
        ..Boot::default()
    })
}

fn program(manifest: &Manifest) -> Result<Program, Error> {
    let path = manifest.program.as_ref().map(bytes).unwrap_or_default();
    let (uid, gid, groups) = user_of(manifest)?.map(|user| (user.uid, user.gid, user.groups)).unwrap_or_default();
    Ok(Program {
        arguments: [path.clone()].into_iter().chain(manifest.arguments.iter().map(bytes)).collect(),
        path,
        environment: environment::assignments(&environment::from_manifest(
            &manifest.environment,
            &Environment::new(),
            &[],
        )),
        folder: manifest.workdir.as_ref().map(bytes).unwrap_or_default(),
        uid,
        gid,
        groups,
        umask: SIGNED_UMASK,
        ..Program::default()
    })
}

fn volume(writable: bool, expected_root: Option<[u8; 32]>, seal: Option<Seal>, secret: Option<String>) -> Volume {
    let file = Handle(0);
    let key = seal.map_or(KeySource::Pipe(file), |seal| KeySource::Sealed { file, holder: seal.into(), import: None });
    let key = secret.map_or(key, KeySource::Released);
    Volume { file, name: Vec::new(), writable, expected_root, key, final_root: None }
}

fn library(library: &cloister_manifest::Library) -> Result<Library, Error> {
    Ok(Library {
        signer: Fingerprint::of(&library.signer)?.0,
        heading: Manifest { name: Some(library.name.clone()), ..Manifest::default() }.to_toml()?,
        lowest_version: library.lowest_version,
        folder: bytes(&library.folder),
    })
}
