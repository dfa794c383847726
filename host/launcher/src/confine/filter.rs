//! The seccomp filter. A call that is not on the list fails with `EPERM`, and a 32-bit call ends the process.
//!
//! Linux runs a new filter once for every call number as it installs it, so each comparison on the way to a refusal
//! adds to the time that a program takes to start. Here there is one for each allowed call.

use std::collections::BTreeMap;
use std::io;
use std::mem::offset_of;
use std::num::TryFromIntError;

use cloister_abi::linux::general::__NR_execveat;
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, seccomp_data, sock_filter};
use rustix::rand::{GetRandomFlags, getrandom};

use super::Lack;
use crate::sys::checked;

const FEATURE: &str = "seccomp filters";

/// `AUDIT_ARCH_X86_64`. The x32 entry point has it too, but its calls have numbers of their own.
const NATIVE: u32 = 0xc000_003e;
const ALLOW: sock_filter = answer(SECCOMP_RET_ALLOW);
const REFUSE: sock_filter = answer(SECCOMP_RET_ERRNO | libc::EPERM.unsigned_abs());

/// Something that must be true of the argument with this index.
///
/// Linux ignores the upper half of an argument that is an `int`, so only [`Test::UpperHalf`] looks there.
#[derive(Clone, Copy)]
pub(super) enum Test {
    Is(u8, u32),
    IsNot(u8, u32),
    /// The bits of the mask, which comes first, have this value.
    Masked(u8, u32, u32),
    UpperHalf(u8, u32),
}

/// The tests that all 64 bits of the argument at `index` have this value.
pub(super) fn exactly(index: u8, value: u64) -> [Test; 2] {
    let [a, b, c, d, upper @ ..] = value.to_le_bytes();
    [Test::Is(index, u32::from_le_bytes([a, b, c, d])), Test::UpperHalf(index, u32::from_le_bytes(upper))]
}

/// For each allowed call, the sets of tests of which one must hold. If there is no set, any arguments will do.
#[derive(Default)]
pub(super) struct List(BTreeMap<u32, Vec<Vec<Test>>>);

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

    /// Fails if a jump is too long.
    fn compile(&self) -> Result<Vec<sock_filter>, TryFromIntError> {
        let mut program = vec![load(offset_of!(seccomp_data, arch))?, branch(NATIVE, 1, 0)];
        program.extend([answer(SECCOMP_RET_KILL_PROCESS), load(offset_of!(seccomp_data, nr))?]);
        // Linux remembers which calls are always allowed, and runs the filter only for the others. So those come first.
        let (always, sometimes): (Vec<_>, Vec<_>) = self.0.iter().partition(|(_, cases)| cases.is_empty());
        for (&call, cases) in sometimes.into_iter().chain(always) {
            let mut body = cases.iter().map(|tests| case(tests)).collect::<Result<Vec<_>, _>>()?.concat();
            body.push(if cases.is_empty() { ALLOW } else { REFUSE });
            program.push(branch(call, 0, body.len().try_into()?));
            program.extend(body);
        }
        program.push(REFUSE);
        Ok(program)
    }
}

/// Steps that allow the call if all of `tests` hold, and otherwise go on after their end.
fn case(tests: &[Test]) -> Result<Vec<sock_filter>, TryFromIntError> {
    let argument = |index: u8| offset_of!(seccomp_data, args) + usize::from(index) * size_of::<u64>();
    tests.iter().try_fold(vec![ALLOW], |rest, &test| {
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
fn load(offset: usize) -> Result<sock_filter, TryFromIntError> {
    Ok(sock_filter { code: 0x20, jt: 0, jf: 0, k: offset.try_into()? })
}

/// `BPF_ALU | BPF_AND | BPF_K`.
const fn and(mask: u32) -> sock_filter {
    sock_filter { code: 0x54, jt: 0, jf: 0, k: mask }
}

/// `BPF_JMP | BPF_JEQ | BPF_K`: skips so many steps, by whether the word is `value`.
const fn branch(value: u32, if_so: u8, if_not: u8) -> sock_filter {
    sock_filter { code: 0x15, jt: if_so, jf: if_not, k: value }
}

/// `BPF_RET | BPF_K`.
const fn answer(action: u32) -> sock_filter {
    sock_filter { code: 0x06, jt: 0, jf: 0, k: action }
}

/// A filter that is ready to be installed.
pub(super) struct Filter {
    program: Vec<sock_filter>,
    /// What `execveat` needs as its unused sixth argument. The one call that starts the image erases the cell's copy.
    pub password: u64,
}

impl Filter {
    pub fn new(mut list: List) -> Result<Self, Lack> {
        let mut password = [0; size_of::<u64>()];
        getrandom(&mut password, GetRandomFlags::empty()).map_err(Lack::of("random bytes", "get any"))?;
        let password = u64::from_ne_bytes(password);
        // For the launcher's child, once. Later the call would tell which paths exist.
        list.allow_if(__NR_execveat, exactly(5, password));
        let program = list.compile().map_err(io::Error::other);
        Ok(Self { program: program.map_err(Lack::of(FEATURE, "compile one"))?, password })
    }

    pub fn install(&self) -> Result<(), Lack> {
        // Linux refuses a length as great as this.
        let length = self.program.len().try_into().unwrap_or(u16::MAX);
        let program = libc::sock_fprog { len: length, filter: self.program.as_ptr().cast_mut() };
        // SAFETY: Linux only reads the steps, and no more than there are.
        let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) };
        checked(result).map(drop).map_err(Lack::of(FEATURE, "install one"))
    }
}
