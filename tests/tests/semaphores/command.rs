//! `cloister sem`.

use anyhow::{Context, Result, ensure};
use cloister_tests::compile::Linking;
use cloister_tests::host::eventually;
use cloister_tests::run::Run;
use cloister_tests::suite::{Skip, Trial};

use crate::service::{Site, platform, tell};

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests! {
        once: [
            run_starts_one_service_which_keeps_names_until_it_is_stopped,
            run_gives_the_programs_status_or_says_why_it_cannot_start,
            run_takes_a_service_on_the_model_only_if_told_to,
            the_status_describes_the_service,
            a_socket_that_cannot_be_used_is_named,
        ]
    }
}

fn run_starts_one_service_which_keeps_names_until_it_is_stopped() -> Result<()> {
    let site = Site::new()?;
    site.build("application", Linking::Pie)?;
    site.ok("for i in 1 2 3; do printf 'create /a 600\\npost\\n' | cloister sem run application & done; wait")?;
    site.ok("printf 'open /a\\nvalue\\n' | cloister sem run application")?.prints("0\n3\n")?;
    site.ok("cloister sem stop; echo open /a | cloister sem run application")?.prints("ENOENT\n").map(drop)
}

fn run_gives_the_programs_status_or_says_why_it_cannot_start() -> Result<()> {
    let site = Site::new()?;
    let _service = site.serve("")?;
    site.run("sh")?.args(["-c", "exit 7"]).run()?.exits(7)?;
    site.run("no-such-program")?.run()?.exits(127)?.complains("no-such-program")?;
    site.run("/etc/passwd")?.run()?.exits(126)?;
    site.run(site.build("application", Linking::Static)?)?
        .run()?
        .exits(125)?
        .complains("is linked statically")
        .map(drop)
}

fn run_takes_a_service_on_the_model_only_if_told_to() -> Result<()> {
    ensure!(platform() == "sgx-model", Skip("the service is on the hardware"));
    let site = Site::new()?;
    let _service = site.serve("")?;
    site.run("true")?.run()?.success()?;
    site.run("true")?.env_remove("CLOISTER_PLATFORM").run()?.exits(125)?.complains("on sgx-model, not sgx").map(drop)
}

fn the_status_describes_the_service() -> Result<()> {
    let site = Site::new()?;
    let service = site.serve("--threads 5 --binding semaphore")?;
    let mut application = site.run(site.build("application", Linking::Pie)?)?.start()?;
    ["create /a 600", "post", "post", "wait"].into_iter().try_for_each(|line| tell(&mut application, line, "0"))?;
    let status = site.status()?;
    ensure!(status["platform"] == platform() && status["binding"] == "semaphore", "{status}");
    let numbers =
        ["/threads", "/clients", "/semaphores/named", "/counters/posts", "/counters/waits", "/counters/entries"];
    ensure!(
        numbers.map(|it| status.pointer(it).and_then(|it| it.as_u64())) == [5, 1, 1, 2, 1, 4].map(Some),
        "{status}"
    );
    ensure!(status["measurement"] == site.ok("cloister sem measure --threads 5")?.stdout.trim_end(), "{status}");
    ensure!(site.ok("cloister sem status")?.stdout.contains("posts 2"));
    application.finish()?.success()?;
    eventually(|| (site.count("/clients")? == 0).then_some(()).context("the client is still counted"))?;
    site.ok("cloister sem stop")?;
    service.finish()?.success()?;
    ensure!(!site.socket().exists());
    Ok(())
}

fn a_socket_that_cannot_be_used_is_named() -> Result<()> {
    let site = Site::new()?;
    let _service = site.serve("")?;
    for (script, words) in [
        ("cloister sem serve", "is already at"),
        ("echo kept >file; cloister sem serve --socket file", "is not a socket"),
        ("cloister sem run --socket file true", "is not a socket"),
        ("cloister sem run --socket no/folder true", "no/folder"),
        ("cloister sem serve --socket $(printf %0200d 0)", "at most 107 bytes"),
    ] {
        site.shell(script)?.run()?.exits(125).and_then(|it| it.complains(words)).context(script)?;
    }
    site.ok("cat file")?.prints("kept\n").map(drop)
}
