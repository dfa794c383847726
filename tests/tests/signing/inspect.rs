//! `cloister inspect`.

use anyhow::{Result, ensure};
use cloister_tests::configuration::User;
use cloister_tests::run::Run;
use serde_json::{Value, json};

use crate::workshop::{SIGN, Workshop};

/// The hash of standard input, as docs/signing.md defines it.
const TREE_HASH: &str = "
import hashlib, sys
data = sys.stdin.buffer.read()
hash = lambda domain, part: hashlib.sha256(bytes([domain]) + part).digest()
level = lambda domain, whole: b''.join(hash(domain, whole[at:at + 4096]) for at in range(0, len(whole) or 1, 4096))
hashes = level(0, data)
while len(hashes) > 32: hashes = level(1, hashes)
print(hash(2, len(data).to_bytes(8, 'little') + hashes).hex(), end='')
";

pub fn the_json_has_its_fields_and_the_documented_hashes() -> Result<()> {
    let shop = Workshop::new()?;
    shop.write("hash.py", TREE_HASH)?;
    shop.ok(&format!(
        "sed -i '1a security-version = 5' app.toml; touch data/empty; seq 300000 >data/large; ln -s file data/link
         chmod 4750 data/*; chmod 700 data; touch -d @1700000000.25 data/*; {SIGN}"
    ))?;
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    for (name, found) in shop.signed_files()? {
        let path = shop.path().join(&name);
        let mut expected = match &*name {
            "data" => json!({ "kind": "folder", "mode": "0700" }),
            "data/link" => json!({ "kind": "link", "mode": "0777", "target": "file" }),
            _ => {
                let hash = shop.ok(&format!("/usr/bin/python3 hash.py <{name}"))?.stdout;
                json!({ "kind": "file", "mode": "4750", "size": path.metadata()?.len(), "tree_hash": hash, "host": path })
            }
        };
        let (seconds, nanoseconds) = if name == "data/link" { (946_684_800, 0) } else { (1_700_000_000, 250_000_000) };
        expected["modified"] = json!({ "seconds": seconds, "nanoseconds": nanoseconds });
        (expected["path"], expected["uid"], expected["gid"]) = (json!(path), uid.into(), gid.into());
        ensure!(found == expected, "expected {expected}, got {found}");
    }
    ensure!(shop.signed_names()? == "data data/empty data/file data/large data/link");

    let signer = &shop.inspect("key.pub")?["fingerprint"];
    let signed = shop.inspect(&format!("app.signed --signer {signer}"))?;
    ensure!(signed["signer"] == *signer && signed["format"] == 2 && signed["differences"].is_null(), "{signed}");
    for (report, kind) in [(signed, "signed"), (shop.inspect("app.toml")?, "manifest")] {
        ensure!(report["kind"] == kind && report["security_version"] == 5, "{report}");
        ensure!(report["manifest"]["program"] == "/bin/sh", "{report}");
    }
    Ok(())
}

pub fn the_text_cannot_steer_a_terminal() -> Result<()> {
    let shop = Workshop::new()?;
    shop.manifest("'data'", "[environment]\nset.A = \"\\u009b2J\"")?;
    shop.ok(&format!(r"touch $'data/é\n\e[2J\xff'; touch -d 2021-03-04T05:06:07Z data/file; {SIGN}"))?;
    let text = shop.ok("cloister inspect app.signed")?.stdout;
    let file = format!(" 7 2021-03-04T05:06:07Z {}/data/file\n", shop.path().display());
    for words in ["Signer: sha256:", "program = \"/bin/sh\"", &file, r"data/é\n\u{1b}[2J\xff"] {
        ensure!(text.contains(words), "{words} is not in {text}");
    }
    ensure!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "{text:?}");
    shop.manifest("'data'", "[[library]]\nname = 'a'\nsigned = \"/\\u001b[2J\\n\"\nsigner = 'key.pub'\nfolder = '/a'")?;
    shop.refuses(&format!("{SIGN}; cloister run --manifest app.signed"), r"cannot trust /\u{1b}[2J\n: No such")?;
    shop.ok("cloister inspect key")?.stdout.lines().try_for_each(|line| {
        ensure!(line.starts_with("A private signing key") || line.starts_with("Fingerprint"), "{line}");
        Ok(())
    })
}

pub fn comparing_finds_other_contents_and_nothing_else() -> Result<()> {
    let shop = Workshop::of(User::unprivileged())?;
    shop.ok(&format!("for name in a b c d e f; do seq 400000 >data/$name; done; {SIGN}"))?;
    shop.ok("touch data/a data/new; chmod 600 data/b; mv data moved; ln -s moved data")?;
    ensure!(shop.inspect("app.signed --compare")?["differences"] == json!([]));

    shop.ok("cd data; chmod 0 a; sed -i 399999s/9/8/ b; echo >>c; rm d; ln -sf f e")?;
    let outcome = shop.command("cloister inspect app.signed --compare --json")?.run()?.exits(1)?;
    let found = &serde_json::from_str::<Value>(&outcome.stdout)?["differences"];
    let expected = [("a", "unreadable"), ("b", "changed"), ("c", "changed"), ("d", "missing"), ("e", "missing")];
    let expected = expected.map(|(name, problem)| {
        let path = shop.path().join("data").join(name);
        json!({ "path": path, "host": path, "problem": problem })
    });
    ensure!(*found == json!(expected), "{found}");
    let text = shop.command("cloister inspect app.signed --compare")?.run()?.exits(1)?.stdout;
    ensure!(text.contains("data/a: Permission denied"), "{text}");
    Ok(())
}
