//! Signing in two steps, with OpenSSL in place of an HSM.

use anyhow::Result;

use crate::workshop::Workshop;

const ATTACH: &str = "cloister sign draft --signature signature -o attached";

pub fn an_outside_signer_gives_the_same_bytes() -> Result<()> {
    let shop = Workshop::new()?;
    for key in ["key", "other"] {
        shop.ok(&format!(
            "cloister sign app.toml --security-version 9 --key {key} --no-enclave -o direct
             cloister sign app.toml --security-version 9 --public-key {key}.pub --to-sign bytes -o draft
             openssl dgst -sha256 -sign {key} -out signature bytes
             mv data away; {ATTACH}; mv away data; cmp direct attached
             cloister inspect attached --signer {key}.pub | grep -x 'Security version: 9'"
        ))?;
    }
    shop.ok("cloister sign app.toml --key key -o direct
             cloister sign app.toml --public-key key.pub --to-sign bytes --enclave-to-sign more -o draft
             openssl dgst -sha256 -sign key -out signature bytes; openssl dgst -sha256 -sign key -out second more")?;
    shop.refuses(ATTACH, "add --enclave-signature")?;
    shop.refuses(&format!("{ATTACH} --enclave-signature signature"), "made over the --enclave-to-sign file")?;
    shop.ok(&format!("{ATTACH} --enclave-signature second; cmp direct attached")).map(drop)
}

pub fn a_wrong_signature_is_not_attached() -> Result<()> {
    let shop = Workshop::new()?;
    shop.ok("cloister sign app.toml --public-key key.pub --to-sign bytes -o draft")?;
    shop.refuses("cloister run --manifest draft -- true", "it is a draft with no signature yet")?;
    for (signer, words) in [
        ("openssl dgst -sha256 -sign other bytes", "does not match"),
        ("openssl dgst -sha256 -sign key draft", "does not match"),
        ("openssl dgst -sha512 -sign key bytes", "does not match"),
        ("openssl dgst -sha256 -sigopt rsa_padding_mode:pss -sign key bytes", "does not match"),
        ("openssl dgst -sha256 -sign key bytes | base64", "its length is wrong"),
    ] {
        shop.refuses(&format!("{signer} >signature; {ATTACH}"), words)?;
    }
    let onto_manifest = ATTACH.replace("attached", "app.toml");
    shop.refuses(&format!("openssl dgst -sha256 -sign key bytes >signature; {onto_manifest}"), "did not write it")?;
    shop.refuses(
        &format!("openssl dgst -sha256 -sign key bytes >signature; truncate -s -1 draft; {ATTACH}"),
        "cut off",
    )?;
    shop.refuses("cloister sign app.toml --public-key key.pub --to-sign draft -o draft", "something else")?;
    shop.refuses("cloister sign app.toml --public-key key.pub -o attached", "--to-sign")?;
    shop.refuses("cloister sign app.toml -o attached", "--key")?;
    shop.ok("test ! -e attached").map(drop)
}
