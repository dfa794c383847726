//! The `direct` platform: the kernel runs in the same address spaces as the program.
//!
//! Each guest address space is a host process. All of them share the kernel's statics, heap and stacks, and one table of
//! host descriptors. The first host process, the keeper, runs no guest code: it is the parent of the others, and they
//! end when it does. Domains are threads of one more such process, the arena.

#![no_std]
#![no_main]

extern crate alloc;

mod arena;
mod object;
mod platform;
mod signals;
mod space;
mod spares;
mod thread;

use alloc::vec::Vec;

use cloister_boot::Boot;
use cloister_cell::thread::Kind;
use cloister_cell::{keeper, or_fail};
use cloister_kernel::Kernel;
use cloister_platform::Platform;

use crate::platform::Direct;

cloister_cell::main!("the kernel", main);

fn main(boot: Boot, file: Vec<u8>) -> ! {
    drop(file);
    or_fail("set up signals", signals::install());
    if boot.debug.is_some() {
        spares::forbid();
    }
    let service = or_fail("name a thread", Direct.reserve_thread());
    let kernel = or_fail("start the first process", Kernel::boot(&Direct, boot, service));
    let serve = thread::with_block(service, move |_| kernel.serve(service));
    or_fail("start the service thread", cloister_cell::thread::start(service, Kind::Thread, serve));
    keeper::run()
}
