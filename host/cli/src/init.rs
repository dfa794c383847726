//! `cloister init`.

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use cloister_init::{Recording, Report, Target, gramine};
use cloister_launcher::{Plan, Request, quoted};

use crate::run::Flags;
use crate::say;

/// The statuses of a program that SIGINT or SIGTERM ended, which is how a server's run ends.
const STOPPED: [u8; 2] = [128 + 2, 128 + 15];

const USAGE: &str = "\
cloister init -o FILE [OPTIONS] [--] PROGRAM [ARG...]
       cloister init -o FILE [OPTIONS] --image PATH[:TAG] [-- ARG...]
       cloister init -o FILE --from-gramine FILE";

const AFTER_HELP: &str = "\
The program runs as it would under `cloister run`, with the same options. Stop a server with Ctrl-C.
If the manifest exists, what it lacks is added, and nothing in it is changed.

Examples:
  cloister init -o app.toml --rw out --listen 8000 -- python3 app.py
  cloister init -o app.toml --from-gramine python.manifest";

/// Run a program once, and write a manifest of what it used
#[derive(Args)]
#[command(after_help = AFTER_HELP, override_usage = USAGE)]
pub struct Options {
    /// The manifest to write, or to add to
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Run nothing, and convert this manifest of Gramine's
    #[arg(long, value_name = "FILE", conflicts_with_all = FOR_A_RUN)]
    from_gramine: Option<PathBuf>,
    #[command(flatten)]
    image: crate::image::ImageFlags,
    #[command(flatten)]
    flags: Flags,
    /// A path, or a name on PATH, and then the program's arguments
    #[arg(value_name = "PROGRAM", required_unless_present_any = ["from_gramine", "image"], trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// What a conversion would ignore.
const FOR_A_RUN: [&str; 26] = [
    "command",
    "image",
    "attested_tls",
    "stop_signal",
    "ro",
    "rw",
    "net",
    "listen",
    "connect",
    "volume",
    "ro_volume",
    "layer",
    "seal",
    "key_file",
    "key_fd",
    "expect_root",
    "root_file",
    "variables",
    "rootfs",
    "tmpfs",
    "workdir",
    "user",
    "hostname",
    "memory",
    "threads",
    "domains_only",
];

/// Writes the manifest, and returns the status to exit with.
pub fn run(Options { output, from_gramine, image, flags, command }: Options) -> Result<u8, Box<dyn Error>> {
    let target = Target::open(&output)?;
    if let Some(source) = from_gramine {
        tell(&gramine::convert(&source, &target)?, &output, false);
        return Ok(0);
    }
    let existed = target.exists();
    let request = Request { record: true, ..flags.into_request(command) };
    let request = image.complete(request, Some(&output.with_extension("image")))?;
    let recording = Recording::new(target, &request)?;
    let ran = Plan::new(request).and_then(|plan| plan.run(&crate::run::IMAGES).map(|ending| (plan, ending)));
    let (plan, ending) = match ran {
        Ok(ran) => ran,
        Err(error) => {
            say(&error);
            return Ok(error.status());
        }
    };

    // Even if the run succeeded: the manifest will deny the same.
    plan.explain(&ending.journal).into_iter().for_each(say);
    let status = if STOPPED.contains(&ending.status) { 0 } else { ending.status };
    match recording.finish(&plan.footprint(&ending.journal)) {
        Ok(report) => tell(&report, &output, existed),
        Err(error @ cloister_init::Error::NothingRan) if status != 0 => {
            say(error);
            return Ok(status);
        }
        Err(error) => return Err(error.into()),
    }
    if status != 0 {
        say(format_args!("the program failed with status {status}, so the manifest may lack what a good run uses"));
    }
    Ok(status)
}

fn tell(report: &Report, output: &Path, existed: bool) {
    let name = quoted(output);
    report.added.iter().for_each(|value| say(format_args!("added {value}")));
    report.notes.iter().for_each(say);
    match (existed, report.added.is_empty()) {
        (false, _) => say(format_args!("wrote {name}; read it, then try `cloister run --manifest {name}`")),
        (true, true) => say(format_args!("nothing was added to {name}")),
        (true, false) => say(format_args!("updated {name}")),
    }
}
