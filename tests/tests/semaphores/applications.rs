//! Applications under `cloister run`, which the enclave knows by attestation.

use std::fs;

use anyhow::{Context, Result, ensure};
use cloister_tests::compile::Linking;
use cloister_tests::host::eventually;
use cloister_tests::run::{Run, Running};
use cloister_tests::suite::Trial;
use rustix::process::Signal;

use crate::service::{Site, tell};

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests! { once: [applications_share_a_name_by_who_they_are] }
}

fn applications_share_a_name_by_who_they_are() -> Result<()> {
    let site = Site::new()?;
    let (service, program) = (site.serve("--listen 127.0.0.1:0")?, site.build("application", Linking::Pie)?);
    let status = site.status()?;
    let [address, enclave] = ["listen", "measurement"].map(|name| status[name].as_str().unwrap_or_default());
    let manifest = |name: &str, enclave: &str| {
        let text = format!(
            "version = 1\nprogram = './application'\nname = '{name}'\narguments = ['{name}']
             [environment.set]
             LD_PRELOAD = './libcloister-sem.so'\nCLOISTER_SEM_ADDRESS = '{address}'\nCLOISTER_SEM_ENCLAVE = '{enclave}'
             [files]
             trusted = ['application', 'libcloister-sem.so', '/lib64/ld-linux-x86-64.so.2', '/lib/x86_64-linux-gnu/libc.so.6']
             [network]\nconnect = ['{address}']"
        );
        fs::write(site.0.work().join(name).with_extension("toml"), text)
    };
    manifest("one", enclave)?;
    manifest("sibling", enclave)?;
    manifest("wary", &"0".repeat(64))?;
    site.ok(
        "cp ../bin/application .; cp \"$(cloister sem library)\" libcloister-sem.so; cloister key new --signing key
             for name in one sibling; do cloister sign $name.toml --key key -o $name.signed; done",
    )?;
    let start = |file: &str, more: &str| -> Result<Running> {
        site.shell(&format!("exec cloister run {more} --manifest {file}"))?.start()
    };

    let (mut first, mut twin) = (start("one.signed", "")?, start("one.signed", "")?);
    tell(&mut first, "create /ours 660", "0")?;
    tell(&mut first, "create /mine 600", "0")?;
    tell(&mut twin, "open /mine", "0")?;
    first.send("wait\n")?;
    eventually(|| (site.count("/counters/sleeps")? > 0).then_some(()).context("it does not wait"))?;
    tell(&mut twin, "fork", "0")?;
    ensure!(first.expect("\n")? == "0");
    tell(&mut twin, "try", "EAGAIN")?;
    tell(&mut twin, "others", "0")?;
    ensure!(site.count("/counters/inits")? + site.count("/counters/set_gets")? == 0);

    let mut sibling = start("sibling.signed", "")?;
    tell(&mut sibling, "open /ours", "0")?;
    tell(&mut sibling, "open /mine", "EACCES")?;
    tell(&mut start("one.toml", "")?, "open /ours", "ENOENT").context("unsigned")?;
    tell(&mut site.run(program)?.start()?, "open /ours", "ENOENT").context("on the host")?;
    for (file, more, words) in [
        ("wary.toml", "", "another measurement"),
        ("one.signed", "--platform direct", "cannot get a report"),
        ("one.signed", "--platform sgx-model --model-secret another", "forged"),
    ] {
        let mut refused = start(file, more)?;
        tell(&mut refused, "open /ours", "EIO").context(words)?;
        refused.finish()?.complains(words)?;
    }

    let sleeps = site.count("/counters/sleeps")?;
    first.send("wait\n")?;
    eventually(|| (site.count("/counters/sleeps")? > sleeps).then_some(()).context("it does not wait again"))?;
    service.signal(Signal::KILL)?;
    ensure!(first.expect("\n")? == "EIO");
    Ok(())
}
