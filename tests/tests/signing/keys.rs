//! Making keys, and reading them.

use anyhow::{Result, ensure};
use cloister_tests::configuration::User;
use serde_json::json;

use crate::workshop::{SIGN, Workshop};

pub fn a_new_key_is_private_and_openssl_reads_it() -> Result<()> {
    let shop = Workshop::empty(User::unprivileged())?;
    let made = shop.ok("umask 0; cloister key new --signing 'my clé.pem'; stat -c '%a %n' *; ls -A | wc -l")?;
    let made = made.prints("600 my clé.pem\n666 my clé.pem.pub\n2\n")?;
    shop.ok("openssl pkey -in *.pem -check -noout; openssl pkey -in *.pem -pubout | cmp - *.pub")?;
    let digest = shop.ok("openssl pkey -pubin -in *.pub -outform der | sha256sum")?.stdout;
    let fingerprint = format!("sha256:{}", &digest[..64]);
    made.complains(&fingerprint)?;
    for (file, kind) in [("*.pem", "private_key"), ("*.pub", "public_key")] {
        let report = shop.inspect(file)?;
        ensure!(report == json!({ "kind": kind, "fingerprint": fingerprint, "bits": 3072, "exponent": 3 }), "{report}");
    }
    Ok(())
}

pub fn a_key_replaces_nothing_and_leaves_no_half_pair() -> Result<()> {
    let shop = Workshop::empty(User::Current)?;
    shop.ok("echo mine >a; echo mine >b.pub; ln -s nowhere c; mkdir d")?;
    for (name, taken) in [("a", "a"), ("b", "b.pub"), ("c", "c"), ("d", "d")] {
        shop.refuses(&format!("cloister key new --signing {name}"), &format!("{taken}: it already exists"))?;
    }
    shop.refuses("cloister key new --signing missing/key", "cannot write missing/key: No such file")?;
    // The private key's name fits, and the public key's does not.
    shop.refuses(&format!("cloister key new --signing {}", "k".repeat(253)), "File name too long")?;
    shop.refuses("cloister key new", "--signing")?;
    shop.ok("cat a b.pub; ls -A")?.prints("mine\nmine\na\nb.pub\nc\nd\n").map(drop)
}

pub fn keys_work_as_people_save_them() -> Result<()> {
    let shop = Workshop::new()?;
    shop.ok(SIGN)?;
    for name in ["key", "key.pub"] {
        shop.write(&format!("{name}.txt"), &format!("\u{feff}{}\r\n", shop.read(name)?.replace('\n', "\r\n")))?;
    }
    shop.ok("openssl pkey -in key -traditional -out old; openssl pkey -in key -aes128 -passout pass:word -out locked")?;
    for key in ["key.txt", "old", "<(openssl pkey -in locked -passin pass:word)"] {
        shop.ok(&format!("cloister sign app.toml --key {key} -o again; cmp again app.signed"))?;
    }
    shop.ok("cloister inspect app.signed --signer key.pub.txt").map(drop)
}

pub fn an_unusable_key_is_refused_with_the_cause() -> Result<()> {
    let shop = Workshop::new()?;
    shop.ok("openssl genrsa -out short 1024; openssl genpkey -algorithm ed25519 -out curve; head -c 900 key >cut
             openssl pkey -in key -aes128 -passout pass:word -out locked")?;
    for (key, words) in [
        ("key.pub", "it is a public key"),
        ("short", "it has 1024 bits"),
        ("locked", "it has a pass phrase"),
        ("curve", "it is not an RSA key"),
        ("cut", "it is not an RSA key"),
        ("app.toml", "it is not an RSA key"),
        ("/dev/zero", "it is not an RSA key"),
        ("missing", "No such file"),
    ] {
        shop.refuses(&format!("cloister sign app.toml --key {key} -o app.signed"), &format!("{key}: {words}"))?;
    }
    shop.ok("test ! -e app.signed").map(drop)
}
