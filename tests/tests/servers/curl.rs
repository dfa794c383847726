//! curl, against a TLS server outside Cloister.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::example::Example;
use cloister_tests::host::free_port;
use cloister_tests::run::Run;

use crate::server::large_text;

pub fn fetches_over_tls(example: &Example) -> Result<()> {
    let openssl = |line: &str| -> Result<Command> {
        let mut command = example.command("openssl")?;
        command.args(line.split(' '));
        Ok(command)
    };
    openssl("req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out test.pem")?.run()?.success()?;
    let large = large_text();
    example.command("touch")?.arg("large").run()?.success()?;
    fs::write(example.folder().join("large"), &large)?;
    let port = free_port()?.to_string();
    let mut server =
        openssl(&format!("s_server -WWW -key key.pem -cert test.pem -accept 127.0.0.1:{port}"))?.start()?;
    server.expect("ACCEPT")?;

    let curl = |options: &[&str]| example.script()?.env("PORT", &port).env("PAGE", "/large").args(options).run();
    ensure!(curl(&["--cacert", "test.pem"])?.success()?.stdout == large, "the file changed on its way");
    curl(&[])?.exits(60)?.complains("self-signed certificate").map(drop)
}
