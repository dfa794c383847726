//! One POSIX message queue. Calls that wait are served in order of arrival.

use core::cmp::Reverse;

use cloister_abi::Metadata;
use cloister_hostcall::system::Clock;

use super::{Charge, Shape};
use crate::file::Patience;
use crate::ipc::sleeper::{Sleeper, Wakeups};
use crate::prelude::*;
use crate::process::Process;
use crate::signal::Signal;
use crate::socket::netlink::Reply;
use crate::wait::WaitQueue;

/// One message.
pub struct Message {
    /// Higher ones are received first.
    pub priority: u32,
    /// Its contents.
    pub text: Vec<u8>,
}

/// How a process is told that a message has come to an empty queue.
pub enum Notice {
    /// It is not. The registration only keeps others out.
    None,
    /// By a signal, if there is one, that carries this value.
    Signal(Option<Signal>, u64),
    /// By this message on a netlink socket, for which the C library starts a thread.
    Thread(Reply, Cookie),
}

/// The message of `SIGEV_THREAD`. Its last byte is replaced by what became of the registration.
pub type Cookie = [u8; 32];

/// The values of that byte.
const WOKEN_UP: u8 = 1;
const REMOVED: u8 = 2;

struct Registration {
    process: Arc<Process>,
    /// The descriptor table in which closing the queue ends the registration.
    table: usize,
    notice: Notice,
}

struct State {
    /// By priority, then by order of arrival.
    messages: BTreeMap<(Reverse<u32>, u64), Vec<u8>>,
    arrivals: u64,
    /// There are receivers only while it is empty, and senders only while it is full.
    receivers: VecDeque<Arc<Sleeper<Message>>>,
    senders: VecDeque<(Arc<Sleeper<()>>, Message)>,
    registration: Option<Registration>,
    metadata: Metadata,
}

impl State {
    fn push(&mut self, Message { priority, text }: Message) {
        self.arrivals += 1;
        self.messages.insert((Reverse(priority), self.arrivals), text);
    }

    fn touch(&mut self, task: &Task) {
        let now = task.kernel.host.now(Clock::RealtimeCoarse).into();
        (self.metadata.accessed, self.metadata.modified, self.metadata.changed) = (now, now, now);
    }
}

/// A queue.
pub struct Queue {
    pub(super) name: Vec<u8>,
    /// What it can hold.
    pub shape: Shape,
    state: Mutex<State>,
    /// For `poll`.
    pub(super) changed: WaitQueue,
    _charge: Charge,
}

impl Queue {
    pub(super) fn new(name: &[u8], shape: Shape, metadata: Metadata, charge: Charge) -> Self {
        let (messages, receivers, senders, changed) = Default::default();
        let state = Mutex::new(State { messages, arrivals: 0, receivers, senders, registration: None, metadata });
        Self { name: name.to_vec(), shape, state, changed, _charge: charge }
    }

    pub(super) fn metadata(&self) -> Metadata {
        self.state.lock().metadata
    }

    pub(super) fn mark_unlinked(&self) {
        self.state.lock().metadata.links = 0;
    }

    /// How many messages it holds.
    pub fn count(&self) -> usize {
        self.state.lock().messages.len()
    }

    /// Sends a message that fits its shape. Fails with `EAGAIN`, or as [`Task::park`] does.
    pub fn send(&self, task: &Task, message: Message, patience: Patience) -> Result<()> {
        let mut wakeups = Wakeups::default();
        let mut state = self.state.lock();
        if state.messages.len() == self.shape.capacity {
            let (deadline, sleeper) = (patience.deadline()?, Sleeper::new(task));
            state.senders.push_back((sleeper.clone(), message));
            drop(state);
            let withdraw = || self.state.lock().senders.retain(|(other, _)| !Arc::ptr_eq(other, &sleeper));
            return sleeper.sleep(task, deadline, withdraw);
        }
        state.touch(task);
        if let Some(receiver) = state.receivers.pop_front() {
            receiver.finish(Ok(message), &mut wakeups);
            return Ok(());
        }
        let was_empty = state.messages.is_empty();
        state.push(message);
        if let Some(registration) = state.registration.take_if(|_| was_empty) {
            registration.notify(task);
        }
        drop(state);
        self.changed.wake(Events::READABLE);
        Ok(())
    }

    /// Takes the oldest message of the highest priority. Fails with `EAGAIN`, or as [`Task::park`] does.
    pub fn receive(&self, task: &Task, patience: Patience) -> Result<Message> {
        let mut wakeups = Wakeups::default();
        let mut state = self.state.lock();
        let Some(((Reverse(priority), _), text)) = state.messages.pop_first() else {
            let (deadline, sleeper) = (patience.deadline()?, Sleeper::new(task));
            state.receivers.push_back(sleeper.clone());
            drop(state);
            let withdraw = || self.state.lock().receivers.retain(|other| !Arc::ptr_eq(other, &sleeper));
            return sleeper.sleep(task, deadline, withdraw);
        };
        state.touch(task);
        if let Some((sender, message)) = state.senders.pop_front() {
            state.push(message);
            sender.finish(Ok(()), &mut wakeups);
        } else {
            drop(state);
            self.changed.wake(Events::WRITABLE);
        }
        Ok(Message { priority, text })
    }

    /// Has the caller's process told of the next message or, with no `notice`, withdraws its request.
    pub fn register(&self, task: &Task, notice: Option<Notice>) -> Result<()> {
        let registration = &mut self.state.lock().registration;
        let Some(notice) = notice else {
            Registration::remove_if(registration, |registration| registration.process.id == task.process.id);
            return Ok(());
        };
        require(registration.is_none(), Errno::EBUSY)?;
        *registration = Some(Registration { process: task.process.clone(), table: task.files().id(), notice });
        Ok(())
    }

    pub(super) fn closed_in(&self, table: usize) {
        Registration::remove_if(&mut self.state.lock().registration, |registration| registration.table == table);
    }

    /// What reading its descriptor gives.
    pub(super) fn summary(&self) -> String {
        let state = self.state.lock();
        let bytes: usize = state.messages.values().map(Vec::len).sum();
        let (kind, signal) = match state.registration.as_ref().map(|registration| &registration.notice) {
            None => (0, 0),
            Some(Notice::None) => (linux::SIGEV_NONE, 0),
            Some(Notice::Thread(..)) => (linux::SIGEV_THREAD, 0),
            Some(Notice::Signal(signal, _)) => (linux::SIGEV_SIGNAL, signal.map_or(0, Signal::number)),
        };
        let process = state.registration.as_ref().map_or(0, |registration| registration.process.id);
        format!("QSIZE:{bytes:<10} NOTIFY:{kind:<5} SIGNO:{signal:<5} NOTIFY_PID:{process:<6}\n")
    }
}

impl Registration {
    fn notify(self, sender: &Task) {
        match self.notice {
            Notice::None | Notice::Signal(None, _) => {}
            Notice::Signal(Some(signal), value) => {
                let mut info = sender.sender_info(signal, linux::SI_MESGQ);
                info.fields[1] = value;
                // The message is sent even if the process has too many signals queued to hear of it.
                let _ = self.process.send(sender.kernel, info);
            }
            Notice::Thread(reply, cookie) => send_cookie(reply, cookie, WOKEN_UP),
        }
    }

    fn remove_if(slot: &mut Option<Self>, chosen: impl FnOnce(&mut Self) -> bool) {
        if let Some(Self { notice: Notice::Thread(reply, cookie), .. }) = slot.take_if(chosen) {
            send_cookie(reply, cookie, REMOVED);
        }
    }
}

fn send_cookie(reply: Reply, mut cookie: Cookie, outcome: u8) {
    let [.., last] = &mut cookie;
    *last = outcome;
    reply.send(&cookie);
}
