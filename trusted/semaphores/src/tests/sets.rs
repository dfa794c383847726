use cloister_sem_abi::{Error, Handle, Op, Operation, Reply, Request, bell, flag};
use zerocopy::IntoBytes;

use super::rig::{Party, Plain, Rig};

impl Rig<Plain> {
    /// Makes a set of two.
    pub fn set(&self, party: Party) -> Handle {
        let request = Request::new(Op::GetSet, Handle(9), flag::CREATE | 0o640);
        Handle(self.call(party, request, [2_u32, 0].as_bytes()).unwrap().0.outcome().unwrap())
    }

    pub fn operate(&self, party: Party, set: Handle, waiter: u32, operations: &[(u16, i16, i16)]) -> Reply {
        let operations: Vec<_> =
            operations.iter().map(|&(member, change, flags)| Operation { member, change, flags }).collect();
        self.call(party, Request { waiter, ..Request::new(Op::Operate, set, 0) }, operations.as_bytes()).unwrap().0
    }

    pub fn values(&self, party: Party, set: Handle) -> Result<[u16; 2], Error> {
        self.fetch(party, Request::new(Op::Values, set, 0), &[])
    }
}

#[test]
fn operations_happen_together_or_not_at_all() {
    let rig = Rig::new();
    let party = rig.admit(1, 1);
    let set = rig.set(party);
    assert_eq!(Handle::of_set(set.id().unwrap()), Ok(set));
    for (second, error) in [
        ((1, -1, Operation::NO_WAIT), Error::WouldBlock),
        ((0, i16::MAX, 0), Error::Range),
        ((2, 1, 0), Error::NoSuchMember),
    ] {
        assert_eq!(rig.operate(party, set, 0, &[(0, 1, 0), second]).outcome(), Err(error));
    }
    rig.operate(party, set, 0, &[(0, 3, 0), (1, 1, 0), (0, -1, 0)]);
    assert_eq!(rig.values(party, set), Ok([2, 1]));
}

#[test]
fn what_is_to_be_undone_outlasts_a_program_but_not_its_process() {
    let rig = Rig::new();
    let [holder, other] = [(); 2].map(|()| rig.admit(1, 1));
    let set = rig.set(holder);
    rig.operate(holder, set, 0, &[(0, 1, 0), (0, -1, Operation::UNDO), (1, 5, Operation::UNDO)]);
    // The holder's end would change the answer to either.
    for operation in [(0, -1, Operation::NO_WAIT), (1, -1, 0)] {
        assert_eq!(rig.operate(other, set, 0, &[operation]).is_unsettled, 1);
    }
    rig.operate(other, set, 0, &[(0, -1, 0)]).waiter().unwrap();
    let holder = rig.execute(holder);
    assert_eq!(rig.values(other, set), Ok([0, 5]));
    assert!(rig.end(holder, set));
    assert_eq!(rig.values(other, set), Ok([1, 0]));
}

#[test]
fn a_waiter_sees_a_brief_zero_and_a_removal() {
    let rig = Rig::new();
    let party = rig.admit(1, 1);
    let set = rig.set(party);
    rig.operate(party, set, 0, &[(1, 1, 0)]);
    let [waiter, tones] = rig.operate(party, set, 0, &[(1, 0, 0)]).waiter().unwrap();
    assert_eq!(rig.operate(party, set, 0, &[(1, -1, 0)]).tones, tones);
    rig.operate(party, set, 0, &[(1, 1, 0)]);
    assert_eq!(rig.operate(party, set, waiter, &[(1, 0, 0)]).outcome(), Ok(0));

    let [waiter, _] = rig.operate(party, set, 0, &[(0, -1, 0)]).waiter().unwrap();
    assert_eq!(rig.step(party, Op::RemoveSet, set, 0).tones, bell::ALL_TONES);
    let outcomes = [waiter, 0].map(|waiter| rig.operate(party, set, waiter, &[(0, -1, 0)]).outcome());
    assert_eq!(outcomes, [Err(Error::Removed), Err(Error::Stale)]);
}

#[test]
fn a_set_gives_each_the_rights_of_its_mode() {
    let rig = Rig::new();
    let [owner, colleague, stranger] = [(1, 1), (2, 1), (3, 3)].map(|(user, group)| rig.admit(user, group));
    let set = rig.set(owner);
    assert_eq!([colleague, stranger].map(|party| rig.values(party, set)), [Ok([0, 0]), Err(Error::Denied)]);
    let raise = |party| rig.operate(party, set, 0, &[(0, 1, 0)]).outcome();
    assert_eq!([owner, colleague].map(raise), [Ok(0), Err(Error::Denied)]);
    assert_eq!([colleague, owner].map(|party| rig.ask(party, Op::RemoveSet, set, 0)), [Err(Error::NotOwner), Ok(0)]);
}
