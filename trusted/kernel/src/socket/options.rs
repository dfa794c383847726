//! The `SOL_SOCKET` options that every kind of socket has.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Timeval;

use super::net;
use crate::prelude::*;

/// The size of a socket's buffers until the program sets it.
pub const DEFAULT_BUFFER: usize = 212_992;
/// The largest buffer that an ordinary user may ask for. The socket gets twice what is asked for.
const MAX_BUFFER: u32 = 4 << 20;
const MIN_SEND_BUFFER: i32 = 4608;
const MIN_RECEIVE_BUFFER: i32 = 2304;
/// The highest priority that an ordinary user may ask for.
const MAX_PRIORITY: i32 = 6;

/// An option's value, in a form that `setsockopt` takes.
#[derive(Clone, Copy)]
enum Value {
    Number(i32),
    /// Whether to linger, and for how many seconds.
    Linger([i32; 2]),
    /// `None` is no limit.
    Timeout(Option<Duration>),
}

impl Value {
    /// The value that option `name` starts with, if it is kept here.
    fn initial(name: u32) -> Option<Self> {
        Some(match name {
            _ if is_flag(name) => Self::Number(0),
            net::SO_PRIORITY | net::SO_MARK => Self::Number(0),
            net::SO_SNDBUF | net::SO_RCVBUF => Self::Number(i32::try_from(DEFAULT_BUFFER / 2).ok()?),
            net::SO_RCVLOWAT => Self::Number(1),
            net::SO_LINGER => Self::Linger([0, 0]),
            net::SO_RCVTIMEO | net::SO_SNDTIMEO => Self::Timeout(None),
            _ => return None,
        })
    }

    fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Number(number) => number.as_bytes().to_vec(),
            Self::Linger(linger) => linger.as_bytes().to_vec(),
            Self::Timeout(time) => Timeval::from(time.unwrap_or_default()).as_bytes().to_vec(),
        }
    }
}

fn is_flag(name: u32) -> bool {
    matches!(
        name,
        net::SO_DEBUG
            | net::SO_REUSEADDR
            | net::SO_REUSEPORT
            | net::SO_DONTROUTE
            | net::SO_BROADCAST
            | net::SO_KEEPALIVE
            | net::SO_OOBINLINE
            | net::SO_NO_CHECK
            | net::SO_PASSCRED
            | net::SO_PASSSEC
            | net::SO_TIMESTAMP
            | net::SO_TIMESTAMPNS
    )
}

/// The name under which an option is kept, where it has two.
pub(super) fn usual_name(name: u32) -> u32 {
    match name {
        net::SO_SNDBUFFORCE => net::SO_SNDBUF,
        net::SO_RCVBUFFORCE => net::SO_RCVBUF,
        net::SO_RCVTIMEO_NEW => net::SO_RCVTIMEO,
        net::SO_SNDTIMEO_NEW => net::SO_SNDTIMEO,
        _ => name,
    }
}

/// The start of an option's value, or `EINVAL` if that is too short.
pub fn parse<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_prefix(value).map(|(value, _)| value).map_err(|_| Errno::EINVAL)
}

/// The options that the socket layer keeps, checks and reports. A protocol reads those that matter to it.
#[derive(Default)]
pub struct Options {
    /// Bit N says that option N is in `values`, so that reading one that was never set takes no lock.
    present: AtomicU64,
    values: Mutex<Vec<(u32, Value)>>,
}

impl Options {
    /// Whether `name` is an option that is kept here.
    pub fn keeps(name: u32) -> bool {
        Value::initial(name).is_some()
    }

    /// Whether the program has set the option.
    pub fn is_set(&self, name: u32) -> bool {
        self.present.load(Relaxed).checked_shr(name).is_some_and(|bits| bits & 1 == 1)
    }

    fn value(&self, name: u32) -> Option<Value> {
        if !self.is_set(name) {
            return Value::initial(name);
        }
        self.values.lock().iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    fn store(&self, name: u32, value: Value) {
        let mut values = self.values.lock();
        values.retain(|entry| entry.0 != name);
        values.push((name, value));
        self.present.fetch_or(1 << name, Relaxed);
    }

    /// An option's value as `setsockopt` takes it, if it is kept here. So a buffer's size is not doubled.
    pub fn get(&self, name: u32) -> Option<Vec<u8>> {
        self.value(name).map(Value::to_bytes)
    }

    /// An option's value as `getsockopt` gives it, if it is kept here.
    pub(super) fn report(&self, name: u32) -> Option<Vec<u8>> {
        match self.value(name)? {
            Value::Number(_) => Some(Value::Number(self.number(name)).to_bytes()),
            value => Some(value.to_bytes()),
        }
    }

    /// The value of an option that is an `int`, as `getsockopt` gives it.
    pub fn number(&self, name: u32) -> i32 {
        match (name, self.value(name)) {
            (net::SO_SNDBUF, Some(Value::Number(size))) => size.saturating_mul(2).max(MIN_SEND_BUFFER),
            (net::SO_RCVBUF, Some(Value::Number(size))) => size.saturating_mul(2).max(MIN_RECEIVE_BUFFER),
            (_, Some(Value::Number(number))) => number,
            _ => 0,
        }
    }

    /// `SO_SNDBUF`, `SO_RCVBUF` or `SO_RCVLOWAT`, in bytes.
    pub fn size(&self, name: u32) -> usize {
        self.number(name).unsigned_abs().widen()
    }

    /// Whether an option that is on or off is on.
    pub fn flag(&self, name: u32) -> bool {
        self.is_set(name) && self.number(name) != 0
    }

    /// How long a close lingers, if `SO_LINGER` is on.
    pub fn linger(&self) -> Option<Duration> {
        match self.value(net::SO_LINGER)? {
            Value::Linger([1, seconds]) => Some(Duration::from_secs(seconds.cast_unsigned().into())),
            _ => None,
        }
    }

    /// The longest that a call waits for `interest`.
    pub fn timeout(&self, interest: Events) -> Option<Duration> {
        match self.value(if interest.contains(Events::IN) { net::SO_RCVTIMEO } else { net::SO_SNDTIMEO })? {
            Value::Timeout(time) => time,
            _ => None,
        }
    }

    /// Shows `visit` the name of each option that the program has set, and what [`Options::get`] gives for it.
    pub fn each_set(&self, mut visit: impl FnMut(u32, &[u8])) {
        let values = self.values.lock().clone();
        values.into_iter().for_each(|(name, value)| visit(name, &value.to_bytes()));
    }

    /// The same options, for a socket that `accept` makes.
    pub fn duplicate(&self) -> Self {
        let values = self.values.lock();
        Self { present: AtomicU64::new(self.present.load(Relaxed)), values: Mutex::new(values.clone()) }
    }

    /// Checks and sets an option that is kept here, under any of its names. It stays only if `confirm` then succeeds.
    pub(super) fn set(&self, task: &Task, name: u32, bytes: &[u8], confirm: impl FnOnce() -> Result<()>) -> Result<()> {
        let (value, name) = (self.check(task, name, bytes)?, usual_name(name));
        let old = self.value(name).filter(|_| self.is_set(name));
        self.store(name, value);
        confirm().inspect_err(|_| match old {
            Some(old) => self.store(name, old),
            None => {
                let mut values = self.values.lock();
                self.present.fetch_and(!(1 << name), Relaxed);
                values.retain(|entry| entry.0 != name);
            }
        })
    }

    fn check(&self, task: &Task, name: u32, bytes: &[u8]) -> Result<Value> {
        let number: i32 = parse(bytes)?;
        let needs_admin = match name {
            net::SO_DEBUG => number != 0,
            net::SO_PRIORITY => !(0..=MAX_PRIORITY).contains(&number),
            _ => matches!(name, net::SO_MARK | net::SO_SNDBUFFORCE | net::SO_RCVBUFFORCE),
        };
        let refusal = if name == net::SO_DEBUG { Errno::EACCES } else { Errno::EPERM };
        require(!needs_admin || task.credentials().capable(linux::CAP_NET_ADMIN), refusal)?;
        Ok(match name {
            _ if is_flag(name) => Value::Number((number != 0).into()),
            net::SO_SNDBUF | net::SO_RCVBUF => Value::Number(number.cast_unsigned().min(MAX_BUFFER).cast_signed()),
            net::SO_SNDBUFFORCE | net::SO_RCVBUFFORCE => Value::Number(number.clamp(0, i32::MAX / 2)),
            net::SO_RCVLOWAT => Value::Number(if number < 0 { i32::MAX } else { number.max(1) }),
            net::SO_LINGER => match (parse::<[i32; 2]>(bytes)?, self.value(name)) {
                ([0, _], Some(Value::Linger([_, seconds]))) => Value::Linger([0, seconds]),
                ([_, seconds], _) => Value::Linger([1, seconds]),
            },
            net::SO_PRIORITY | net::SO_MARK => Value::Number(number),
            _ => Value::Timeout(parse_timeout(parse(bytes)?)?),
        })
    }
}

/// Zero is no limit, and a negative time is no wait at all.
fn parse_timeout(time: Timeval) -> Result<Option<Duration>> {
    require((0..1_000_000).contains(&time.microseconds), Errno::EDOM)?;
    Ok((time != Timeval::default()).then(|| time.to_duration().unwrap_or_default()))
}
