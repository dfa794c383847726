//! `cloister verify`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cloister_domain_abi::NoteError;
use cloister_manifest::text::printable;
use cloister_verifier::Refusal;
use serde_json::{Value, json};

use crate::program::{Fault, Program};
use crate::say;

/// Check that a program or a library cannot get out of its domain
#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if FILE is refused, and 125 if it cannot be read.\n\n\
    Example:\n  cloister cc -O2 app.c -o app && cloister verify app")]
pub struct Options {
    /// A program or a shared library from `cloister cc`
    file: PathBuf,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

enum Verdict {
    Verified {
        code_bytes: usize,
    },
    /// An instruction breaks a rule, in the piece that has this address and this offset in the file.
    Refused {
        refusal: Refusal,
        address: u64,
        file_offset: u64,
    },
}

/// Prints the verdict, and returns the status to exit with.
pub fn run(options: &Options) -> Result<u8, String> {
    let name = options.file.display();
    let (code_bytes, refusal) = match judge(&options.file) {
        Ok(Verdict::Verified { code_bytes }) => (Some(code_bytes), None),
        Ok(Verdict::Refused { refusal, address, file_offset }) => (None, Some(of_code(&refusal, address, file_offset))),
        Err(fault) => (None, Some(of_file(fault).map_err(|error| format!("cannot read {name}: {error}"))?)),
    };
    let report = match (&refusal, code_bytes) {
        _ if options.json => {
            format!("{:#}\n", json!({ "verified": refusal.is_none(), "code_bytes": code_bytes, "refusal": refusal }))
        }
        (Some(refusal), _) => {
            say(format_args!("{name} is refused: {}", refusal["message"].as_str().unwrap_or_default()));
            String::new()
        }
        (None, bytes) => format!("{} is verified: {} bytes of code\n", printable(name), bytes.unwrap_or_default()),
    };
    io::stdout().write_all(report.as_bytes()).map_err(|error| format!("cannot write the verdict: {error}"))?;
    Ok(refusal.is_some().into())
}

fn judge(path: &Path) -> Result<Verdict, Fault> {
    let program = Program::open(path)?;
    program.note()?.ok_or(Fault::Ordinary)?;
    let mut code_bytes = 0;
    for piece in program.pieces()? {
        let piece = piece?;
        if let Err(refusal) = cloister_verifier::verify(&piece.bytes) {
            return Ok(Verdict::Refused { refusal, address: piece.address, file_offset: piece.file_offset });
        }
        code_bytes += piece.bytes.len();
    }
    Ok(Verdict::Verified { code_bytes })
}

fn of_code(refusal: &Refusal, piece: u64, file_offset: u64) -> Value {
    let (offset, rule) = (refusal.offset as u64, refusal.rule.name());
    let (address, bytes, instruction) = (piece + offset, hex::encode(refusal.bytes()), refusal.assembly(piece));
    let shown = instruction.as_ref().map_or(bytes.clone(), |instruction| format!("`{instruction}` ({bytes})"));
    json!({
        "rule": rule,
        "message": format!("at {address:#x}, {shown}: {} [{rule}]", refusal.rule),
        "address": address,
        "file_offset": file_offset + offset,
        "bytes": bytes,
        "instruction": instruction,
    })
}

fn of_file(fault: Fault) -> io::Result<Value> {
    let rule = match fault {
        Fault::Unreadable(error) => return Err(error),
        Fault::NotProgram => "not-a-program",
        Fault::Damaged(_) | Fault::Note(NoteError::Damaged) => "damaged",
        Fault::Note(NoteError::Version(_)) => "version",
        Fault::Ordinary => "ordinary",
        Fault::Layout(_) => "layout",
    };
    let message = fault.to_string();
    Ok(
        json!({ "rule": rule, "message": message, "address": null, "file_offset": null, "bytes": null, "instruction": null }),
    )
}
