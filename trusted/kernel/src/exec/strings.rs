//! A program's arguments and environment.

use crate::prelude::*;

/// The longest string, with its NUL.
const MAX_STRING: usize = 32 * PAGE_SIZE;

/// How much more room strings and their pointers may take on the new stack.
pub struct Budget(usize);

impl Budget {
    /// Linux's allowance: a quarter of the stack's limit, within bounds.
    pub fn of(task: &Task) -> Self {
        Self((task.process.limits.soft(linux::RLIMIT_STACK).widen() / 4).clamp(MAX_STRING, 6 << 20))
    }

    /// Takes the room for one string.
    pub fn spend(&mut self, string: &[u8]) -> Result<()> {
        require(string.len() < MAX_STRING, Errno::E2BIG)?;
        self.0 = self.0.checked_sub(string.len() + 1 + size_of::<usize>()).ok_or(Errno::E2BIG)?;
        Ok(())
    }

    /// Reads an array of strings that ends with a null pointer. A null array is empty.
    pub fn read(&mut self, task: &Task, array: UserPtr<usize>) -> Result<Strings> {
        let mut strings = Strings::default();
        let mut next = array;
        while let Some(address) = task.memory.read_optional(next)?.filter(|&address| address != 0) {
            strings.push(&task.memory.read_string(UserPtr::new(address), MAX_STRING)?, self)?;
            next = next.add(1);
        }
        Ok(strings)
    }

    /// Takes strings that hold no NUL.
    pub fn take<S: AsRef<[u8]>>(&mut self, list: impl IntoIterator<Item = S>) -> Result<Strings> {
        let mut strings = Strings::default();
        list.into_iter().try_for_each(|string| strings.push(string.as_ref(), self))?;
        Ok(strings)
    }
}

/// Strings as they lie on the stack: one after another, each with its NUL.
#[derive(Default)]
pub struct Strings(pub Vec<u8>);

impl Strings {
    fn push(&mut self, string: &[u8], budget: &mut Budget) -> Result<()> {
        budget.spend(string)?;
        self.0.extend_from_slice(string);
        self.0.push(0);
        Ok(())
    }

    /// Puts `others` in place of the first string.
    pub fn replace_first(&mut self, others: Self) {
        let end = self.offsets().nth(1).unwrap_or(self.0.len());
        self.0.splice(..end, others.0);
    }

    /// Where each string starts.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        let lengths = self.0.split_inclusive(|&byte| byte == 0).map(<[u8]>::len);
        lengths.scan(0, |next, length| Some(core::mem::replace(next, *next + length)))
    }
}
