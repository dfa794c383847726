//! System V sets. Each function makes its checks in Linux's order.

use cloister_sem_abi::{Error, Handle, Key, Operation, SetStatus, bell, flag, limit};

use crate::access::{Caller, READ, WRITE};
use crate::objects::{Crowd, Level, Member, Object, Rights, Shape, kind};
use crate::sessions::Session;
use crate::tables::narrow;
use crate::transaction::{Memory, Result, Transaction, ensure};
use crate::waiters::{Obstacle, Waiter};

/// An object that is a set.
#[derive(Clone, Copy)]
pub struct Set {
    object: Object,
    pub shape: Shape,
}

impl Set {
    pub fn len(self) -> usize {
        self.shape.members.into()
    }
}

/// What has become of a call's operations.
pub enum Progress {
    /// All are done, and these tones are to be rung.
    Done(u32),
    /// This one cannot be, and the caller must forget the others.
    Blocked(Obstacle, Operation),
}

/// `IPC_PRIVATE` has none.
fn name(key: u32) -> [u64; 2] {
    [key.into(), 0]
}

impl<M: Memory> Transaction<'_, M> {
    pub fn find_set(&self, handle: Handle) -> Result<Set> {
        let object = self.find(handle)?;
        ensure(self.kind(object)? == kind::SET, Error::Stale)?;
        Ok(Set { object, shape: self.get(object.shape())? })
    }

    /// The set that is in a record, if one is.
    pub fn set_at(&self, index: usize) -> Result<Option<(Set, Handle)>> {
        if index >= M::ROOM.shared {
            return Ok(None);
        }
        let object = Object::shared::<M>(index);
        let (handle, shape) = (self.get(object.handle())?, self.get(object.shape())?);
        Ok((handle != Handle::NONE && shape.kind == kind::SET).then_some((Set { object, shape }, handle)))
    }

    pub fn get_set(
        &mut self,
        secret: &Key,
        caller: Caller,
        key: u32,
        flags: u32,
        [members, now]: [u32; 2],
    ) -> Result<Handle> {
        let (members, is_new) = (members as usize, flag::CREATE | flag::EXCLUSIVE);
        ensure(members <= limit::MEMBERS, Error::Invalid)?;
        if key != 0 {
            if let Some(object) = self.look_up(name(key))? {
                ensure(flags & is_new != is_new, Error::Exists)?;
                ensure(members <= self.get(object.shape())?.members.into(), Error::Invalid)?;
                self.permit(caller, object, flags >> 6 | flags >> 3 | flags)?;
                return self.get(object.handle());
            }
            ensure(flags & flag::CREATE != 0, Error::NotFound)?;
        }
        ensure(members != 0, Error::Invalid)?;
        let ((object, handle), block) = (self.make(secret, kind::SET, false)?, self.allocate_blocks(members)?);
        let shape = Shape { kind: kind::SET, block: narrow(block)?, members: narrow(members)?, had_undo: 0 };
        self.set(object.shape(), shape)?;
        self.rename(object, name(key))?;
        let group = self.assign_owner(caller, object, flags & flag::MODE)?;
        self.set(object.creator(), [low_half(caller.user), group])?;
        self.set(object.times(), [0, now])?;
        for member in (0..members).map(|number| Member::of_set::<M>(shape, number)) {
            self.set(member.level(), Level::default())?;
            self.set(member.crowd(), Crowd::default())?;
        }
        Ok(handle)
    }

    /// `earlier` is what the call has been waiting for.
    pub fn operate(
        &mut self,
        caller: Caller,
        set: Set,
        operations: &[Operation],
        earlier: Option<Waiter>,
        now: u32,
    ) -> Result<Progress> {
        ensure(!operations.is_empty(), Error::Invalid)?;
        ensure(operations.len() <= limit::OPERATIONS, Error::TooMany)?;
        ensure(operations.iter().all(|it| it.member < set.shape.members), Error::NoSuchMember)?;
        let changes = || operations.iter().filter(|it| it.change != 0);
        self.permit(caller, set.object, if changes().next().is_some() { WRITE } else { READ })?;
        let process = self.get(caller.session.process())?.id;
        for &operation in operations {
            let member = Member::of_set::<M>(set.shape, operation.member.into());
            let value = self.get(member.level())?.value;
            let is_blocked = match (operations, earlier) {
                // Linux lets this through at the moment that the value is zero, however briefly.
                ([Operation { change: 0, .. }], Some(waiter)) => {
                    value != 0 && waiter.zeroes == self.get(member.crowd())?.zeroes
                }
                _ => operation.change == 0 && value != 0,
            };
            let Some(value) = value.checked_add_signed(operation.change.into()).filter(|_| !is_blocked) else {
                let obstacle = Obstacle { member: operation.member, awaits_zero: operation.change == 0 };
                return Ok(Progress::Blocked(obstacle, operation));
            };
            ensure(value <= limit::MEMBER_VALUE.into(), Error::Range)?;
            if operation.flags & Operation::UNDO != 0 {
                self.note_undo(caller.session, member, operation.change)?;
                self.update(caller.session.process(), |process| process.had_undo = 1)?;
                self.update(set.object.shape(), |shape| shape.had_undo = 1)?;
            }
            self.set(member.level(), Level { value, process })?;
        }
        self.update(set.object.times(), |times| times[0] = now)?;
        changes().try_fold(0, |tones, it| Ok(tones | self.announce(set, it.member.into())?)).map(Progress::Done)
    }

    /// Whether the end of another process could keep these operations from going ahead. The holder of a lock cannot.
    pub fn rests_on_undo(&self, session: Session, set: Set, operations: &[Operation]) -> Result<bool> {
        let may_block = |it: &&Operation| set.shape.had_undo != 0 && it.change <= 0 && it.member < set.shape.members;
        for operation in operations.iter().filter(may_block) {
            let member = Member::of_set::<M>(set.shape, operation.member.into());
            if self.has_other_undo(session, member, |amount| amount < 0 || operation.change == 0)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Follows a change of a member's value. Gives the tones to ring.
    fn announce(&mut self, set: Set, number: usize) -> Result<u32> {
        let member = Member::of_set::<M>(set.shape, number);
        let is_zero = self.get(member.level())?.value == 0;
        let crowd = self.update(member.crowd(), |crowd| {
            crowd.zeroes = crowd.zeroes.wrapping_add((is_zero && crowd.awaiting_zero != 0).into());
        })?;
        Ok(if crowd.awaiting_increase | crowd.awaiting_zero == 0 { 0 } else { bell::tone(number) })
    }

    /// Undoes what a process has done to a set, as far as the values allow. Gives the tones to ring.
    pub fn undo(&mut self, session: Session, set: Set) -> Result<u32> {
        let (process, mut tones) = (self.get(session.process())?.id, 0);
        for number in 0..set.len() {
            let member = Member::of_set::<M>(set.shape, number);
            let amount = self.remove_undo(session, member)?;
            if amount != 0 {
                let value = self.get(member.level())?.value.saturating_add_signed(amount.into());
                self.set(member.level(), Level { value: value.min(limit::MEMBER_VALUE.into()), process })?;
                tones |= self.announce(set, number)?;
            }
        }
        Ok(tones)
    }

    /// With `is_open` it needs no right, as for `SEM_STAT_ANY`.
    pub fn set_status(&self, caller: Caller, Set { object, shape }: Set, is_open: bool) -> Result<SetStatus> {
        self.permit(caller, object, if is_open { 0 } else { READ })?;
        let (Rights { group, mode }, [creator_user, creator_group]) =
            (self.get(object.rights())?, self.get(object.creator())?);
        let (key, user) = (low_half(self.get(object.name()[0])?).cast_signed(), low_half(self.get(object.owner())?));
        let ([operated, changed], members) = (self.get(object.times())?, shape.members.into());
        Ok(SetStatus { key, user, group, creator_user, creator_group, mode, members, operated, changed })
    }

    pub fn change_owner(&mut self, caller: Caller, set: Set, [user, group, mode]: [u32; 3], now: u32) -> Result<()> {
        ensure(self.is_owner(caller, set.object)?, Error::NotOwner)?;
        ensure(user != u32::MAX && group != u32::MAX, Error::Invalid)?;
        self.set(set.object.owner(), user.into())?;
        self.set(set.object.rights(), Rights { group, mode: mode & flag::MODE })?;
        self.update(set.object.times(), |times| times[1] = now).map(drop)
    }

    pub fn remove_set(&mut self, caller: Caller, set: Set) -> Result<()> {
        ensure(self.is_owner(caller, set.object)?, Error::NotOwner)?;
        (0..set.len()).try_for_each(|number| self.clear_undo(Member::of_set::<M>(set.shape, number)))?;
        self.release_blocks(set.shape)?;
        self.free(set.object)
    }

    /// Its value, its process, and how many wait for it to increase and to be zero.
    pub fn describe_member(&self, caller: Caller, set: Set, number: usize) -> Result<[u32; 4]> {
        self.permit(caller, set.object, READ)?;
        ensure(number < set.len(), Error::Invalid)?;
        let member = Member::of_set::<M>(set.shape, number);
        let (level, crowd) = (self.get(member.level())?, self.get(member.crowd())?);
        Ok([level.value, level.process, crowd.awaiting_increase.into(), crowd.awaiting_zero.into()])
    }

    pub fn values<'a>(&self, caller: Caller, set: Set, room: &'a mut [u16; limit::MEMBERS]) -> Result<&'a [u16]> {
        self.permit(caller, set.object, READ)?;
        for (number, value) in room.iter_mut().enumerate().take(set.len()) {
            *value = narrow(self.get(Member::of_set::<M>(set.shape, number).level())?.value as usize)?;
        }
        Ok(&room[..set.len()])
    }

    /// Gives values to the members from `first` on. Gives the tones to ring.
    pub fn assign(&mut self, caller: Caller, set: Set, first: usize, values: &[u16], now: u32) -> Result<u32> {
        ensure(first + values.len() <= set.len(), Error::Invalid)?;
        self.permit(caller, set.object, WRITE)?;
        let (process, mut tones) = (self.get(caller.session.process())?.id, 0);
        for (number, &value) in (first..).zip(values) {
            ensure(value <= limit::MEMBER_VALUE, Error::Range)?;
            let member = Member::of_set::<M>(set.shape, number);
            self.set(member.level(), Level { value: value.into(), process })?;
            self.clear_undo(member)?;
            self.update(set.object.times(), |times| times[1] = now)?;
            tones |= self.announce(set, number)?;
        }
        Ok(tones)
    }

    /// The highest index of a set, how many there are, and how many members they have.
    pub fn set_usage(&self) -> Result<[u32; 3]> {
        (0..self.extent(M::ROOM.shared_pool())?).try_fold([0; 3], |usage @ [_, sets, members], index| {
            let Some((set, _)) = self.set_at(index)? else { return Ok(usage) };
            Ok([narrow(index)?.into(), sets + 1, members + u32::from(set.shape.members)])
        })
    }
}

pub fn low_half(word: u64) -> u32 {
    let [low, _]: [u32; 2] = zerocopy::transmute!(word);
    low
}
