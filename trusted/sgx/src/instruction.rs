//! The instructions that a Linux program may run and an enclave may not, or that fault differently in one.

/// The most bytes that any instruction has.
pub const LONGEST: usize = 15;

/// One of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Syscall,
    /// `int` with this number, or `int3`.
    Interrupt(u8),
    Cpuid,
    Rdtsc,
    Rdtscp,
    /// Port input or output, or `rdpmc`.
    Privileged,
    /// Any that needs no special care.
    Other,
}

/// Recognises the instruction that `bytes` starts with, and gives its length unless it is `Other`. It asks for no byte
/// past the instruction, and fails if it does not get one.
pub fn decode(bytes: impl Iterator<Item = u8>) -> Option<(Instruction, usize)> {
    let is_prefix = |byte| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
    let mut length = 0;
    // Whatever has no opcode in the longest instruction is invalid, like one with `lock`.
    let mut bytes = bytes.map(Some).chain([None]).take(LONGEST).chain([Some(0xf0)]).inspect(|_| length += 1);
    let mut next = || bytes.next().flatten();
    let instruction = match core::iter::from_fn(&mut next).find(|&byte| !is_prefix(byte))? {
        0xcc => Instruction::Interrupt(3),
        0xcd => Instruction::Interrupt(next()?),
        0x6c..=0x6f | 0xe4..=0xe7 | 0xec..=0xef => Instruction::Privileged,
        0x0f => match next()? {
            0x05 => Instruction::Syscall,
            0x31 => Instruction::Rdtsc,
            0x33 => Instruction::Privileged,
            0xa2 => Instruction::Cpuid,
            0x01 if next()? == 0xf9 => Instruction::Rdtscp,
            _ => Instruction::Other,
        },
        _ => Instruction::Other,
    };
    Some((instruction, length))
}

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    #[test]
    fn each_is_known_from_its_own_bytes_and_no_fewer() {
        let cases: [(&[u8], _); 9] = [
            (&[0x0f, 0x05], Syscall),
            (&[0x66, 0x48, 0x0f, 0x05], Syscall),
            (&[0xcd, 0x80], Interrupt(0x80)),
            (&[0xcc], Interrupt(3)),
            (&[0x0f, 0xa2], Cpuid),
            (&[0x0f, 0x31], Rdtsc),
            (&[0x0f, 0x01, 0xf9], Rdtscp),
            (&[0xec], Privileged),
            (&[0x0f, 0x0b], Other),
        ];
        for (bytes, instruction) in cases {
            assert_eq!(decode(bytes.iter().copied()), Some((instruction, bytes.len())));
            assert_eq!(decode(bytes[..bytes.len() - 1].iter().copied()), None);
        }
    }

    #[test]
    fn a_lock_or_endless_prefixes_make_no_system_call() {
        assert!(matches!(decode([0xf0, 0x0f, 0x05].into_iter()), Some((Other, _))));
        assert!(matches!(decode(core::iter::repeat(0x66)), Some((Other, _))));
    }
}
