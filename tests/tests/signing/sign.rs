//! Which files are signed, and where the result goes.

use anyhow::{Result, ensure};
use cloister_tests::configuration::User;
use cloister_tests::terminal;

use crate::workshop::{SIGN, Workshop};

pub fn the_same_files_give_the_same_bytes() -> Result<()> {
    let shop = Workshop::new()?;
    let fill = |order: &str| {
        shop.ok(&format!(
            "rm -r data; mkdir data data/empty; for n in $(seq 60 | {order}); do seq $((n * n * 9)) >data/$n; done
             seq 400000 >data/large; ln -s 1 data/link; touch -d 2020-02-02 data/[0-9]* data/large"
        ))
    };
    fill("cat")?;
    shop.ok(&format!("ln data/1 data/twin; {SIGN}"))?;
    fill("tac")?;
    shop.ok("cp -p data/1 data/twin; here=$PWD; cd /
             RAYON_NUM_THREADS=1 TZ=Asia/Tokyo cloister sign $here/app.toml --key $here/key -o $here/again
             cmp $here/again $here/app.signed")?;
    for change in ["touch data/2", "chmod 600 data/3", "ln -sf 2 data/link", "rmdir data/empty"] {
        shop.ok(&format!("cp app.signed before; {change}; {SIGN}; ! cmp -s before app.signed"))?;
    }
    Ok(())
}

pub fn every_kind_of_file_is_signed_or_named() -> Result<()> {
    let shop = Workshop::new()?;
    shop.ok(
        r"cd data; touch $'caf\xe9' empty; ln file hard; ln -s . loop; ln -s /etc out; ln -s no lost; mkfifo pipe",
    )?;
    shop.ok(SIGN)?.prints("")?.complains("data/pipe\": it is a device, a socket or a FIFO")?;
    let names = shop.signed_names()?;
    ensure!(names == "data data/caf\u{fffd} data/empty data/file data/hard data/loop data/lost data/out", "{names}");
    let odd = &shop.signed_files()?[1].1;
    ensure!(odd["path_hex"].as_str().is_some_and(|hex| hex.ends_with("2f636166e9")), "{odd}");

    shop.write("bare.toml", "version = 1\nprogram = '/bin/sh'\nfiles.read-only = ['/bin/sh']")?;
    shop.ok("cloister sign bare.toml --key key -o bare.signed")?.complains("the program \"/bin/sh\" is not signed")?;
    ensure!(!shop.ok(SIGN)?.stderr.contains("is not signed"));
    Ok(())
}

pub fn the_output_the_key_and_other_grants_are_left_out() -> Result<()> {
    let shop = Workshop::new()?;
    shop.ok("rm other*; mkdir data/{log,cache,spool,settings}; touch data/{log,cache,spool,settings}/{a,b}")?;
    let others = "writable = ['data/log', 'data/spool:/spool']\nmemory = ['data/cache']\nread-only = ['data/settings']";
    shop.manifest("'.', 'data/log/a'", others)?;
    shop.ok(SIGN)?.complains("key\": it is the private key")?;
    let names = shop.signed_names()?;
    ensure!(names == "app.toml data data/file data/log/a key.pub", "{names}");
    shop.ok(&format!("first=$(md5sum app.signed); touch data/{{log,spool}}/new; {SIGN}; md5sum -c <<<$first"))?;
    let script = "echo * data/*; echo new >data/log/new; test ! -e key";
    shop.ok(&format!("cloister run --manifest app.signed --signer key.pub -- '{script}'; cat data/log/new"))?
        .prints("app.toml data key.pub data/cache data/file data/log data/settings\nnew\n")?;

    shop.manifest("'data'", "writable = ['.:/app']")?;
    shop.ok(SIGN)?.complains("`files.writable` lets the program read the private key at \"/app/key\"")?;
    shop.manifest("'data'", "read-only = ['key']")?;
    shop.refuses(SIGN, "key\": it is the private key")?;
    shop.manifest("'key'", "")?;
    shop.refuses(SIGN, "key\": it is the private key")
}

pub fn a_failure_names_the_file_and_keeps_the_old_output() -> Result<()> {
    let shop = Workshop::of(User::unprivileged())?;
    shop.ok(&format!("mkdir data/folder; touch data/empty; {SIGN}; cp app.signed before; ls -A >names; ls -A >names"))?;
    for name in ["data/file", "data/empty", "data/folder"] {
        shop.refuses(&format!("chmod 0 {name}; {SIGN}"), &format!("{name}\": Permission denied"))?;
        shop.ok(&format!("chmod 755 {name}"))?;
    }
    // These limits stop the heap, and then the output, part of the way.
    for blocks in ["1", "$(($(stat -c %s before) / 1024 - 1))"] {
        shop.refuses(&format!("trap '' XFSZ; ulimit -f {blocks}; {SIGN}"), "cannot write app.signed: File too large")?;
    }
    shop.refuses(&format!("rm -r data; {SIGN}"), "data\": No such file")?;
    shop.ok("mkdir data; cmp before app.signed; ls -A | cmp - names").map(drop)
}

pub fn the_output_replaces_no_input_key_or_special_file() -> Result<()> {
    let shop = Workshop::new()?;
    shop.ok(&format!("{SIGN}; for name in trusted shown changed foo; do cp app.signed $name; done"))?;
    let library = "[[library]]\nname = 'foo'\nsigned = 'foo'\nsigner = 'key.pub'\nfolder = '/foo'";
    shop.manifest("'data', 'trusted'", &format!("read-only = ['shown']\nwritable = ['changed']\n{library}"))?;
    shop.ok("mkfifo pipe; ln -s app.toml link; md5sum app.toml key* other data/file trusted shown changed foo >sums")?;
    for (output, words) in [
        ("app.toml", "uses it for something else"),
        ("link", "uses it for something else"),
        ("key", "it holds a key"),
        ("other", "it holds a key"),
        ("data/file", "did not write it"),
        ("trusted", "it is the output; check `files.trusted`"),
        ("shown", "it is the output; check `files.read-only`"),
        ("changed", "it is the output; check `files.writable`"),
        ("foo", "it is the output; check `library.signed`"),
        ("pipe", "not a regular file"),
        ("data", "not a regular file"),
        ("missing/", "No such file"),
    ] {
        shop.refuses(&format!("cloister sign app.toml --key key -o {output}"), words)?;
    }
    shop.refuses(&format!("{SIGN}; cloister sign app.signed --key key -o again"), "give its manifest")?;
    shop.ok("cloister sign app.toml --key key -o $(mktemp -p .)")?;
    shop.ok("md5sum -c sums; test -p pipe").map(drop)
}

pub fn a_file_larger_than_memory_is_signed() -> Result<()> {
    let shop = Workshop::new()?;
    // Its tree alone takes 64 MiB.
    shop.ok("truncate -s 8G data/model; echo end >>data/model")?;
    shop.ok(&format!("ulimit -d 48000; RAYON_NUM_THREADS=2 {SIGN}"))?.complains("8.00 GiB")?;
    let script = "test -s data/model && read line <data/file && echo $line";
    shop.ok(&format!("cloister run --manifest app.signed -- '{script}'"))?.prints("signed\n")?;
    let model = &shop.signed_files()?[2].1;
    ensure!(model["size"] == (8u64 << 30) + 4, "{model}");
    Ok(())
}

pub fn a_terminal_shows_progress() -> Result<()> {
    let shop = Workshop::new()?;
    let screen = terminal::start(&shop.command(SIGN)?)?.finish()?.success()?.stdout;
    ensure!(screen.contains("hashing") && screen.contains("wrote app.signed"), "{screen}");
    let log = shop.ok(SIGN)?.stderr;
    ensure!(log.lines().count() == 1 && !log.contains("hashing"), "{log}");
    Ok(())
}
