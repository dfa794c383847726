//! System V message queues.

use super::access::{READ, WRITE};
use super::sleeper::{Sleeper, Wakeups};
use super::table::Object;
use super::{IPC_NOWAIT, Id, Key, Kind, Permissions, Table, now};
use crate::prelude::*;
use crate::process::Pid;
use crate::wait::WaitQueue;

/// The most bytes in a message.
pub const LONGEST: usize = 8192;
/// The bytes that a new queue holds, and the most that an ordinary user may ask for.
pub const USUAL_CAPACITY: usize = 16_384;

const MSG_NOERROR: u32 = 0o10000;
const MSG_EXCEPT: u32 = 0o20000;
const MSG_COPY: u32 = 0o40000;

/// One message.
#[derive(Clone)]
pub struct Message {
    /// Its type, which is positive.
    pub kind: i64,
    /// Its contents.
    pub text: Vec<u8>,
}

/// What a call to `msgrcv` asks for.
#[derive(Clone, Copy)]
pub struct Request {
    /// One type if positive, the lowest up to its size if negative, or else any.
    pub kind: i64,
    /// The size of the buffer.
    pub room: usize,
    /// The `MSG_*` flags.
    pub flags: u32,
}

impl Request {
    fn has(self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    fn matches(self, message: &Message) -> bool {
        match self.kind {
            0 => true,
            1.. => (message.kind == self.kind) != self.has(MSG_EXCEPT),
            ..0 => message.kind <= self.kind.saturating_neg(),
        }
    }

    fn check_size(self, message: &Message) -> Result<()> {
        require(message.text.len() <= self.room || self.has(MSG_NOERROR), Errno::E2BIG)
    }

    fn search(self, messages: &VecDeque<Message>) -> Option<usize> {
        let mut matching = messages.iter().enumerate().filter(|(_, message)| self.matches(message));
        let found = if self.kind < 0 { matching.min_by_key(|(_, message)| message.kind) } else { matching.next() };
        found.map(|(position, _)| position)
    }
}

struct Receiver {
    request: Request,
    process: Pid,
    /// It is finished with `EAGAIN` if it must look at the queue again.
    sleeper: Arc<Sleeper<Message>>,
}

/// A message queue.
#[derive(Default)]
pub struct Queue {
    messages: VecDeque<Message>,
    bytes: usize,
    /// The most bytes that it holds, and the most messages.
    capacity: usize,
    /// In order of arrival. None of them wants any of `messages`.
    receivers: VecDeque<Receiver>,
    senders: WaitQueue,
    /// When a message was last sent, and by whom.
    sent: (u64, Pid),
    received: (u64, Pid),
}

/// `struct msqid64_ds`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Status {
    permissions: Permissions,
    sent: u64,
    received: u64,
    changed: u64,
    bytes: usize,
    count: usize,
    capacity: usize,
    sender: Pid,
    receiver: Pid,
    unused: [u64; 2],
}

const _: () = assert!(size_of::<Status>() == 120);

impl Kind for Queue {
    const MOST: usize = 32_000;
    const HEADING: &str = "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid      \
                           stime      rtime      ctime";
    type Status = Status;

    fn status(queue: &Object<Self>) -> Status {
        let Self { bytes, capacity, sent: (sent, sender), received: (received, receiver), .. } = **queue;
        let (permissions, changed, count) = (queue.permissions, queue.changed, queue.messages.len());
        Status { permissions, sent, received, changed, bytes, count, capacity, sender, receiver, unused: [0; 2] }
    }

    fn columns(Status { permissions, sent, received, changed, bytes, count, sender, receiver, .. }: &Status) -> String {
        let owners = permissions.owners();
        format!(" {bytes:10} {count:10} {sender:5} {receiver:5} {owners} {sent:10} {received:10} {changed:10}")
    }
}

impl Queue {
    fn has_room_for(&self, message: &Message) -> bool {
        self.bytes + message.text.len() <= self.capacity && self.messages.len() < self.capacity
    }

    /// Hands `message` to the first receiver that can take it, or else queues it.
    fn deliver(&mut self, task: &Task, message: Message, wakeups: &mut Wakeups) {
        self.sent = (now(task.kernel), task.process.id);
        while let Some(position) = self.receivers.iter().position(|receiver| receiver.request.matches(&message))
            && let Some(receiver) = self.receivers.remove(position)
        {
            if let Err(error) = receiver.request.check_size(&message) {
                receiver.sleeper.finish(Err(error), wakeups);
                continue;
            }
            self.received = (self.sent.0, receiver.process);
            return receiver.sleeper.finish(Ok(message), wakeups);
        }
        self.bytes += message.text.len();
        self.messages.push_back(message);
    }

    fn take(&mut self, task: &Task, request: Request) -> Result<Message> {
        if request.has(MSG_COPY) {
            let found = usize::try_from(request.kind).ok().and_then(|position| self.messages.get(position));
            let message = found.ok_or(Errno::ENOMSG)?;
            request.check_size(message)?;
            return require(message.text.len() <= request.room, Errno::EINVAL).map(|()| message.clone());
        }
        let position = request.search(&self.messages).ok_or(Errno::ENOMSG)?;
        request.check_size(&self.messages[position])?;
        let message = self.messages.remove(position).ok_or(Errno::ENOMSG)?;
        self.bytes -= message.text.len();
        self.received = (now(task.kernel), task.process.id);
        self.senders.wake_all();
        Ok(message)
    }

    /// Makes every waiting call look at the queue again.
    fn rouse(&mut self, wakeups: &mut Wakeups) {
        self.receivers.drain(..).for_each(|receiver| receiver.sleeper.finish(Err(Errno::EAGAIN), wakeups));
        self.senders.wake_all();
    }
}

impl Table<Queue> {
    /// Does what `msgget` does.
    pub fn get(&self, task: &Task, key: Key, flags: u32) -> Result<Id> {
        self.open(task, (key, flags), |_| true, |_| Ok(Queue { capacity: USUAL_CAPACITY, ..Queue::default() }))
    }

    /// Sends a message, once there is room. Fails as [`Task::park`] does.
    pub fn send(&self, task: &Task, id: Id, mut message: Message, flags: u32) -> Result<()> {
        let (found, mut wakeups) = (self.find(id)?, Wakeups::default());
        let senders = found.lock()?.senders.clone();
        let mut attempt = || {
            let mut queue = found.lock()?;
            queue.permissions.check(task, WRITE)?;
            require(queue.has_room_for(&message), Errno::EAGAIN)?;
            queue.deliver(task, Message { text: core::mem::take(&mut message.text), ..message }, &mut wakeups);
            Ok(())
        };
        task.wait(&senders, None, || {
            Some(attempt()).filter(|&sent| sent != Err(Errno::EAGAIN) || flags & IPC_NOWAIT != 0)
        })?
    }

    /// Takes a message, once there is one. It may be longer than the buffer. Fails as [`Task::park`] does.
    pub fn receive(&self, task: &Task, id: Id, request: Request) -> Result<Message> {
        require(!request.has(MSG_COPY) || (request.has(IPC_NOWAIT) && !request.has(MSG_EXCEPT)), Errno::EINVAL)?;
        let found = self.find(id)?;
        loop {
            let mut queue = found.lock()?;
            queue.permissions.check(task, READ)?;
            match queue.take(task, request) {
                Err(Errno::ENOMSG) if !request.has(IPC_NOWAIT) => {}
                result => return result,
            }
            let sleeper = Sleeper::new(task);
            queue.receivers.push_back(Receiver { request, process: task.process.id, sleeper: sleeper.clone() });
            drop(queue);
            let withdraw = || found.lock_regardless().receivers.retain(|other| !Arc::ptr_eq(&other.sleeper, &sleeper));
            match sleeper.sleep(task, None, withdraw) {
                Err(Errno::EAGAIN) => {}
                result => return result,
            }
        }
    }

    /// Carries out `IPC_SET`.
    pub fn configure(&self, task: &Task, id: Id, new: &Status) -> Result<()> {
        let allowed = new.capacity <= USUAL_CAPACITY || task.credentials().capable(linux::CAP_SYS_RESOURCE);
        let found = self.set(task, id, &new.permissions, require(allowed, Errno::EPERM))?;
        let mut wakeups = Wakeups::default();
        let mut queue = found.lock()?;
        queue.capacity = new.capacity;
        queue.rouse(&mut wakeups);
        Ok(())
    }

    /// Carries out `IPC_RMID`.
    pub fn destroy(&self, task: &Task, id: Id) -> Result<()> {
        let mut wakeups = Wakeups::default();
        self.remove(task, id, |queue| queue.rouse(&mut wakeups))
    }

    /// The highest index in use, and a `struct msginfo`: the limits, with three fields given over to `usage` if asked.
    pub fn info(&self, usage: bool) -> (usize, [i32; 8]) {
        const SEGMENT_SIZE: usize = 16;
        const SEGMENTS: usize = 0xffff;
        let mut used = [0; 3];
        let highest = self.survey(|queue| used = [used[0] + 1, used[1] + queue.messages.len(), used[2] + queue.bytes]);
        let [pool, map, headers] =
            if usage { used } else { [Queue::MOST * USUAL_CAPACITY / 1024, USUAL_CAPACITY, USUAL_CAPACITY] };
        (highest, [pool, map, LONGEST, USUAL_CAPACITY, Queue::MOST, SEGMENT_SIZE, headers, SEGMENTS].map(saturate))
    }
}
