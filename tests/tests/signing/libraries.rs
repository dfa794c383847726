//! Libraries that are trusted by their publisher's key.

use anyhow::Result;
use cloister_tests::run::Run;

use crate::workshop::{SIGN, Workshop};

const RUN: &str = "cloister run --manifest app.signed --signer key.pub -- '. data/foo/code'";
const LIBRARY: &str = "[[library]]
    name = 'foo'
    signed = 'data/foo.signed'
    signer = 'other.pub'
    lowest-version = 3
    folder = 'data/foo'";

/// One release of a library, which is built in one folder and installed in another.
#[derive(Clone, Copy)]
struct Release<'a> {
    /// The manifest's keys. `$PWD` is the workshop.
    keys: &'a str,
    version: u32,
    key: &'a str,
}

const FOO: Release =
    Release { keys: "name = 'foo'\nfiles.trusted = ['build:$PWD/data/foo']", version: 3, key: "other" };

fn with(keys: &str) -> Release<'_> {
    Release { keys, ..FOO }
}

impl Release<'_> {
    fn install(self, shop: &Workshop) -> Result<()> {
        let Self { keys, version, key } = self;
        let script = format!(
            "mkdir build; echo 'echo release {version}' >build/code; echo \"version = 1\n{keys}\" >foo.toml
             cloister sign foo.toml --key {key} --security-version {version} -o data/foo.signed
             rm -rf data/foo; mv build data/foo"
        );
        shop.ok(&script).map(drop)
    }
}

/// An application whose trusted folder holds the library's. The publisher's key is needed only to sign it.
fn application() -> Result<Workshop> {
    let shop = Workshop::new()?;
    FOO.install(&shop)?;
    shop.manifest("'data'", LIBRARY)?;
    shop.ok(&format!("{SIGN}; cp key.pub other.pub; {RUN}"))?.prints("release 3\n")?;
    Ok(shop)
}

pub fn a_fixed_library_runs_under_the_old_signature() -> Result<()> {
    let shop = application()?;
    shop.write("data/foo/code", "echo tampered!\n")?;
    shop.command(RUN)?.run()?.prints("")?.complains("data/foo/code")?;
    Release { version: 4, ..FOO }.install(&shop)?;
    shop.ok(RUN)?.prints("release 4\n").map(drop)
}

pub fn an_enclave_checks_a_library_itself() -> Result<()> {
    let shop = application()?;
    let run = format!("{} -- '. data/foo/code'", crate::enclave::RUN);
    shop.ok(&run)?.prints("release 3\n")?;
    Release { version: 4, ..FOO }.install(&shop)?;
    shop.ok(&run)?.prints("release 4\n").map(drop)
}

pub fn another_library_is_refused() -> Result<()> {
    let shop = application()?;
    for (release, words) in [
        (Release { version: 2, ..FOO }, "it has security version 2, and the lowest allowed is 3"),
        (Release { key: "key", ..FOO }, "it has another signer"),
        (with(&FOO.keys.replace("'foo'", "'bar'")), "it is the library \"bar\", not \"foo\""),
        (with(&format!("program = '/bin/sh'\n{}", FOO.keys)), "it is an application"),
        (with(&FOO.keys.replace("']", "', 'build/code:/etc/profile']")), "it lists \"/etc/profile\", which is outside"),
        (with(&FOO.keys.replace("data/foo", "data/foobar")), "it lists"),
    ] {
        release.install(&shop)?;
        shop.refuses(RUN, &format!("foo.signed: {words}"))?;
    }
    // A link outside its folder is not made.
    with(&format!("{}\nfiles.links.'/planted' = '$PWD/data/foo/code'", FOO.keys)).install(&shop)?;
    shop.ok("cloister run --manifest app.signed -- '. data/foo/code; test ! -L /planted'")?.prints("release 3\n")?;
    shop.refuses(&format!("rm data/foo.signed; {RUN}"), "foo.signed: No such file")
}

pub fn an_application_lists_nothing_in_a_librarys_folder() -> Result<()> {
    let shop = Workshop::new()?;
    FOO.install(&shop)?;
    shop.manifest("'data/foo/code'", LIBRARY)?;
    shop.refuses(SIGN, "data/foo/code\" is in the folder of the library \"foo\"")?;
    shop.manifest("'data'", &format!("{LIBRARY}\n{}", LIBRARY.replace("'data/foo'", "'data/foo/inner'")))?;
    shop.refuses(SIGN, "data/foo/inner\" is in the folder of the library \"foo\"")
}
