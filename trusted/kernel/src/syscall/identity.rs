//! User and group ids, and capabilities.

use super::syscall_table;
use crate::prelude::*;
use crate::process::{Capabilities, Credentials, Ids};

syscall_table! {
    __NR_getuid => full(|task: &Task| Ok(task.credentials().user.real.widen())),
    __NR_geteuid => full(|task: &Task| Ok(task.credentials().user.effective.widen())),
    __NR_getgid => full(|task: &Task| Ok(task.credentials().group.real.widen())),
    __NR_getegid => full(|task: &Task| Ok(task.credentials().group.effective.widen())),
    __NR_getresuid => full(sys_getres::<User>),
    __NR_getresgid => full(sys_getres::<Group>),
    __NR_setuid => full(sys_set::<User>),
    __NR_setgid => full(sys_set::<Group>),
    __NR_setreuid => full(sys_setre::<User>),
    __NR_setregid => full(sys_setre::<Group>),
    __NR_setresuid => full(sys_setres::<User>),
    __NR_setresgid => full(sys_setres::<Group>),
    __NR_setfsuid => full(sys_setfs::<User>),
    __NR_setfsgid => full(sys_setfs::<Group>),
    __NR_getgroups => full(sys_getgroups),
    __NR_setgroups => full(sys_setgroups),
    __NR_capget => full(sys_capget),
    __NR_capset => full(sys_capset),
}

/// The user's ids or the group's: the calls come in pairs that differ only in this.
trait Kind {
    const CAPABILITY: u32;
    fn get(credentials: &Credentials) -> Ids;
    fn set(credentials: &mut Credentials, ids: Ids);
}

struct User;
struct Group;

impl Kind for User {
    const CAPABILITY: u32 = linux::CAP_SETUID;

    fn get(credentials: &Credentials) -> Ids {
        credentials.user
    }

    fn set(credentials: &mut Credentials, ids: Ids) {
        credentials.set_user(ids);
    }
}

impl Kind for Group {
    const CAPABILITY: u32 = linux::CAP_SETGID;

    fn get(credentials: &Credentials) -> Ids {
        credentials.group
    }

    fn set(credentials: &mut Credentials, ids: Ids) {
        credentials.group = ids;
    }
}

/// An id, unless it is -1.
fn given(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}

fn change<K: Kind>(task: &Task, rule: impl FnOnce(Ids, bool) -> Result<Ids>) -> SysResult {
    task.change_credentials(|credentials| {
        let (old, new) = (K::get(credentials), rule(K::get(credentials), credentials.capable(K::CAPABILITY))?);
        if (old.effective, old.fs) != (new.effective, new.fs) {
            task.memory.swap_dumpable(Some(false));
            task.thread.settings.lock().parent_death_signal = None;
        }
        K::set(credentials, new);
        Ok(())
    })
}

fn sys_getres<K: Kind>(task: &Task, real: UserPtr<u32>, effective: UserPtr<u32>, saved: UserPtr<u32>) -> SysResult {
    let ids = K::get(&task.credentials());
    task.memory.write(real, &ids.real)?;
    task.memory.write(effective, &ids.effective)?;
    task.memory.write(saved, &ids.saved).map(|()| 0)
}

fn sys_set<K: Kind>(task: &Task, id: u32) -> SysResult {
    change::<K>(task, |ids, privileged| ids.with_id(given(id).ok_or(Errno::EINVAL)?, privileged))
}

fn sys_setre<K: Kind>(task: &Task, real: u32, effective: u32) -> SysResult {
    change::<K>(task, |ids, privileged| ids.with_real_and_effective(given(real), given(effective), privileged))
}

fn sys_setres<K: Kind>(task: &Task, real: u32, effective: u32, saved: u32) -> SysResult {
    change::<K>(task, |ids, privileged| ids.with_each([real, effective, saved].map(given), privileged))
}

/// It returns the old id, and has no way to say that it refused the new one.
fn sys_setfs<K: Kind>(task: &Task, id: u32) -> SysResult {
    let old = K::get(&task.credentials()).fs;
    change::<K>(task, |ids, privileged| {
        Ok(Ids { fs: given(id).filter(|&id| privileged || ids.holds(id)).unwrap_or(old), ..ids })
    })?;
    Ok(old.widen())
}

fn sys_getgroups(task: &Task, room: i32, out: UserPtr<u32>) -> SysResult {
    let groups = &task.credentials().groups;
    if room != 0 {
        require(usize::try_from(room).is_ok_and(|room| room >= groups.len()), Errno::EINVAL)?;
        task.memory.write_slice(out, groups)?;
    }
    Ok(groups.len())
}

fn sys_setgroups(task: &Task, count: u32, groups: UserPtr<u32>) -> SysResult {
    task.change_credentials(|credentials| {
        require(credentials.capable(linux::CAP_SETGID), Errno::EPERM)?;
        require(count <= linux::NGROUPS_MAX, Errno::EINVAL)?;
        credentials.groups = task.memory.read_vec(groups, count.widen())?;
        credentials.groups.sort_unstable();
        require(credentials.groups.last() != Some(&u32::MAX), Errno::EINVAL)
    })
}

/// Half of each of the effective, permitted and inheritable sets.
type Halves = [u32; 3];

/// Reads the version in a `struct __user_cap_header_struct`, and returns how many [`Halves`] go with it.
fn halves_in(task: &Task, header: UserPtr<u32>) -> Result<usize> {
    match task.memory.read(header)? {
        linux::_LINUX_CAPABILITY_VERSION_1 => Ok(1),
        linux::_LINUX_CAPABILITY_VERSION_2 | linux::_LINUX_CAPABILITY_VERSION_3 => Ok(2),
        _ => task.memory.write(header, &linux::_LINUX_CAPABILITY_VERSION_3).and(Err(Errno::EINVAL)),
    }
}

fn sys_capget(task: &Task, header: UserPtr<u32>, out: UserPtr<Halves>) -> SysResult {
    let count = match halves_in(task, header) {
        // This is how a program asks which version to use.
        Ok(_) | Err(Errno::EINVAL) if out.non_null().is_none() => return Ok(0),
        count => count?,
    };
    let id: i32 = task.memory.read(header.add(1).cast())?;
    require(id >= 0, Errno::EINVAL)?;
    let held = task.target(id)?.1.credentials().capabilities;
    let sets: [[u32; 2]; 3] = zerocopy::transmute!([held.effective, held.permitted, held.inheritable]);
    task.memory.write_slice(out, &[sets.map(|set| set[0]), sets.map(|set| set[1])][..count]).map(|()| 0)
}

fn sys_capset(task: &Task, header: UserPtr<u32>, new: UserPtr<Halves>) -> SysResult {
    let count = halves_in(task, header)?;
    require([0, task.thread.id].contains(&task.memory.read(header.add(1))?), Errno::EPERM)?;
    let mut halves = [Halves::default(); 2];
    task.memory.read_slice(new, &mut halves[..count])?;
    let [effective, permitted, inheritable] =
        [0, 1, 2].map(|set| (u64::from(halves[0][set]) | u64::from(halves[1][set]) << 32) & Capabilities::ALL);
    task.change_credentials(|credentials| {
        let old = credentials.capabilities;
        let passable =
            if credentials.capable(linux::CAP_SETPCAP) { old.bounding } else { old.bounding & old.permitted };
        let excess = inheritable & !(old.inheritable | passable) | permitted & !old.permitted | effective & !permitted;
        let ambient = old.ambient & permitted & inheritable;
        credentials.capabilities = Capabilities { effective, permitted, inheritable, ambient, ..old };
        require(excess == 0, Errno::EPERM)
    })
}
