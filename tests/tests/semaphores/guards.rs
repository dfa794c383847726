//! What a running service and its enclave refuse, and log.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::chown;

use anyhow::{Context, Result, ensure};
use cloister_sem_abi::local::Wish;
use cloister_sem_abi::{Error, Grant, Handle, Key, Op, Request, Seating, SessionId, VERSION, flag, limit};
use cloister_sem_client::Roaming;
use cloister_tests::compile::Linking;
use cloister_tests::configuration::User;
use cloister_tests::host::eventually;
use cloister_tests::run::Run;
use cloister_tests::suite::{Skip, Trial};

use crate::service::{Site, tell};

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests! {
        once: [
            a_forged_replayed_or_stale_request_is_refused_and_logged,
            another_user_needs_admission_and_then_a_right,
            another_users_service_is_used_only_by_choice,
            a_wish_counts_only_from_the_process_that_connected,
            a_wish_for_another_session_is_refused_and_logged,
            an_admitted_user_cannot_command_the_service,
        ]
    }
}

fn a_forged_replayed_or_stale_request_is_refused_and_logged() -> Result<()> {
    let site = Site::new()?;
    let mut service = site.serve("")?;
    let greeting = site.address()?.join()?;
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

fn another_users_service_is_used_only_by_choice() -> Result<()> {
    ensure!(User::unprivileged() == User::Ordinary, Skip("only root can be two users"));
    let site = Site::new()?;
    chown(site.0.path(), Some(65534), None)?;
    let service = site.as_another_user("serve")?.start()?;
    eventually(|| site.status().map(drop))?;
    site.build("application", Linking::Pie)?;
    let create = |prefix: &str| site.shell(&format!("echo create /a 600 | {prefix} application"))?.run();
    create("cloister sem run")?.exits(125)?.complains("--service-user")?;
    create("cloister sem run --service-user 4242")?.exits(125)?;
    create("LD_PRELOAD=$(cloister sem library)")?.prints("EIO\n")?.complains("another user serves")?;
    ensure!(site.count("/counters/sessions")? == 0);
    create("cloister sem run --service-user 65534")?.prints("0\n")?;
    site.ok("cloister sem stop")?;
    service.finish()?.success().map(drop)
}

fn a_wish_counts_only_from_the_process_that_connected() -> Result<()> {
    let site = Site::new()?;
    let (mut service, address) = (site.serve("")?, site.address()?);
    let session = address.join()?.welcome.grant.session;
    fs::write(
        site.0.work().join("hello"),
        [VERSION, Wish::Leave.raw().into(), session.0, 0].map(u32::to_le_bytes).concat(),
    )?;
    let (connection, mut answer) = (address.dial()?, [0]);
    ensure!(site.shell("exec dd if=hello status=none")?.stdout(connection.try_clone()?).status()?.success());
    File::from(connection).read_exact(&mut answer)?;
    ensure!(answer == [Error::NotAdmitted.raw()] && site.count("/clients")? == 1);
    ensure!(service.expect("another process made the connection")?.contains("refused Leave"));
    address.ask(Wish::Leave, session, 0)?;
    ensure!(site.count("/clients")? == 0);
    Ok(())
}

fn a_wish_for_another_session_is_refused_and_logged() -> Result<()> {
    let site = Site::new()?;
    let (mut service, address) = (site.serve("")?, site.address()?);
    let SessionId(own) = address.join()?.welcome.grant.session;
    for wish in [Wish::Fork, Wish::Identify, Wish::Leave] {
        ensure!(address.ask(wish, SessionId(own + 1), 0).err() == Some(Error::Lost));
        service.expect(&format!("refused {wish:?} from process {}", std::process::id()))?;
        address.ask(wish, SessionId(own), 0)?;
    }
    Ok(())
}

fn an_admitted_user_cannot_command_the_service() -> Result<()> {
    ensure!(User::unprivileged() == User::Ordinary, Skip("only root can be two users"));
    let site = Site::new()?;
    let mut service = site.serve("--allow-user 65534")?;
    site.as_another_user("run true")?.run()?.success()?;
    for (words, wish) in [("stop", "Stop"), ("run --allow-user 4242 true", "Allow")] {
        site.as_another_user(words)?.run()?.exits(125)?;
        ensure!(service.expect("of user 65534: only the service's user and root")?.contains(wish));
    }
    Ok(())
}
