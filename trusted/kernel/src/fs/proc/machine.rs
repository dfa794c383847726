//! The files about the machine, as the application sees it.

use cloister_hostcall::streams::Position;
use cloister_hostcall::system::Clock;

use super::Content::{Folder, Link, Processors, Text};
use super::{Row, Subject, line};
use crate::free_memory::FreeMemory;
use crate::fs::locks::leases;
use crate::fs::{Jump, notify};
use crate::ipc::{Kind, messages, posix, segments, semaphores};
use crate::kernel::{RELEASE, VERSION};
use crate::prelude::*;
use crate::process::{MAX_DESCRIPTORS, PID_LIMIT, ticks};

/// More than the host says about thousands of processors.
const MAX_CPUINFO: usize = 16 << 20;

fn path(text: &str) -> Result<Jump> {
    Ok(Jump::Path(text.as_bytes().into()))
}

pub const PROC: &[Row] = &[
    ("cpuinfo", Text(cpuinfo)),
    ("filesystems", Text(|_, _| line("nodev\tproc\nnodev\tsysfs\nnodev\ttmpfs"))),
    ("loadavg", Text(loadavg)),
    ("meminfo", Text(meminfo)),
    ("mounts", Link(|_, _| path("self/mounts"))),
    ("net", Link(|_, _| path("self/net"))),
    ("self", Link(|task, _| path(&format!("{}", task.process.id)))),
    ("stat", Text(stat)),
    ("swaps", Text(|_, _| line("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority"))),
    ("sys", Folder(&[("fs", Folder(FS)), ("kernel", Folder(KERNEL)), ("net", Folder(NET)), ("vm", Folder(VM))])),
    ("sysvipc", Folder(SYSVIPC)),
    ("thread-self", Link(|task, _| path(&format!("{}/task/{}", task.process.id, task.thread.id)))),
    ("uptime", Text(uptime)),
    ("version", Text(|_, _| line(format_args!("Linux version {RELEASE} {VERSION}")))),
];

const SYSVIPC: &[Row] = &[
    ("msg", Text(|task, _| Ok(task.kernel.ipc.messages.listing().into()))),
    ("sem", Text(|task, _| Ok(task.kernel.ipc.semaphores.listing().into()))),
    ("shm", Text(|task, _| Ok(task.kernel.ipc.segments.listing().into()))),
];

const MQUEUE: &[Row] = &[
    ("msg_default", Text(|_, _| line(posix::USUAL.capacity))),
    ("msg_max", Text(|_, _| line(posix::USUAL.capacity))),
    ("msgsize_default", Text(|_, _| line(posix::USUAL.longest))),
    ("msgsize_max", Text(|_, _| line(posix::USUAL.longest))),
    ("queues_max", Text(|_, _| line(posix::MOST_QUEUES))),
];

const INOTIFY: &[Row] = &[
    ("max_queued_events", Text(|_, _| line(notify::MAX_EVENTS))),
    ("max_user_watches", Text(|_, _| line(notify::MAX_WATCHES))),
];

const FS: &[Row] = &[
    ("aio-max-nr", Text(|_, _| line(crate::aio::MOST_REQUESTS))),
    ("dir-notify-enable", Text(|_, _| line(1))),
    ("file-max", Text(|_, _| line(i64::MAX))),
    ("inotify", Folder(INOTIFY)),
    ("lease-break-time", Text(|_, _| line(leases::BREAK_TIME.as_secs()))),
    ("leases-enable", Text(|_, _| line(1))),
    ("mqueue", Folder(MQUEUE)),
    ("nr_open", Text(|_, _| line(MAX_DESCRIPTORS))),
    ("pipe-max-size", Text(|_, _| line(crate::stream::MAX_PIPE_CAPACITY))),
];

const KERNEL: &[Row] = &[
    ("cap_last_cap", Text(|_, _| line(linux::CAP_LAST_CAP))),
    ("domainname", Text(|task, _| Ok([&task.kernel.names.lock()[1][..], b"\n"].concat()))),
    ("hostname", Text(|task, _| Ok([&task.kernel.names.lock()[0][..], b"\n"].concat()))),
    ("msgmax", Text(|_, _| line(messages::LONGEST))),
    ("msgmnb", Text(|_, _| line(messages::USUAL_CAPACITY))),
    ("msgmni", Text(|_, _| line(messages::Queue::MOST))),
    ("ngroups_max", Text(|_, _| line(linux::NGROUPS_MAX))),
    ("osrelease", Text(|_, _| line(RELEASE))),
    ("ostype", Text(|_, _| line("Linux"))),
    ("pid_max", Text(|_, _| line(PID_LIMIT))),
    ("random", Folder(RANDOM)),
    ("sem", Text(|_, _| line(semaphores::limits()))),
    ("shmall", Text(|_, _| line(segments::MOST_BYTES))),
    ("shmmax", Text(|_, _| line(segments::MOST_BYTES))),
    ("shmmni", Text(|_, _| line(segments::Segment::MOST))),
    ("version", Text(|_, _| line(VERSION))),
];

const RANDOM: &[Row] = &[
    ("boot_id", Text(|task, _| line(task.kernel.boot_id.call_once(|| uuid(task))))),
    ("uuid", Text(|task, _| line(uuid(task)))),
];

const NET: &[Row] = &[("core", Folder(&[("somaxconn", Text(|_, _| line(crate::socket::MAX_BACKLOG)))]))];

const VM: &[Row] = &[
    ("mmap_min_addr", Text(|task, _| line(task.memory.lowest_address()))),
    ("overcommit_memory", Text(|_, _| line(0))),
];

pub const SYS: &[Row] = &[("devices", Folder(&[("system", Folder(&[("cpu", Processors)]))]))];

pub const PROCESSOR: &[Row] = &[("online", Text(|_, _| line(1)))];

pub const PROCESSORS: &[Row] = &[
    ("kernel_max", Text(|task, _| line(task.kernel.machine.processors.saturating_sub(1)))),
    ("online", Text(processors)),
    ("possible", Text(processors)),
    ("present", Text(processors)),
];

fn processors(task: &Task, _: Subject) -> Result<Vec<u8>> {
    line(super::status::ranges(&task.kernel.all_processors()))
}

/// The host's own text. No decision of the kernel's rests on it.
fn cpuinfo(task: &Task, _: Subject) -> Result<Vec<u8>> {
    let handle = task.kernel.machine.cpuinfo.ok_or(Errno::EIO)?;
    let (mut text, mut piece) = (Vec::new(), [0; PAGE_SIZE]);
    while let count @ 1.. = task.kernel.host.read(handle, Position::At(text.len() as u64), &mut piece)? {
        require(text.len() < MAX_CPUINFO, Errno::EIO)?;
        text.extend_from_slice(&piece[..count]);
    }
    Ok(text)
}

/// The kernel does not measure the load.
fn loadavg(task: &Task, _: Subject) -> Result<Vec<u8>> {
    let (threads, last) = task.kernel.processes.census();
    line(format_args!("0.00 0.00 0.00 1/{threads} {last}"))
}

fn meminfo(task: &Task, _: Subject) -> Result<Vec<u8>> {
    let FreeMemory { free, available, buffers, cached } = task.kernel.free_memory();
    let names = ["MemTotal:", "MemFree:", "MemAvailable:", "Buffers:", "Cached:"];
    let known =
        names.into_iter().zip([task.kernel.machine.memory, free, available, buffers, cached].map(|bytes| bytes / 1024));
    let none = ["SwapCached:", "Active:", "Inactive:", "SwapTotal:", "SwapFree:", "Shmem:"];
    let rows = known.chain(none.map(|name| (name, 0)));
    Ok(rows.flat_map(|(name, size)| format!("{name:16}{size:8} kB\n").into_bytes()).collect())
}

/// The time of the live processes, spread evenly over the processors.
fn stat(task: &Task, _: Subject) -> Result<Vec<u8>> {
    let (kernel, count) = (task.kernel, u64::from(task.kernel.machine.processors.max(1)));
    let usages: Vec<_> = kernel.processes.all().iter().map(|process| process.usage_with_children(kernel)).collect();
    let user = usages.iter().fold(0, |sum, usage| ticks(usage.user).saturating_add(sum));
    let system = usages.iter().fold(0, |sum, usage| ticks(usage.system).saturating_add(sum));
    let uptime = kernel.host.now(Clock::Monotonic);
    let idle = (ticks(uptime) * count).saturating_sub(user).saturating_sub(system);
    let row =
        |name: &str, share| format!("{name} {} 0 {} {} 0 0 0 0 0 0\n", user / share, system / share, idle / share);
    let each: String = (0..count).map(|index| row(&format!("cpu{index}"), count)).collect();
    let (boot, last) = (kernel.host.now(Clock::Realtime).saturating_sub(uptime).as_secs(), kernel.processes.census().1);
    line(format_args!(
        "{}{each}intr 0\nctxt 0\nbtime {boot}\nprocesses {last}\nprocs_running 1\nprocs_blocked 0",
        row("cpu ", 1)
    ))
}

fn uptime(task: &Task, _: Subject) -> Result<Vec<u8>> {
    let time = task.kernel.host.now(Clock::Monotonic);
    line(format_args!("{}.{:02} 0.00", time.as_secs(), time.subsec_millis() / 10))
}

/// A random UUID, of version 4.
fn uuid(task: &Task) -> String {
    let mut bytes = [0; 16];
    task.kernel.platform.random(&mut bytes);
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-")
}
