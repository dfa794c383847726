//! `cloister run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use cloister_boot::{Limits, Patching};
use cloister_launcher::{
    Access, Application, Confine, Error, Grant, Images, Operation, Plan, Platform, Request, Variable,
};
use cloister_manifest::{Signer, parse_hostname, parse_memory};
use cloister_toolchain::Cache;

/// An image that starts a page, so that it can be mapped from this command's file.
macro_rules! image {
    ($name:literal) => {{
        #[repr(C, align(4096))]
        struct Paged<T: ?Sized>(T);
        static IMAGE: &Paged<[u8]> = &Paged(*include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".image")));
        &IMAGE.0
    }};
}

/// What the build script has made.
pub static IMAGES: Images = Images { direct: image!("direct"), carrier: image!("carrier"), enclave: image!("sgx") };

const AFTER_HELP: &str = "\
The program can read the system folders, the current folder and the place where it is installed.
It has a private /tmp, and can change nothing of the host's without --rw.
Its processes can reach each other on loopback, and nothing else without --listen, --connect or --net.
With --manifest it has only what that lists. Options add to an unsigned manifest, and never to a signed one.

The exit status is the program's, or 128+N if signal N ended it, 125 if Cloister failed,
126 if the program cannot start and 127 if it was not found.

Examples:
  cloister run -- python3 app.py
  cloister run --rw . --ro ~/data:/data --env CC=gcc -- make -j4
  cloister run --volume data.vol:/data --key-file data.key -- sqlite3 /data/app.db
  cloister run --manifest app.signed --signer publisher.pub";

const USAGE: &str = "\
cloister run [OPTIONS] [--] PROGRAM [ARG...]
       cloister run [OPTIONS] --image PATH[:TAG] [-- ARG...]
       cloister run [OPTIONS] --manifest FILE [--signer PUBLIC_KEY] [-- ARG...]";

/// Run a program
#[derive(Args)]
#[command(after_help = AFTER_HELP, override_usage = USAGE)]
pub struct Options {
    /// Run the application that this manifest or signed file describes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["rootfs", "image"])]
    manifest: Option<PathBuf>,
    /// Run the manifest only if this public key, or the one with this sha256:HEX fingerprint, signed it
    #[arg(long, value_name = "PUBLIC_KEY", requires = "manifest")]
    #[arg(value_parser = |text: &str| Signer::try_from(text.to_owned()))]
    signer: Option<Signer>,
    /// Run it only if the signed security version is at least this
    #[arg(long, value_name = "NUMBER", requires = "signer")]
    lowest_version: Option<u32>,
    /// Tell the program that it was started by this name
    #[arg(long, value_name = "NAME", conflicts_with = "manifest")]
    argv0: Option<OsString>,
    #[command(flatten)]
    image: crate::image::ImageFlags,
    #[command(flatten)]
    flags: Flags,
    /// A path, or a name on PATH, and then the program's arguments
    #[arg(value_name = "PROGRAM", required_unless_present_any = ["manifest", "image"], trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The options that shape an application.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    grants: Grants,
    #[command(flatten)]
    network: crate::network::NetworkFlags,
    #[command(flatten)]
    volumes: crate::volume::VolumeFlags,
    /// Set a variable, or pass on the host's value of it
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Variable::parse(&text)))]
    variables: Vec<Variable>,
    /// Make a host folder the whole file tree, read-only, in place of the host's system folders
    #[arg(long, value_name = "DIR")]
    rootfs: Option<PathBuf>,
    /// Put a private, writable folder in memory at this path
    #[arg(long, value_name = "GUEST")]
    tmpfs: Vec<PathBuf>,
    /// Start in this folder of the program's file tree
    #[arg(long, value_name = "GUEST")]
    workdir: Option<PathBuf>,
    /// Run as this user, by name or number
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Tell the program that the machine has this name
    #[arg(long, value_name = "NAME", value_parser = parse_hostname)]
    hostname: Option<String>,
    /// Limit the memory of all processes together, such as 512M or 4G
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// Limit the threads of all processes together
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    threads: Option<u32>,
    /// Run only domains, which `cloister cc` builds, so that no process can reach another's memory or the kernel's
    #[arg(long)]
    domains_only: bool,
    /// Add the trace and the kernel's messages to this file instead of standard error
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// Log every system call
    #[arg(long)]
    trace: bool,
    /// Trap every system call instead of patching the program's code, which is slower
    #[arg(long)]
    no_patch: bool,
    /// Patch all code as it is mapped, not only code that makes many system calls
    #[arg(long, conflicts_with = "no_patch")]
    patch_at_once: bool,
    /// What to run the kernel on: direct, sgx, or sgx-model, which tests the sgx code and protects nothing more than direct
    #[arg(long, env = "CLOISTER_PLATFORM", default_value = "direct", value_parser = parse_platform)]
    platform: Platform,
    /// How to keep enclaves from the host: each in a bare process, or by protection keys [env: CLOISTER_CONFINE] [default: process]
    #[arg(long, value_name = "process|keys", value_parser = parse_confine)]
    confine: Option<Confine>,
    /// Write the run's status and length, and counts of its enclaves' exits and host calls, to this file, as JSON
    #[arg(long, value_name = "FILE")]
    statistics: Option<PathBuf>,
    #[command(flatten)]
    attestation: crate::operation::AttestationFlags,
    #[command(flatten)]
    operation: crate::operation::OperationFlags,
    #[command(flatten)]
    model: crate::model::ModelFlags,
}

impl Flags {
    /// The request with these options, which as yet names no program. From now on Cloister speaks in its log's format.
    pub fn into_request(self, arguments: Vec<OsString>) -> Request {
        let operation = Operation::from(self.operation);
        crate::SAYS_JSON.store(operation.json_log, Relaxed);
        if self.confine == Some(Confine::None) && self.platform == Platform::SgxModel {
            crate::say("warning: with --confine none the enclaves are not confined; it is only for measurements");
        }
        Request {
            program: OsString::new(),
            name: None,
            arguments,
            grants: self.grants.0,
            network: self.network.into(),
            volumes: self.volumes.into(),
            variables: self.variables,
            root: self.rootfs,
            image_variables: None,
            libraries: Cache::open().ok().map(|cache| cache.libraries()),
            memory_folders: self.tmpfs,
            folder: self.workdir,
            user: self.user,
            hostname: self.hostname,
            limits: Limits { memory: self.memory, threads: self.threads },
            domains_only: self.domains_only,
            log_file: self.log_file,
            trace: self.trace,
            record: false,
            platform: self.platform,
            confine: self.confine,
            statistics: self.statistics,
            model: self.model.into(),
            attestation: self.attestation.into(),
            operation,
            patching: match (self.no_patch, self.patch_at_once) {
                (true, _) => Patching::Never,
                (false, true) => Patching::AtOnce,
                (false, false) => Patching::WhenHot,
            },
        }
    }
}

/// Runs the program, and returns the status to exit with.
pub fn run(Options { manifest, signer, lowest_version, argv0, image, flags, command }: Options) -> Result<u8, Error> {
    let request = flags.into_request(command);
    let plan = match manifest {
        Some(path) => {
            let application = Application::open(&path, signer.as_ref(), lowest_version.unwrap_or_default())?;
            Plan::for_application(application, request)?
        }
        None => match image.complete(request, None) {
            Ok(request) => Plan::new(Request { name: argv0, ..request })?,
            Err(error) => return Ok(crate::fail(error)),
        },
    };
    let ending = plan.run(&IMAGES)?;
    if ending.status != 0 {
        plan.explain(&ending.journal).into_iter().for_each(crate::say);
    }
    Ok(ending.status)
}

pub fn parse_platform(name: &str) -> Result<Platform, &'static str> {
    let found = Platform::ALL.into_iter().find(|platform| platform.name() == name);
    found.ok_or("the platforms are `direct`, `sgx` and `sgx-model`; check --platform and CLOISTER_PLATFORM")
}

fn parse_confine(name: &str) -> Result<Confine, &'static str> {
    Confine::named(name).ok_or("give `process` or `keys`")
}

/// `--ro` and `--rw` as one list, because their order matters.
struct Grants(Vec<Grant>);

impl Grants {
    const FLAGS: [(&str, Access, &str); 2] = [
        ("ro", Access::Read, "Let the program read a host folder or file, at GUEST if given"),
        ("rw", Access::Write, "Let the program read and change a host folder or file, at GUEST if given"),
    ];
}

impl Args for Grants {
    fn augment_args(command: Command) -> Command {
        command.args(Self::FLAGS.map(|(name, access, help)| {
            let parser = OsStringValueParser::new().try_map(move |text| Grant::parse(&text, access));
            Arg::new(name)
                .long(name)
                .value_name("HOST[:GUEST]")
                .help(help)
                .action(ArgAction::Append)
                .value_parser(parser)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Grants {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some(matches.indices_of(name)?.zip(matches.get_many::<Grant>(name)?));
        let mut grants: Vec<_> = Self::FLAGS.iter().filter_map(|(name, ..)| given(name)).flatten().collect();
        grants.sort_by_key(|&(position, _)| position);
        Ok(Self(grants.into_iter().map(|(_, grant)| grant.clone()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn parse(line: &str) -> Options {
        match crate::Command::try_parse_from(line.split(' ')).unwrap() {
            crate::Command::Run(options) => *options,
            _ => panic!("not a run"),
        }
    }

    #[test]
    fn grants_keep_their_order_across_both_flags() {
        let Grants(grants) = parse("cloister run --rw a --ro=b --rw c true").flags.grants;
        let grants: Vec<_> = grants.iter().map(|grant| (grant.host.to_str().unwrap(), grant.access)).collect();
        assert_eq!(grants, [("a", Access::Write), ("b", Access::Read), ("c", Access::Write)]);
    }

    #[test]
    fn everything_after_the_program_is_the_programs() {
        let options = parse("cloister run ls --trace -- --help -l");
        assert_eq!(options.command, ["ls", "--trace", "--", "--help", "-l"]);
        assert!(!options.flags.trace);
        assert_eq!(parse("cloister run ls -- x").command, ["ls", "--", "x"]);
    }
}
