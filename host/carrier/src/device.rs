//! Building an enclave on the right device, and confining it before it runs.

use alloc::boxed::Box;
use alloc::sync::Arc;

use cloister_abi::Errno;
use cloister_abi::linux::auxvec::AT_SYSINFO_EHDR;
use cloister_boot::enclave::Processor;
use cloister_cell::auxiliary_value;
use cloister_hostcall::Handle;
use cloister_linux::LinuxHost;
use cloister_sgx_driver::keys::{Bare, Key, confine};
use cloister_sgx_driver::{Blueprint, Device, Enclave, Error, Function, Hardware, Step};
use cloister_sgx_model::{InPlace, Model, Settings};
use rustix::fd::OwnedFd;
use zerocopy::TryFromBytes;

use crate::buffers::Reach;
use crate::handles::Handles;
use crate::{Application, Route, counters, filter, keys};

impl Application {
    /// Builds an enclave that is given `reach`. `file` opens the real device. With keys, the device's handle is reserved.
    ///
    /// # Safety
    /// The calling process has one thread, and uses no address in the blueprint's range.
    pub unsafe fn build(
        &self,
        blueprint: &Blueprint,
        reach: &Reach,
        file: impl FnOnce() -> Result<OwnedFd, Errno>,
    ) -> Result<(Enclave, Option<Handle>), Error> {
        if let Route::Keys(service) = self.route {
            let (handles, key) = (&service.handles, keys::take(reach)?);
            // SAFETY: the caller's promise. The key is never freed.
            let (enclave, handle) = unsafe {
                match self.processor {
                    Processor::Hardware => guard(handles, || hardware(LinuxHost::open_enclave_device), key, blueprint),
                    Processor::Model => guard(handles, || InPlace::open(&self.settings()?), key, blueprint),
                }
            }?;
            return Ok((enclave, Some(handle)));
        }
        let (device, processor) = self.open(file).map_err(Step::Open.failed())?;
        // SAFETY: the caller's promise.
        let enclave = unsafe { Enclave::build(device, blueprint) }?;
        if self.is_confined() {
            filter::confine_holder(processor).map_err(Step::Confine.failed())?;
        }
        Ok((enclave, None))
    }

    /// On the model, the device comes with the id of its processor process.
    fn open(&self, file: impl FnOnce() -> Result<OwnedFd, Errno>) -> Result<(Box<dyn Device>, Option<u32>), Errno> {
        if self.processor == Processor::Hardware {
            return Ok((Box::new(hardware(file)?), None));
        }
        let confine = if self.is_confined() { filter::confine_processor } else { || Ok(()) };
        let model = Model::open_confined(&self.settings()?, counters::of_model(), confine)?.going_astray();
        let id = model.process_id();
        Ok((Box::new(model), Some(id)))
    }

    fn settings(&self) -> Result<Settings, Errno> {
        Settings::try_read_from_bytes(&self.model).map_err(|_| Errno::EINVAL)
    }
}

/// # Safety
/// As for [`confine`].
unsafe fn guard<D: Bare + 'static>(
    handles: &Handles,
    open: impl Fn() -> Result<D, Errno>,
    key: Arc<Key>,
    blueprint: &Blueprint,
) -> Result<(Enclave, Handle), Error> {
    let open = || {
        let device = open().map_err(Step::Open.failed())?;
        let handle = Handle(device.descriptor().cast_unsigned());
        Ok((device, handle))
    };
    // SAFETY: the caller's promise. The holder's mappings are for its enclave alone.
    handles.reserve(open, |device| unsafe { confine(device, key, blueprint, usize::MAX) })
}

fn hardware(file: impl FnOnce() -> Result<OwnedFd, Errno>) -> Result<Hardware, Errno> {
    // SAFETY: that is the vDSO's address.
    let enter = auxiliary_value(AT_SYSINFO_EHDR).and_then(|vdso| unsafe { Function::enter_enclave(vdso) });
    Ok(Hardware { enter: enter.ok_or(Errno::ENOSYS)?, file: file()? })
}
