//! The way into an enclave that Linux's vDSO offers.

use core::ops::Range;

/// The addresses of one of the vDSO's functions.
#[derive(Clone, Debug)]
pub struct Function(pub(crate) Range<usize>);

impl Function {
    /// The vDSO's way into an enclave, if Linux was built with SGX.
    ///
    /// # Safety
    /// `vdso` is the process's `AT_SYSINFO_EHDR`, and not zero.
    pub unsafe fn enter_enclave(vdso: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { cloister_bare::vdso::Vdso::at(vdso) }?.find(cloister_sgx_abi::linux::ENTER_SYMBOL).map(Self)
    }
}
