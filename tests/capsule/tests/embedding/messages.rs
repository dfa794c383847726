//! The bytes of messages, with no enclave.

use cloister_capsule::abi::{Message, Refusal, Span, Subject};

use crate::cases;
use crate::kinds::{self, INTERFACE};

cases![version_1_keeps_its_bytes, damaged_requests_are_served_or_refused];

const DEEP: u32 = 5;

/// A request for `deep`: a change of -1, and a sheet with one row of two cells.
fn sample() -> Vec<u8> {
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    [vec![0xff; 4], words(&[16]), vec![1, 0, 0, 0], words(&[16, 2, 4]), vec![7, 0, 8, 0]].concat()
}

fn version_1_keeps_its_bytes() {
    #[repr(C)]
    struct Frame(Span, i32, i32);
    let mut cells = [7, 8];
    let mut row = kinds::row { length: 2, cells: cells.as_mut_ptr() };
    let sheet = kinds::sheet { length: 1, rows: &mut row };
    let frame = Frame(Span::of(Some(&sheet)), -1, 0);
    // SAFETY: that is the function's frame.
    let request =
        unsafe { INTERFACE.write_request(INTERFACE.ecalls(), DEEP as usize, (&raw const frame).cast(), 4096) };
    assert_eq!(request, Ok(Message { subject: Subject::Request, number: DEEP, body: sample() }));
    assert_eq!(INTERFACE.fingerprint(), 0x358c_3796_78f7_31b4);
}

fn damaged_requests_are_served_or_refused() {
    let (mut random, mut served) = (fastrand::Rng::with_seed(1), [0; 12]);
    for _ in 0..100_000 {
        let (number, mut body) = match random.bool() {
            true => (DEEP, sample()),
            false => (random.u32(..12), vec![0; random.usize(..32)]),
        };
        for _ in 0..random.usize(..3) {
            let (at, byte) = (random.usize(..=body.len()), random.choice([0, 1, 2, 4, 16, 0x7f, 0xff]).unwrap());
            body.splice(at..(at + 1).min(body.len()), [byte]);
        }
        let request = Message { subject: Subject::Request, number, body };
        // SAFETY: the functions are the interface's.
        match unsafe { INTERFACE.serve(INTERFACE.ecalls(), request, 4096, |number, _| served[number] += 1) } {
            Ok(reply) => assert_eq!(reply.subject, Subject::Reply),
            Err(refusal) => assert_eq!(refusal, Refusal::Malformed),
        }
    }
    assert_eq!(served.map(|count| count != 0), std::array::from_fn(|number| number < 11));
}
