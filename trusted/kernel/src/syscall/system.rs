//! Facts about the machine, limits, accounts and randomness.

use cloister_hostcall::system::Clock;

use super::syscall_table;
use crate::file::Sink;
use crate::kernel::{RELEASE, VERSION};
use crate::prelude::*;
use crate::process::{Limit, RawUsage, ticks};

syscall_table! {
    __NR_uname => full(sys_uname),
    __NR_sethostname => full(|task: &Task, name: UserPtr<u8>, length: u32| set_name(task, 0, name, length)),
    __NR_setdomainname => full(|task: &Task, name: UserPtr<u8>, length: u32| set_name(task, 1, name, length)),
    __NR_sysinfo => partial(sys_sysinfo, "The load is zero. No swap or shared memory is reported."),
    __NR_getrandom => full(sys_getrandom),
    __NR_getrlimit => full(sys_getrlimit),
    __NR_setrlimit => full(sys_setrlimit),
    __NR_prlimit64 => full(sys_prlimit64),
    __NR_getrusage => partial(sys_getrusage, "Disk transfers are not counted. A small program may be given the peak memory of an earlier one, up to 8 MiB."),
    __NR_times => full(sys_times),
}

const NAME_SIZE: usize = 65;

fn sys_uname(task: &Task, out: UserPtr<[[u8; NAME_SIZE]; 6]>) -> SysResult {
    let [host, domain] = task.kernel.names.lock().clone();
    let fields = [b"Linux", &host[..], RELEASE.as_bytes(), VERSION.as_bytes(), b"x86_64", &domain[..]].map(|text| {
        let mut field = [0; NAME_SIZE];
        field.iter_mut().zip(text).take(NAME_SIZE - 1).for_each(|(place, byte)| *place = *byte);
        field
    });
    task.memory.write(out, &fields).map(|()| 0)
}

fn set_name(task: &Task, which: usize, name: UserPtr<u8>, length: u32) -> SysResult {
    require(task.credentials().capable(linux::CAP_SYS_ADMIN), Errno::EPERM)?;
    require(length.widen() < NAME_SIZE, Errno::EINVAL)?;
    task.kernel.names.lock()[which] = task.memory.read_vec(name, length.widen())?;
    Ok(0)
}

/// `struct sysinfo`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct SystemInfo {
    uptime: u64,
    loads: [u64; 3],
    total_memory: u64,
    free_memory: u64,
    shared_memory: u64,
    buffers: u64,
    swap: [u64; 2],
    threads: u16,
    padding: [u16; 3],
    high_memory: [u64; 2],
    memory_unit: u32,
    end_padding: u32,
}

fn sys_sysinfo(task: &Task, out: UserPtr<SystemInfo>) -> SysResult {
    let (kernel, memory) = (task.kernel, task.kernel.free_memory());
    let info = SystemInfo {
        uptime: kernel.host.now(Clock::Monotonic).as_secs(),
        total_memory: kernel.machine.memory,
        free_memory: memory.free,
        buffers: memory.buffers,
        threads: kernel.processes.census().0.try_into().unwrap_or(u16::MAX),
        memory_unit: 1,
        ..SystemInfo::default()
    };
    task.memory.write(out, &info).map(|()| 0)
}

fn sys_getrandom(task: &Task, out: UserPtr<u8>, length: usize, flags: u32) -> SysResult {
    require(matches!(flags & !linux::GRND_NONBLOCK, 0 | linux::GRND_RANDOM | linux::GRND_INSECURE), Errno::EINVAL)?;
    let mut sink = Sink::user(&task.memory, out, length)?;
    while sink.remaining() > 0 && !(sink.done() > 0 && task.interrupted()) {
        let written = task.with_scratch(sink.remaining().min(PAGE_SIZE), |bytes| {
            task.kernel.platform.random(bytes);
            sink.write(bytes)
        });
        if written.is_err() {
            require(sink.done() > 0, Errno::EFAULT)?;
            break;
        }
    }
    Ok(sink.done())
}

fn sys_getrlimit(task: &Task, resource: u32, out: UserPtr<Limit>) -> SysResult {
    task.memory.write(out, &task.process.limits.swap(resource, None, false)?).map(|()| 0)
}

fn sys_setrlimit(task: &Task, resource: u32, new: UserPtr<Limit>) -> SysResult {
    sys_prlimit64(task, 0, resource, new.non_null().ok_or(Errno::EFAULT)?, UserPtr::new(0))
}

fn sys_prlimit64(task: &Task, id: i32, resource: u32, new: UserPtr<Limit>, old: UserPtr<Limit>) -> SysResult {
    let (new, (process, thread)) = (task.memory.read_optional(new)?, task.target(id)?);
    let own = task.credentials();
    require(
        process.id == task.process.id || own.may_inspect(&thread.credentials(), linux::CAP_SYS_RESOURCE),
        Errno::EPERM,
    )?;
    let previous = process.limits.swap(resource, new, own.capable(linux::CAP_SYS_RESOURCE))?;
    if resource == linux::RLIMIT_CPU && new.is_some() {
        process.enforce_cpu_limit(task.kernel);
    }
    task.memory.write_optional(old, &previous).map(|()| 0)
}

fn sys_getrusage(task: &Task, who: i32, out: UserPtr<RawUsage>) -> SysResult {
    let usage = match who.cast_unsigned() {
        linux::RUSAGE_SELF => task.process.usage(task.kernel),
        linux::RUSAGE_THREAD => task.thread.usage(task.kernel),
        _ if who == linux::RUSAGE_CHILDREN => task.process.children_usage(),
        _ => return Err(Errno::EINVAL),
    };
    task.memory.write(out, &usage.into()).map(|()| 0)
}

fn sys_times(task: &Task, out: UserPtr<[u64; 4]>) -> SysResult {
    let (own, children) = (task.process.usage(task.kernel), task.process.children_usage());
    task.memory.write_optional(out, &[own.user, own.system, children.user, children.system].map(ticks))?;
    Ok(ticks(task.kernel.host.now(Clock::Monotonic)).widen())
}
