//! `cloister guardian`.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use cloister_boot::{STATUS_CANNOT_START, STATUS_NOT_FOUND};
use cloister_guardian_adapter::keys::{self, Role};
use cloister_guardian_adapter::{self as adapter, Search};
use cloister_guardian_guest::{Guest, Job, Machine, Provision};
use cloister_launcher::Variable;
use cloister_toolchain::{About, Cache};
use indicatif::ProgressBar;

use crate::{print, say};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Keep an arm64 program's memory from the Linux that runs it
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  cloister guardian adapt hello -o hello.adapted\n  cloister guardian run hello.adapted"
)]
pub enum Action {
    /// Encrypt and sign a program and its libraries for a Guardian
    #[command(after_help = "Example:\n  cloister guardian adapt --sysroot arm64 arm64/usr/bin/memcached -o memcached")]
    Adapt(Adapt),
    /// Boot the Guardian and Linux in QEMU, and run a program there
    #[command(after_help = "Example:\n  cloister guardian run --rootfs arm64 --listen 11211 memcached -u nobody")]
    Run(Run),
    /// Build the guest now, and print the folder of its Linux
    #[command(
        after_help = "Example:\n  make -C \"$(cloister guardian build)\" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- M=$PWD"
    )]
    Build,
}

#[derive(clap::Args)]
pub struct Adapt {
    /// An ELF program for arm64
    program: PathBuf,
    /// Where to write the adapted program
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    /// The root of the arm64 system that has its libraries [default: this machine's, or its cross compiler's]
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Include a library that it loads as it runs: a name to look for, or a path
    #[arg(long, value_name = "NAME|PATH")]
    library: Vec<PathBuf>,
    /// The Guardian's public key [default: your own Guardian's, made on first use]
    #[arg(long, value_name = "PUBLIC_KEY")]
    guardian: Option<PathBuf>,
    /// The private key to sign with [default: your own, made on first use]
    #[arg(long, value_name = "KEY")]
    key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Run {
    /// The Guardian's private key [default: your own Guardian's]
    #[arg(long, value_name = "KEY")]
    key: Option<PathBuf>,
    /// The public key of whoever may adapt programs for it [default: your own]
    #[arg(long, value_name = "PUBLIC_KEY")]
    signer: Option<PathBuf>,
    /// Copy this folder's contents to the guest's root
    #[arg(long, value_name = "DIR")]
    rootfs: Option<PathBuf>,
    /// Set a variable, or pass one on
    #[arg(long, value_name = "NAME[=VALUE]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Variable::parse(&text)))]
    env: Vec<Variable>,
    /// Lead this TCP port of 127.0.0.1 to the same port of the guest
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    listen: Vec<u16>,
    /// Swap to this file, which `mkswap` has prepared
    #[arg(long, value_name = "FILE")]
    swap: Option<PathBuf>,
    /// Let FILE be an ordinary program or script. The adapted programs that it starts are protected
    #[arg(long)]
    unprotected: bool,
    /// Boot the same Linux with no Guardian, for comparison
    #[arg(long, requires = "unprotected", conflicts_with_all = ["key", "signer"])]
    no_guardian: bool,
    /// Show what Linux says on its console
    #[arg(long)]
    console: bool,
    /// Give QEMU one more argument
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    qemu: Vec<OsString>,
    /// An adapted program, and its arguments
    #[arg(value_name = "FILE [ARG]", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns the status to exit with.
pub fn run(action: Action) -> Result<u8, Box<dyn Error>> {
    match action {
        Action::Adapt(Adapt { program, output, sysroot, library, guardian, key }) => {
            let (guardian, signer) =
                (Role::Guardian.public(guardian.as_deref())?, Role::Signer.private(key.as_deref())?);
            adapter::adapt(&program, &output, &Search { root: sysroot, loaded: library }, &guardian, &signer)?;
        }
        Action::Run(options) => return boot(options),
        Action::Build => print(format_args!("{}\n", guest()?.linux.display()))?,
    }
    Ok(0)
}

fn boot(options: Run) -> Result<u8, Box<dyn Error>> {
    let mut words = options.command.into_iter();
    let program = PathBuf::from(words.next().unwrap_or_default());
    let refuse = |status, reason: &dyn std::fmt::Display| {
        say(reason);
        Ok(status)
    };
    if !program.exists() {
        return refuse(
            STATUS_NOT_FOUND,
            &format_args!("{}: no such file; give its path on this machine", program.display()),
        );
    }
    if !program.is_file() || File::open(&program).is_err() {
        return refuse(STATUS_CANNOT_START, &format_args!("{} is not a file that you can read", program.display()));
    }
    // These are used only once the guest has been built.
    for path in options.rootfs.iter().chain(&options.swap) {
        path.metadata().about(path)?;
    }
    let is_adapted = adapter::is_adapted(&program);
    if !is_adapted && !options.unprotected {
        let next = "adapt it with `cloister guardian adapt`, or give --unprotected";
        return refuse(STATUS_CANNOT_START, &format_args!("{} is not an adapted program; {next}", program.display()));
    }

    let mut machine = Machine {
        guardian: None,
        swap: options.swap,
        ports: options.listen,
        verbose: options.console,
        more: options.qemu,
    };
    if !options.no_guardian {
        let key = Role::Guardian.private(options.key.as_deref())?;
        let signer = Role::Signer.public(options.signer.as_deref())?;
        if is_adapted && let Err(refusal) = adapter::check(&program, &key, &signer) {
            return refuse(STATUS_CANNOT_START, &refusal);
        }
        machine.guardian = Some(Provision { secret: key.to_bytes(), signer: signer.to_bytes(), seed: keys::random()? });
    }
    let job = Job { program, arguments: words.collect(), variables: variables(options.env), root: options.rootfs };
    Ok(machine.run(&guest()?, &job, &|report| say(report))?)
}

/// The user's choices, and the defaults that they leave.
fn variables(chosen: Vec<Variable>) -> Vec<OsString> {
    let mut variables: Vec<(OsString, OsString)> = vec![("PATH".into(), PATH.into()), ("HOME".into(), "/".into())];
    for Variable { name, value } in chosen {
        variables.retain(|(other, _)| *other != name);
        variables.extend(value.or_else(|| env::var_os(&name)).map(|value| (name, value)));
    }
    variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref())).collect()
}

fn guest() -> Result<Guest, Box<dyn Error>> {
    let spinner = ProgressBar::new_spinner();
    let guest = Guest::prepare(&Cache::open()?.watched(), &|step| spinner.set_message(step.to_owned()));
    spinner.finish_and_clear();
    Ok(guest?)
}
