//! The `sgx` platform: the kernel runs in an enclave, with the first process beside it.
//!
//! Domains are there too. Every other process has an enclave of its own, made from the same image. The first entry says
//! which of the two an enclave is.

#![no_std]

extern crate alloc;

mod arena;
mod cpu;
mod event;
mod host;
mod identity;
mod instruction;
mod memory;
mod platform;
mod remote;
mod stack_fault;
mod statistics;
mod thread;

use alloc::vec;

use cloister_enclave::{Application, Event, Outside, fail, report};
use cloister_enclave_abi::role;
use cloister_hostcall::Untrusted;
use cloister_kernel::Kernel;
use cloister_measured::MAX_BOOT;
use cloister_sgx_abi::{AttributeFlags, GprSgx};

use crate::platform::Sgx;

/// What the enclave runs.
pub struct Image;

impl Application for Image {
    fn main(arguments: Untrusted<[usize; 3]>) -> ! {
        // Anywhere else, the guest's lowest addresses and its null pointer would be the host's memory.
        if cloister_enclave::map().base != 0 {
            fail(format_args!("the host did not start the enclave at address zero"));
        }
        match arguments.check(Some) {
            Ok([role::KERNEL, address, length]) => run_kernel(address, length),
            Ok([role::PROCESS, mailbox, _]) => remote::stub(mailbox),
            _ => fail(format_args!("the host gave the enclave no role that it knows")),
        }
    }

    fn event(registers: &mut GprSgx, event: Event) -> bool {
        event::handle(registers, event)
    }
}

/// Boots the kernel from the message at `address`, and becomes its service thread.
fn run_kernel(address: usize, length: usize) -> ! {
    let message = Outside::new(address, length)
        .filter(|_| length <= MAX_BOOT)
        .unwrap_or_else(|| fail(format_args!("the host's boot message is too long, or is not outside the enclave")));
    let mut bytes = vec![0; length];
    message.read(0, &mut bytes);
    let boot = cloister_measured::admit(cloister_enclave::measured(), &bytes)
        .unwrap_or_else(|refusal| fail(format_args!("{refusal}")));
    drop(bytes);
    // The attributes are not measured, and anyone can sign the same measurement with others.
    if !boot.safeguards.is_private && !report::identity().attributes.flags.contains(AttributeFlags::DEBUG) {
        fail(format_args!("the application is open to its host, but its enclave lacks the debug flag; sign it again"));
    }
    memory::set_capacity(boot.machine.memory);
    arena::LOG.call_once(|| boot.log);

    remote::set_time_aside();
    let service = cloister_enclave::thread::current();
    Kernel::boot(&Sgx, boot, service)
        .unwrap_or_else(|error| fail(format_args!("cannot start the first process: {error}")))
        .serve(service);
    fail(format_args!("the host did not end the application"))
}

// An enclave thread's number is its `ThreadId`.
const _: () = assert!(cloister_enclave_abi::MAX_THREADS <= cloister_hostcall::system::MAX_THREADS);
