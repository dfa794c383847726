//! Signal-driven input and output: `O_ASYNC`, `F_SETOWN` and `F_SETSIG`.

use super::{Fd, Notifier, OpenFile};
use crate::prelude::*;
use crate::process::{Ids, Pid, Process};
use crate::signal::{SigInfo, Signal};
use crate::wait::{Listener, Subscriber, Subscription};

/// Who gets a file's signals. Nobody has the number 0.
#[derive(Clone, Copy, Debug)]
pub enum Owner {
    /// One thread.
    Thread(Pid),
    /// A process.
    Process(Pid),
    /// Every process in a group.
    Group(Pid),
}

impl Owner {
    /// The process with this number or, if it is negative, the group.
    pub fn from_number(number: i32) -> Result<Self> {
        require(number != i32::MIN, Errno::EINVAL)?;
        Ok(if number < 0 { Self::Group(number.unsigned_abs()) } else { Self::Process(number.unsigned_abs()) })
    }
}

#[derive(Clone, Copy)]
struct Target {
    owner: Owner,
    /// The user who chose the owner, and whose right to signal it counts.
    chooser: Ids,
    /// The signal that replaces a plain `SIGIO`.
    signal: Option<Signal>,
}

/// A file's settings for signals. Few files have any, so they are made on first use.
#[derive(Default)]
pub(super) struct Signaller(Mutex<Option<Box<Settings>>>);

struct Settings {
    target: Arc<Mutex<Target>>,
    places: Vec<Subscription>,
}

impl Signaller {
    fn with<T>(&self, action: impl FnOnce(&mut Settings) -> T) -> T {
        action(self.0.lock().get_or_insert_with(|| {
            let target = Target { owner: Owner::Thread(0), chooser: Ids::all(0), signal: None };
            Box::new(Settings { target: Arc::new(Mutex::new(target)), places: Vec::new() })
        }))
    }
}

/// Sends a file's owner signals that name one of its descriptors.
pub struct Sender {
    kernel: &'static Kernel,
    target: Arc<Mutex<Target>>,
    fd: Fd,
}

impl Listener for Sender {
    fn notify(&self, events: Events) {
        if events.contains(Events::IN) {
            self.send(linux::POLL_IN, Events::READABLE);
        } else {
            self.send(linux::POLL_OUT, Events::WRITABLE | Events::WRBAND);
        }
    }
}

impl Sender {
    /// Says that a lease is being broken, or that a folder has changed.
    pub fn announce(&self) {
        self.send(linux::POLL_MSG, Events::READABLE | Events::from_bits_retain(linux::POLLMSG));
    }

    fn send(&self, code: u32, band: Events) {
        let (kernel, Target { owner, chooser, signal }) = (self.kernel, *self.target.lock());
        let info = signal
            .map_or(SigInfo::kernel(Signal::IO), |signal| SigInfo::poll(signal, code.cast_signed(), band, self.fd.0));
        let (processes, thread) = match owner {
            Owner::Thread(id) => (kernel.processes.find(id).into_iter().map(|found| found.0).collect(), Some(id)),
            Owner::Process(id) => (kernel.processes.process(id).into_iter().collect(), None),
            Owner::Group(id) => (kernel.processes.group(id), None),
        };
        let may_signal =
            |process: &Arc<Process>| chooser.effective == 0 || chooser.may_signal(process.leader().credentials().user);
        for process in Vec::into_iter(processes).filter(may_signal) {
            let send = |info| match thread {
                Some(thread) => process.send_to_thread(kernel, thread, info),
                None => process.send(kernel, info),
            };
            // A full queue of real-time signals falls back to `SIGIO`, which needs no room.
            let _ = send(info).or_else(|_| send(SigInfo::kernel(Signal::IO)));
        }
    }
}

impl OpenFile {
    /// Who gets the signals.
    pub fn owner(&self) -> Owner {
        self.signaller.with(|settings| settings.target.lock().owner)
    }

    /// Sets an owner that a program has named, if there is such a one.
    pub fn choose_owner(&self, task: &Task, owner: Owner) -> SysResult {
        let (Owner::Thread(id) | Owner::Process(id) | Owner::Group(id)) = owner;
        let processes = &task.kernel.processes;
        require(id == 0 || processes.thread(id).is_some() || !processes.group(id).is_empty(), Errno::ESRCH)?;
        self.set_owner(task, owner);
        Ok(0)
    }

    /// Says who gets the signals.
    pub fn set_owner(&self, task: &Task, owner: Owner) {
        self.signaller.with(|settings| {
            let mut target = settings.target.lock();
            (target.owner, target.chooser) = (owner, task.credentials().user);
        });
    }

    /// The signal that replaces a plain `SIGIO`.
    pub fn io_signal(&self) -> Option<Signal> {
        self.signaller.with(|settings| settings.target.lock().signal)
    }

    /// Sets the signal that replaces a plain `SIGIO`.
    pub fn set_io_signal(&self, signal: Option<Signal>) {
        self.signaller.with(|settings| settings.target.lock().signal = signal);
    }

    /// The means to send signals that name `fd`. If the file has no owner, that becomes the caller's process.
    pub fn claim_signals(&self, task: &Task, fd: Fd) -> Sender {
        if let Owner::Thread(0) | Owner::Process(0) | Owner::Group(0) = self.owner() {
            self.set_owner(task, Owner::Process(task.process.id));
        }
        Sender { kernel: task.kernel, target: self.signaller.with(|settings| settings.target.clone()), fd }
    }

    /// Turns `O_ASYNC` on or off. The signals name `fd`.
    pub fn set_async(&self, task: &Task, fd: Fd, on: bool) {
        if on == (self.flags() & linux::FASYNC != 0) {
            return;
        }
        let mut interest = Events::empty();
        interest.set(Events::IN, self.readable());
        interest.set(Events::OUT, self.writable());
        self.signaller.with(|settings| {
            settings.places.clear();
            self.change_flags(linux::FASYNC, if on { linux::FASYNC } else { 0 });
            let sender = Arc::new(Sender { kernel: task.kernel, target: settings.target.clone(), fd });
            self.inner().notifiers(&mut |notifier| {
                if let (Notifier::Queue(queue), true) = (notifier, on) {
                    settings.places.push(queue.subscribe(interest, Subscriber::Listener(sender.clone())));
                }
            });
        });
    }
}
