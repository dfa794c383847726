//! System V semaphores. Errors come in Linux's order.

use cloister_sem_abi::{Op, Request};
use zerocopy::IntoBytes;

use crate::sys::seconds;
use crate::{Client, Deadline, Error, Handle, Operation, SetStatus, Wait, flag, limit};

/// One semaphore of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// `GETVAL`.
    pub value: u32,
    /// `GETPID`.
    pub process: u32,
    /// `GETNCNT`.
    pub awaiting_increase: u32,
    /// `GETZCNT`.
    pub awaiting_zero: u32,
}

/// What `SEM_INFO` tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetUsage {
    /// The highest index at which there is a set, or zero.
    pub highest: u32,
    /// How many sets there are.
    pub sets: u32,
    /// How many semaphores they have.
    pub members: u32,
}

impl Client {
    /// `semget`, with its flags.
    pub fn get_set(&self, key: i32, members: i32, flags: i32) -> Result<i32, Error> {
        let flags = flags.cast_unsigned() & (flag::CREATE | flag::EXCLUSIVE | flag::MODE);
        let request = Request::new(Op::GetSet, Handle(key.cast_unsigned().into()), flags);
        Handle(self.call_as_user(request, [members.cast_unsigned(), seconds()].as_bytes(), &mut [])?.outcome()?).id()
    }

    /// `semop`, or with a deadline `semtimedop`. That reports [`Error::TimedOut`] as `EAGAIN`.
    pub fn operate(&self, id: i32, operations: &[Operation], deadline: Option<Deadline>) -> Result<(), Error> {
        self.finish(Wait::operate(id, operations)?, deadline)
    }

    /// `IPC_STAT`.
    pub fn set_status(&self, id: i32) -> Result<SetStatus, Error> {
        let mut status = SetStatus::default();
        self.control(Op::SetStatus, id, 0, &[], status.as_mut_bytes()).map(|_| status)
    }

    /// The same for `SEM_STAT_ANY`, which needs no right.
    pub fn any_set_status(&self, id: i32) -> Result<SetStatus, Error> {
        let mut status = SetStatus::default();
        self.control(Op::SetStatus, id, 1, &[], status.as_mut_bytes()).map(|_| status)
    }

    /// `IPC_SET`.
    pub fn change_owner(&self, id: i32, user: u32, group: u32, mode: u32) -> Result<(), Error> {
        self.control(Op::ChangeOwner, id, seconds(), [user, group, mode].as_bytes(), &mut []).map(drop)
    }

    /// `IPC_RMID`.
    pub fn remove_set(&self, id: i32) -> Result<(), Error> {
        self.control(Op::RemoveSet, id, 0, &[], &mut []).map(drop)
    }

    /// `GETVAL`, `GETPID`, `GETNCNT` and `GETZCNT`.
    pub fn member(&self, id: i32, number: i32) -> Result<Member, Error> {
        let mut fields = [0_u32; 4];
        self.control(Op::Member, id, number.cast_unsigned(), &[], fields.as_mut_bytes())?;
        let [value, process, awaiting_increase, awaiting_zero] = fields;
        Ok(Member { value, process, awaiting_increase, awaiting_zero })
    }

    /// `SETVAL`.
    pub fn assign_one(&self, id: i32, number: i32, value: i32) -> Result<(), Error> {
        self.control(Op::AssignOne, id, seconds(), [number, value].as_bytes(), &mut []).map(drop)
    }

    /// `GETALL`.
    pub fn values<'a>(&self, id: i32, room: &'a mut [u16; limit::MEMBERS]) -> Result<&'a [u16], Error> {
        let length = self.control(Op::Values, id, 0, &[], room.as_mut_bytes())?;
        room.get(..length / size_of::<u16>()).ok_or(Error::Malformed)
    }

    /// `SETALL`. `values` is told how many the set has, and must give that many.
    pub fn assign_all<'a>(&self, id: i32, values: impl FnOnce(usize) -> &'a [u16]) -> Result<(), Error> {
        // With no values it tells their number, which unlike `IPC_STAT` takes no right to read.
        let request = Request::new(Op::AssignAll, Handle::of_set(id)?, 0);
        let count = self.call_as_user(request, &[], &mut [])?.outcome()?.try_into().or(Err(Error::Malformed))?;
        self.control(Op::AssignAll, id, seconds(), values(count).as_bytes(), &mut []).map(drop)
    }

    /// The identifier of the set at an index, for `SEM_STAT`.
    pub fn set_at(&self, index: i32) -> Result<i32, Error> {
        let request = Request::new(Op::SetAt, Handle::NONE, index.cast_unsigned());
        Handle(self.call_as_user(request, &[], &mut [])?.outcome()?).id()
    }

    /// `SEM_INFO`.
    pub fn set_usage(&self) -> Result<SetUsage, Error> {
        let mut fields = [0_u32; 3];
        self.control(Op::SetUsage, 0, 0, &[], fields.as_mut_bytes())?;
        let [highest, sets, members] = fields;
        Ok(SetUsage { highest, sets, members })
    }

    /// Gives how many bytes it put in `out`.
    fn control(&self, op: Op, id: i32, argument: u32, payload: &[u8], out: &mut [u8]) -> Result<usize, Error> {
        let reply = self.call_as_user(Request::new(op, Handle::of_set(id)?, argument), payload, out)?;
        reply.outcome().map(|_| reply.length.into())
    }
}
