//! A pseudo-terminal, and the side of it that programs take for a terminal.

use cloister_abi::WindowSize;
use cloister_hostcall::streams::{Answer, Flow, Queues, Request, When};

use super::Line;
use super::discipline::Discipline;
use super::jobs::Jobs;
use crate::file::{Notifier, Sink, Source};
use crate::prelude::*;
use crate::signal::Signal;
use crate::wait::WaitQueue;

/// How much may wait in each direction before a writer must.
pub const CAPACITY: usize = 16 * 1024;

/// The `TIOCPKT_*` bits, which tell a master in packet mode what has happened.
const FLUSHED_INPUT: u8 = 1;
const FLUSHED_OUTPUT: u8 = 2;
const STOPPED: u8 = 4;
const STARTED: u8 = 8;

#[derive(Default)]
pub struct State {
    pub discipline: Discipline,
    window: WindowSize,
    /// Whether `tcflow` holds output back.
    suspended: bool,
    pub unlocked: bool,
    /// How many files have the terminal open, once any has.
    pub users: Option<usize>,
    pub hung_up: bool,
    /// In packet mode, what the master has yet to be told.
    pub packet: Option<u8>,
}

impl State {
    fn has_room(&self) -> bool {
        !self.suspended && !self.discipline.stopped && self.discipline.screen.bytes.len() < CAPACITY
    }

    fn report(&mut self, news: u8, outdated: u8) {
        self.packet = self.packet.map(|status| status & !outdated | news);
    }

    fn discard(&mut self, queues: Queues) {
        if queues != Queues::Output {
            self.discipline.discard_input();
            self.report(FLUSHED_INPUT, 0);
        }
        // What a program has written counts as sent.
        if queues != Queues::Input {
            self.report(FLUSHED_OUTPUT, 0);
        }
    }
}

#[derive(Default)]
pub struct Pty {
    pub state: Mutex<State>,
    pub jobs: Arc<Jobs>,
    pub master_queue: WaitQueue,
    pub terminal_queue: WaitQueue,
}

impl Pty {
    /// Changes the state, and wakes each side for whatever it can now do.
    pub fn change<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let was_stopped = state.suspended || state.discipline.stopped;
        let before = (state.terminal_events(), state.master_events());
        let sizes = |state: &State| (state.discipline.backlog(), state.discipline.screen.bytes.len());
        let (input, output) = sizes(&state);
        let result = action(&mut state);
        match (was_stopped, state.suspended || state.discipline.stopped) {
            (false, true) => state.report(STOPPED, STARTED),
            (true, false) => state.report(STARTED, STOPPED),
            _ => {}
        }
        let news =
            |now: Events, before: Events, grew: bool| now - if grew { before - Events::READABLE } else { before };
        let terminal = news(state.terminal_events(), before.0, sizes(&state).0 > input);
        let master = news(state.master_events(), before.1, sizes(&state).1 > output);
        // A read that has a time limit, or little room, takes less than makes the terminal readable.
        let terminal = if sizes(&state).0 > input { terminal | Events::READABLE } else { terminal };
        drop(state);
        for (queue, events) in [(&self.terminal_queue, terminal), (&self.master_queue, master)] {
            if !events.is_empty() {
                queue.wake(events);
            }
        }
        result
    }
}

impl State {
    fn terminal_events(&self) -> Events {
        if self.hung_up {
            return Events::READABLE | Events::WRITABLE | Events::ALWAYS;
        }
        let mut events = Events::empty();
        events.set(Events::READABLE, self.discipline.is_readable());
        events.set(Events::WRITABLE, self.has_room());
        events
    }

    pub fn master_events(&self) -> Events {
        let has_status = self.packet.is_some_and(|status| status != 0);
        let mut events = Events::empty();
        events.set(Events::READABLE, has_status || !self.discipline.screen.bytes.is_empty());
        events.set(Events::PRI, has_status);
        events.set(Events::WRITABLE, self.discipline.backlog() < CAPACITY);
        events.set(Events::HUP, self.users == Some(0));
        events
    }
}

impl Line for Pty {
    fn read(&self, _: &Task, sink: &mut Sink<'_>) -> SysResult {
        self.change(|state| {
            if state.hung_up || sink.remaining() == 0 {
                return Ok(0);
            }
            let count = sink.write(state.discipline.peek().ok_or(Errno::EAGAIN)?)?;
            state.discipline.consume(count);
            Ok(count)
        })
    }

    fn write(&self, task: &Task, source: &mut Source<'_>) -> SysResult {
        self.change(|state| {
            require(!state.hung_up, Errno::EIO)?;
            source.drain(task, |_, bytes| {
                require(state.has_room(), Errno::EAGAIN)?;
                let count = bytes.len().min(CAPACITY);
                bytes[..count].iter().for_each(|&byte| state.discipline.print(byte));
                Ok(count)
            })
        })
    }

    fn readiness(&self) -> Events {
        self.state.lock().terminal_events()
    }

    fn notifier(&self) -> Notifier<'_> {
        Notifier::Queue(&self.terminal_queue)
    }

    fn control(&self, task: &Task, request: Request) -> Result<Answer> {
        self.change(|state| {
            match request {
                Request::Flags | Request::Seek(..) | Request::Terminal => return Err(Errno::EINVAL),
                Request::Unread => return Ok(Answer::Number(state.discipline.unread() as u64)),
                Request::Unsent | Request::Background => return Ok(Answer::Number(0)),
                Request::Settings => return Ok(Answer::Settings(state.discipline.settings())),
                Request::Window => return Ok(Answer::Window(state.window)),
                Request::SetSettings(settings, when) => {
                    if when == When::Flushed {
                        state.discard(Queues::Input);
                    }
                    state.discipline.set_settings(settings);
                }
                Request::SetWindow(size) => {
                    if core::mem::replace(&mut state.window, size) != size {
                        self.jobs.signal(task.kernel, Signal::WINCH);
                    }
                }
                Request::Drain => {}
                Request::Discard(queues) => state.discard(queues),
                Request::Flow(flow @ (Flow::StopOutput | Flow::StartOutput)) => {
                    state.suspended = flow == Flow::StopOutput
                }
                Request::Flow(flow) => {
                    let key = if flow == Flow::StopInput { linux::VSTOP } else { linux::VSTART };
                    let byte = state.discipline.settings().characters[key.widen()];
                    if byte != 0 && state.has_room() {
                        state.discipline.screen.bytes.push_back(byte);
                    }
                }
            }
            Ok(Answer::Done)
        })
    }

    fn open(&self) -> Result<()> {
        let mut state = self.state.lock();
        require(state.unlocked && !state.hung_up, Errno::EIO)?;
        *state.users.get_or_insert(0) += 1;
        Ok(())
    }

    fn close(&self) {
        self.change(|state| state.users = state.users.map(|users| users - 1));
    }

    fn is_hung_up(&self) -> bool {
        self.state.lock().hung_up
    }
}
