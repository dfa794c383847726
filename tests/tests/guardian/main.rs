//! `cloister guardian`, and the Guardian itself in QEMU. The long suites run only with `--ignored`.

mod command;
mod differential;
mod hostile;
mod lab;
mod ltp;
mod servers;

use std::process::ExitCode;

use cloister_tests::suite;

fn main() -> anyhow::Result<ExitCode> {
    let long = [suite::test("servers", servers::test), suite::test("ltp", ltp::test)];
    let tests = [command::tests(), hostile::tests(), differential::tests()?].into_iter().flatten();
    Ok(suite::run(tests.chain(long.map(|test| test.with_ignored_flag(true))).collect()))
}
