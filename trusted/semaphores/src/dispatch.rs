//! From a sealed request to a sealed reply.

use cloister_sem_abi::remote::Offer;
use cloister_sem_abi::{
    Counter, Error, Handle, Key, Op, Operation, Reply, Request, Seating, SessionId, bell, flag, limit,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Semaphores;
use crate::access::Caller;
use crate::sessions::{Stamp, stage};
use crate::sets::{Progress, low_half};
use crate::sweep::Bells;
use crate::tables::{CENSUS, Cell};
use crate::transaction::{Abort, Memory, Result, Transaction, ensure, transact};
use crate::waiters::Obstacle;

/// An authentic request, and its reply so far.
struct Call<'a> {
    request: Request,
    payload: &'a [u8],
    thread: usize,
    reply: Reply,
    /// Room for the reply's payload.
    out: &'a mut Bells,
    /// What the caller is to wait for, if the request fails with [`Error::WouldBlock`].
    obstacle: Option<Obstacle>,
}

impl Call<'_> {
    fn read<T: FromBytes>(&self) -> Result<T> {
        Ok(T::read_from_bytes(self.payload).or(Err(Error::Malformed))?)
    }

    fn write(&mut self, value: &(impl IntoBytes + Immutable + ?Sized)) -> Result<()> {
        value.write_to_prefix(self.out).or(Err(Error::Malformed))?;
        self.reply.length = size_of_val(value).try_into().or(Err(Error::Malformed))?;
        Ok(())
    }

    fn block(&mut self, obstacle: Obstacle, may_wait: bool) -> Result<()> {
        self.obstacle = may_wait.then_some(obstacle);
        Err(Error::WouldBlock.into())
    }
}

impl<M: Memory> Semaphores<'_, M> {
    /// Starts the service's session, and gives its key. It comes before anything else.
    pub fn start(&self) -> Result<Key, Error> {
        transact(self.memory, Seating::SERVICE, |transaction| Ok(transaction.start_session(&self.secret)?.1.key))
    }

    /// Carries out the sealed request in `buffer`, and puts the sealed reply there. The buffer is aligned to 8 bytes.
    ///
    /// A request that is not authentic, or not new, gets no reply. The error that it gives instead is one that anybody
    /// could have made up.
    pub fn serve(&self, thread: usize, buffer: &mut [u8]) -> Result<(), Error> {
        let refuse = |request: &Request, error| {
            self.tally.note(thread, request, error);
            if error == Error::Stale { Error::Lost } else { error }
        };
        let (tag, request, payload) = Request::split(buffer).map_err(|error| refuse(&Request::default(), error))?;
        let key = transact(self.memory, thread, |it| it.key(it.session(request.session, stage::OPEN)?));
        let key = key.map_err(|error| refuse(&request, error))?;
        if !key.has_sealed(tag, &request, payload) {
            return Err(refuse(&request, Error::Forged));
        }
        let out = &mut [0; _];
        let mut call = Call { request, payload, thread, reply: Reply::default(), out, obstacle: None };
        transact(self.memory, thread, |it| self.run(it, &key, &mut call)).map_err(|error| refuse(&request, error))?;
        if let Err(error) = call.reply.outcome().and_then(|_| self.follow_up(&mut call)) {
            call.reply.error = error.raw();
            self.tally.note(thread, &request, error);
        }
        self.count(&call);
        let reply = call.reply;
        key.seal_reply(tag, reply, &out[..reply.length.into()], buffer)
    }

    /// The request's one transaction. It uses up the request's number even if the request itself fails.
    fn run(&self, transaction: &mut Transaction<'_, M>, key: &Key, call: &mut Call<'_>) -> Result<()> {
        let Request { session, lane, number, handle, waiter, .. } = call.request;
        let (session, lane) = (transaction.session(session, stage::OPEN)?, usize::from(lane));
        // The host may have held this thread until another session has the record, and even the same name.
        ensure(transaction.key(session)? == *key, Error::Stale)?;
        ensure(lane < limit::LANES, Error::Malformed)?;
        ensure(number > transaction.get(session.number(lane))?, Error::Replayed)?;

        (call.reply, call.obstacle) = (Reply::default(), None);
        match self.carry_out(transaction, transaction.caller(session)?, call) {
            Ok(()) => {}
            Err(Abort::Conflict) => return Err(Abort::Conflict),
            Err(Abort::Fail(error)) => {
                transaction.forget();
                call.reply = Reply { error: error.raw(), is_unsettled: call.reply.is_unsettled, ..Reply::default() };
            }
        }
        transaction.dismiss(session, waiter)?;
        if let Some(obstacle) = call.obstacle {
            match transaction.enlist(session, handle, obstacle) {
                Ok(waiter) => call.reply.value = zerocopy::transmute!(waiter),
                Err(Abort::Fail(error)) => call.reply.error = error.raw(),
                Err(conflict) => return Err(conflict),
            }
        }
        transaction.set(session.number(lane), number)
    }

    fn carry_out(&self, transaction: &mut Transaction<'_, M>, caller: Caller, call: &mut Call<'_>) -> Result<()> {
        use Op::*;
        let (op, is_service) =
            (Op::from_raw(call.request.op).ok_or(Error::Malformed)?, call.request.session == SessionId::SERVICE);
        let is_seated = match call.thread {
            Seating::SERVICE => is_service || caller.is_attested(),
            _ if is_service || caller.is_attested() => false,
            Seating::WORKER => true,
            thread => self.seating.choices(&call.request).any(|choice| choice == thread),
        };
        ensure(is_seated, Error::WrongThread)?;
        match op {
            Admit | Fork | Identify | Attest | End | Report if is_service => self.manage(transaction, op, call),
            _ if is_service => Err(Error::Denied.into()),
            Admit | Fork | Identify | Attest | End | Report => Err(Error::Denied.into()),
            Greet | Inherit | Abandon | Open | Close | Unlink | Post | Take | Value => {
                self.posix(transaction, caller, op, call)
            }
            // The host says when a session ends, and so could have such a semaphore reclaimed, or an operation undone.
            _ if caller.is_attested() => Err(Error::Unsupported.into()),
            Create | Destroy => self.posix(transaction, caller, op, call),
            GetSet | SetAt | SetUsage => self.find_sets(transaction, caller, op, call),
            Operate | SetStatus | ChangeOwner | RemoveSet | Member | AssignOne | Values | AssignAll => {
                use_set(transaction, caller, op, call)
            }
        }
    }

    fn posix(&self, transaction: &mut Transaction<'_, M>, caller: Caller, op: Op, call: &mut Call<'_>) -> Result<()> {
        let (Request { handle, argument, .. }, reply) = (call.request, &mut call.reply);
        match op {
            Op::Inherit => transaction.inherit(caller.session, SessionId(argument))?,
            Op::Open => reply.value = transaction.open(&self.secret, caller, call.payload, argument, handle.0)?.0,
            Op::Close => transaction.close(caller, handle)?,
            Op::Unlink => transaction.unlink(&self.secret, caller, call.payload)?,
            Op::Create => {
                reply.value = transaction.create(&self.secret, caller, handle.0, argument & flag::SHARED != 0)?.0
            }
            Op::Destroy => reply.tones = transaction.destroy(caller, handle)?,
            Op::Post => reply.tones = transaction.post(caller, handle)?,
            Op::Value => reply.value = transaction.value(caller, handle)?.into(),
            Op::Take if !transaction.take(caller, handle, call.request.waiter)? => {
                call.block(Obstacle::default(), argument & flag::NO_WAIT == 0)?
            }
            Op::Abandon => reply.tones = transaction.pass_on(caller, handle, call.request.waiter)?,
            _ => {}
        }
        Ok(())
    }

    fn find_sets(
        &self,
        transaction: &mut Transaction<'_, M>,
        caller: Caller,
        op: Op,
        call: &mut Call<'_>,
    ) -> Result<()> {
        let Request { handle, argument, .. } = call.request;
        let Handle(found) = match op {
            Op::GetSet => transaction.get_set(&self.secret, caller, low_half(handle.0), argument, call.read()?)?,
            Op::SetAt => transaction.set_at(argument as usize)?.ok_or(Error::Invalid)?.1,
            _ => return call.write(&transaction.set_usage()?),
        };
        call.reply.value = found;
        Ok(())
    }

    fn manage(&self, transaction: &mut Transaction<'_, M>, op: Op, call: &mut Call<'_>) -> Result<()> {
        let id = SessionId(call.request.argument);
        match op {
            Op::Admit => call.write(&transaction.admit(&self.secret, &call.read()?, id)?),
            Op::Fork => call.write(&transaction.fork(&self.secret, id, &call.read()?)?),
            Op::Identify => transaction.identify(id, &call.read()?),
            Op::Attest => call.write(&self.attest(transaction, &call.read::<Offer>()?)?),
            Op::End => {
                ensure(id != SessionId::SERVICE, Error::Denied)?;
                transaction.set(transaction.session(id, stage::OPEN)?.stamp(), Stamp { id, stage: stage::CLOSING })
            }
            _ => Ok(()),
        }
    }

    /// The part of a request that is no transaction, or is many.
    fn follow_up(&self, call: &mut Call<'_>) -> Result<(), Error> {
        let written = match Op::from_raw(call.request.op) {
            Some(Op::End) => {
                call.write(&self.sweep(call.thread, SessionId(call.request.argument), call.request.handle.0 == 1)?)
            }
            Some(Op::Report) => {
                let count = |it: &Transaction<'_, M>, kind| it.get(Cell::at(CENSUS + kind));
                let census =
                    transact(self.memory, call.thread, |it| Ok([count(it, 0)?, count(it, 1)?, count(it, 2)?]))?;
                call.write(&self.tally.report(census))
            }
            _ => Ok(()),
        };
        written.or(Err(Error::Malformed))
    }

    fn count(&self, call: &Call<'_>) {
        let count = |counter| self.tally.count(call.thread, counter);
        match call.thread {
            Seating::SERVICE => {}
            Seating::WORKER => count(Counter::Switchless),
            _ => count(Counter::Entries),
        }
        match Op::from_raw(call.request.op) {
            _ if call.reply.waiter().is_some() => count(Counter::Sleeps),
            _ if call.reply.error != 0 => {}
            Some(Op::Admit | Op::Fork) => count(Counter::Sessions),
            Some(Op::Attest) => count(Counter::Attestations),
            Some(Op::Open) => count(Counter::Opens),
            Some(Op::Create) => count(Counter::Inits),
            Some(Op::Post) => count(Counter::Posts),
            Some(Op::Take) => count(Counter::Waits),
            Some(Op::GetSet) => count(Counter::SetGets),
            Some(Op::Operate) => count(Counter::SetOperations),
            _ => {}
        }
    }
}

fn use_set<M: Memory>(transaction: &mut Transaction<'_, M>, caller: Caller, op: Op, call: &mut Call<'_>) -> Result<()> {
    let Request { handle, argument, waiter, .. } = call.request;
    if op == Op::AssignOne {
        let [_, value]: [u32; 2] = call.read()?;
        ensure(value <= limit::MEMBER_VALUE.into(), Error::Range)?;
    }
    let earlier =
        transaction.waiter(caller.session, waiter)?.filter(|&(awaited, _)| awaited == handle).map(|(_, it)| it);
    let set = match transaction.find_set(handle) {
        Err(Abort::Fail(_)) if earlier.is_some() => Err(Error::Removed.into()),
        set => set,
    }?;
    let may_be_undone = (set.shape.had_undo != 0).into();
    match op {
        Op::Operate => {
            let operations = <[Operation]>::ref_from_bytes(call.payload).or(Err(Error::Malformed))?;
            if waiter == 0 && transaction.rests_on_undo(caller.session, set, operations)? {
                call.reply.is_unsettled = 1;
                return Err(Error::WouldBlock.into());
            }
            match transaction.operate(caller, set, operations, earlier, argument)? {
                Progress::Done(tones) => call.reply.tones = tones,
                Progress::Blocked(obstacle, operation) if operation.flags & Operation::NO_WAIT == 0 => {
                    call.block(obstacle, true)?
                }
                Progress::Blocked(obstacle, _) => {
                    call.reply.is_unsettled = may_be_undone;
                    call.block(obstacle, false)?;
                }
            }
        }
        Op::SetStatus => call.write(&transaction.set_status(caller, set, argument == 1)?)?,
        Op::ChangeOwner => transaction.change_owner(caller, set, call.read()?, argument)?,
        Op::RemoveSet => call.reply.tones = transaction.remove_set(caller, set).map(|()| bell::ALL_TONES)?,
        Op::Member => {
            let member @ [_, _, increase, zero] = transaction.describe_member(caller, set, argument as usize)?;
            call.reply.is_unsettled = may_be_undone | u8::from(increase | zero != 0);
            call.write(&member)?;
        }
        Op::Values => {
            call.reply.is_unsettled = may_be_undone;
            call.write(transaction.values(caller, set, &mut [0; _])?)?;
        }
        Op::AssignOne => {
            let [number, value]: [u32; 2] = call.read()?;
            call.reply.tones = transaction.assign(
                caller,
                set,
                number as usize,
                &[value.try_into().or(Err(Error::Range))?],
                argument,
            )?;
        }
        _ => {
            let values = <[u16]>::ref_from_bytes(call.payload).or(Err(Error::Malformed))?;
            ensure(values.is_empty() || values.len() == set.len(), Error::Invalid)?;
            (call.reply.tones, call.reply.value) =
                (transaction.assign(caller, set, 0, values, argument)?, set.len() as u64);
        }
    }
    Ok(())
}
