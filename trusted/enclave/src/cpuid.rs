//! `cpuid`, which an enclave may not run. The host gives its values once, and they are corrected wherever a lie could do
//! more than slow the enclave or make an instruction fault.

use cloister_enclave_abi::{Exit, XFRM_ALLOWED};
use cloister_platform::sync::Once;
use zerocopy::IntoBytes;

use crate::{exit, thread};

/// The bytes of the instruction.
pub const INSTRUCTION: [u8; 2] = [0x0f, 0xa2];

/// `eax`, `ebx`, `ecx` and `edx`.
type Values = [u32; 4];
const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

const XSAVE_LEAF: u32 = 0xd;
const EXTENDED: u32 = 0x8000_0000;

/// The leaves that the host is asked for, and how many subleaves each has. Any other reads as zeros.
#[rustfmt::skip]
const LEAVES: [(u32, u32); 24] = [
    (0, 1), (1, 1), (2, 1), (4, 5), (6, 1), (7, 3), (0xb, 3), (XSAVE_LEAF, 2), (0x15, 1), (0x16, 1), (0x1f, 4), (0x24, 1),
    (0x4000_0000, 1), (EXTENDED, 1), (EXTENDED + 1, 1), (EXTENDED + 2, 1), (EXTENDED + 3, 1), (EXTENDED + 4, 1),
    (EXTENDED + 5, 1), (EXTENDED + 6, 1), (EXTENDED + 7, 1), (EXTENDED + 8, 1), (EXTENDED + 0x1d, 5), (EXTENDED + 0x1e, 1),
];
const ANSWERS: usize = 40;

/// Sets of XSAVE components.
const AVX: u64 = 0b100;
const AVX512: u64 = 0b1110_0100;
const APX: u64 = 1 << 19;
/// MPX, protection keys, control-flow enforcement, AMX and SGX's own instructions for the host.
const NEVER: u64 = !XFRM_ALLOWED;

/// The number, offset and size of each XSAVE component past the first two, on every processor with SGX.
const COMPONENTS: [[u32; 3]; 5] = [[2, 576, 256], [5, 1088, 64], [6, 1152, 512], [7, 1664, 1024], [19, 960, 128]];
/// The size of the first two and the header.
const LEGACY_SIZE: u32 = 576;

/// Bits of a leaf, a subleaf and a register.
struct Bits(u32, u32, usize, &'static [u32]);

/// What every processor with SGX2 has. Denying it would steer code to slower paths that leak through the cache.
const ALWAYS: [Bits; 3] = [
    // SSE3, PCLMULQDQ, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT, AES, XSAVE, OSXSAVE, RDRAND
    Bits(1, 0, ECX, &[0, 1, 9, 13, 19, 20, 23, 25, 26, 27, 30]),
    // x87, TSC, CMPXCHG8B, CMOV, MMX, FXSAVE, SSE, SSE2
    Bits(1, 0, EDX, &[0, 4, 8, 15, 23, 24, 25, 26]),
    // FSGSBASE, RDSEED
    Bits(7, 0, EBX, &[0, 18]),
];

/// Features that are hidden unless the enclave has all of some components.
const NEEDS: [(u64, Bits); 17] = [
    (AVX, Bits(1, 0, ECX, &[12, 28, 29])),
    (AVX, Bits(7, 0, EBX, &[5])),
    (AVX, Bits(7, 0, ECX, &[9, 10])),
    (AVX, Bits(7, 1, EAX, &[0, 1, 2, 4, 23])),
    (AVX, Bits(7, 1, EDX, &[4, 5, 10])),
    (AVX, Bits(EXTENDED + 1, 0, ECX, &[11, 16])),
    (AVX512, Bits(7, 0, EBX, &[16, 17, 21, 26, 27, 28, 30, 31])),
    (AVX512, Bits(7, 0, ECX, &[1, 6, 11, 12, 14])),
    (AVX512, Bits(7, 0, EDX, &[2, 3, 8, 23])),
    (AVX512, Bits(7, 1, EAX, &[5])),
    (AVX512, Bits(7, 1, EDX, &[19])),
    (APX, Bits(7, 1, EDX, &[21])),
    (NEVER, Bits(7, 0, EBX, &[2, 14])),
    (NEVER, Bits(7, 0, ECX, &[3, 4, 7, 30])),
    (NEVER, Bits(7, 0, EDX, &[20, 22, 24, 25])),
    (NEVER, Bits(7, 1, EAX, &[21])),
    (NEVER, Bits(7, 1, EDX, &[8])),
];

impl Bits {
    /// Its part of the answer to a question.
    fn of(&self, question: [u32; 2]) -> u32 {
        if question == [self.0, self.1] { self.3.iter().map(|bit| 1 << bit).sum() } else { 0 }
    }
}

struct Table {
    /// The host's answer to each of the [`questions`].
    answers: [Values; ANSWERS],
    xfrm: u64,
}

static TABLE: Once<Table> = Once::new();

fn questions() -> impl Iterator<Item = [u32; 2]> {
    LEAVES.into_iter().flat_map(|(leaf, count)| (0..count).map(move |subleaf| [leaf, subleaf]))
}

/// Asks the host for the values.
pub(crate) fn learn(xfrm: u64) {
    let mut answers = [[0; 4]; ANSWERS];
    for (answer, question) in answers.iter_mut().zip(questions()) {
        answer[..2].copy_from_slice(&question);
    }
    thread::buffer().write(0, answers.as_bytes());
    let _ = exit(Exit::Cpuid { count: ANSWERS });
    thread::buffer().read(0, answers.as_mut_bytes());
    TABLE.call_once(|| Table { answers, xfrm });
}

/// What `cpuid` gives for these values of `rax` and `rcx`. It takes no lock.
#[expect(clippy::cast_possible_truncation, reason = "the instruction ignores the upper halves")]
pub fn emulate(rax: u64, rcx: u64) -> Values {
    TABLE.get().map_or([0; 4], |table| table.answer(rax as u32, rcx as u32))
}

impl Table {
    fn answer(&self, leaf: u32, subleaf: u32) -> Values {
        let question = [leaf, if LEAVES.contains(&(leaf, 1)) { 0 } else { subleaf }];
        let mut values = questions().position(|it| it == question).map_or([0; 4], |index| self.answers[index]);
        for bits in &ALWAYS {
            values[bits.2] |= bits.of(question);
        }
        for (_, bits) in NEEDS.iter().filter(|(components, _)| components & !self.xfrm != 0) {
            values[bits.2] &= !bits.of(question);
        }
        match leaf {
            0 => values[EAX] = values[EAX].max(XSAVE_LEAF),
            XSAVE_LEAF => values = self.describe_xsave(subleaf, values),
            _ => {}
        }
        values
    }

    /// Programs size buffers by this leaf, so a host that shrank it could make them overflow.
    #[expect(clippy::cast_possible_truncation, reason = "every allowed component is in the lower half")]
    fn describe_xsave(&self, subleaf: u32, host: Values) -> Values {
        let mut present = COMPONENTS.into_iter().filter(|[number, ..]| self.xfrm >> number & 1 == 1);
        let standard = present.clone().map(|[_, offset, size]| offset + size).fold(LEGACY_SIZE, u32::max);
        let compact = LEGACY_SIZE + present.clone().map(|[.., size]| size).sum::<u32>();
        match subleaf {
            0 => [self.xfrm as u32, standard, standard, 0],
            // Of the instructions, only XSAVEOPT, XSAVEC and XGETBV with 1 run in user mode.
            1 => [host[EAX] & 0b111, compact, 0, 0],
            _ => {
                present.find(|&[number, ..]| number == subleaf).map_or([0; 4], |[_, offset, size]| [size, offset, 0, 0])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host_says(word: u32, xfrm: u64) -> Table {
        Table { answers: [[word; 4]; ANSWERS], xfrm }
    }

    #[test]
    fn every_question_has_an_answer() {
        assert_eq!(questions().count(), ANSWERS);
    }

    #[test]
    fn xsave_sizes_follow_xfrm_whatever_the_host_says() {
        for word in [0, 64, u32::MAX] {
            for (xfrm, standard, compact) in [(3, 576, 576), (7, 832, 832), (0xe7, 2688, 2432)] {
                let table = host_says(word, xfrm.into());
                assert_eq!(table.answer(XSAVE_LEAF, 0), [xfrm, standard, standard, 0]);
                assert_eq!(table.answer(XSAVE_LEAF, 1)[EBX], compact);
                assert!(table.answer(0, 0)[EAX] >= XSAVE_LEAF);
            }
            assert_eq!([2, 5].map(|number| host_says(word, 7).answer(XSAVE_LEAF, number)), [[256, 576, 0, 0], [0; 4]]);
        }
    }

    #[test]
    fn features_are_masked_by_xfrm_and_aes_cannot_be_denied() {
        let has = |table: &Table, leaf, register: usize, bit: u32| table.answer(leaf, 0)[register] >> bit & 1 == 1;
        let vectors = |table| [has(&table, 1, ECX, 28), has(&table, 7, EBX, 16), has(&table, 7, EDX, 24)];
        assert_eq!(vectors(host_says(u32::MAX, 3)), [false, false, false]);
        assert_eq!(vectors(host_says(u32::MAX, 7)), [true, false, false]);
        assert_eq!(vectors(host_says(u32::MAX, 0xe7)), [true, true, false]);
        assert!(has(&host_says(0, 3), 1, ECX, 25));
    }

    #[test]
    fn only_leaves_with_subleaves_look_at_ecx() {
        let table = host_says(1, 3);
        assert_eq!([table.answer(2, 9), table.answer(4, 4), table.answer(4, 9)], [[1; 4], [1; 4], [0; 4]]);
    }
}
