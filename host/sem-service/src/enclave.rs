//! Building the enclave, and the service's own calls to it.

use std::fs::File;
use std::io;
use std::sync::{Mutex, PoisonError};

use cloister_builder::{Identity, measure};
use cloister_enclave_abi::{Layout, layout_with_threads, slot};
use cloister_sem_abi::entry::{self, Start};
use cloister_sem_abi::local::Site;
use cloister_sem_abi::{self as abi, Handle, Key, Op, Request, Seating, SessionId, limit};
use cloister_sem_client::{Call, Roaming};
use cloister_sgx_abi::{AttributeFlags, Attributes, Leaf, Measurement, ReportBody};
use cloister_sgx_driver::{self as driver, Blueprint, DEVICE_PATH, Device, Hardware, Seat};
use cloister_sgx_model::{InPlace, Settings};
use rustix::fd::OwnedFd;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::{FromBytes, IntoBytes};

use crate::error::Step;
use crate::{Error, Options};

/// The least that has room for every thread.
const SIZE: usize = 1 << 32;
/// The enclave is at one of 1,024 places from here, which is far from where Linux puts a program, its heap or its mappings.
const LOWEST_BASE: usize = 0x6800_0000_0000;

/// What runs the enclave.
#[derive(Clone, Copy)]
pub enum Processor {
    /// The real one.
    Hardware,
    /// The model of the machine that has this secret.
    Model([u8; 32]),
}

pub struct Enclave {
    device: &'static dyn Device,
    model: Option<&'static InPlace>,
    /// What clients map.
    pub file: OwnedFd,
    pub site: Site,
    /// What a report for it needs to know.
    pub identity: ReportBody,
    key: Key,
    /// That of the service's last request. Its lock is also the turn to use [`Seating::SERVICE`].
    number: Mutex<u64>,
}

fn layout(image: &[u8], seating: Seating) -> Result<Layout<'_>, Error> {
    layout_with_threads(image, &[], SIZE, seating.threads()).map_err(unbuilt)
}

/// The MRENCLAVE of the enclave that has this image and as many threads.
pub fn measurement(image: &[u8], seating: Seating) -> Result<Measurement, Error> {
    Ok(measure(&layout(image, seating)?))
}

fn unbuilt(error: impl ToString) -> Error {
    Error::Build(error.to_string())
}

fn reserve() -> io::Result<usize> {
    let mut place = 0_usize;
    getrandom(place.as_mut_bytes(), GetRandomFlags::empty())?;
    let (base, flags) =
        (LOWEST_BASE + place % 1024 * SIZE, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE | MapFlags::NORESERVE);
    // SAFETY: it replaces nothing.
    unsafe { mmap_anonymous(base as *mut _, SIZE, ProtFlags::empty(), flags) }?;
    Ok(base)
}

fn open_hardware() -> Result<Hardware, Error> {
    let file = File::options().read(true).write(true).open(DEVICE_PATH).map_err(Error::Device)?;
    let enter =
        Roaming::vdso().ok_or_else(|| unbuilt("Linux's vDSO has no way into an enclave; see `cloister doctor`"))?;
    Ok(Hardware { file: file.into(), enter })
}

impl Enclave {
    /// It lasts as long as the process.
    pub fn build(options: &Options) -> Result<Self, Error> {
        let (device, model, file): (&'static dyn Device, _, _) = match options.processor {
            Processor::Model(secret) => {
                let model =
                    &*Box::leak(Box::new(InPlace::open(&Settings { secret, ..Settings::default() }).map_err(unbuilt)?));
                (model, Some(model), model.share().map_err(unbuilt)?)
            }
            Processor::Hardware => {
                let hardware = Box::leak(Box::new(open_hardware()?));
                let file = hardware.file.try_clone().step("share the device")?;
                (hardware, None, file)
            }
        };
        let layout = layout(options.image, options.seating)?;
        // Clients know it by its measurement and it seals nothing, so its signer means nothing. But no debugger may read it.
        let identity = Identity { product_id: 0, security_version: 0, is_debug: false };
        let signature = cloister_builder::sign_with_common_key(identity, measure(&layout)).map_err(unbuilt)?;
        let xfrm = driver::available_xfrm(model.is_none());
        let base = reserve().step("reserve the enclave's addresses")?;
        let blueprint = Blueprint::new(&layout, &signature, xfrm).moved(base);
        // SAFETY: the range is reserved for good.
        unsafe { driver::Enclave::build(Box::new(device), &blueprint) }.map_err(unbuilt)?;

        let (seating, is_model) = (options.seating.encode(), model.is_some().into());
        let is_switchless = options.is_switchless.into();
        let mut site = Site { is_model, is_switchless, seating, base, tcs: blueprint.tcs, ..Site::default() };
        for (index, (range, protection)) in blueprint.mappings().into_iter().enumerate() {
            let mapping = site.mappings.get_mut(index).ok_or_else(|| unbuilt("its image has too many segments"))?;
            *mapping = [range.start, range.end, protection as usize];
        }
        let identity = ReportBody {
            mr_enclave: signature.enclave_hash,
            attributes: Attributes { flags: signature.attributes.flags | AttributeFlags::INIT, xfrm },
            misc_select: signature.misc_select,
            ..ReportBody::default()
        };
        let mut enclave = Self { device, model, file, site, identity, key: Key::default(), number: Mutex::new(0) };
        let mut start = Start { seating, ..Start::default() };
        enclave.enter(Seating::SERVICE, [entry::START, &raw mut start as usize, 0]).map_err(unbuilt)?;
        (enclave.key, enclave.site.instance) = (start.key, start.instance);
        Ok(enclave)
    }

    fn tcs(&self, thread: usize) -> usize {
        self.site.tcs + thread * slot::SIZE
    }

    /// The caller has the turn to use the thread, and the addresses are its own to write to.
    pub fn enter(&self, thread: usize, arguments: [usize; 3]) -> Result<(), abi::Error> {
        entry::run(arguments, |leaf, passed| {
            let seat = Seat::new(self.tcs(thread));
            // SAFETY: the seat is this thread's, and the enclave is our own code.
            let entered = unsafe { self.device.enter(leaf as u32, passed, &seat) };
            entered.is_ok() && seat.run.into_inner().function == Leaf::EExit as u32
        })
    }

    /// Frees a thread whose client has died, wherever in the enclave that was.
    pub fn evict(&self, thread: usize) {
        self.model.inspect(|model| model.bury(self.tcs(thread)));
        // Any entry does it, so this is one that asks for nothing.
        let _ = self.enter(thread, [0; 3]);
    }

    /// Passes on a request that somebody else has sealed.
    pub fn relay(&self, buffer: &mut [u8]) -> Result<(), abi::Error> {
        let _turn = self.number.lock().unwrap_or_else(PoisonError::into_inner);
        self.carry(buffer)
    }

    fn carry(&self, buffer: &mut [u8]) -> Result<(), abi::Error> {
        self.enter(Seating::SERVICE, [entry::CALL, buffer.as_mut_ptr() as usize, buffer.len()])
    }

    /// Makes a request in the service's session, and gives the reply's payload.
    pub fn ask<T: FromBytes + IntoBytes>(
        &self,
        op: Op,
        about: SessionId,
        flag: bool,
        payload: &[u8],
    ) -> Result<T, abi::Error> {
        let mut number = self.number.lock().unwrap_or_else(PoisonError::into_inner);
        *number += 1;
        let request = Request { number: *number, ..Request::new(op, Handle(flag.into()), about.0) };
        let (mut out, mut buffer) = (T::new_zeroed(), [0_u64; limit::MESSAGE / 8]);
        let mut call = Call { request, payload, out: out.as_mut_bytes(), buffer: buffer.as_mut_bytes() };
        call.make(&self.key, |buffer| self.carry(buffer))?.outcome().map(|_| out)
    }
}
