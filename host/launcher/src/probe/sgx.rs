//! What the `sgx` platform needs of the processor and of Linux, in the order in which each depends on the last.

use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;

use cloister_sgx_abi::linux::{RemovePages, Request};
use cloister_sgx_abi::{MiscSelect, PAGE_SIZE};
use cloister_sgx_driver::{CPUID_LEAF, DEVICE_PATH, Function};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::{Feature, Finding};
use crate::Platform;
use crate::sys::checked;

const fn feature(key: &'static str, name: &'static str, probe: fn() -> Finding) -> Feature {
    Feature { key, name, platforms: &[Platform::Sgx], probe }
}

pub(super) static FEATURES: [Feature; 6] = [
    feature("sgx_processor", "SGX", || Processor::here().sgx()),
    feature("sgx2", "SGX2", || Processor::here().sgx2()),
    feature("sgx_launch_control", "flexible launch control", || Processor::here().launch_control()),
    feature("sgx_driver", "SGX driver", || driver(DEVICE_PATH.as_ref())),
    feature("sgx", "SGX device access", || access(DEVICE_PATH.as_ref())),
    feature("sgx_vdso", "SGX vDSO entry", vdso),
];

fn lacks<T>(reason: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(reason.into()))
}

/// What CPUID says about SGX.
struct Processor {
    /// Leaf 7.
    features: CpuidResult,
    /// The first subleaf of SGX's own leaf.
    details: CpuidResult,
}

impl Processor {
    fn here() -> Self {
        let nothing = CpuidResult { eax: 0, ebx: 0, ecx: 0, edx: 0 };
        // Past its last leaf, a processor may repeat that one.
        let read = |leaf| if leaf <= __cpuid_count(0, 0).eax { __cpuid_count(leaf, 0) } else { nothing };
        Self { features: read(7), details: read(CPUID_LEAF) }
    }

    /// The detail is the size of the largest enclave.
    fn sgx(&self) -> Finding {
        match (self.features.ebx >> 2 & 1, self.details.eax & 1) {
            (0, _) => lacks("CPUID shows no SGX; a virtual machine may be hiding it"),
            (_, 0) => lacks("the processor has SGX, but it is off; enable it in the firmware's settings"),
            _ => Ok(Some(format!("enclaves of under 2^{} bytes", self.size_bits()))),
        }
    }

    fn sgx2(&self) -> Finding {
        self.sgx().or_else(|_| lacks("needs a processor with SGX"))?;
        match (self.details.eax >> 1 & 1, self.details.ebx & MiscSelect::EXINFO.bits()) {
            (0, _) => lacks("the processor has only SGX1, which cannot add pages to a running enclave"),
            (_, 0) => lacks("the processor cannot tell an enclave about its page faults"),
            _ => Ok(None),
        }
    }

    fn launch_control(&self) -> Finding {
        self.sgx().or_else(|_| lacks("needs a processor with SGX"))?;
        match self.features.ecx >> 30 & 1 {
            0 => lacks("without it Linux offers no enclaves; look for it in the firmware's settings"),
            _ => Ok(None),
        }
    }

    fn size_bits(&self) -> u32 {
        self.details.edx >> 8 & 0xff
    }
}

/// The processor's enclaves must be smaller than 2 to this power.
pub(crate) fn enclave_size_bits() -> u32 {
    Processor::here().size_bits()
}

fn open(device: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(device)
}

/// Whether the driver is there and, if this user may ask it, knows the requests of SGX2.
fn driver(device: &Path) -> Finding {
    let file = match open(device) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let needs = "CONFIG_X86_SGX and unlocked launch control, and a container must be given it";
            return lacks(format!("there is no {}; Linux needs {needs}", device.display()));
        }
        Err(_) => return Ok(None),
    };
    // SAFETY: The argument is this request's. With no enclave yet, a driver that knows it refuses it with `EINVAL`.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), RemovePages::NUMBER.into(), &mut RemovePages::default()) };
    match checked(result).map_err(|error| error.raw_os_error()) {
        Err(Some(libc::ENOTTY)) => lacks("the driver is too old for SGX2, which Linux has from 6.0 on"),
        Err(Some(libc::ENODEV)) => lacks("Linux does not use this processor's SGX2"),
        _ => Ok(None),
    }
}

/// The user must be able to open the device, and to map it for execution.
fn access(device: &Path) -> Finding {
    let name = device.display();
    let file = open(device).or_else(|error| match error.kind() {
        ErrorKind::PermissionDenied => lacks(format!("{name}: {error}; join the group that owns it, usually `sgx`")),
        _ => lacks(format!("{name}: {error}")),
    })?;
    // SAFETY: Linux chooses a free address, and the page is unmapped unused.
    let mapped = unsafe {
        mmap(std::ptr::null_mut(), PAGE_SIZE, ProtFlags::READ | ProtFlags::EXEC, MapFlags::SHARED, &file, 0)
            .and_then(|page| munmap(page, PAGE_SIZE))
    };
    mapped.or_else(|error| lacks(format!("cannot map {name} for execution: {error}; mount /dev without noexec")))?;
    Ok(Some(name.to_string()))
}

fn vdso() -> Finding {
    // SAFETY: This only reads the auxiliary vector.
    let enter = match unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) }.try_into() {
        Ok(0) | Err(_) => return lacks("Linux was started without a vDSO"),
        // SAFETY: That is the vDSO's address.
        Ok(vdso) => unsafe { Function::enter_enclave(vdso) },
    };
    enter.map_or_else(|| lacks("the vDSO has no way into an enclave; Linux needs CONFIG_X86_SGX"), |_| Ok(None))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The SGX bits of a processor that has them all, less those in `missing`: leaf 7's `ebx` and `ecx`, and SGX's `eax` and `ebx`.
    fn processor(missing: [u32; 4]) -> Processor {
        let features = CpuidResult { eax: 0, ebx: 1 << 2 & !missing[0], ecx: 1 << 30 & !missing[1], edx: 0 };
        Processor {
            features,
            details: CpuidResult { eax: 0b11 & !missing[2], ebx: 1 & !missing[3], ecx: 0, edx: 0x2f1f },
        }
    }

    fn first_lack(processor: &Processor) -> String {
        let all = processor.sgx().and(processor.sgx2()).and(processor.launch_control());
        all.map_or_else(|lack| lack.to_string(), |_| "nothing".into())
    }

    #[test]
    fn each_lack_of_the_processor_is_named() {
        for (missing, words) in [
            ([0, 0, 0, 0], "nothing"),
            ([1 << 2, 0, 0, 0], "no SGX"),
            ([0, 0, 0b11, 0], "it is off"),
            ([0, 0, 0b10, 0], "only SGX1"),
            ([0, 0, 0, 1], "page faults"),
            ([0, 1 << 30, 0, 0], "Linux offers no enclaves"),
        ] {
            assert!(first_lack(&processor(missing)).contains(words), "{missing:?}");
        }
    }

    #[test]
    fn a_missing_device_an_old_one_and_an_unusable_one_are_told_apart() {
        let folder = tempfile::tempdir().unwrap();
        assert!(driver(&folder.path().join("none")).unwrap_err().to_string().contains("CONFIG_X86_SGX"));
        std::fs::write(folder.path().join("old"), "").unwrap();
        assert!(driver(&folder.path().join("old")).unwrap_err().to_string().contains("too old"));
        assert!(driver(folder.path()).is_ok());
        assert!(access(folder.path()).unwrap_err().to_string().contains("directory"));
    }
}
