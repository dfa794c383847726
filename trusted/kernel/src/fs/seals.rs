//! Seals, which forbid changes to a file of `memfd_create` for good.

use super::tmp::TmpFile;
use crate::file::{File, OpenFile};
use crate::prelude::*;

const CONTENT_SEALS: u32 = linux::F_SEAL_SHRINK | linux::F_SEAL_GROW | linux::F_SEAL_WRITE | linux::F_SEAL_FUTURE_WRITE;

/// Carries out `F_GET_SEALS` or `F_ADD_SEALS`.
pub fn fcntl(task: &Task, file: &Arc<OpenFile>, command: u32, argument: usize) -> SysResult {
    let sealable = file.downcast::<TmpFile>().ok_or(Errno::EINVAL);
    if command == linux::F_GET_SEALS {
        return Ok(sealable?.seals()?.widen());
    }
    require(file.writable(), Errno::EPERM)?;
    let [mut seals, _]: [u32; 2] = zerocopy::transmute!(argument);
    require(seals & !(CONTENT_SEALS | linux::F_SEAL_SEAL | linux::F_SEAL_EXEC) == 0, Errno::EINVAL)?;
    if seals & linux::F_SEAL_EXEC != 0 && sealable?.stat(task)?.mode & 0o111 != 0 {
        seals |= CONTENT_SEALS;
    }
    sealable?.add_seals(seals)?;
    Ok(0)
}
