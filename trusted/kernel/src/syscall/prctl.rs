//! A thread's and a process's assorted settings.

use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::linux::prctl;

use super::{Argument, syscall_table};
use crate::prelude::*;
use crate::process::SecureBits;
use crate::signal::Signal;

syscall_table! {
    __NR_prctl => partial(
        sys_prctl,
        "It has names, the parent's death signal, subreapers, dumpability, timer slack, no-new-privileges and \
         capabilities. Other options give EINVAL."
    ),
    __NR_arch_prctl => partial(sys_arch_prctl, "It has the bases of FS and GS. Other options give EINVAL."),
    __NR_personality => partial(sys_personality, "Only `ADDR_NO_RANDOMIZE` has an effect."),
}

const ARCH_SET_GS: u32 = 0x1001;
const ARCH_SET_FS: u32 = 0x1002;
const ARCH_GET_FS: u32 = 0x1003;
const ARCH_GET_GS: u32 = 0x1004;
const DEFAULT_TIMER_SLACK: usize = 50_000;

fn sys_prctl(task: &Task, option: u32, first: usize, second: usize, third: usize, fourth: usize) -> SysResult {
    let settings = || task.thread.settings.lock();
    let flag = || require(first <= 1, Errno::EINVAL).map(|()| first == 1);
    let rest_are_zero = || require(second | third | fourth == 0, Errno::EINVAL);
    let put = |value: u32| task.memory.write(UserPtr::new(first), &value);
    match option {
        prctl::PR_SET_NAME => settings().rename(&task.memory.read_string(UserPtr::new(first), 15)?),
        prctl::PR_GET_NAME => {
            let mut name = settings().name.clone();
            name.resize(16, 0);
            task.memory.write_slice(UserPtr::new(first), &name)?;
        }
        prctl::PR_SET_PDEATHSIG => {
            settings().parent_death_signal = Signal::optional(first.try_into().unwrap_or(u32::MAX))?
        }
        prctl::PR_GET_PDEATHSIG => put(settings().parent_death_signal.map_or(0, Signal::number))?,
        prctl::PR_SET_CHILD_SUBREAPER => task.process.subreaper.store(first != 0, Relaxed),
        prctl::PR_GET_CHILD_SUBREAPER => put(task.process.subreaper.load(Relaxed).into())?,
        prctl::PR_SET_DUMPABLE => drop(task.memory.swap_dumpable(Some(flag()?))),
        prctl::PR_GET_DUMPABLE => return Ok(task.memory.swap_dumpable(None).into()),
        prctl::PR_SET_TIMERSLACK => settings().timer_slack = first,
        prctl::PR_GET_TIMERSLACK => {
            return Ok(Some(settings().timer_slack).filter(|&set| set != 0).unwrap_or(DEFAULT_TIMER_SLACK));
        }
        prctl::PR_GET_TID_ADDRESS => task.memory.write(UserPtr::new(first), &task.clear_tid.get().address())?,
        prctl::PR_GET_NO_NEW_PRIVS => {
            rest_are_zero().and(require(first == 0, Errno::EINVAL))?;
            return Ok(task.credentials().no_new_privileges.into());
        }
        prctl::PR_SET_NO_NEW_PRIVS => {
            return task.change_credentials(|credentials| {
                credentials.no_new_privileges = true;
                rest_are_zero().and(require(first == 1, Errno::EINVAL))
            });
        }
        prctl::PR_GET_KEEPCAPS => return Ok(task.credentials().secure_bits.contains(SecureBits::KEEP_CAPS).into()),
        prctl::PR_SET_KEEPCAPS => {
            let keeps = flag()?;
            return task.change_credentials(|credentials| {
                require(!credentials.secure_bits.locks(SecureBits::KEEP_CAPS), Errno::EPERM)?;
                credentials.secure_bits.set(SecureBits::KEEP_CAPS, keeps);
                Ok(())
            });
        }
        prctl::PR_GET_SECUREBITS => return Ok(task.credentials().secure_bits.bits()),
        prctl::PR_SET_SECUREBITS => {
            let new = SecureBits::from_bits(first).ok_or(Errno::EPERM)?;
            return task.change_credentials(|credentials| {
                let is_allowed = credentials.capable(linux::CAP_SETPCAP) && credentials.secure_bits.may_become(new);
                require(is_allowed, Errno::EPERM).map(|()| credentials.secure_bits = new)
            });
        }
        prctl::PR_CAPBSET_READ => {
            return Ok((task.credentials().capabilities.bounding & capability(first)? != 0).into());
        }
        prctl::PR_CAPBSET_DROP => {
            return task.change_credentials(|credentials| {
                require(credentials.capable(linux::CAP_SETPCAP), Errno::EPERM)?;
                capability(first).map(|bit| credentials.capabilities.bounding &= !bit)
            });
        }
        prctl::PR_CAP_AMBIENT if third | fourth == 0 => return ambient(task, u32::from_register(first), second),
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

/// The bit for a capability's number.
fn capability(number: usize) -> Result<u64> {
    require(number <= linux::CAP_LAST_CAP.widen(), Errno::EINVAL).map(|()| 1 << number)
}

fn ambient(task: &Task, operation: u32, number: usize) -> SysResult {
    let (bit, held) = (capability(number)?, task.credentials().capabilities);
    let may_raise = !task.credentials().secure_bits.contains(SecureBits::NO_AMBIENT_RAISE);
    let ambient = match operation {
        prctl::PR_CAP_AMBIENT_IS_SET => return Ok((held.ambient & bit != 0).into()),
        prctl::PR_CAP_AMBIENT_RAISE if !may_raise || held.permitted & held.inheritable & bit == 0 => {
            return Err(Errno::EPERM);
        }
        prctl::PR_CAP_AMBIENT_RAISE => held.ambient | bit,
        prctl::PR_CAP_AMBIENT_LOWER => held.ambient & !bit,
        prctl::PR_CAP_AMBIENT_CLEAR_ALL if number == 0 => 0,
        _ => return Err(Errno::EINVAL),
    };
    task.change_credentials(|credentials| {
        credentials.capabilities.ambient = ambient;
        Ok(())
    })
}

fn sys_arch_prctl(task: &Task, option: u32, argument: usize) -> SysResult {
    let mut segments = task.cpu.borrow().segments();
    match option {
        ARCH_GET_FS => task.memory.write(UserPtr::new(argument), &segments.fs)?,
        ARCH_GET_GS => task.memory.write(UserPtr::new(argument), &segments.gs)?,
        ARCH_SET_FS => segments.fs = task.memory.check_segment_base(argument)?,
        // A domain's GS is what confines it.
        ARCH_SET_GS if task.memory.is_domain() => return Err(Errno::EPERM),
        ARCH_SET_GS => {
            segments.gs = task.memory.check_segment_base(argument)?;
            // Patched code finds the gate through GS.
            task.memory.unpatch_all()?;
        }
        _ => return Err(Errno::EINVAL),
    }
    task.cpu.borrow_mut().set_segments(segments);
    Ok(0)
}

fn sys_personality(task: &Task, new: u32) -> SysResult {
    let mut settings = task.thread.settings.lock();
    let old = settings.personality;
    if new != u32::MAX {
        settings.personality = new;
    }
    Ok(old.widen())
}
