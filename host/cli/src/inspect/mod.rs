//! `cloister inspect`.

mod json;
mod text;

use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use cloister_domain_abi::Note;
use cloister_guardian_adapter::keys::Role;
use cloister_manifest::Manifest;
use cloister_signer::{Comparison, Difference, Item, Key, PublicKey, Signed, is_key, is_signed};

use crate::program::{Program, is_program};
use crate::progress::with_bar;
use crate::signer;

/// Check and show a signed file, a manifest, a key or a program
#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if --compare finds a difference, and 125 if FILE is refused.\n\n\
    Example:\n  cloister inspect app.signed --signer release.key.pub --compare")]
pub struct Options {
    /// The file
    file: PathBuf,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    expected: signer::Expected,
    /// List the trusted files that this host lacks, or has with other contents
    #[arg(long)]
    compare: bool,
}

/// What a file turned out to be.
enum Report<'a> {
    Signed { signed: &'a Signed, items: &'a [Item], differences: Option<&'a [(&'a Item, Difference)]> },
    Manifest(&'a Manifest),
    Key { public: &'a PublicKey, is_private: bool },
    Program { domain: Option<Note> },
}

/// Prints the report, and returns the status to exit with.
pub fn run(options: &Options) -> Result<u8, Box<dyn Error>> {
    let file = &options.file;
    if is_signed(file) || options.expected.signer.is_some() || options.compare {
        let signed = &Signed::open(file, options.expected.signer.as_ref())?;
        let items = &signed.items()?;
        let differences = options.compare.then(|| {
            let comparison = Comparison::of(items);
            with_bar(comparison.bytes(), |progress| comparison.finish(progress))
        });
        print(&Report::Signed { signed, items, differences: differences.as_deref() }, options)?;
        return Ok(differences.is_some_and(|differences| !differences.is_empty()).into());
    }
    if let Some(command) = other_user_of_key(file) {
        return Err(format!(
            "{} is a key for `cloister {command}`; only a signing key can be inspected",
            file.display()
        )
        .into());
    }
    if is_key(file) {
        match &Key::read(file)? {
            Key::Public(public) => print(&Report::Key { public, is_private: false }, options)?,
            Key::Private(key) => print(&Report::Key { public: key.public(), is_private: true }, options)?,
        }
    } else if is_program(file) {
        let note = Program::open(file).and_then(|program| program.note());
        let domain = note.map_err(|fault| format!("cannot inspect {}: {fault}", file.display()))?;
        print(&Report::Program { domain }, options)?;
    } else {
        print(&Report::Manifest(&Manifest::read(file)?), options)?;
    }
    Ok(0)
}

/// The command whose key this is, unless that is `sign`.
fn other_user_of_key(file: &Path) -> Option<&'static str> {
    if cloister_volumes::is_key(file) {
        return Some("volume");
    }
    let is_guardians = || Role::Guardian.private(Some(file)).is_ok() || Role::Guardian.public(Some(file)).is_ok();
    (is_key(file) && is_guardians()).then_some("guardian")
}

fn print(report: &Report<'_>, options: &Options) -> Result<(), String> {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = if options.json { json::write(report, &mut out) } else { text::write(report, &mut out) };
    match written.and_then(|()| out.flush()) {
        // `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| format!("cannot write the report: {error}")),
    }
}

/// One word for a difference.
fn label(difference: &Difference) -> &'static str {
    match difference {
        Difference::Missing => "missing",
        Difference::Changed => "changed",
        Difference::Unreadable(_) => "unreadable",
    }
}
