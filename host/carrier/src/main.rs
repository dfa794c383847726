//! The carrier: the untrusted image that holds an application's enclaves and does what they ask.
//!
//! It is confined as the `direct` image is, and its shared memory is all the untrusted memory that an enclave sees. Each
//! enclave starts at address zero, so each has a host process of its own.

#![no_std]
#![no_main]

extern crate alloc;

mod calls;
mod clocks;
mod counters;
mod exits;
mod memory;
#[cfg(debug_assertions)]
mod mischief;
mod process;
mod thread;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::arch::x86_64::{__cpuid_count, _xgetbv};

use cloister_abi::Errno;
use cloister_abi::linux::auxvec::AT_SYSINFO_EHDR;
use cloister_boot::Boot;
use cloister_boot::enclave::{Launch, Processor};
use cloister_cell::{auxiliary_value, fail, keeper, or_fail, read_and_close};
use cloister_enclave_abi::{XFRM_ALLOWED, layout, role};
use cloister_linux::LinuxHost;
use cloister_sgx_abi::SigStruct;
use cloister_sgx_driver::{Blueprint, Device, Function, Hardware};
use cloister_sgx_model::{Model, Settings};
use zerocopy::{FromBytes, TryFromBytes};

cloister_cell::main!("the carrier", main);

/// What all of the application's enclaves have in common.
struct Application {
    blueprint: Blueprint,
    processor: Processor,
    /// The bytes of the model's settings.
    model: Vec<u8>,
    /// How many threads take host calls from the queue.
    workers: u32,
}

fn main(boot: Boot, file: Vec<u8>) -> ! {
    let (boot_message, launch) =
        or_fail("read the launcher's instructions", Launch::split(file.leak()).ok_or(Errno::EINVAL));
    or_fail("set up signals", thread::handle_signals());
    or_fail("map the counters", launch.counters.map_or(Ok(()), counters::map));
    let image = or_fail("read the enclave's image", read_and_close(launch.image));
    #[cfg(debug_assertions)]
    mischief::choose(&launch, &image);

    // A worker would take the only processor from its caller.
    let workers = boot.machine.processors / 2;
    let application = Box::leak(Box::new(Application {
        blueprint: blueprint(&launch, &image, XFRM_ALLOWED),
        processor: launch.processor,
        model: launch.model,
        workers,
    }));
    drop(image);
    let arguments = [role::KERNEL, boot_message.as_ptr() as usize, boot_message.len()];
    or_fail("start the kernel's enclave", process::start_kernel(application, arguments));
    keeper::run()
}

fn blueprint(launch: &Launch, image: &[u8], allowed_xfrm: u64) -> Blueprint {
    let signature = SigStruct::read_from_bytes(&launch.sigstruct).map_err(|_| Errno::EINVAL);
    let layout = layout(image, &launch.measured, launch.size).unwrap_or_else(|error| fail(format_args!("{error}")));
    // SAFETY: the launcher has checked that XSAVE is enabled.
    let enabled = unsafe { _xgetbv(0) } & allowed_xfrm;
    let offered = match launch.processor {
        Processor::Hardware => __cpuid_count(cloister_sgx_driver::CPUID_LEAF, 1).ecx.into(),
        Processor::Model => u64::MAX,
    };
    Blueprint::new(&layout, &or_fail("read the enclave's signature", signature), enabled & offered)
}

impl Application {
    /// A device for one more enclave, in the calling process.
    fn open_device(&'static self) -> Result<Box<dyn Device>, Errno> {
        Ok(match self.processor {
            Processor::Hardware => {
                // SAFETY: that is the vDSO's address.
                let enter = auxiliary_value(AT_SYSINFO_EHDR).and_then(|vdso| unsafe { Function::enter_enclave(vdso) });
                Box::new(Hardware { enter: enter.ok_or(Errno::ENOSYS)?, file: LinuxHost::open_enclave_device()? })
            }
            Processor::Model => {
                let settings = Settings::try_read_from_bytes(&self.model).map_err(|_| Errno::EINVAL)?;
                Box::new(Model::open(&settings, counters::of_model())?)
            }
        })
    }
}
