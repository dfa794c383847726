//! Building an enclave on the right device, and confining it before it runs.

use alloc::boxed::Box;

use cloister_abi::Errno;
use cloister_abi::linux::auxvec::AT_SYSINFO_EHDR;
use cloister_boot::enclave::Processor;
use cloister_cell::auxiliary_value;
use cloister_sgx_driver::keys::confine;
use cloister_sgx_driver::{Blueprint, Device, Enclave, Error, Function, Hardware, Step};
use cloister_sgx_model::{InPlace, Model, Settings};
use rustix::fd::OwnedFd;
use zerocopy::TryFromBytes;

use crate::buffers::Reach;
use crate::{Application, Route, counters, filter, keys};

impl Application {
    /// Builds an enclave that is given `reach`. `file` opens the real device.
    ///
    /// # Safety
    /// The calling process has one thread, and uses no address in the blueprint's range.
    pub unsafe fn build(
        &self,
        blueprint: &Blueprint,
        reach: &Reach,
        file: impl FnOnce() -> Result<OwnedFd, Errno>,
    ) -> Result<Enclave, Error> {
        if let Route::Keys(_) = self.route {
            let key = keys::take(reach)?;
            // SAFETY: the caller's promise. The key is never freed.
            return unsafe {
                match self.processor {
                    Processor::Hardware => confine(hardware(file).map_err(Step::Open.failed())?, key, blueprint),
                    Processor::Model => {
                        let model = self.settings().and_then(|settings| InPlace::open(&settings));
                        confine(model.map_err(Step::Open.failed())?, key, blueprint)
                    }
                }
            };
        }
        let (device, processor) = self.open(file).map_err(Step::Open.failed())?;
        // SAFETY: the caller's promise.
        let enclave = unsafe { Enclave::build(device, blueprint) }?;
        if self.is_confined() {
            filter::confine_holder(processor).map_err(Step::Confine.failed())?;
        }
        Ok(enclave)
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

fn hardware(file: impl FnOnce() -> Result<OwnedFd, Errno>) -> Result<Hardware, Errno> {
    // SAFETY: that is the vDSO's address.
    let enter = auxiliary_value(AT_SYSINFO_EHDR).and_then(|vdso| unsafe { Function::enter_enclave(vdso) });
    Ok(Hardware { enter: enter.ok_or(Errno::ENOSYS)?, file: file()? })
}
