//! Signed files that must not run.

use anyhow::Result;

use crate::workshop::{SIGN, Workshop};

const SIGN_BAD: &str = "cloister sign app.toml --key key -o bad";

pub fn each_refusal_has_its_cause() -> Result<()> {
    let shop = Workshop::new()?;
    shop.ok(&format!("{SIGN}; cloister run --manifest app.signed --signer key.pub -- 'echo ran'"))?.prints("ran\n")?;
    let put =
        |text: &str, offset: &str| format!("printf '{text}' | dd of=bad bs=1 seek={offset} conv=notrunc status=none");
    let last_bytes = put("edit", "$(($(stat -c %s bad) - 4))");
    for (change, signer, words) in [
        ("true", "other.pub", "bad: it has another signer"),
        ("cloister sign app.toml --key other -o bad", "key.pub", "bad: it has another signer"),
        ("sed -i s/bin.sh/bin.sj/ bad", "key.pub", "bad: its signature does not match"),
        (&last_bytes, "key.pub", "bad: its enclave was changed"),
        (&format!("{SIGN_BAD} --no-enclave; {last_bytes}"), "key.pub", "bad: its hashes and listings were changed"),
        (&put("\\3", "16"), "key.pub", "bad: its format has version 3"),
        ("truncate -s -1 bad", "key.pub", "bad: it is cut off"),
        ("truncate -s 100 bad", "key.pub", "bad: it is cut off after 100 bytes"),
        ("echo more >>bad", "key.pub", "bad: it has 5 bytes more"),
        ("truncate -s 0 bad", "key.pub", "bad: it is not a signed file"),
        ("cp app.toml bad", "key.pub", "bad: it is not a signed file"),
        ("rm bad; mkfifo bad", "key.pub", "bad: it is not a regular file"),
        ("rm bad", "key.pub", "bad: No such file"),
        ("true", "key", "key: it is a private key"),
    ] {
        shop.ok(&format!("rm -f bad; cp app.signed bad; {change}"))?;
        shop.refuses(&format!("cloister run --manifest bad --signer {signer} -- 'echo ran'"), words)?;
        shop.refuses(&format!("cloister inspect bad --signer {signer}"), words)?;
    }
    Ok(())
}
