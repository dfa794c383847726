//! The report as JSON. Its fields are a promise, and docs/signing.md lists them.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use cloister_domain_abi::VERSION;
use cloister_signed::{Kind, Node};
use cloister_signer::{Difference, Item};
use serde_json::{Value, json, to_value};

use super::{Report, label};

pub fn write(report: &Report<'_>, out: &mut impl Write) -> io::Result<()> {
    let value = match *report {
        Report::Signed { signed, items, differences } => {
            let mut value = json!({
                "kind": "signed",
                "format": signed.format,
            "has_enclave": signed.enclave.is_some(),
                "signer": signed.signer.to_string(),
                "security_version": signed.manifest.security_version,
                "manifest": to_value(&signed.manifest)?,
            });
            value["files"] = items.iter().map(item).collect();
            value["differences"] = differences.map(|all| all.iter().map(difference).collect::<Value>()).into();
            value
        }
        Report::Manifest(manifest) => {
            json!({ "kind": "manifest", "security_version": manifest.security_version, "manifest": to_value(manifest)? })
        }
        Report::Key { public, is_private } => json!({
            "kind": if is_private { "private_key" } else { "public_key" },
            "fingerprint": public.fingerprint().to_string(),
            "bits": public.bits(),
            "exponent": public.exponent(),
        }),
        Report::Program { domain } => json!({
            "kind": "program",
            "domain": domain.map(|note| json!({ "version": VERSION, "needs_loader": note.needs_loader })),
        }),
    };
    writeln!(out, "{value:#}")
}

fn item(item: &Item) -> Value {
    let Node { mode, uid, gid, modified, ref kind, .. } = item.node;
    let mut value = json!({
        "mode": format!("{mode:04o}"),
        "uid": uid,
        "gid": gid,
        "modified": { "seconds": modified.seconds, "nanoseconds": modified.nanoseconds },
    });
    put_name(&mut value, "path", item.guest.as_os_str().as_bytes());
    match kind {
        Kind::File(contents) => {
            value["kind"] = "file".into();
            value["size"] = contents.size.into();
            value["tree_hash"] = hex::encode(contents.hash).into();
            put_name(&mut value, "host", item.host.as_os_str().as_bytes());
        }
        Kind::Folder(_) => value["kind"] = "folder".into(),
        Kind::Link(target) => {
            value["kind"] = "link".into();
            put_name(&mut value, "target", target);
        }
    }
    value
}

fn difference((item, difference): &(&Item, Difference)) -> Value {
    let mut value = json!({ "problem": label(difference) });
    put_name(&mut value, "path", item.guest.as_os_str().as_bytes());
    put_name(&mut value, "host", item.host.as_os_str().as_bytes());
    value
}

/// JSON holds only Unicode, so a name that is not UTF-8 gets a second field with its exact bytes.
fn put_name(object: &mut Value, field: &str, name: &[u8]) {
    object[field] = String::from_utf8_lossy(name).into();
    if str::from_utf8(name).is_err() {
        object[format!("{field}_hex")] = hex::encode(name).into();
    }
}
