//! The carrier: the untrusted image that holds an application's enclaves and does what they ask.
//!
//! Each enclave starts at address zero, so each has a host process of its own: its holder. The image runs twice. Once it is
//! the carrier proper, which is confined as the `direct` image is and carries out host calls in [`service`]. And once it is
//! the [`nursery`], whose children are the holders. The two share only [`buffers`].
//!
//! With protection [`keys`], or unconfined, there is no nursery. The holders are the carrier's own processes, and share all of
//! its memory.

#![no_std]
#![no_main]

extern crate alloc;

mod buffers;
mod calls;
mod clocks;
mod counters;
mod device;
mod exits;
mod filter;
mod futex;
mod handles;
mod keys;
mod line;
mod memory;
#[cfg(debug_assertions)]
mod mischief;
mod nursery;
mod process;
mod rule;
mod service;
mod thread;

use alloc::boxed::Box;
use alloc::vec::Vec;

use cloister_abi::Errno;
use cloister_boot::Boot;
use cloister_boot::enclave::{Confinement, Launch, Processor};
use cloister_cell::{fail, keeper, or_fail, read_and_close};
use cloister_enclave_abi::{XFRM_ALLOWED, layout};
use cloister_sgx_abi::SigStruct;
use cloister_sgx_driver::{Blueprint, available_xfrm};
use zerocopy::FromBytes;

use crate::buffers::Desk;
use crate::process::Role;
use crate::service::Service;

cloister_cell::main!("the carrier", main);

/// What all of the application's enclaves have in common.
struct Application {
    blueprint: Blueprint,
    processor: Processor,
    /// The bytes of the model's settings.
    model: Vec<u8>,
    /// What the kernel's enclave boots from.
    boot_message: &'static [u8],
    route: Route,
}

/// How the host calls of the kernel's threads are carried out, which follows from how the enclaves are confined.
#[derive(Clone, Copy)]
enum Route {
    /// By clerks in another process.
    Process,
    /// By each thread itself, on a copy.
    Keys(&'static Service),
    /// By each thread itself, in place.
    Unconfined,
}

fn main(boot: Boot, file: Vec<u8>) -> ! {
    let (boot_message, launch) =
        or_fail("read the launcher's instructions", Launch::split(file.leak()).ok_or(Errno::EINVAL));
    or_fail("set up signals", thread::handle_signals());
    or_fail("map the counters", launch.counters.map_or(Ok(()), counters::map));
    if let Some(nursery) = launch.confinement.nursery().filter(|_| cloister_cell::is_apart()) {
        nursery::run(Application::new(launch, boot_message, Route::Process), nursery.inbox);
    }

    let (desk, desk_file) = or_fail("make the parameter buffers", Desk::new());
    let service = Service::new(&boot, desk, &launch);
    let route = match launch.confinement {
        Confinement::Process(nursery) => {
            or_fail("start the kernel's enclave", service.start_kernel(desk_file));
            service::start_workers(&boot, desk, Some(service));
            keeper::run_with(|status| nursery::mourn(nursery.last_words, boot.log, status))
        }
        Confinement::Keys => {
            keys::prepare();
            Route::Keys(service)
        }
        Confinement::None => Route::Unconfined,
    };
    drop(desk_file);
    let application = Application::new(launch, boot_message, route);
    or_fail("start the kernel's enclave", process::start_in_carrier(application, Role::Kernel(desk)));
    service::start_workers(&boot, desk, application.is_confined().then_some(service));
    keeper::run()
}

fn blueprint(launch: &Launch, image: &[u8], allowed_xfrm: u64) -> Blueprint {
    let signature = SigStruct::read_from_bytes(&launch.sigstruct).map_err(|_| Errno::EINVAL);
    let layout = layout(image, &launch.measured, launch.size).unwrap_or_else(|error| fail(format_args!("{error}")));
    let layout = if launch.has_inspector { layout.with_inspector() } else { layout };
    let xfrm = available_xfrm(launch.processor == Processor::Hardware) & allowed_xfrm;
    Blueprint::new(&layout, &or_fail("read the enclave's signature", signature), xfrm)
}

impl Application {
    /// Prepares the calling process to be the holders' parent.
    fn new(launch: Launch, boot_message: &'static [u8], route: Route) -> &'static Self {
        or_fail("map the parameter buffers", buffers::map(&buffers::RINGS));
        let image = or_fail("read the enclave's image", read_and_close(launch.image));
        #[cfg(debug_assertions)]
        mischief::choose(&launch, &image);
        Box::leak(Box::new(Self {
            blueprint: blueprint(&launch, &image, XFRM_ALLOWED),
            processor: launch.processor,
            model: launch.model,
            boot_message,
            route,
        }))
    }

    fn is_confined(&self) -> bool {
        !matches!(self.route, Route::Unconfined)
    }
}
