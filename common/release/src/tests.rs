//! The enclave's side, against hosts that answer in the server's place.

use std::cell::{Cell, RefCell};

use super::*;

/// A host whose answers come from a closure.
struct Host<F>(F, Cell<u8>);

impl<F: Fn(Request) -> Reply> Carrier for Host<F> {
    fn post(&self, request: Vec<u8>) -> Result<Vec<u8>, String> {
        Ok(encode(&self.0(decode(&request).unwrap())))
    }

    fn random(&self, buffer: &mut [u8]) {
        buffer.fill(self.1.replace(self.1.get() + 1));
    }
}

impl<F> Quoter for Host<F> {
    fn quote(&self, data: &[u8; 64]) -> Result<Vec<u8>, String> {
        Ok(data.into())
    }
}

fn fetch_through(seed: u8, answer: impl Fn(Application) -> Reply) -> Result<Vec<u8>, Failure> {
    let secrets = vec![("token".into(), Kind::Value)];
    let order = Order { server: KeyPair::new([1; 32]).public, application: "app".into(), secrets };
    let answer = |request| match request {
        Request::Release(application) => answer(application),
        _ => Reply::Challenge(vec![7]),
    };
    fetch(&Host(answer, seed.into()), &order).map(|secrets| secrets[0].value.to_vec())
}

fn grant(identity: u8, application: &Application) -> Reply {
    let secrets = [Secret { value: b"marmalade".to_vec().into(), is_unused: false }];
    Reply::Released(application.grant(&KeyPair::new([identity; 32]), &secrets, [[8; 32], [9; 32]]).unwrap())
}

#[test]
fn only_the_named_server_can_release_and_only_for_this_exchange() {
    let seen = RefCell::new(Vec::new());
    let honest = |application| {
        seen.replace(encode(&grant(1, &application)));
        grant(1, &application)
    };
    assert_eq!(fetch_through(10, honest), Ok(b"marmalade".into()));
    assert!(!seen.borrow().windows(9).any(|bytes| bytes == b"marmalade"));
    assert_eq!(fetch_through(10, |application| grant(2, &application)), Err(Failure::Impostor));
    assert_eq!(fetch_through(20, |_| decode(&seen.borrow()).unwrap()), Err(Failure::Impostor));
    let for_another_secret = |mut application: Application| {
        application.order.secrets[0].0 = "other".into();
        grant(1, &application)
    };
    assert_eq!(fetch_through(10, for_another_secret), Err(Failure::Impostor));
}

#[test]
fn a_stale_challenge_is_replaced_but_not_for_ever() {
    let tries = Cell::new(0);
    let once = |application| if tries.replace(1) == 0 { Reply::Stale("old".into()) } else { grant(1, &application) };
    assert!(fetch_through(10, once).is_ok());
    assert_eq!(fetch_through(10, |_| Reply::Stale("old".into())), Err(Failure::Refused("old".into())));
}

#[test]
fn an_acknowledgement_serves_one_message() {
    let witness = Witness::new("app", "data", &[3; 32]);
    let state = State { holder: [0; 32], step: Step::Write, root: [1; 32], parent: [2; 32] };
    let first = RefCell::new(None);
    let replaying = |request| {
        let Request::Witness(testimony) = request else { panic!() };
        assert_eq!(witness.hear(&testimony).unwrap().root, [1; 32]);
        assert!(Witness::new("app", "other", &[3; 32]).hear(&testimony).is_none());
        witness.acknowledge(first.borrow_mut().get_or_insert(testimony), [5; 32])
    };
    let host = Host(replaying, 0.into());
    assert_eq!(witness.tell(&host, &state), Ok(()));
    assert_eq!(witness.tell(&host, &state), Err(Failure::Impostor));
}

#[test]
fn names_are_plain() {
    assert!(["db", "DB_PASSWORD", "tls.key-2"].into_iter().all(|name| check_name(name).is_ok()));
    assert!(["", "..", "-x", "a/b", "a b", "é", &"x".repeat(65)].into_iter().all(|name| check_name(name).is_err()));
}

#[test]
fn a_refusal_stays_one_plain_line() {
    let refusal = Failure::Refused("the café's\n\x1b[2J".into());
    assert_eq!(refusal.to_string(), r"the key server refused: the café's\n\u{1b}[2J");
}
