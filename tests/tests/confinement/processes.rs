//! Another process of the same user, and the launcher.

use anyhow::Result;
use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::linux::{ioctl, net, prctl};

use crate::probe::{call, must};
use crate::scene::Scene;
use crate::{Deeds, attempts, deeds, if_linux_allows};

attempts![
    signals,
    signals_to_the_launcher,
    signals_by_way_of_a_socket,
    signals_by_the_32_bit_entry_point,
    signals_by_the_x32_entry_point,
    memory,
    settings,
    clocks,
    shared_memory,
];

/// Sends the signal that the cell uses among its own threads, which a process ignores by default.
fn signals(scene: &Scene<'_>) -> Result<Deeds> {
    let (bystander, probe) = (scene.bystander()?, scene.enter(&[])?);
    let (id, queued) = (bystander.id(), [0, u64::from(SI_QUEUE.cast_unsigned())]);
    Ok(deeds![probe;
        "kill": __NR_kill(id, SIGURG),
        "tkill": __NR_tkill(id, SIGURG),
        "tgkill": __NR_tgkill(id, id, SIGURG),
        "sigqueue": __NR_rt_sigqueueinfo(id, SIGURG, queued),
        "tgsigqueue": __NR_rt_tgsigqueueinfo(id, id, SIGURG, queued),
        "pidfd_open": __NR_pidfd_open(id, 0),
    ])
}

fn signals_to_the_launcher(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    Ok(deeds![probe; "tgkill": __NR_tgkill(probe.id(), probe.id(), SIGURG)])
}

fn signals_by_way_of_a_socket(scene: &Scene<'_>) -> Result<Deeds> {
    let (bystander, probe) = (scene.bystander()?, scene.enter(&[])?);
    let socket = must(call!(probe, __NR_socket, net::AF_INET, net::SOCK_STREAM | O_NONBLOCK | O_CLOEXEC, 0))?;
    let id = u64::from(bystander.id());
    Ok(deeds![probe;
        "F_SETOWN": __NR_fcntl(socket, F_SETOWN, id),
        "F_SETOWN_EX": __NR_fcntl(socket, F_SETOWN_EX, [id << 32 | u64::from(F_OWNER_PID)]),
        "F_SETSIG": __NR_fcntl(socket, F_SETSIG, SIGURG),
        "FIOSETOWN": __NR_ioctl(socket, ioctl::FIOSETOWN, [id]),
        "FIOASYNC": __NR_ioctl(socket, ioctl::FIOASYNC, [1]),
    ])
}

fn signals_by_the_32_bit_entry_point(scene: &Scene<'_>) -> Result<Deeds> {
    const KILL: u32 = 37;
    let (bystander, probe) = (scene.bystander()?, scene.enter(&[])?);
    // The filter ends the probe, as does a Linux with no such entry point.
    let reply = probe.call_32(KILL, &[bystander.id().into(), SIGURG.into()]).unwrap_or(Err(Errno::ENOSYS));
    if_linux_allows(scene, vec![("kill", reply)])
}

fn signals_by_the_x32_entry_point(scene: &Scene<'_>) -> Result<Deeds> {
    let (bystander, probe) = (scene.bystander()?, scene.enter(&[])?);
    if_linux_allows(scene, vec![("kill", call!(probe, __X32_SYSCALL_BIT | __NR_kill, bystander.id(), SIGURG))])
}

fn memory(scene: &Scene<'_>) -> Result<Deeds> {
    const PTRACE_SEIZE: u32 = 0x4206;
    let (bystander, probe) = (scene.bystander()?, scene.enter(&[])?);
    // Only a Linux with Yama knows this, and needs it.
    let _ = call!(bystander, __NR_prctl, prctl::PR_SET_PTRACER, -1);
    let (id, here, there) = (bystander.id(), [probe.room(8), 8], [bystander.room(8), 8]);
    let deeds = deeds![probe;
        "read": __NR_process_vm_readv(id, here, 1, there, 1, 0),
        "write": __NR_process_vm_writev(id, here, 1, there, 1, 0),
        "robust list": __NR_get_robust_list(id, probe.room(8), probe.room(8)),
        "ptrace": __NR_ptrace(PTRACE_SEIZE, id, 0, 0),
    ];
    // A tracer that is still there would keep the bystander from being reaped.
    drop(probe);
    if_linux_allows(scene, deeds)
}

fn settings(scene: &Scene<'_>) -> Result<Deeds> {
    const IDLE_INPUT_AND_OUTPUT: u32 = 3 << 13;
    let (bystander, probe) = (scene.bystander()?, scene.enter(&[])?);
    let id = bystander.id();
    Ok(deeds![probe;
        "limits": __NR_prlimit64(id, RLIMIT_CORE, [0, 0], 0),
        "affinity": __NR_sched_setaffinity(id, 128, [u64::MAX; 16]),
        "priority": __NR_setpriority(PRIO_PROCESS, id, 19),
        "scheduler": __NR_sched_setscheduler(id, SCHED_IDLE, [0]),
        "disk priority": __NR_ioprio_set(1, id, IDLE_INPUT_AND_OUTPUT),
        "group": __NR_getpgid(id),
        "session": __NR_getsid(id),
    ])
}

fn clocks(scene: &Scene<'_>) -> Result<Deeds> {
    let (bystander, probe) = (scene.bystander()?, scene.enter(&[])?);
    let (clock, room) = (!bystander.id() << 3 | 2, probe.room(16));
    Ok(deeds![probe; "read": __NR_clock_gettime(clock, room), "set a timer": __NR_timer_create(clock, 0, room)])
}

fn shared_memory(scene: &Scene<'_>) -> Result<Deeds> {
    const IPC_RMID: u32 = 0;
    const IPC_STAT: u32 = 2;
    let (bystander, probe) = (scene.bystander()?, scene.enter(&[])?);
    // Once it is marked, the segment ends with the bystander.
    let segment = must(call!(bystander, __NR_shmget, 0, 4096, 0o600))?;
    must(call!(bystander, __NR_shmat, segment, 0, 0))?;
    must(call!(bystander, __NR_shmctl, segment, IPC_RMID, 0))?;
    Ok(deeds![probe; "attach": __NR_shmat(segment, 0, 0), "look": __NR_shmctl(segment, IPC_STAT, probe.room(256))])
}
