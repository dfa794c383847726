//! The report as text.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use cloister_domain_abi::{DYNAMIC_LOADER, VERSION};
use cloister_manifest::Manifest;
use cloister_manifest::text::{printable, printable_path};
use cloister_signed::{Kind, Node};
use cloister_signer::{Difference, Item};
use jiff::Timestamp;

use super::{Report, label};

pub fn write(report: &Report<'_>, out: &mut impl Write) -> io::Result<()> {
    match *report {
        Report::Signed { signed, items, differences } => {
            writeln!(out, "A signed {}, format {}. The signature is good.", subject(&signed.manifest), signed.format)?;
            writeln!(out, "Signer: {}", signed.signer)?;
            if signed.enclave.is_some() {
                writeln!(out, "It has an enclave, which `cloister measure` checks and describes.")?;
            }
            write_manifest(&signed.manifest, out)?;
            match differences {
                None => write_items(items, out),
                Some([]) => writeln!(out, "\nThis host has every trusted file as it was signed."),
                Some(differences) => write_differences(differences, out),
            }
        }
        Report::Manifest(manifest) => {
            writeln!(out, "An unsigned {}.", subject(manifest))?;
            write_manifest(manifest, out)
        }
        Report::Key { public, is_private } => {
            let (half, bits, exponent) =
                (if is_private { "private" } else { "public" }, public.bits(), public.exponent());
            writeln!(out, "A {half} signing key: RSA, {bits} bits, exponent {exponent}.")?;
            writeln!(out, "Fingerprint: {}", public.fingerprint())
        }
        Report::Program { domain: None } => writeln!(out, "An ordinary binary. `cloister cc` builds domain binaries."),
        Report::Program { domain: Some(note) } => {
            writeln!(out, "A domain binary, version {VERSION}. `cloister verify` checks its code.")?;
            if note.needs_loader {
                writeln!(out, "It needs {DYNAMIC_LOADER}, from the toolchain's cache.")
            } else {
                Ok(())
            }
        }
    }
}

fn subject(manifest: &Manifest) -> &'static str {
    if manifest.program.is_some() { "application" } else { "library" }
}

fn write_manifest(manifest: &Manifest, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "Security version: {}\n\nManifest:", manifest.security_version)?;
    let text = manifest.to_toml().map_err(io::Error::other)?;
    let mut lines = text.lines().filter(|line| !line.is_empty());
    lines.try_for_each(|line| writeln!(out, "  {}", printable(line)))
}

fn write_items(items: &[Item], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\nFiles:")?;
    for Item { guest, node: Node { mode, uid, gid, modified, kind, .. }, .. } in items {
        let (size, ending) = match kind {
            Kind::File(contents) => (contents.size.to_string(), String::new()),
            Kind::Folder(_) => ("folder".into(), String::new()),
            Kind::Link(target) => ("link".into(), format!(" -> {}", printable_path(OsStr::from_bytes(target)))),
        };
        let time = Timestamp::from_second(modified.seconds)
            .map_or_else(|_| format!("@{}", modified.seconds), |time| time.to_string());
        let owner = format!("{uid}:{gid}");
        writeln!(out, "  {mode:04o} {owner:<11} {size:>11} {time} {}{ending}", printable_path(guest))?;
    }
    Ok(())
}

fn write_differences(differences: &[(&Item, Difference)], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\nTrusted files that differ on this host:")?;
    for (item, difference) in differences {
        let reason = if let Difference::Unreadable(error) = difference { format!(": {error}") } else { String::new() };
        writeln!(out, "  {:<10} {}{reason}", label(difference), printable_path(&item.host))?;
    }
    Ok(())
}
