//! The host's side of a call.

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use cloister_abi::{Errno, Events};
use cloister_hostcall::system::{ThreadId, Watched};
use cloister_hostcall::{Handle, Host, Reply, Untrusted};
use serde::Serialize;
use zerocopy::FromBytes;

use crate::wire::{Call, DATA, HEAD, MAX_REPLY, Member};

/// What the host answers.
pub(crate) struct Answer {
    /// The start of the buffer: the length of the head, and the head.
    front: [u8; HEAD + MAX_REPLY],
    length: usize,
    /// How many bytes of the data the call has filled, if it had room for that many.
    pub filled: usize,
}

impl Answer {
    pub const EMPTY: Self = Self { front: [0; _], length: 0, filled: 0 };

    pub fn front(&self) -> &[u8] {
        &self.front[..HEAD + self.length]
    }

    fn leave_in(&self, buffer: &mut [u8]) {
        if let Some(place) = buffer.get_mut(..self.front().len()) {
            place.copy_from_slice(self.front());
        }
    }

    /// Checking a reply is the kernel's job, so this passes on whatever the host said.
    fn say(&mut self, reply: Untrusted<impl Serialize>) -> Option<()> {
        let (length, head) = self.front.split_at_mut(HEAD);
        self.length = reply.check(|reply| postcard::to_slice(&reply, head).ok().map(|used| used.len())).ok()?;
        length.copy_from_slice(&self.length.to_le_bytes());
        Some(())
    }

    /// The same, for a call that fills as many bytes as `count` finds in its reply.
    fn fill<T: Serialize>(&mut self, reply: Reply<T>, count: impl FnOnce(&T) -> usize) -> Option<()> {
        let reply = reply.check(Some).ok()?;
        self.filled = reply.as_ref().map_or(0, count);
        self.say(Untrusted::new(reply))
    }

    fn fill_bytes(&mut self, reply: Reply<usize>) -> Option<()> {
        self.fill(reply, |&count| count)
    }
}

/// Carries out the call in `buffer`, where it lies, and leaves the reply there. A malformed call gets an empty reply.
pub fn serve(host: &dyn Host, buffer: &mut [u8]) {
    let mut answer = Answer::EMPTY;
    let _ = split(buffer).and_then(|(call, data)| carry_out(host, call, data, &mut answer));
    answer.leave_in(buffer);
}

/// What it takes to carry out a call. A process with no descriptors can do the first three for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Only a clock, or giving up the processor.
    Nothing,
    /// Sleeping, for at most this long, until the caller is unparked.
    Sleep(Option<Duration>),
    /// Unparking this thread.
    Unpark(ThreadId),
    /// Sleeping with handles to watch.
    Watch,
    /// Anything else, or the call is malformed.
    Host,
}

/// What the call in `buffer` needs.
pub fn need(buffer: &mut [u8]) -> Need {
    match split(buffer).map(|(call, _)| call) {
        Some(Call::Clock(_) | Call::Park(_, Some(Duration::ZERO), 0)) => Need::Nothing,
        Some(Call::Park(_, timeout, 0)) => Need::Sleep(timeout),
        Some(Call::Unpark(thread)) => Need::Unpark(thread),
        Some(Call::Park(_, timeout, _)) if timeout != Some(Duration::ZERO) => Need::Watch,
        _ => Need::Host,
    }
}

/// Leaves the reply of a sleep or an unpark in `buffer`.
pub fn answer_nothing(buffer: &mut [u8]) {
    Answer::EMPTY.leave_in(buffer);
}

/// The call, and the room for its data.
fn split(buffer: &mut [u8]) -> Option<(Call<'_>, &mut [u8])> {
    let end = HEAD.checked_add(usize::read_from_prefix(buffer).ok()?.0)?;
    let (front, data) = buffer.split_at_mut_checked(end.max(DATA))?;
    Some((postcard::from_bytes(&front[HEAD..end]).ok()?, data))
}

/// Fails if the call has more data than `data`.
pub(crate) fn carry_out(host: &dyn Host, call: Call<'_>, data: &mut [u8], answer: &mut Answer) -> Option<()> {
    match call {
        Call::Stat(place) => answer.say(host.stat(place)),
        Call::StatFs(file) => answer.say(host.stat_fs(file)),
        Call::Open(place, flags, mode) => answer.say(host.open(place, flags, mode)),
        Call::OpenTrusted(path) => answer.say(host.open_trusted(path)),
        Call::List(folder, from, room) => answer.fill_bytes(host.list(folder, from, data.get_mut(..room)?)),
        Call::Inspect(place, detail, room) => answer.fill_bytes(host.inspect(place, detail, data.get_mut(..room)?)),
        Call::Find(file, extent, offset) => answer.say(host.find(file, extent, offset)),
        Call::Make(place, what) => answer.say(host.make(place, what)),
        Call::Remove(place, folder) => answer.say(host.remove(place, folder)),
        Call::Rename(from, to, flags) => answer.say(host.rename(from, to, flags)),
        Call::Change(place, change) => answer.say(host.change(place, change)),
        Call::Flush(file, scope) => answer.say(host.flush(file, scope)),
        Call::Socket(family, transport) => answer.say(host.socket(family, transport)),
        Call::Attach(socket, step) => answer.say(host.attach(socket, step)),
        Call::Accept(listener) => answer.say(host.accept(listener)),
        Call::Send(socket, length, manner, to) => answer.say(host.send(socket, data.get(..length)?, manner, to)),
        Call::Receive(socket, transport, room, manner) => {
            answer.fill(host.receive(socket, transport, data.get_mut(..room)?, manner), |received| received.length)
        }
        Call::Adjust(socket, change) => answer.say(host.adjust(socket, change)),
        Call::Inquire(socket, question) => answer.say(host.inquire(socket, question)),
        Call::Read(file, position, room) => answer.fill_bytes(host.read(file, position, data.get_mut(..room)?)),
        Call::Write(file, position, length) => answer.say(host.write(file, position, data.get(..length)?)),
        Call::Close(handle) => {
            host.close(handle);
            Some(())
        }
        Call::Control(file, request) => answer.say(host.control(file, request)),
        Call::Watch(step) => answer.say(host.watch(step)),
        Call::Harvest(set, room) => {
            answer.fill(Untrusted::new(harvest(host, set, members(data, room)?)), |count| count * size_of::<Member>())
        }
        Call::Park(thread, timeout, count) => {
            let members = members(data, count)?;
            let watch = |member: &Member| Watched::new(Handle(member.handle), Events::from_bits_retain(member.events));
            let mut watched: Vec<_> = members.iter().map(watch).collect();
            host.park(thread, timeout, &mut watched);
            for (member, watched) in members.iter_mut().zip(watched) {
                member.events = watched.ready.check(Some).ok()?.bits();
            }
            answer.filled = size_of_val(members);
            Some(())
        }
        Call::Unpark(thread) => {
            host.unpark(thread);
            Some(())
        }
        Call::Clock(clock) => answer.say(host.clock(clock)),
        Call::Usage(account) => answer.say(host.usage(account)),
        Call::Exit(status) => {
            host.exit(status);
            Some(())
        }
    }
}

fn members(data: &mut [u8], count: usize) -> Option<&mut [Member]> {
    <[Member]>::mut_from_prefix_with_elems(data, count).ok().map(|(members, _)| members)
}

fn harvest(host: &dyn Host, set: Handle, members: &mut [Member]) -> Result<usize, Errno> {
    let mut ready = vec![(set, Events::empty()); members.len()];
    let count = host.harvest(set, &mut ready).check(Some).unwrap_or(Err(Errno::EIO))?;
    for (member, (handle, events)) in members.iter_mut().zip(ready).take(count) {
        *member = Member { handle: handle.0, events: events.bits() };
    }
    Ok(count)
}
