//! What the enclave refuses. Each test also makes the request that differs only in what the guard checks.

use cloister_sem_abi::remote::{Answer, LABEL, Offer};
use cloister_sem_abi::{Binding, Credentials, Error, Handle, Key, Op, Request, Seating, flag};
use cloister_sgx_abi::{AttributeFlags, Report, ReportBody};
use zerocopy::IntoBytes;

use super::rig::{Party, Plain, Rig, SMALL, report_mac};

impl Rig<Plain> {
    /// Why requests have been refused since the last time.
    fn logged(&self) -> Vec<Error> {
        self.report().incidents.iter().filter_map(|incident| Error::from_raw(incident.error)).collect()
    }

    fn attest(&self, report: &Report) -> Result<Party, Error> {
        let (offer, secret) = Offer::new(report);
        let answer: Answer = self.fetch(self.service, Request::new(Op::Attest, Handle::NONE, 0), offer.as_bytes())?;
        Ok(Party { session: answer.session, key: answer.key(&secret), is_relayed: true })
    }
}

/// An authentic report.
fn report(change: impl FnOnce(&mut ReportBody)) -> Report {
    let mut body = ReportBody { report_data: zerocopy::transmute!([LABEL, [1; 32]]), ..ReportBody::default() };
    change(&mut body);
    Report { body, key_id: [2; 32], mac: report_mac(&body, &[2; 32]).unwrap() }
}

#[test]
fn a_forged_or_replayed_request_is_refused_and_logged() {
    let rig = Rig::new();
    let [party, other] = [(); 2].map(|()| rig.admit(1, 1));
    let lock = rig.lock(party, 0);
    let [earlier, post] = [(); 2].map(|()| rig.numbered(party, Request::new(Op::Post, lock, 0)));
    let send = |key, request| rig.send(Seating::WORKER, key, request, &[]).and_then(|(reply, _)| reply.outcome());
    assert_eq!(send(other.key, post), Err(Error::Forged));
    assert_eq!(send(party.key, post), Ok(0));
    assert_eq!([post, earlier].map(|request| send(party.key, request)), [Err(Error::Replayed); 2]);
    assert_eq!(rig.value(party, lock), Ok(1));
    assert_eq!(rig.logged(), [Error::Forged, Error::Replayed, Error::Replayed]);
}

#[test]
fn a_request_that_failed_cannot_be_replayed_once_it_would_succeed() {
    let rig = Rig::new();
    let party = rig.admit(1, 1);
    let lock = rig.lock(party, 0);
    let take = rig.numbered(party, Request { lane: 1, ..Request::new(Op::Take, lock, flag::NO_WAIT) });
    let send = |request| rig.send(Seating::WORKER, party.key, request, &[]).and_then(|(reply, _)| reply.outcome());
    assert_eq!(send(take), Err(Error::WouldBlock));
    rig.step(party, Op::Post, lock, 0);
    assert_eq!([send(take), send(rig.numbered(party, take))], [Err(Error::Replayed), Ok(0)]);
}

#[test]
fn a_handle_gives_no_right() {
    let rig = Rig::new();
    let [owner, colleague, stranger, root] =
        [(1, 1), (2, 1), (3, 3), (0, 0)].map(|(user, group)| rig.admit(user, group));
    let lock = rig.open(owner, "lock", flag::CREATE | 0o660, 0).unwrap();
    assert_eq!(rig.ask(colleague, Op::Post, lock, 0), Err(Error::Denied));
    let opened = [colleague, stranger, root].map(|party| rig.open(party, "lock", 0, 0));
    assert_eq!(opened, [Ok(lock), Err(Error::Denied), Ok(lock)]);
    assert_eq!([colleague, stranger].map(|party| rig.ask(party, Op::Post, lock, 0)), [Ok(0), Err(Error::Denied)]);
    assert_eq!([colleague, owner].map(|party| rig.unlink(party, "lock")), [Err(Error::Denied), Ok(0)]);
    assert_eq!(rig.logged(), [Error::Denied; 4]);
}

#[test]
fn a_stale_handle_or_session_does_not_reach_its_successor() {
    let rig = Rig::new();
    let party = rig.admit(1, 1);
    let create = || Handle(rig.ask(party, Op::Create, Handle(1), flag::SHARED).unwrap());
    let old = create();
    rig.ask(party, Op::Destroy, old, 0).unwrap();
    let new = create();
    assert_eq!(old.index(), new.index());
    assert_eq!([old, new].map(|handle| rig.value(party, handle)), [Err(Error::Stale), Ok(1)]);
    rig.end(party, new);
    let next = rig.admit(1, 1);
    assert_eq!(party.session.slot(), next.session.slot());
    assert_eq!([party, next].map(|party| rig.value(party, new)), [Err(Error::Lost), Ok(1)]);
    assert_eq!(rig.logged(), [Error::Stale; 2]);
}

#[test]
fn a_request_comes_only_through_its_own_threads() {
    for (binding, expected) in [(Binding::Process, &[1, 3, 5][..]), (Binding::Semaphore, &[1, 2])] {
        let rig = Rig::bound(binding);
        let party = rig.admit(1, 1);
        let post = Request::new(Op::Post, rig.lock(party, 0), 0);
        let send = |thread| rig.send(thread, party.key, rig.numbered(party, post), &[]).unwrap().0.outcome();
        assert_eq!(Vec::from_iter((0..SMALL.threads).filter(|&thread| send(thread).is_ok())), expected);
        assert_eq!(rig.logged(), vec![Error::WrongThread; SMALL.threads - expected.len()]);
    }
}

#[test]
fn the_service_and_its_clients_keep_to_their_own_requests() {
    let rig = Rig::new();
    let party = rig.admit(1, 1);
    assert_eq!([party, rig.service].map(|it| rig.ask(it, Op::Report, Handle::NONE, 0)), [Err(Error::Denied), Ok(0)]);
    let lock = rig.lock(party, 0);
    assert_eq!([rig.service, party].map(|it| rig.ask(it, Op::Post, lock, 0)), [Err(Error::Denied), Ok(0)]);
}

#[test]
fn attestation_takes_a_report_that_is_authentic_and_made_for_it() {
    let rig = Rig::new();
    let good = report(|_| ());
    let altered = Report { body: ReportBody { mr_enclave: [9; 32], ..good.body }, ..good };
    for bad in [altered, report(|body| body.report_data[0] ^= 1)] {
        assert_eq!(rig.attest(&bad).err(), Some(Error::Forged));
    }
    // The host can replay the offer, but the session then has a key that it does not know.
    let [first, again] = [(); 2].map(|()| rig.attest(&good).unwrap());
    let greet = |party| rig.ask(party, Op::Greet, Handle::NONE, 0);
    assert_eq!([first, Party { key: first.key, ..again }].map(greet), [Ok(0), Err(Error::Forged)]);
}

#[test]
fn an_attested_semaphore_is_closed_to_the_host_and_to_other_signers() {
    let rig = Rig::new();
    let owner = rig.attest(&report(|_| ())).unwrap();
    let lock = rig.lock(owner, 0);
    let open_to_signer = rig.open(owner, "open", flag::CREATE | 0o660, 0).unwrap();
    let try_as = |party| {
        let outcomes = (rig.open(party, "lock", 0, 0), rig.open(party, "open", 0, 0), rig.value(party, lock));
        rig.end(party, lock);
        outcomes
    };
    let attested = |change: fn(&mut ReportBody)| rig.attest(&report(change)).unwrap();
    assert_eq!(try_as(attested(|_| ())), (Ok(lock), Ok(open_to_signer), Ok(0)));
    let sibling = attested(|body| body.mr_enclave[0] = 1);
    assert_eq!(try_as(sibling), (Err(Error::Denied), Ok(open_to_signer), Err(Error::Denied)));
    let outside = (Err(Error::NotFound), Err(Error::NotFound), Err(Error::Denied));
    assert_eq!(try_as(attested(|body| body.mr_signer[0] = 1)), outside);
    assert_eq!(try_as(attested(|body| body.isv_prod_id = 1)), outside);
    assert_eq!(try_as(attested(|body| body.attributes.flags = AttributeFlags::DEBUG)), outside);
    assert_eq!(try_as(rig.admit(0, 0)), outside);
    for op in [Op::Fork, Op::Identify] {
        let request = Request::new(op, Handle::NONE, owner.session.0);
        let (reply, _) = rig.call(rig.service, request, Credentials::default().as_bytes()).unwrap();
        assert_eq!(reply.outcome(), Err(Error::Denied));
    }
}

#[test]
fn no_request_makes_it_panic() {
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(9));
    let parties = [rig.admit(1, 1), rig.admit(0, 0), rig.attest(&report(|_| ())).unwrap()];
    let mut handles = vec![Handle::NONE, Handle(1), Handle(u64::MAX), rig.lock(parties[0], 1), rig.set(parties[0])];
    let mut successes = 0;
    for _ in 0..20_000 {
        let mut word =
            || [0, 0, 1, 2, 3, flag::CREATE | 0o666, flag::SHARED, u32::MAX, random.u32(..)][random.usize(..9)];
        let (argument, waiter, payload) = (word(), word(), [word(), word(), word()]);
        let (op, lane) = (random.u8(..32), random.u8(..9));
        let handle = handles[random.usize(..handles.len())];
        let request = Request { op, lane, handle, argument, waiter, ..Request::default() };
        let payload = &payload.as_bytes()[..[0, 1, 4, 6, 8, 12][random.usize(..6)]];
        let Ok((reply, _)) = rig.call(parties[random.usize(..3)], request, payload) else { continue };
        successes += usize::from(reply.error == 0);
        if let Ok(made @ 0x10000..) = reply.outcome() {
            handles.truncate(8);
            handles.insert(3, Handle(made));
        }
    }
    assert!(successes > 1000, "{successes}");
    assert_eq!(rig.enclave().serve(2, &mut [0; 8]), Err(Error::Malformed));
    assert_eq!(rig.send(2, Key::default(), Request::default(), &[]), Err(Error::Forged));
}
