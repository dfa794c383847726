//! The rows of the system call table, and how registers become a handler's typed arguments.

use crate::file::Fd;
use crate::prelude::*;

/// One implemented system call.
#[derive(Clone, Copy)]
pub struct Call {
    /// Its number.
    pub number: u32,
    /// What Linux does that this does not, if anything.
    pub missing: Option<&'static str>,
    pub(crate) run: fn(&Task, &[usize; 6]) -> SysResult,
}

/// Defines `CALLS`, one subsystem's rows: `__NR_fstat => full(sys_fstat)`, or `partial(sys_flock, "What is missing.")`.
macro_rules! syscall_table {
    (@missing full) => { None };
    (@missing partial $missing:literal) => { Some($missing) };
    ($($number:ident => $support:ident($handler:expr $(, $missing:literal)?)),* $(,)?) => {
        pub const CALLS: &[$crate::syscall::Call] = &[$($crate::syscall::Call {
            number: cloister_abi::linux::general::$number,
            missing: syscall_table!(@missing $support $($missing)?),
            run: |task, registers| $crate::syscall::Handler::call($handler, task, registers),
        }),*];
    };
}
pub(crate) use syscall_table;

/// A type that a handler can take from a register.
pub trait Argument {
    /// Converts as C does: a narrow type ignores the high bits.
    fn from_register(value: usize) -> Self;
}

macro_rules! integer_arguments {
    ($($type:ty)*) => {$(
        impl Argument for $type {
            fn from_register(value: usize) -> Self {
                let [low, ..]: [Self; 8 / size_of::<Self>()] = zerocopy::transmute!(value);
                low
            }
        }
    )*};
}
integer_arguments!(u16 i32 u32 i64 u64 isize usize);

impl Argument for Fd {
    fn from_register(value: usize) -> Self {
        Self(i32::from_register(value))
    }
}

impl<T> Argument for UserPtr<T> {
    fn from_register(value: usize) -> Self {
        Self::new(value)
    }
}

/// A function of a task and up to six [`Argument`]s.
pub trait Handler<Arguments> {
    /// Calls it with the values in `registers`.
    fn call(self, task: &Task, registers: &[usize; 6]) -> SysResult;
}

macro_rules! handlers {
    ($(($($type:ident $index:tt)*))*) => {$(
        impl<H: Fn(&Task $(, $type)*) -> SysResult $(, $type: Argument)*> Handler<($($type,)*)> for H {
            #[inline]
            fn call(self, task: &Task, _registers: &[usize; 6]) -> SysResult {
                self(task $(, $type::from_register(_registers[$index]))*)
            }
        }
    )*};
}
handlers!(() (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5));
