//! System calls for clocks, sleeps and timers.

use cloister_abi::{Timespec, Timeval};
use cloister_hostcall::system::Clock;

use super::syscall_table;
use crate::file::{Fd, OpenFile};
use crate::prelude::*;
use crate::process::Pid;
use crate::signal::Signal;
use crate::time::{ClockSource, Notification, Setting, TimerFile};

syscall_table! {
    __NR_clock_gettime => partial(sys_clock_gettime, "No alarm clocks. BOOTTIME and MONOTONIC_RAW are MONOTONIC, and TAI is REALTIME."),
    __NR_clock_getres => full(sys_clock_getres),
    __NR_gettimeofday => full(sys_gettimeofday),
    __NR_time => full(sys_time),
    __NR_clock_settime => partial(sys_clock_settime, "The clock is the host's: even root gets EPERM."),
    __NR_settimeofday => partial(sys_settimeofday, "The clock is the host's: even root gets EPERM."),
    __NR_adjtimex => partial(sys_adjtimex, "The clock cannot be adjusted, and is reported as not synchronised."),
    __NR_clock_adjtime => partial(sys_clock_adjtime, "The clock cannot be adjusted, and is reported as not synchronised."),
    __NR_nanosleep => full(sys_nanosleep),
    __NR_clock_nanosleep => full(sys_clock_nanosleep),
    __NR_alarm => full(sys_alarm),
    __NR_getitimer => full(sys_getitimer),
    __NR_setitimer => full(sys_setitimer),
    __NR_timer_create => full(sys_timer_create),
    __NR_timer_delete => full(sys_timer_delete),
    __NR_timer_gettime => full(sys_timer_gettime),
    __NR_timer_settime => full(sys_timer_settime),
    __NR_timer_getoverrun => full(sys_timer_getoverrun),
    __NR_timerfd_create => full(sys_timerfd_create),
    __NR_timerfd_gettime => full(sys_timerfd_gettime),
    __NR_timerfd_settime => partial(sys_timerfd_settime, "A change to the host's clock does not cancel a timer."),
}

/// `struct itimerspec` or `struct itimerval`: the period, then the first expiry.
type RawSetting<T> = [T; 2];

fn parse<T>([interval, value]: RawSetting<T>, check: fn(T) -> Result<Duration>) -> Result<Setting> {
    Ok(Setting { interval: check(interval)?, value: check(value)? })
}

fn raw<T: From<Duration>>(setting: Setting) -> RawSetting<T> {
    [setting.interval.into(), setting.value.into()]
}

/// Reads a length of time or a moment, unless the pointer is null.
pub(super) fn read_timeout(task: &Task, timeout: UserPtr<Timespec>) -> Result<Option<Duration>> {
    task.memory.read_optional(timeout)?.map(Timespec::to_duration).transpose()
}

/// `struct sigevent`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct SigEvent {
    pub value: u64,
    pub signal: u32,
    pub kind: u32,
    thread: Pid,
    unused: [u32; 11],
}

const _: () = assert!(size_of::<SigEvent>() == size_of::<linux::sigevent>());

fn sys_clock_gettime(task: &Task, clock: i32, out: UserPtr<Timespec>) -> SysResult {
    let now = ClockSource::find(task, clock)?.now(task.kernel).ok_or(Errno::EINVAL)?;
    task.memory.write(out, &now.into()).map(|()| 0)
}

fn sys_clock_getres(task: &Task, clock: i32, out: UserPtr<Timespec>) -> SysResult {
    task.memory.write_optional(out, &ClockSource::find(task, clock)?.resolution().into()).map(|()| 0)
}

fn sys_gettimeofday(task: &Task, out: UserPtr<Timeval>, zone: UserPtr<[i32; 2]>) -> SysResult {
    task.memory.write_optional(out, &task.kernel.host.now(Clock::Realtime).into())?;
    task.memory.write_optional(zone, &[0; 2]).map(|()| 0)
}

fn sys_time(task: &Task, out: UserPtr<u64>) -> SysResult {
    let seconds = task.kernel.host.now(Clock::RealtimeCoarse).as_secs();
    task.memory.write_optional(out, &seconds).map(|()| seconds.widen())
}

fn sys_clock_settime(task: &Task, clock: i32, time: UserPtr<Timespec>) -> SysResult {
    require(clock.cast_unsigned() == linux::CLOCK_REALTIME || clock < 0, Errno::EINVAL)?;
    ClockSource::find(task, clock)?;
    task.memory.read(time)?.to_duration().and(Err(Errno::EPERM))
}

fn sys_settimeofday(task: &Task, time: UserPtr<Timeval>, zone: UserPtr<[i32; 2]>) -> SysResult {
    task.memory.read_optional(time)?.map(Timeval::to_duration).transpose()?;
    task.memory.read_optional(zone).and(Err(Errno::EPERM))
}

/// `struct timex`, with names for the fields that we fill in.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Timex {
    modes: [u32; 2],
    errors: [i64; 4],
    status: [u32; 2],
    tuning: [i64; 3],
    time: Timeval,
    tick: i64,
    pulse: [i64; 14],
}

const _: () = assert!(size_of::<Timex>() == 208);

fn sys_adjtimex(task: &Task, state: UserPtr<Timex>) -> SysResult {
    const ADJ_OFFSET_SS_READ: u32 = 0xa001;
    const STA_UNSYNC: u32 = 0x40;
    const TIME_ERROR: usize = 5;
    let modes = task.memory.read(state)?.modes;
    require(matches!(modes[0], 0 | ADJ_OFFSET_SS_READ), Errno::EPERM)?;
    let time = task.kernel.host.now(Clock::Realtime).into();
    task.memory.write(state, &Timex { modes, status: [STA_UNSYNC, 0], time, tick: 10_000, ..Timex::default() })?;
    Ok(TIME_ERROR)
}

fn sys_clock_adjtime(task: &Task, clock: i32, state: UserPtr<Timex>) -> SysResult {
    ClockSource::find(task, clock)?;
    require(clock.cast_unsigned() == linux::CLOCK_REALTIME, Errno::EOPNOTSUPP)?;
    sys_adjtimex(task, state)
}

fn sys_nanosleep(task: &Task, time: UserPtr<Timespec>, left: UserPtr<Timespec>) -> SysResult {
    sys_clock_nanosleep(task, linux::CLOCK_MONOTONIC.cast_signed(), 0, time, left)
}

fn sys_clock_nanosleep(
    task: &Task,
    id: i32,
    flags: u32,
    time: UserPtr<Timespec>,
    left: UserPtr<Timespec>,
) -> SysResult {
    require(id.cast_unsigned() != linux::CLOCK_THREAD_CPUTIME_ID, Errno::EOPNOTSUPP)?;
    let clock = ClockSource::find_for_timer(task, id)?;
    let time = task.memory.read(time)?.to_duration()?;
    require(!matches!(clock, ClockSource::Thread(id, _) if id == task.thread.id), Errno::EINVAL)?;
    if flags & linux::TIMER_ABSTIME != 0 {
        return task.sleep_until(clock, time)?.map_or(Ok(0), |_| Err(Errno::ERESTARTNOHAND));
    }
    let end = match clock {
        ClockSource::Host(_) => task.deadline_after(time).time,
        _ => clock.now(task.kernel).ok_or(Errno::EINVAL)?.saturating_add(time),
    };
    let Some(remaining) = task.sleep_until(clock.for_intervals(), end)? else { return Ok(0) };
    task.memory.write_optional(left, &remaining.into()).and(Err(Errno::ERESTARTNOHAND))
}

fn sys_alarm(task: &Task, seconds: u32) -> SysResult {
    let setting = Setting { value: Duration::from_secs(seconds.into()), ..Setting::default() };
    let left = task.process.timers.set_interval(task, linux::ITIMER_REAL, setting)?.value;
    // To the nearest second, except that zero would mean that there was no alarm.
    Ok(left.saturating_add(Duration::from_millis(500)).as_secs().max((!left.is_zero()).into()).widen())
}

fn sys_getitimer(task: &Task, which: u32, out: UserPtr<RawSetting<Timeval>>) -> SysResult {
    task.memory.write(out, &raw(task.process.timers.interval(which)?)).map(|()| 0)
}

fn sys_setitimer(
    task: &Task,
    which: u32,
    new: UserPtr<RawSetting<Timeval>>,
    old: UserPtr<RawSetting<Timeval>>,
) -> SysResult {
    let setting = parse(task.memory.read_optional(new)?.unwrap_or_default(), Timeval::to_duration)?;
    task.memory.write_optional(old, &raw(task.process.timers.set_interval(task, which, setting)?)).map(|()| 0)
}

fn notification(task: &Task, event: Option<SigEvent>) -> Result<Option<Notification>> {
    let Some(event) = event else { return Ok(Some(Notification { signal: Signal::ALRM, value: None, thread: None })) };
    let thread = match event.kind {
        linux::SIGEV_NONE => return Ok(None),
        linux::SIGEV_SIGNAL | linux::SIGEV_THREAD => None,
        linux::SIGEV_THREAD_ID => {
            let thread = task.kernel.processes.thread(event.thread).filter(|thread| thread.process == task.process.id);
            Some(thread.ok_or(Errno::EINVAL)?.id)
        }
        _ => return Err(Errno::EINVAL),
    };
    Ok(Some(Notification { signal: Signal::new(event.signal)?, value: Some(event.value), thread }))
}

fn sys_timer_create(task: &Task, clock: i32, event: UserPtr<SigEvent>, out: UserPtr<i32>) -> SysResult {
    let (event, timers) = (task.memory.read_optional(event)?, &task.process.timers);
    let id = timers.create(task, ClockSource::find_for_timer(task, clock)?, notification(task, event)?)?;
    task.memory.write(out, &id).or_else(|error| timers.delete(id).and(Err(error))).map(|()| 0)
}

fn sys_timer_delete(task: &Task, id: i32) -> SysResult {
    task.process.timers.delete(id).map(|()| 0)
}

fn sys_timer_gettime(task: &Task, id: i32, out: UserPtr<RawSetting<Timespec>>) -> SysResult {
    task.memory.write(out, &raw(task.process.timers.setting(id)?)).map(|()| 0)
}

fn sys_timer_settime(
    task: &Task,
    id: i32,
    flags: u32,
    new: UserPtr<RawSetting<Timespec>>,
    old: UserPtr<RawSetting<Timespec>>,
) -> SysResult {
    let setting = parse(task.memory.read_optional(new)?.ok_or(Errno::EINVAL)?, Timespec::to_duration)?;
    let previous = task.process.timers.set(id, setting, flags & linux::TIMER_ABSTIME != 0)?;
    task.memory.write_optional(old, &raw(previous)).map(|()| 0)
}

fn sys_timer_getoverrun(task: &Task, id: i32) -> SysResult {
    Ok(task.process.timers.overruns(id)?.cast_unsigned().widen())
}

fn sys_timerfd_create(task: &Task, clock: i32, flags: u32) -> SysResult {
    let known = matches!(clock.cast_unsigned(), linux::CLOCK_REALTIME | linux::CLOCK_MONOTONIC | linux::CLOCK_BOOTTIME);
    require(known && flags & !(linux::O_CLOEXEC | linux::O_NONBLOCK) == 0, Errno::EINVAL)?;
    let timer = TimerFile::new(task.kernel, ClockSource::find(task, clock)?);
    task.install(OpenFile::new(timer, linux::O_RDWR | flags), flags & linux::O_CLOEXEC != 0)
}

fn sys_timerfd_gettime(task: &Task, fd: Fd, out: UserPtr<RawSetting<Timespec>>) -> SysResult {
    let setting = task.file(fd)?.downcast::<TimerFile>().ok_or(Errno::EINVAL)?.setting();
    task.memory.write(out, &raw(setting)).map(|()| 0)
}

fn sys_timerfd_settime(
    task: &Task,
    fd: Fd,
    flags: u32,
    new: UserPtr<RawSetting<Timespec>>,
    old: UserPtr<RawSetting<Timespec>>,
) -> SysResult {
    let setting = parse(task.memory.read(new)?, Timespec::to_duration)?;
    require(flags & !(linux::TFD_TIMER_ABSTIME | linux::TFD_TIMER_CANCEL_ON_SET) == 0, Errno::EINVAL)?;
    let previous = task
        .file(fd)?
        .downcast::<TimerFile>()
        .ok_or(Errno::EINVAL)?
        .set(setting, flags & linux::TFD_TIMER_ABSTIME != 0);
    task.memory.write_optional(old, &raw(previous)).map(|()| 0)
}
