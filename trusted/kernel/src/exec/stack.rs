//! The stack that a program starts with, as the System V ABI lays it out.

use cloister_abi::linux::auxvec;
use cloister_platform::Protection;

use super::Program;
use crate::memory::{Image, Mapping, Placement, Role, Traits, page_down};
use crate::prelude::*;

const PLATFORM: &[u8] = b"x86_64\0";

/// Maps and fills the stack. `facts` is the auxiliary vector, less the entries that point into the stack.
pub fn build(task: &Task, program: Program, facts: &[(u32, usize)]) -> Result<Image> {
    let Program { main, path, arguments, environment, .. } = program;
    let mut random = [0; 16];
    task.kernel.platform.random(&mut random);
    // A null word ends the stack.
    let pieces = [&random, PLATFORM, &arguments.0, &environment.0, &path, &[0; 1 + size_of::<usize>()]];
    let (top, data) = (task.memory.layout.stack_top, pieces.concat());
    let mut next = top - data.len();
    let [random_at, platform_at, arguments_at, environment_at, path_at, _] = pieces.map(|piece| {
        next += piece.len();
        next - piece.len()
    });

    let pointers = [(auxvec::AT_RANDOM, random_at), (auxvec::AT_EXECFN, path_at), (auxvec::AT_PLATFORM, platform_at)];
    let entries = facts.iter().chain(&pointers).chain(&[(auxvec::AT_NULL, 0)]);
    let auxiliary: Vec<usize> = entries.flat_map(|&(key, value)| [key.widen(), value]).collect();
    let mut words = vec![arguments.offsets().count()];
    words.extend(arguments.offsets().map(|offset| arguments_at + offset).chain([0]));
    words.extend(environment.offsets().map(|offset| environment_at + offset).chain([0]));
    words.extend(&auxiliary);
    let stack = (random_at - words.as_bytes().len()) & !15;

    let used = top - page_down(stack);
    let limit = page_down(task.process.limits.soft(linux::RLIMIT_STACK).widen());
    let length = (used + task.memory.layout.stack_room).min(limit).max(used);
    let mut protection = Protection::READ | Protection::WRITE;
    // One assembly file that does not say otherwise makes a linker ask for this, so a domain goes without in silence.
    protection.set(Protection::EXECUTE, main.contents.elf.executable_stack && !task.memory.is_domain());
    let mut mapping = Mapping::zeros(length, protection);
    (mapping.role, mapping.traits) = (Role::Stack, Traits::GROWS_DOWN);
    task.memory.map(&mapping, Placement::At(top - length))?;
    task.memory.write_slice(UserPtr::new(random_at), &data)?;
    task.memory.write_slice(UserPtr::new(stack), &words)?;

    let (arguments_at, environment_at) = (arguments_at..environment_at, environment_at..path_at);
    let (arguments, environment) = (arguments.0, environment.0);
    Ok(Image { stack, arguments_at, environment_at, arguments, environment, auxiliary, ..Image::default() })
}
