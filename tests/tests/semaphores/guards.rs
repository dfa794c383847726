//! What a running service and its enclave refuse, and log.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use cloister_sem_abi::{Error, Grant, Handle, Key, Op, Request, Seating, flag, limit};
use cloister_sem_client::Roaming;
use cloister_sem_client::local::Address;
use cloister_tests::compile::Linking;
use cloister_tests::configuration::User;
use cloister_tests::run::Run;
use cloister_tests::suite::{Skip, Trial};

use crate::service::{Site, tell};

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests! {
        once: [a_forged_replayed_or_stale_request_is_refused_and_logged, another_user_needs_admission_and_then_a_right]
    }
}

fn a_forged_replayed_or_stale_request_is_refused_and_logged() -> Result<()> {
    let site = Site::new()?;
    let mut service = site.serve("")?;
    let greeting = Address::new(site.socket().as_os_str().as_bytes())?.join()?;
    let (roaming, Grant { key, session, .. }) = (Roaming::map(&greeting)?, greeting.welcome.grant);
    let send = |key: Key, number, op, handle| {
        #[repr(align(8))]
        struct Buffer([u8; limit::MESSAGE]);
        let Buffer(buffer) = &mut Buffer([0; _]);
        let request = Request { session, number, ..Request::new(op, handle, flag::NO_WAIT) };
        let thread = roaming.seating().choices(&request).next().unwrap_or(Seating::FIRST);
        let asked = key.seal_request(request, &[], buffer)?;
        // SAFETY: the tests handle no signal.
        unsafe { roaming.enter(roaming.claim(thread, session).ok_or(Error::Lost)?, buffer) }?;
        key.open_reply(asked, buffer)?.0.outcome()
    };
    let handle = Handle(send(key, 1, Op::Create, Handle(0))?);
    ensure!(send(Key::default(), 2, Op::Post, handle) == Err(Error::Forged));
    ensure!([(); 2].map(|()| send(key, 2, Op::Post, handle)) == [Ok(0), Err(Error::Replayed)]);
    ensure!(send(key, 3, Op::Value, handle) == Ok(1));
    send(key, 4, Op::Destroy, handle)?;
    ensure!(send(key, 5, Op::Post, handle) == Err(Error::Stale));
    for (name, words) in [("forged", "is forged"), ("replayed", "is a replay"), ("stale", "is stale")] {
        ensure!(site.count(&format!("/refused/{name}"))? == 1, "{name}");
        let line = service.expect(words)?;
        ensure!(line.contains("refused Post") && line.contains(&format!("process {}", std::process::id())), "{line}");
    }
    Ok(())
}

fn another_user_needs_admission_and_then_a_right() -> Result<()> {
    ensure!(User::unprivileged() == User::Ordinary, Skip("only root can be two users"));
    let site = Site::new()?;
    let (mut service, program) = (site.serve("")?, site.build("application", Linking::Pie)?);
    let mut owner = site.run(&program)?.start()?;
    tell(&mut owner, "create /mine 600", "0")?;
    tell(&mut owner, "create /ours 666", "0")?;
    let library = site.ok("cloister sem library")?.stdout;
    let mut other = site.command(User::Ordinary, &program)?.env("LD_PRELOAD", library.trim_end()).start()?;
    tell(&mut other, "open /ours", "EACCES")?;
    service.expect("user 65534 is not admitted")?;
    site.ok("cloister sem run --allow-user 65534 true")?;
    tell(&mut other, "open /ours", "0")?;
    tell(&mut other, "open /mine", "EACCES")?;
    service.expect("of user 65534").context("the log does not name the user")?;
    service.expect("no right to the semaphore").map(drop)
}
