//! A signed file's enclave: its measurement, and what the enclave makes of it.

use anyhow::{Result, ensure};
use cloister_tests::run::Run;
use serde_json::Value;

use crate::workshop::{SIGN, Workshop};

/// Runs a line of the signed shell: on the model, unless `cargo xtask hardware-check` says otherwise.
pub const RUN: &str =
    "cloister run --platform ${CLOISTER_PLATFORM:-sgx-model} --model-secret secret --manifest app.signed";
/// A shell with `od`, and with `cat` and `printf` to read and write /dev/attestation.
const TOOLS: &str = "'data', '/usr/bin/od', '/usr/bin/cat'";
const ANY_PROGRAM: &str = "[code]\nprograms = ['/']";

fn measure(shop: &Workshop, file: &str) -> Result<Value> {
    Ok(serde_json::from_str(&shop.ok(&format!("cloister measure --json {file}"))?.stdout)?)
}

/// The bytes of a file in the enclave, in hexadecimal, after `before`.
fn hex_of(shop: &Workshop, before: &str, file: &str) -> Result<String> {
    let line = format!("{before} /usr/bin/od -An -v -tx1 /dev/attestation/{file}");
    Ok(shop.ok(&format!("{RUN} -- '{line}'"))?.stdout.split_whitespace().collect())
}

pub fn an_enclaves_measurement_follows_what_is_signed_and_nothing_else() -> Result<()> {
    let shop = Workshop::new()?;
    let first = shop.ok(&format!("{SIGN}; cloister measure app.signed --signer key.pub"))?.stdout;
    ensure!(first.len() == 65, "{first}");
    shop.ok("cloister measure app.toml")?.prints(&first)?;
    // A machine that has none of the files, and other habits.
    let elsewhere =
        "mv data away; cp app.signed ../copy; (cd /; umask 077; TZ=CET taskset 1 cloister measure $OLDPWD/../copy)";
    shop.ok(&format!("{elsewhere}; mv away data"))?.prints(&first)?;

    let mut seen = vec![first];
    for more in ["memory = ['/run']", "[network]\nall = true", "[enclave]\ndebug = true", "[enclave]\nsize = '64G'"] {
        shop.manifest("'data'", more)?;
        seen.push(shop.ok("cloister measure app.toml")?.stdout);
    }
    seen.push(shop.ok("echo changed >data/file; cloister measure app.toml")?.stdout);
    ensure!(seen.iter().collect::<std::collections::BTreeSet<_>>().len() == seen.len(), "{seen:?}");
    Ok(())
}

pub fn an_enclaves_report_holds_the_identity_that_measure_gives() -> Result<()> {
    let shop = Workshop::new()?;
    shop.manifest(TOOLS, &format!("{ANY_PROGRAM}\n[enclave]\nproduct-id = 258\nsize = '1T'"))?;
    shop.ok(&format!("{SIGN} --security-version 772"))?;
    let identity = measure(&shop, "app.signed")?;
    let modulus =
        "openssl rsa -in key -noout -modulus | cut -d= -f2 | perl -ne 'chomp; print scalar reverse pack \"H*\", $_'";
    ensure!(identity["mrsigner"] == shop.ok(&format!("{modulus} | sha256sum"))?.stdout[..64], "{identity}");

    let report = hex_of(&shop, "printf hi >/dev/attestation/user_report_data;", "report")?;
    let field = |start: usize, length: usize| &report[2 * start..2 * (start + length)];
    ensure!(report.len() == 2 * 432 && identity["mrenclave"] == field(64, 32), "{report}");
    ensure!(identity["mrsigner"] == field(128, 32) && field(256, 4) == "02010403", "{report}");
    // It is initialised and has 64 bits, and it is not a debug enclave.
    ensure!(field(48, 1) == "05" && field(320, 64) == format!("6869{}", "00".repeat(62)), "{report}");
    ensure!(hex_of(&shop, "", "my_target_info")?.starts_with(field(64, 32)));

    let for_target =
        |file: &str| hex_of(&shop, &format!("/usr/bin/cat {file} >/dev/attestation/target_info;"), "report");
    let [own, other] = [for_target("/dev/attestation/my_target_info")?, for_target("data/file")?];
    ensure!(own[..2 * 384] == other[..2 * 384] && own != other, "a report's MAC does not depend on its target");
    let with_reserved_bits = hex_of(&shop, "printf %0512d 0 >/dev/attestation/target_info;", "report")?;
    ensure!(with_reserved_bits[..2 * 384] == own[..2 * 384]);
    shop.ok("cloister run --platform direct --manifest app.signed -- 'test ! -e /dev/attestation'").map(drop)
}

pub fn each_key_of_an_enclave_is_only_for_its_holder() -> Result<()> {
    let shop = Workshop::new()?;
    let keys = |more: &str, before: &str| -> Result<[String; 2]> {
        shop.manifest(TOOLS, &format!("{ANY_PROGRAM}\n{more}"))?;
        shop.ok(&format!("{before} {SIGN}"))?;
        Ok([hex_of(&shop, "", "keys/_sgx_mrenclave")?, hex_of(&shop, "", "keys/_sgx_mrsigner")?])
    };
    let first = keys("", "")?;
    ensure!(first[0].len() == 32 && first[0] != first[1], "{first:?}");
    for (more, before, kept) in [
        ("", "", [true, true]),
        ("[network]\nall = true", "", [false, true]),
        ("[enclave]\nproduct-id = 1", "", [false, false]),
        ("[enclave]\ndebug = true", "", [false, false]),
        // Only the model can become another machine.
        ("", "rm -f secret;", [!shop.path().join("secret").exists(); 2]),
    ] {
        let now = keys(more, before)?;
        ensure!([0, 1].map(|index| now[index] == first[index]) == kept, "{more} {before}");
    }
    Ok(())
}

pub fn an_enclave_lets_the_host_choose_what_the_manifest_leaves_open() -> Result<()> {
    let shop = Workshop::new()?;
    let more = "read-only = ['.']\n[environment]\nset = { A = 'set', B = 'set' }\npass = ['B']
                [network]\nconnect = ['localhost:9', '127.0.0.2:10']\nlisten = ['11']\n[limits]\nthreads = 9
                [[volume]]\nfile = 'vol'\nfolder = '/v'";
    shop.manifest("'data'", more)?;
    shop.ok(&format!(
        "cloister key new --volume vol.key; cloister volume create vol --key-file vol.key >root; {SIGN}"
    ))?;
    let line = "read _ name </etc/hosts; echo $A $B $name $0 >/v/file; read all </v/file; echo $all; test ! -s vol.key";
    let flags = "--key-file vol.key --expect-root $(cut -d' ' -f2 root)";
    shop.ok(&format!("B=passed {RUN} {flags} -- '{line}' more"))?.prints("set passed localhost more\n").map(drop)
}

pub fn a_private_enclave_hides_denials_and_takes_only_an_operators_signals() -> Result<()> {
    let shop = Workshop::new()?;
    for (debug, heard) in [(true, "FPE\nTERM\n"), (false, "TERM\n")] {
        shop.manifest("'data'", &format!("[enclave]\ndebug = {debug}"))?;
        let failed = shop.command(&format!("{SIGN}; {RUN} -- '/usr/bin/env 2>/dev/null'"))?.run()?;
        ensure!(failed.stderr.contains("/usr/bin/env") == debug, "{}", failed.stderr);
        // Of two signals that wait, the launcher passes on the lower first.
        let line = "trap \"echo FPE\" FPE; trap \"echo TERM; exit\" TERM; echo ready; while :; do :; done";
        let script = format!("exec 3< <(exec {RUN} -- '{line}'); read -r <&3; kill -FPE $!; kill -TERM $!; cat <&3");
        shop.ok(&script)?.prints(heard)?;
    }
    Ok(())
}

pub fn a_file_with_no_enclave_says_why_and_runs_only_directly() -> Result<()> {
    let shop = Workshop::new()?;
    for (flags, words) in [
        ("--key key --no-enclave", "wrote"),
        ("--key other", "SGX takes only a key with the exponent 3"),
        ("--key key --security-version 65536", "no `security-version` above 65535"),
    ] {
        shop.ok(&format!("cloister sign app.toml -o app.signed {flags}"))?.complains(words)?;
        ensure!(shop.inspect("app.signed")?["format"] == 1);
        shop.ok("cloister run --platform direct --manifest app.signed -- 'echo ran'")?.prints("ran\n")?;
        shop.refuses(&format!("{RUN} -- 'echo ran'"), "app.signed: it has no enclave")?;
        shop.refuses("cloister measure app.signed", "app.signed: it has no enclave")?;
    }
    shop.manifest("'data'", "[enclave]\nproduct-id = 1")?;
    shop.refuses("cloister sign app.toml -o app.signed --key other", "cannot give app.toml an enclave")?;
    shop.manifest("'data'", "[enclave]\nsize = '3G'")?;
    shop.refuses(SIGN, "app.toml:8:8: an enclave's size is a power of two")
}

pub fn a_later_enclave_opens_what_is_sealed_to_the_signer() -> Result<()> {
    let shop = Workshop::new()?;
    let release = |version: u32, seal: &str| {
        shop.write("data/file", &format!("release {version}"))?;
        shop.manifest("'data'", &format!("[[volume]]\nfile = '{seal}.vol'\nfolder = '/v'\nseal = '{seal}'"))?;
        shop.ok(&format!("{SIGN} --security-version {version}"))
    };
    let (write, read) = (format!("{RUN} -- 'echo kept >/v/file'"), format!("{RUN} -- 'read it </v/file; echo $it'"));
    release(2, "signer")?;
    shop.ok(&write)?;
    release(3, "signer")?;
    shop.ok(&read)?.prints("kept\n")?;
    release(1, "signer")?;
    shop.refuses(&read, "its key was sealed at a higher security version")?;

    release(2, "enclave")?;
    shop.ok(&format!("{write}; {read}"))?.prints("kept\n")?;
    shop.refuses(&format!("cloister key new --volume own 2>&-; {RUN} --key-file own -- true"), "only a debug enclave")?;
    shop.refuses(&format!("{RUN} --seal signer -- true"), "--seal")?;
    release(3, "enclave")?;
    shop.refuses(&read, "its key was sealed to another enclave")
}
