//! Derives capabilities: from a call's arguments by the table of system calls, and from what a thread registered for its end.

use core::ops::RangeInclusive;

use cloister_abi::Errno;
use cloister_abi::linux::general::{EPOLL_CTL_DEL, ROBUST_LIST_LIMIT};
use cloister_abi::linux::net::MSG_TRUNC;
use cloister_abi::linux::prctl::PR_SET_NAME;
use cloister_abi::syscalls::{Argument, Content, Direction, Follower, Length, low};
use cloister_guardian_format::PAGE;

use super::capabilities::{Grants, INT, WORD};
use super::objects::EVENT;
use super::syscall::{Call, Early, Sequel};
use super::{Life, Thread};
use crate::memory::Miss;
use crate::{Guardian, Machine, Refused};

// Linux's limits.
const MAX_PATH: usize = PAGE;
const MAX_TEXT: usize = 32 * PAGE;
const MAX_TEXTS: usize = 6 << 20;
const MAX_THREAD_NAME: usize = 15;
const MAX_SOCKET_ADDRESS: u32 = 128;
const MAX_VECTOR: usize = 1024;
/// The most separate ranges that one call may grant.
const MAX_CAPABILITIES: usize = 1 << 16;

// The fields of a `msghdr` that receiving updates, and what an `mmsghdr` adds.
const MESSAGE_SIZE: usize = 56;
const NAME_LENGTH: usize = 8;
const CONTROL_LENGTH: usize = 40;
const MESSAGE_FLAGS: usize = 48;
const MESSAGES_STRIDE: usize = 64;
// The commands of `semctl` that take an array.
const GETALL: u32 = 13;
const SETALL: u32 = 17;

impl<M: Machine> Guardian<M> {
    /// Gives the thread a call's capabilities, and the call the limit on its result.
    pub(super) fn grant(&mut self, thread: &mut Thread, call: &mut Call) -> Result<(), Early> {
        let [first, second, third, fourth, ..] = call.arguments;
        let mut granter = Granter { guardian: self, root: thread.root, grants: &mut thread.grants };
        for (kind, pointer) in call.signature.resolve(&call.arguments).zip(call.arguments) {
            let room = unless_bad_pointer(granter.argument(call, kind, pointer))?.flatten();
            call.most = call.most.min(room.filter(|&room| !may_exceed(call, room)).unwrap_or(usize::MAX));
        }
        unless_bad_pointer(call.signature.follow(&call.arguments, &mut granter).map_err(Early::Miss))?;
        match call.signature.name {
            // Only Linux knows the size of a set, but it has at least as many as the process asked for.
            "semctl" if matches!(low(third), GETALL | SETALL) => {
                let size = self.space(thread.root)?.objects.semaphores(first) * size_of::<u16>();
                thread.grants.add(fourth, size, if low(third) == GETALL { Direction::Out } else { Direction::In });
            }
            "epoll_ctl" if low(second) != EPOLL_CTL_DEL => {
                if let Some(data) = unless_bad_pointer(granter.word(fourth, 1).map_err(Early::Miss))? {
                    self.space(thread.root)?.objects.begin_watch(data);
                    call.sequel = Sequel::Watch(data);
                }
            }
            "epoll_pwait" | "epoll_pwait2" => {
                thread.grants.events = second..second.saturating_add(low(third) as usize * EVENT);
            }
            _ => (),
        }
        Ok(())
    }

    /// Stops a thread for good. Only then may Linux release its locks, and each only once.
    pub(crate) fn retire(&mut self, thread: &mut Thread) -> Result<(), Miss> {
        if thread.life == Life::Retired {
            return Err(Miss::Forbidden);
        }
        if let Some(Call { sequel: Sequel::Map(change), .. }) = thread.call.take() {
            self.thaw(thread.root, &change)?;
        }
        (thread.life, thread.grants) = (Life::Stopped, Grants::default());
        let mut grants = Grants::default();
        match (Granter { guardian: self, root: thread.root, grants: &mut grants }).robust_list(thread.robust_list) {
            Ok(()) | Err(Miss::Forbidden) => (thread.life, thread.grants) = (Life::Retired, grants),
            Err(absent) => return Err(absent),
        }
        Ok(())
    }
}

/// Linux meets the same bad pointer, and reports it in its own order.
pub fn unless_bad_pointer<T>(result: Result<T, Early>) -> Result<Option<T>, Early> {
    if matches!(result, Err(Early::Miss(Miss::Forbidden))) { Ok(None) } else { result.map(Some) }
}

/// Whether a call may honestly say that there was more than its buffers had room for.
fn may_exceed(Call { signature, arguments, .. }: &Call, room: usize) -> bool {
    match signature.name {
        "recvfrom" => low(arguments[3]) & MSG_TRUNC != 0,
        "recvmsg" => low(arguments[2]) & MSG_TRUNC != 0,
        // Some of its actions give a size.
        "syslog" => low(arguments[0]) > 4,
        name => room == 0 && (name == "getgroups" || name.contains("xattr")),
    }
}

struct Granter<'a, M> {
    guardian: &'a mut Guardian<M>,
    root: usize,
    grants: &'a mut Grants,
}

impl<M: Machine> Follower for Granter<'_, M> {
    type Error = Miss;

    fn read<const N: usize>(&mut self, address: usize) -> Result<[u8; N], Miss> {
        self.guardian.user_value(self.root, address)
    }

    fn touches(&mut self, start: usize, size: usize, direction: Direction) {
        self.grants.add(start, size, direction);
    }

    fn updates(&mut self, address: usize, values: RangeInclusive<u32>) {
        self.grants.add_bounded(address, values);
    }
}

impl<M: Machine> Granter<'_, M> {
    /// If the call's result counts what passed through this argument, gives how much it has room for.
    fn argument(&mut self, call: &Call, kind: Argument, pointer: usize) -> Result<Option<usize>, Early> {
        let count = |index| call.signature.count(index, &call.arguments).ok_or(Refused);
        let (direction, length, content) = match kind {
            Argument::Path => return self.text(pointer, MAX_PATH).and(Ok(None)),
            Argument::Text if (call.signature.name, low(call.arguments[0])) == ("prctl", PR_SET_NAME) => {
                return self.text(pointer, MAX_THREAD_NAME).and(Ok(None));
            }
            Argument::Text => return self.text(pointer, MAX_TEXT).and(Ok(None)),
            Argument::Texts => return self.texts(pointer).map(|()| None),
            Argument::Memory(direction, length, content) => (direction, length, content),
            _ => return Ok(None),
        };
        let (size, room) = match length {
            Length::Fixed(size) => (size, None),
            Length::Counted { count: index, unit, header } | Length::Returned { count: index, unit, header } => {
                let is_counted = matches!(length, Length::Returned { .. }) || content == Content::Bytes;
                (count(index)?.saturating_mul(unit).saturating_add(header), is_counted.then_some(count(index)?))
            }
            Length::Bits { count: index, spare } => {
                (count(index)?.saturating_sub(spare.into()).div_ceil(64) * WORD, None)
            }
            Length::Pages(index) => (call.arguments[usize::from(index)].div_ceil(PAGE), None),
            Length::Behind(index) => (self.size(call.arguments[usize::from(index)], MAX_SOCKET_ADDRESS)?, None),
            Length::Iovecs(index) => return self.vector(pointer, count(index)?, direction).map(Some),
            Length::Message => return self.message(pointer, direction).map(Some),
            Length::Messages(index) => {
                for message in (0..count(index)?.min(MAX_VECTOR)).map(|it| pointer.wrapping_add(it * MESSAGES_STRIDE)) {
                    let room = unless_bad_pointer(self.message(message, direction))?;
                    let room =
                        room.filter(|_| low(call.arguments[3]) & MSG_TRUNC == 0).and_then(|it| it.try_into().ok());
                    self.updates(message.wrapping_add(MESSAGE_SIZE), 0..=room.unwrap_or(u32::MAX));
                }
                return Ok(Some(count(index)?));
            }
        };
        self.touches(pointer, size, direction);
        Ok(room)
    }

    fn text(&mut self, start: usize, limit: usize) -> Result<usize, Early> {
        let size = self.guardian.measure_user_text(self.root, start, limit)?;
        self.touches(start, size, Direction::In);
        Ok(size)
    }

    fn texts(&mut self, array: usize) -> Result<(), Early> {
        let (mut index, mut total) = (0, 0);
        while total <= MAX_TEXTS && self.grants.count() <= MAX_CAPABILITIES {
            let text = self.word(array, index)?;
            if text == 0 {
                self.touches(array, (index + 1) * WORD, Direction::In);
                return Ok(());
            }
            (index, total) = (index + 1, total + WORD + self.text(text, MAX_TEXT)?);
        }
        Err(Errno::E2BIG.into())
    }

    /// Gives the total size of the buffers.
    fn vector(&mut self, array: usize, count: usize, direction: Direction) -> Result<usize, Early> {
        let (count, mut total) = (if count > MAX_VECTOR { 0 } else { count }, 0_usize);
        if self.grants.count() + count > MAX_CAPABILITIES {
            return Err(Errno::ENOMEM.into());
        }
        for index in 0..count {
            let (start, size) = (self.word(array, 2 * index)?, self.word(array, 2 * index + 1)?);
            self.touches(start, size, direction);
            total = total.saturating_add(size);
        }
        self.touches(array, count * 2 * WORD, Direction::In);
        Ok(total)
    }

    /// Linux may never write the header's pointers.
    fn message(&mut self, header: usize, direction: Direction) -> Result<usize, Early> {
        let [name, name_size, vector, count, control, control_size, _] = self.guardian.user_value(self.root, header)?;
        self.touches(header, MESSAGE_SIZE, Direction::In);
        self.touches(name, usize::try_from(low(name_size).cast_signed()).unwrap_or(0), direction);
        self.touches(control, control_size, direction);
        if direction == Direction::Out {
            self.size(header + NAME_LENGTH, MAX_SOCKET_ADDRESS)?;
            self.size(header + CONTROL_LENGTH, 0)?;
            self.size(header + CONTROL_LENGTH + INT, 0)?;
            self.touches(header + MESSAGE_FLAGS, INT, direction);
        }
        self.vector(vector, count, direction)
    }

    /// Grants the links of the list, and the word of each lock. The lowest bit of a link is a flag.
    fn robust_list(&mut self, head: usize) -> Result<(), Miss> {
        let (mut entry, offset, pending) = (self.word(head, 0)? & !1, self.word(head, 1)?, self.word(head, 2)? & !1);
        self.touches(head, 3 * WORD, Direction::In);
        if pending != 0 {
            self.touches(pending.wrapping_add(offset), INT, Direction::InOut);
        }
        for _ in 0..ROBUST_LIST_LIMIT {
            if entry == head {
                break;
            }
            self.touches(entry, WORD, Direction::In);
            self.touches(entry.wrapping_add(offset), INT, Direction::InOut);
            entry = self.word(entry, 0)? & !1;
        }
        Ok(())
    }
}
