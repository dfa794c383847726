//! Seccomp filters. A 32-bit call always ends the process.
//!
//! Linux compiles a filter as it installs it, so each step adds to the time that a program takes to start. Here there is
//! about one for each allowed call or value.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::mem::offset_of;
use core::num::TryFromIntError;

use cloister_abi::Errno;
use cloister_abi::linux::errno::EPERM;
use cloister_abi::linux::general::__NR_seccomp;

use crate::raw;

/// `SECCOMP_SET_MODE_FILTER`.
pub const SET_FILTER: u32 = 1;
/// `AUDIT_ARCH_X86_64`. The x32 entry point has it too, but its calls have numbers of their own.
const NATIVE: u32 = 0xc000_003e;
/// `SECCOMP_RET_ALLOW`.
const ALLOW: Step = answer(0x7fff_0000);

/// What becomes of a call that is not on the list.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Otherwise {
    /// It fails with `EPERM`: `SECCOMP_RET_ERRNO`.
    Refuse = 0x5_0000 | EPERM,
    /// The process ends with `SIGSYS`: `SECCOMP_RET_KILL_PROCESS`.
    Kill = 0x8000_0000,
}

/// `struct seccomp_data`.
#[repr(C)]
struct Attempt {
    nr: u32,
    arch: u32,
    instruction_pointer: u64,
    args: [u64; 6],
}

/// `struct sock_filter`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Step {
    code: u16,
    jt: u8,
    jf: u8,
    k: u32,
}

/// A filter that is ready to be installed.
pub struct Program(Vec<Step>);

impl Program {
    /// Filters the calling thread, and all that it starts from now on. It allocates nothing.
    pub fn install(&self) -> Result<(), Errno> {
        // This is `struct sock_fprog`. Linux refuses the greatest length that it can hold.
        let program = [self.0.len().min(u16::MAX.into()), self.0.as_ptr() as usize];
        // SAFETY: Linux only reads the steps, and no more than there are.
        unsafe { raw::syscall(__NR_seccomp, [SET_FILTER as usize, 0, program.as_ptr() as usize]) }.map(drop)
    }
}

/// Something that must be true of the argument with this index.
///
/// Linux ignores the upper half of an argument that is an `int`, so only [`Test::UpperHalf`] looks there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Test {
    /// It has this value.
    Is(u8, u32),
    /// It has any other.
    IsNot(u8, u32),
    /// The bits of the mask, which comes first, have this value.
    Masked(u8, u32, u32),
    /// Its upper 32 bits have this value.
    UpperHalf(u8, u32),
}

/// The tests that all 64 bits of the argument at `index` have this value.
pub fn exactly(index: u8, value: u64) -> [Test; 2] {
    let [a, b, c, d, upper @ ..] = value.to_le_bytes();
    [Test::Is(index, u32::from_le_bytes([a, b, c, d])), Test::UpperHalf(index, u32::from_le_bytes(upper))]
}

/// For each allowed call, the sets of tests of which one must hold. If there is no set, any arguments will do.
#[derive(Default)]
pub struct List(BTreeMap<u32, Vec<Vec<Test>>>);

impl List {
    /// Allows these calls with any arguments.
    pub fn allow(&mut self, calls: impl IntoIterator<Item = u32>) {
        self.0.extend(calls.into_iter().map(|call| (call, Vec::new())));
    }

    /// Allows `call` when all of `tests` hold, as well as in the cases that were allowed before.
    pub fn allow_if(&mut self, call: u32, tests: impl IntoIterator<Item = Test>) {
        self.0.entry(call).or_default().push(tests.into_iter().collect());
    }

    /// Allows `call` when the argument at `index` has one of `values`.
    pub fn allow_with(&mut self, call: u32, index: u8, values: impl IntoIterator<Item = u32>) {
        values.into_iter().for_each(|value| self.allow_if(call, [Test::Is(index, value)]));
    }

    /// The filter that does this to every other call. It fails if a jump is too long.
    pub fn compile(&self, otherwise: Otherwise) -> Result<Program, TryFromIntError> {
        let refuse = answer(otherwise as u32);
        let mut program = vec![load(offset_of!(Attempt, arch))?, branch(NATIVE, 1, 0)];
        program.extend([answer(Otherwise::Kill as u32), load(offset_of!(Attempt, nr))?]);
        // Linux remembers which calls are always allowed, and runs the filter only for the others. So those come first.
        let (always, sometimes): (Vec<_>, Vec<_>) = self.0.iter().partition(|(_, cases)| cases.is_empty());
        for (&call, cases) in sometimes {
            let mut body = cases.chunk_by(|a, b| are_alike(a, b)).map(steps).collect::<Result<Vec<_>, _>>()?.concat();
            body.push(refuse);
            program.push(branch(call, 0, body.len().try_into()?));
            program.extend(body);
        }
        program.extend(allow_any(&Vec::from_iter(always.into_iter().map(|(&call, _)| call)))?);
        program.push(refuse);
        Ok(Program(program))
    }
}

/// Whether two cases differ only in the value that their last test wants.
fn are_alike(one: &[Test], other: &[Test]) -> bool {
    matches!((one, other), ([tests @ .., Test::Is(index, _)], [same @ .., Test::Is(again, _)]) if (tests, index) == (same, again))
}

/// Steps that allow the call if the loaded word is one of `values`, and otherwise go on after their end.
fn allow_any(values: &[u32]) -> Result<Vec<Step>, TryFromIntError> {
    let compare = |(left, &value): (usize, _)| Ok(branch(value, left.try_into()?, u8::from(left == 0)));
    let last = values.first().map(|_| Ok(ALLOW));
    (0..values.len()).rev().zip(values).map(compare).chain(last).collect()
}

/// Steps that allow the call if one of `cases`, which [are alike](are_alike), holds. Otherwise they go on after their end.
fn steps(cases: &[Vec<Test>]) -> Result<Vec<Step>, TryFromIntError> {
    let argument = |index: u8| offset_of!(Attempt, args) + usize::from(index) * size_of::<u64>();
    let wanted = |case: &Vec<Test>| if let Some(&Test::Is(_, value)) = case.last() { Some(value) } else { None };
    let (tests, end) = match cases.first().map_or(&[][..], Vec::as_slice) {
        [shared @ .., Test::Is(index, _)] => {
            let values = Vec::from_iter(cases.iter().filter_map(wanted));
            (shared, [vec![load(argument(*index))?], allow_any(&values)?].concat())
        }
        tests => (tests, vec![ALLOW]),
    };
    tests.iter().try_fold(end, |rest, &test| {
        let out = rest.len().try_into()?;
        let steps = match test {
            Test::Is(index, value) => vec![load(argument(index))?, branch(value, 0, out)],
            Test::IsNot(index, value) => vec![load(argument(index))?, branch(value, out, 0)],
            Test::Masked(index, mask, value) => vec![load(argument(index))?, and(mask), branch(value, 0, out)],
            Test::UpperHalf(index, value) => vec![load(argument(index) + size_of::<u32>())?, branch(value, 0, out)],
        };
        Ok([steps, rest].concat())
    })
}

/// `BPF_LD | BPF_W | BPF_ABS`: takes the word at `offset` of the call's description.
fn load(offset: usize) -> Result<Step, TryFromIntError> {
    Ok(Step { code: 0x20, jt: 0, jf: 0, k: offset.try_into()? })
}

/// `BPF_ALU | BPF_AND | BPF_K`.
const fn and(mask: u32) -> Step {
    Step { code: 0x54, jt: 0, jf: 0, k: mask }
}

/// `BPF_JMP | BPF_JEQ | BPF_K`: skips so many steps, by whether the word is `value`.
const fn branch(value: u32, if_so: u8, if_not: u8) -> Step {
    Step { code: 0x15, jt: if_so, jf: if_not, k: value }
}

/// `BPF_RET | BPF_K`.
const fn answer(action: u32) -> Step {
    Step { code: 0x06, jt: 0, jf: 0, k: action }
}
