//! What a host can do to the messages of a channel.

use super::{Memory, SIZE};
use crate::{Broken, Channel, Secret, Shared};

const LONGEST: usize = SIZE - Channel::<Memory>::OVERHEAD;

struct Pair {
    host: Memory,
    caller: Channel<Memory>,
    callee: Channel<Memory>,
}

impl Pair {
    fn new(key: u8) -> Self {
        let host = Memory::new();
        let (caller, callee) = host.mailboxes();
        let [caller, callee] = [caller, callee].map(|mailbox| Channel::new(mailbox, Secret::new([key; 32])));
        Self { host, caller, callee }
    }

    /// The caller sends, and the host records it.
    fn ask(&mut self, text: &str) -> Vec<u8> {
        self.caller.send(&mut Vec::from(text)).unwrap();
        self.host.record()
    }

    /// A question and its answer, with an honest host, which records both.
    fn converse(&mut self, question: &str, answer: &str) -> [Vec<u8>; 2] {
        let asked = self.ask(question);
        assert_eq!(hear(&mut self.callee).as_deref(), Ok(question));
        self.callee.send(&mut Vec::from(answer)).unwrap();
        assert_eq!(hear(&mut self.caller).as_deref(), Ok(answer));
        [asked, self.host.record()]
    }
}

fn hear(channel: &mut Channel<Memory>) -> Result<String, Broken> {
    let mut message = b"stale".to_vec();
    let received = channel.receive(&mut message);
    assert!(received.is_ok() || message.is_empty(), "a refused message was left for the caller");
    received.map(|()| String::from_utf8(message).unwrap())
}

#[test]
fn two_threads_lose_no_message_and_no_wake_up() {
    let Pair { mut caller, mut callee, .. } = Pair::new(1);
    let echo = std::thread::spawn(move || {
        for _ in 0..=LONGEST {
            let mut message = Vec::new();
            callee.receive(&mut message).unwrap();
            message.reverse();
            callee.send(&mut message).unwrap();
        }
    });
    let mut random = fastrand::Rng::with_seed(1);
    for length in 0..=LONGEST {
        let sent: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(length).collect();
        let mut message = sent.clone();
        caller.exchange(&mut message).unwrap();
        assert!(message.iter().eq(sent.iter().rev()));
    }
    echo.join().unwrap();
    assert_eq!(caller.send(&mut [0; LONGEST + 1]), Err(Broken::Length));
}

#[test]
fn the_host_sees_only_ciphertext() {
    let host = Memory::new();
    host.mailboxes().0.post([b"the planted secret", &[]]).unwrap();
    assert!(host.holds(b"planted"), "a bare mailbox shows it");

    let mut pair = Pair::new(1);
    let mut records = Vec::new();
    for _ in 0..2 {
        records.extend(pair.converse("the planted secret", "the planted secret"));
    }
    for (index, record) in records.iter().enumerate() {
        pair.host.play(record);
        assert!(!pair.host.holds(b"planted"));
        assert!(!records[..index].contains(record), "a nonce was used twice");
    }
}

#[test]
fn an_altered_message_is_refused() {
    let host = Memory::new();
    let (mut caller, mut callee) = host.mailboxes();
    let mut message = Vec::new();
    caller.post([b"pay 10", &[]]).unwrap();
    host.flip(5);
    callee.collect(&mut message).unwrap();
    assert_eq!(message, b"pay 11", "with no tag, it gets through");

    for index in 0.."pay 10".len() + 16 {
        let mut pair = Pair::new(1);
        pair.ask("pay 10");
        pair.host.flip(index);
        assert_eq!(hear(&mut pair.callee), Err(Broken::Message));
    }
}

#[test]
fn an_altered_length_is_refused() {
    let too_long = SIZE as u64 - 15;
    let cases = [0, 15, too_long, u64::MAX].map(|length| (length, Broken::Length));
    for (length, error) in cases.into_iter().chain([16, 21, 23, too_long - 1].map(|length| (length, Broken::Message))) {
        let mut pair = Pair::new(1);
        pair.ask("pay 10");
        pair.host.write(8, &length.to_le_bytes());
        assert_eq!(hear(&mut pair.callee), Err(error), "{length}");
    }
}

/// Lets `host` deliver the message with some sequence number at the wrong time. A callee that took the sender's word
/// for that number would hear `text`.
fn out_of_sequence(text: &str, host: impl Fn(&mut Pair) -> u64) {
    let mut pair = Pair::new(1);
    pair.callee.sequence = host(&mut pair);
    assert_eq!(hear(&mut pair.callee).as_deref(), Ok(text), "with no count of its own, it gets through");

    let mut pair = Pair::new(1);
    host(&mut pair);
    assert_eq!(hear(&mut pair.callee), Err(Broken::Message));
}

#[test]
fn a_replayed_message_is_refused() {
    out_of_sequence("pay", |pair| {
        let [first, _] = pair.converse("pay", "paid");
        pair.host.play(&first);
        pair.host.ring();
        0
    });
}

#[test]
fn an_older_message_cannot_take_the_place_of_a_newer() {
    out_of_sequence("unlock", |pair| {
        pair.converse("open", "done");
        let [second, _] = pair.converse("unlock", "done");
        pair.ask("lock");
        pair.host.play(&second);
        2
    });
}

#[test]
fn a_dropped_message_is_missed() {
    // Sides take turns, so this needs a caller that goes on without an answer.
    out_of_sequence("write", |pair| {
        pair.ask("revoke");
        pair.ask("write");
        1
    });

    // Otherwise the most that the host can do is to make up the answer.
    let mut pair = Pair::new(1);
    let [_, old_answer] = pair.converse("revoke", "done");
    pair.ask("revoke");
    pair.host.play(&old_answer);
    pair.host.ring();
    assert_eq!(hear(&mut pair.caller), Err(Broken::Message));
}

#[test]
fn a_message_is_not_heard_by_its_sender() {
    let host = Memory::new();
    let (mut caller, _) = host.mailboxes();
    let mut message = Vec::new();
    caller.post([b"ping", &[]]).unwrap();
    host.ring();
    caller.collect(&mut message).unwrap();
    assert_eq!(message, b"ping", "a bare mailbox reflects it");

    // The direction alone is enough, even if the counts were to agree.
    let mut pair = Pair::new(1);
    pair.ask("ping");
    pair.host.ring();
    pair.caller.sequence = 0;
    assert_eq!(hear(&mut pair.caller), Err(Broken::Message));
}

#[test]
fn a_message_of_another_channel_is_refused() {
    let cross = |keys: [u8; 2]| {
        let [mut one, mut other] = keys.map(Pair::new);
        one.ask("for one");
        one.host.play(&other.ask("for the other"));
        hear(&mut one.callee)
    };
    assert_eq!(cross([1, 1]).as_deref(), Ok("for the other"), "with one key for both, it gets through");
    assert_eq!(cross([1, 2]), Err(Broken::Message));
}
