//! Protection keys, and PKRU: the register that says which of them a thread has open.

use core::arch::asm;
use core::arch::x86_64::__cpuid_count;
use core::marker::PhantomData;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_linux::raw;
use cloister_platform::sync::Once;

use super::Lack;
use super::thread::WithoutRseq;
use crate::signals;

/// OSPKE, in `ecx` of CPUID's leaf 7.
const KEYS_ARE_ON: u32 = 1 << 4;
/// From 6.12 Linux opens every key to write a signal frame, and from 6.12.5 it always gives the thread its own back.
const FIRST_LINUX: [u32; 3] = [6, 12, 5];
/// The key of all memory that has been given no other.
pub(super) const HOSTS_KEY: u32 = 0;

/// Says why this thread cannot confine an enclave, if it cannot. Otherwise it takes over the handlers of faults.
pub fn check() -> Result<(), Lack> {
    static MACHINE: Once<Result<(), Lack>> = Once::new();
    (*MACHINE.call_once(|| match __cpuid_count(7, 0).ecx & KEYS_ARE_ON {
        0 => Err(Lack::Processor),
        _ => is_recent(rustix::system::uname().release().to_bytes()).then_some(()).ok_or(Lack::Linux),
    }))?;
    drop(WithoutRseq::begin()?);
    signals::take_over_faults()?;
    signals::lost_fault().map_or(Ok(()), |signal| Err(Lack::Handler(signal)))
}

fn is_recent(release: &[u8]) -> bool {
    let number = |digits| str::from_utf8(digits).ok()?.parse::<u32>().ok();
    release.split(|byte| !byte.is_ascii_digit()).map_while(number).ge(FIRST_LINUX)
}

/// One of the process's keys, which every thread has closed until it asks. Drop it only when no mapping has it.
#[derive(Debug)]
pub struct Key(u32);

/// While this lasts, the thread that made it can use a key's memory.
pub struct Open {
    before: u32,
    thread: PhantomData<*const ()>,
}

impl Key {
    /// Takes a key that is free, after [`check`].
    pub fn allocate() -> Result<Self, Lack> {
        check()?;
        // SAFETY: it closes the new key, which no memory has.
        match unsafe { raw::syscall(linux::__NR_pkey_alloc, [0, linux::PKEY_DISABLE_ACCESS as usize]) } {
            Ok(number) => Ok(Self(number.try_into().map_err(|_| Errno::EINVAL)?)),
            Err(Errno::ENOSPC) => Err(Lack::UsedUp),
            Err(error) => Err(error.into()),
        }
    }

    /// From 1 to 15.
    pub fn number(&self) -> u32 {
        self.0
    }

    /// Gives pages this key, and these `PROT_*` bits.
    ///
    /// # Safety
    /// From now on they are used only within those bits, and with the key open.
    pub unsafe fn tag(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { tag(range, protection, self.0) }
    }

    /// The value of PKRU that opens this key and no other.
    pub fn alone(&self) -> u32 {
        opening(self.0)
    }

    /// Opens it for the calling thread.
    pub fn open(&self) -> Open {
        let before = self.rights();
        // SAFETY: a key exists, and this closes none.
        unsafe { set_rights(before & self.alone()) };
        Open { before, thread: PhantomData }
    }

    /// The calling thread's PKRU.
    pub(super) fn rights(&self) -> u32 {
        let rights;
        // SAFETY: the processor has the register, since a key exists.
        unsafe { asm!("rdpkru", in("ecx") 0, out("eax") rights, out("edx") _, options(nostack, preserves_flags)) };
        rights
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: the call touches no memory.
        let _ = unsafe { raw::syscall(linux::__NR_pkey_free, [self.0 as usize]) };
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // SAFETY: this thread had them before.
        unsafe { set_rights(self.before) };
    }
}

/// Each key has two bits, which forbid access and writing.
pub(super) fn opening(key: u32) -> u32 {
    !(0b11 << (2 * key))
}

/// Sets the calling thread's PKRU.
///
/// # Safety
/// The processor has keys, and the thread goes on to use no memory that this closes.
pub unsafe fn set_rights(rights: u32) {
    // SAFETY: the caller's promise.
    unsafe { asm!("wrpkru", in("eax") rights, in("ecx") 0, in("edx") 0, options(nostack, preserves_flags)) };
}

/// `pkey_mprotect`.
///
/// # Safety
/// As for [`Key::tag`].
pub unsafe fn tag(range: Range<usize>, protection: u32, key: u32) -> Result<(), Errno> {
    let arguments = [range.start, range.len(), protection as usize, key as usize];
    // SAFETY: the caller's promise.
    unsafe { raw::syscall(linux::__NR_pkey_mprotect, arguments) }.map(drop)
}

#[cfg(test)]
mod tests {
    use super::is_recent;

    #[test]
    fn releases_are_compared_by_number() {
        let new = ["6.12.5", "6.12.122+deb12-amd64", "6.13.0-rc3", "7.3.0-1-generic", "10.0"];
        let old = ["6.1.0-59-amd64", "6.9.12", "6.12.4-arch1-1", "6.12-rc7", "5.15.0", ""];
        assert_eq!(new.map(|release| is_recent(release.as_bytes())), [true; 5]);
        assert_eq!(old.map(|release| is_recent(release.as_bytes())), [false; 6]);
    }
}
