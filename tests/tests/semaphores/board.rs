//! A client that plays the switchless worker, and copies the requests of another.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use cloister_sem_abi::board::{Slot, worker};
use cloister_sem_client::SharedBoard;
use cloister_tests::compile::Linking;
use cloister_tests::host::eventually;
use cloister_tests::run::{Run, Running, TIME_LIMIT};
use cloister_tests::suite::{Skip, Trial};
use rustix::thread::futex;

use crate::service::{Site, tell};

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests! {
        once: [
            the_board_cannot_turn_switchless_calls_on,
            a_request_that_gets_a_false_reply_takes_effect_once,
            a_request_that_another_has_submitted_ends_the_session,
        ]
    }
}

type Message = [u64; Slot::MESSAGE / 8];

/// A service, its board, and an application that has a semaphore open.
fn start(site: &Site, flags: &str) -> Result<(Running, SharedBoard, Running)> {
    let service = site.serve(flags)?;
    let [_, board] = site.address()?.join()?.files;
    let mut application = site.run(site.build("application", Linking::Pie)?)?.start()?;
    tell(&mut application, "create /a 600", "0")?;
    Ok((service, SharedBoard::map(board.context("no board came")?.as_fd())?, application))
}

fn read(slot: &Slot) -> Message {
    slot.message.each_ref().map(|word| word.load(SeqCst))
}

/// Has the real worker carry out a request, if it will.
fn submit(board: &SharedBoard, message: Message) -> Result<()> {
    const OWNER: u64 = Slot::SESSION;
    let slot = board.slots.iter().find(|slot| slot.state.compare_exchange(0, OWNER, SeqCst, SeqCst).is_ok());
    let slot = slot.context("no slot is free")?;
    slot.message.iter().zip(message).for_each(|(word, value)| word.store(value, SeqCst));
    slot.state.store(OWNER | Slot::POSTED, SeqCst);
    eventually(|| {
        board.worker.0.store(worker::AWAKE, SeqCst);
        futex::wake(&board.worker.0, futex::Flags::empty(), 1)?;
        (slot.state.load(SeqCst) == OWNER | Slot::ANSWERED).then_some(()).context("the worker does not answer")
    })
}

/// Takes one request from the board, gives it to `meanwhile`, and answers with junk.
fn intercept(board: &SharedBoard, meanwhile: impl FnOnce(Message) -> Result<()>) -> Result<Message> {
    let start = Instant::now();
    loop {
        ensure!(start.elapsed() < TIME_LIMIT, "no request came");
        board.worker.0.store(worker::AWAKE, SeqCst);
        for slot in &board.slots {
            let owner = slot.state.load(SeqCst) & Slot::SESSION;
            if slot.state.compare_exchange(owner | Slot::POSTED, owner | Slot::TAKEN, SeqCst, SeqCst).is_ok() {
                let message = read(slot);
                let outcome = meanwhile(message);
                slot.state.store(owner | Slot::ANSWERED, SeqCst);
                return outcome.map(|()| message);
            }
        }
    }
}

/// Has the application post until one of its requests is intercepted. Gives that, and the answer for each thousand posts.
fn post_until_intercepted(
    application: &mut Running,
    board: &SharedBoard,
    meanwhile: impl FnOnce(Message) -> Result<()> + Send,
) -> Result<(Message, Vec<String>)> {
    ensure!(thread::available_parallelism()?.get() > 1, Skip("a worker needs a processor of its own"));
    thread::scope(|scope| {
        let (false_worker, mut answers) = (scope.spawn(|| intercept(board, meanwhile)), Vec::new());
        while !false_worker.is_finished() {
            application.send("posts\n")?;
            answers.push(application.expect("\n")?);
        }
        Ok((false_worker.join().map_err(|_| anyhow!("the false worker panicked"))??, answers))
    })
}

fn the_board_cannot_turn_switchless_calls_on() -> Result<()> {
    for (flags, is_used) in [("", false), ("--switchless", true)] {
        let site = Site::new()?;
        let (_service, board, mut application) = start(&site, flags)?;
        board.worker.0.store(worker::AWAKE, SeqCst);
        tell(&mut application, "posts", "0")?;
        ensure!(board.slots.iter().any(|slot| read(slot) != Message::default()) == is_used, "{flags:?}");
    }
    Ok(())
}

fn a_request_that_gets_a_false_reply_takes_effect_once() -> Result<()> {
    let site = Site::new()?;
    let (_service, board, mut application) = start(&site, "--switchless")?;
    let (message, answers) = post_until_intercepted(&mut application, &board, |_| Ok(()))?;
    ensure!(answers.iter().all(|answer| answer == "0"), "{:?}", answers.last());
    submit(&board, message)?;
    ensure!(site.count("/refused/replayed")? == 1);
    tell(&mut application, "value", &(1000 * answers.len()).to_string())
}

fn a_request_that_another_has_submitted_ends_the_session() -> Result<()> {
    let site = Site::new()?;
    let (_service, board, mut application) = start(&site, "--switchless")?;
    let (_, answers) = post_until_intercepted(&mut application, &board, |message| submit(&board, message))?;
    ensure!(answers.iter().any(|answer| answer == "EIO"));
    let posts = site.count("/counters/posts")?;
    tell(&mut application, "post", "EIO")?;
    ensure!(site.count("/counters/posts")? == posts && site.count("/refused/replayed")? == 1);
    Ok(())
}
