//! The state of a process or thread: `stat`, `statm` and `status`.

use cloister_hostcall::system::Usage;

use super::{Subject, line};
use crate::memory::{Image, Memory, Sizes};
use crate::prelude::*;
use crate::process::{Change, INIT_PID, Ids, Process, Settings, Thread, ticks};
use crate::signal::SignalSet;

/// What the three files share, read at one moment.
struct Snapshot {
    process: Arc<Process>,
    thread: Arc<Thread>,
    settings: Settings,
    state: &'static str,
    threads: usize,
    /// The signals pending for the thread and for the process, and those blocked, ignored and caught.
    signals: [SignalSet; 5],
    exit_word: u32,
    usage: Usage,
    sizes: Sizes,
    heap: usize,
    image: Arc<Image>,
}

impl Snapshot {
    fn take(task: &Task, subject: Subject) -> Result<Self> {
        let (process, thread) = subject.find(task)?;
        let crew = process.crew.lock();
        let member = crew.members.get(&thread.id);
        let state = match member {
            None if process.id == INIT_PID => "S (sleeping)",
            None => "Z (zombie)",
            Some(member) if member.stopped => "T (stopped)",
            Some(_) if thread.is_asleep() => "S (sleeping)",
            Some(_) => "R (running)",
        };
        let threads = crew.thread_count();
        let (own, actions) = (member.map(|member| member.pending.set()).unwrap_or_default(), crew.actions.lock());
        let signals = [own, crew.pending.set(), thread.blocked(), actions.ignored(), actions.caught()];
        let exit_word = crew.change.filter(|_| crew.is_zombie()).map_or(0, Change::word);
        drop(actions);
        drop(crew);
        let usage = if subject.whole { process.usage(task.kernel) } else { thread.usage(task.kernel) };
        let describe = |memory: &Memory| (memory.sizes(), memory.heap_start(), memory.image());
        let (sizes, heap, image) = thread.resources().map(|it| describe(&it.memory)).unwrap_or_default();
        let settings = thread.settings.lock().clone();
        Ok(Self { process, thread, settings, state, threads, signals, exit_word, usage, sizes, heap, image })
    }

    /// The host tells only the peak of what is in memory, and only to the process itself.
    fn resident_pages(&self) -> usize {
        self.usage.peak_memory.widen() / (PAGE_SIZE / 1024)
    }
}

pub fn stat(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    let it = Snapshot::take(task, subject)?;
    let (process, usage, children) = (&it.process, it.usage, it.process.children_usage());
    // Addresses would undo their randomness.
    let image = if subject.check_access(task).is_ok() { it.image.clone() } else { Arc::default() };
    let (terminal, foreground) = task.kernel.terminals.describe(process).map_or((0, -1), |(device, group)| {
        (device.minor & 0xff | device.major << 8 | (device.minor & !0xff) << 12, group.cast_signed())
    });
    let heap = if image.stack == 0 { 0 } else { it.heap };
    let [pending, _, blocked, ignored, caught] = it.signals.map(|set| set.0 & 0x7fff_ffff);
    let groups = [
        format!(
            "{} {} {} {} {terminal} {foreground} 0",
            &it.state[..1],
            process.parent(),
            process.group(),
            process.session()
        ),
        format!("{} {} {} {}", usage.minor_faults, children.minor_faults, usage.major_faults, children.major_faults),
        format!("{} {} {} {}", ticks(usage.user), ticks(usage.system), ticks(children.user), ticks(children.system)),
        format!("{} {} {} 0 {}", 20 + it.settings.nice, it.settings.nice, it.threads, ticks(process.started)),
        format!("{} {} {}", it.sizes.total, it.resident_pages(), process.limits.soft(linux::RLIMIT_RSS)),
        format!("{} {} {} 0 0", image.code.start, image.code.end, image.stack),
        format!("{pending} {blocked} {ignored} {caught} 0 0 0 {} 0 0 {} 0 0 0", linux::SIGCHLD, it.settings.policy),
        format!("0 0 {heap} {} {}", image.arguments_at.start, image.arguments_at.end),
        format!("{} {} {}\n", image.environment_at.start, image.environment_at.end, it.exit_word),
    ];
    Ok([format!("{} (", it.thread.id).as_bytes(), &it.settings.name, b") ", groups.join(" ").as_bytes()].concat())
}

pub fn statm(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    let it = Snapshot::take(task, subject)?;
    let [size, code, data] = [it.sizes.total, it.image.code.len(), it.sizes.committed].map(|bytes| bytes / PAGE_SIZE);
    line(format_args!("{size} {} 0 {code} 0 {data} 0", it.resident_pages()))
}

pub fn status(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    let it = Snapshot::take(task, subject)?;
    let (process, who, resources) = (&it.process, it.thread.credentials(), it.thread.resources());
    let mut text = String::new();
    let mut put = |name: &str, value: core::fmt::Arguments<'_>| text += &format!("{name}:\t{value}\n");

    put(
        "Name",
        format_args!("{}", String::from_utf8_lossy(&it.settings.name).replace('\\', "\\\\").replace('\n', "\\n")),
    );
    if let Some(resources) = &resources {
        put("Umask", format_args!("{:04o}", resources.fs.umask()));
    }
    put("State", format_args!("{}", it.state));
    for (name, id) in
        [("Tgid", process.id), ("Ngid", 0), ("Pid", it.thread.id), ("PPid", process.parent()), ("TracerPid", 0)]
    {
        put(name, format_args!("{id}"));
    }
    for (name, Ids { real, effective, saved, fs }) in [("Uid", who.user), ("Gid", who.group)] {
        put(name, format_args!("{real}\t{effective}\t{saved}\t{fs}"));
    }
    put("FDSize", format_args!("{}", resources.as_ref().map_or(0, |resources| resources.files.capacity())));
    put("Groups", format_args!("{}", who.groups.iter().map(|id| format!("{id} ")).collect::<String>()));
    let sizes = [
        ("VmSize", it.sizes.total),
        ("VmLck", it.sizes.locked),
        ("VmHWM", it.resident_pages().saturating_mul(PAGE_SIZE)),
        ("VmRSS", it.resident_pages().saturating_mul(PAGE_SIZE)),
        ("VmData", it.sizes.data),
        ("VmStk", it.sizes.committed - it.sizes.data),
        ("VmExe", it.image.code.len()),
    ];
    for (name, bytes) in sizes.into_iter().filter(|_| resources.is_some()) {
        put(name, format_args!("{:8} kB", bytes / 1024));
    }
    put("Threads", format_args!("{}", it.threads));
    let held = who.capabilities;
    let names = ["SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt", "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"];
    let capabilities = [held.inheritable, held.permitted, held.effective, held.bounding, held.ambient];
    for (name, bits) in names.into_iter().zip(it.signals.map(|set| set.0).into_iter().chain(capabilities)) {
        put(name, format_args!("{bits:016x}"));
    }
    put("NoNewPrivs", format_args!("{}", u8::from(who.no_new_privileges)));
    put("Seccomp", format_args!("0"));
    put("Cpus_allowed_list", format_args!("{}", ranges(&it.thread.affinity(task.kernel))));
    put("Mems_allowed_list", format_args!("0"));
    put("voluntary_ctxt_switches", format_args!("{}", it.usage.sleeps));
    put("nonvoluntary_ctxt_switches", format_args!("{}", it.usage.preemptions));
    Ok(text.into())
}

/// A mask's bits as a list, such as `0-3,6`.
pub fn ranges(mask: &[u8]) -> String {
    let bits: Vec<_> = (0..8 * mask.len()).filter(|bit| mask[bit / 8] >> (bit % 8) & 1 == 1).collect();
    let describe = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(|bit| format!("{bit}")).collect(),
    };
    bits.chunk_by(|one, next| one + 1 == *next).map(describe).collect::<Vec<_>>().join(",")
}
