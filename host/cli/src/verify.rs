//! `cloister verify`.

use std::io;
use std::path::{Path, PathBuf};

use cloister_domain_abi::NoteError;
use cloister_manifest::text::printable;
use cloister_verifier::Refusal;
use serde_json::{Value, json};

use crate::program::{Fault, Piece, Program};
use crate::{print, say};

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

/// How many bytes of code were verified, or the refusal as JSON has it.
type Verdict = Result<usize, Value>;

/// Prints the verdict, and returns the status to exit with.
pub fn run(options: &Options) -> Result<u8, String> {
    let name = options.file.display();
    let verdict = judge(&options.file).or_else(|fault| of_file(fault).map(Err));
    let verdict = verdict.map_err(|error| format!("cannot read {name}: {error}"))?;
    match &verdict {
        _ if options.json => {
            let (code_bytes, refusal) = (verdict.as_ref().ok(), verdict.as_ref().err());
            let report = json!({ "verified": verdict.is_ok(), "code_bytes": code_bytes, "refusal": refusal });
            print(format_args!("{report:#}\n"))?;
        }
        Ok(code_bytes) => print(format_args!("{} is verified: {code_bytes} bytes of code\n", printable(name)))?,
        Err(refusal) => {
            say(format_args!("{name} is refused: {}", refusal["message"].as_str().unwrap_or_default()));
        }
    }
    Ok(verdict.is_err().into())
}

fn judge(path: &Path) -> Result<Verdict, Fault> {
    let program = Program::open(path)?;
    program.note()?.ok_or(Fault::Ordinary)?;
    let mut code_bytes = 0;
    for piece in program.pieces()? {
        let piece = piece?;
        if let Err(refusal) = cloister_verifier::verify(&piece.bytes) {
            return Ok(Err(of_code(&refusal, &piece)));
        }
        code_bytes += piece.bytes.len();
    }
    Ok(Ok(code_bytes))
}

fn of_code(refusal: &Refusal, piece: &Piece) -> Value {
    let (offset, rule) = (refusal.offset as u64, refusal.rule.name());
    let (address, bytes, instruction) =
        (piece.address + offset, hex::encode(refusal.bytes()), refusal.assembly(piece.address));
    let shown = instruction.as_ref().map_or(bytes.clone(), |instruction| format!("`{instruction}` ({bytes})"));
    json!({
        "rule": rule,
        "message": format!("at {address:#x}, {shown}: {} [{rule}]", refusal.rule),
        "address": address,
        "file_offset": piece.file_offset + offset,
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
    Ok(json!({
        "rule": rule,
        "message": fault.to_string(),
        "address": null,
        "file_offset": null,
        "bytes": null,
        "instruction": null,
    }))
}
