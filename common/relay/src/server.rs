//! The host's side of a call.

use alloc::vec;
use alloc::vec::Vec;

use cloister_abi::{Errno, Events};
use cloister_hostcall::system::Watched;
use cloister_hostcall::{Handle, Host, Untrusted};
use serde::Serialize;
use zerocopy::FromBytes;

use crate::wire::{Call, DATA, HEAD, MAX_REPLY, Member};

/// Carries out the call in `buffer`, and leaves the reply there. A malformed call gets an empty reply.
pub fn serve(host: &dyn Host, buffer: &mut [u8]) {
    let mut reply = [0; MAX_REPLY];
    let length = split(buffer).and_then(|(call, data)| carry_out(host, call, data, &mut reply)).unwrap_or(0);
    if let Some(place) = buffer.get_mut(..HEAD + length) {
        place[..HEAD].copy_from_slice(&length.to_le_bytes());
        place[HEAD..].copy_from_slice(&reply[..length]);
    }
}

/// The call, and the room for its data.
fn split(buffer: &mut [u8]) -> Option<(Call<'_>, &mut [u8])> {
    let end = HEAD.checked_add(usize::read_from_prefix(buffer).ok()?.0)?;
    let (front, data) = buffer.split_at_mut_checked(end.max(DATA))?;
    Some((postcard::from_bytes(&front[HEAD..end]).ok()?, data))
}

/// Returns the length of the head that it leaves in `head`.
fn carry_out(host: &dyn Host, call: Call<'_>, data: &mut [u8], head: &mut [u8]) -> Option<usize> {
    match call {
        Call::Stat(place) => encode(host.stat(place), head),
        Call::StatFs(file) => encode(host.stat_fs(file), head),
        Call::Open(place, flags, mode) => encode(host.open(place, flags, mode), head),
        Call::OpenTrusted(path) => encode(host.open_trusted(path), head),
        Call::List(folder, from, room) => encode(host.list(folder, from, data.get_mut(..room)?), head),
        Call::Inspect(place, detail, room) => encode(host.inspect(place, detail, data.get_mut(..room)?), head),
        Call::Find(file, extent, offset) => encode(host.find(file, extent, offset), head),
        Call::Make(place, what) => encode(host.make(place, what), head),
        Call::Remove(place, folder) => encode(host.remove(place, folder), head),
        Call::Rename(from, to, flags) => encode(host.rename(from, to, flags), head),
        Call::Change(place, change) => encode(host.change(place, change), head),
        Call::Flush(file, scope) => encode(host.flush(file, scope), head),
        Call::Socket(family, transport) => encode(host.socket(family, transport), head),
        Call::Attach(socket, step) => encode(host.attach(socket, step), head),
        Call::Accept(listener) => encode(host.accept(listener), head),
        Call::Send(socket, length, manner, to) => encode(host.send(socket, data.get(..length)?, manner, to), head),
        Call::Receive(socket, transport, room, manner) => {
            encode(host.receive(socket, transport, data.get_mut(..room)?, manner), head)
        }
        Call::Adjust(socket, change) => encode(host.adjust(socket, change), head),
        Call::Inquire(socket, question) => encode(host.inquire(socket, question), head),
        Call::Read(file, position, room) => encode(host.read(file, position, data.get_mut(..room)?), head),
        Call::Write(file, position, length) => encode(host.write(file, position, data.get(..length)?), head),
        Call::Close(handle) => {
            host.close(handle);
            Some(0)
        }
        Call::Control(file, request) => encode(host.control(file, request), head),
        Call::Watch(step) => encode(host.watch(step), head),
        Call::Harvest(set, room) => encode(Untrusted::new(harvest(host, set, members(data, room)?)), head),
        Call::Park(thread, timeout, count) => {
            let members = members(data, count)?;
            let watch = |member: &Member| Watched::new(Handle(member.handle), Events::from_bits_retain(member.events));
            let mut watched: Vec<_> = members.iter().map(watch).collect();
            host.park(thread, timeout, &mut watched);
            for (member, watched) in members.iter_mut().zip(watched) {
                member.events = watched.ready.check(Some).ok()?.bits();
            }
            Some(0)
        }
        Call::Unpark(thread) => {
            host.unpark(thread);
            Some(0)
        }
        Call::Clock(clock) => encode(host.clock(clock), head),
        Call::Usage(account) => encode(host.usage(account), head),
        Call::Exit(status) => {
            host.exit(status);
            Some(0)
        }
    }
}

/// Checking a reply is the kernel's job, so this passes on whatever the host said.
fn encode(reply: Untrusted<impl Serialize>, head: &mut [u8]) -> Option<usize> {
    reply.check(|reply| postcard::to_slice(&reply, head).ok().map(|used| used.len())).ok()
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
