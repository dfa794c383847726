//! The seccomp filter. A call that is not on the list fails with `EPERM`, and a 32-bit call ends the process.

use std::collections::BTreeMap;
use std::io;

use cloister_abi::linux::general::__NR_execveat;
use rustix::rand::{GetRandomFlags, getrandom};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use super::Lack;

const FEATURE: &str = "seccomp filters";

/// Something that must be true of the argument with this index.
///
/// Linux ignores the upper half of an argument that is an `int`, so every test but [`Test::Exactly`] does too.
#[derive(Clone, Copy)]
pub(super) enum Test {
    Is(u8, u32),
    IsNot(u8, u32),
    /// The bits of the mask, which comes first, have this value.
    Masked(u8, u32, u32),
    /// All 64 bits have this value.
    Exactly(u8, u64),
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

    fn compile(self) -> Result<BpfProgram, BackendError> {
        let rule = |tests: Vec<Test>| SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?);
        let mut rules = BTreeMap::new();
        for (call, cases) in self.0 {
            rules.insert(call.into(), cases.into_iter().map(rule).collect::<Result<_, _>>()?);
        }
        let refusal = SeccompAction::Errno(libc::EPERM.unsigned_abs());
        SeccompFilter::new(rules, refusal, SeccompAction::Allow, TargetArch::x86_64)?.try_into()
    }
}

fn condition(test: Test) -> Result<SeccompCondition, BackendError> {
    let low =
        |index, operator, value: u32| SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value.into());
    match test {
        Test::Is(index, value) => low(index, SeccompCmpOp::Eq, value),
        Test::IsNot(index, value) => low(index, SeccompCmpOp::Ne, value),
        Test::Masked(index, mask, value) => low(index, SeccompCmpOp::MaskedEq(mask.into()), value),
        Test::Exactly(index, value) => SeccompCondition::new(index, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, value),
    }
}

/// A filter that is ready to be installed.
pub(super) struct Filter {
    program: BpfProgram,
    /// What `execveat` needs as its unused sixth argument. The one call that starts the image erases the cell's copy.
    pub password: u64,
}

impl Filter {
    pub fn new(mut list: List) -> Result<Self, Lack> {
        let mut password = [0; size_of::<u64>()];
        getrandom(&mut password, GetRandomFlags::empty()).map_err(Lack::of("random bytes", "get any"))?;
        let password = u64::from_ne_bytes(password);
        // For the launcher's child, once. Later the call would tell which paths exist.
        list.allow_if(__NR_execveat, [Test::Exactly(5, password)]);
        let program = list.compile().map_err(io::Error::other);
        Ok(Self { program: program.map_err(Lack::of(FEATURE, "compile one"))?, password })
    }

    pub fn install(&self) -> Result<(), Lack> {
        // Every error but that of an empty program has set `errno`.
        let result = seccompiler::apply_filter(&self.program).map_err(|_| io::Error::last_os_error());
        result.map_err(Lack::of(FEATURE, "install one"))
    }
}
