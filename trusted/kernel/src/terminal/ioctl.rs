//! The requests that every terminal takes.

use core::mem::offset_of;

use cloister_abi::Termios;
use cloister_abi::linux::ioctl;
use cloister_hostcall::streams::{Answer, Flow, Queues, Request, When};

use super::Terminal;
use crate::file::OpenFile;
use crate::prelude::*;

/// The size of `struct termios`.
const WITHOUT_SPEEDS: usize = offset_of!(Termios, input_speed);

/// `struct termio`, which has the low half of each set of flags and the first few characters.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Termio {
    flags: [u16; 4],
    discipline: u8,
    characters: [u8; 8],
    padding: u8,
}

impl Termio {
    fn of(settings: &Termios) -> Self {
        let halves: [[u16; 2]; 4] =
            zerocopy::transmute!([settings.input, settings.output, settings.control, settings.local]);
        let characters = core::array::from_fn(|index| settings.characters[index]);
        Self { flags: halves.map(|[low, _]| low), discipline: settings.discipline, characters, padding: 0 }
    }

    fn apply_to(&self, mut settings: Termios) -> Termios {
        let all = [&mut settings.input, &mut settings.output, &mut settings.control, &mut settings.local];
        for (flags, low) in all.into_iter().zip(self.flags) {
            *flags = *flags & 0xffff_0000 | u32::from(low);
        }
        settings.discipline = self.discipline;
        settings.characters[..self.characters.len()].copy_from_slice(&self.characters);
        settings
    }
}

/// The queues that `TCFLSH` names.
pub(super) fn queues(argument: usize) -> Result<Queues> {
    [Queues::Input, Queues::Output, Queues::Both].get(argument).copied().ok_or(Errno::EINVAL)
}

impl Terminal {
    pub fn settings(&self, task: &Task) -> Result<Termios> {
        match self.line.control(task, Request::Settings)? {
            Answer::Settings(settings) => Ok(settings),
            _ => Err(Errno::EIO),
        }
    }

    pub fn ioctl(&self, task: &Task, file: &OpenFile, request: u32, argument: usize) -> Result<()> {
        let (terminals, bytes) = (&task.kernel.terminals, UserPtr::<u8>::new(argument));
        let store = |number: u32| task.memory.write(bytes.cast(), &number);
        let ask = |request| match self.line.control(task, request)? {
            Answer::Number(number) => store(u32::try_from(number).unwrap_or(u32::MAX)),
            Answer::Window(size) => task.memory.write(bytes.cast(), &size),
            Answer::Done | Answer::Device(_) | Answer::Settings(_) => Ok(()),
        };
        let change = |request| self.check_change(task).and_then(|()| ask(request));
        let get_settings = |size| task.memory.write_slice(bytes, &self.settings(task)?.as_bytes()[..size]);
        let set_settings = |size, when| {
            let mut settings = self.settings(task)?;
            task.memory.read_slice(bytes, &mut settings.as_mut_bytes()[..size])?;
            change(Request::SetSettings(settings, when))
        };
        let set_termio = |when| {
            let termio: Termio = task.memory.read(bytes.cast())?;
            change(Request::SetSettings(termio.apply_to(self.settings(task)?), when))
        };
        match request {
            ioctl::TCGETA => task.memory.write(bytes.cast(), &Termio::of(&self.settings(task)?)),
            ioctl::TCSETA => set_termio(When::Now),
            ioctl::TCSETAW => set_termio(When::Drained),
            ioctl::TCSETAF => set_termio(When::Flushed),
            // No setting can be locked.
            ioctl::TIOCGLCKTRMIOS => task.memory.write_slice(bytes, &[0; WITHOUT_SPEEDS]),
            ioctl::TCGETS => get_settings(WITHOUT_SPEEDS),
            ioctl::TCSETS => set_settings(WITHOUT_SPEEDS, When::Now),
            ioctl::TCSETSW => set_settings(WITHOUT_SPEEDS, When::Drained),
            ioctl::TCSETSF => set_settings(WITHOUT_SPEEDS, When::Flushed),
            ioctl::TCGETS2 => get_settings(size_of::<Termios>()),
            ioctl::TCSETS2 => set_settings(size_of::<Termios>(), When::Now),
            ioctl::TCSETSW2 => set_settings(size_of::<Termios>(), When::Drained),
            ioctl::TCSETSF2 => set_settings(size_of::<Termios>(), When::Flushed),
            ioctl::TIOCGWINSZ => ask(Request::Window),
            ioctl::TIOCSWINSZ => ask(Request::SetWindow(task.memory.read(bytes.cast())?)),
            ioctl::FIONREAD => ask(Request::Unread),
            ioctl::TIOCOUTQ => ask(Request::Unsent),
            // There is no wire to send a break on, as with Linux's own pseudo-terminals.
            ioctl::TCSBRK | ioctl::TCSBRKP => change(Request::Drain),
            ioctl::TCFLSH => change(Request::Discard(queues(argument)?)),
            ioctl::TCXONC => {
                let actions = [Flow::StopOutput, Flow::StartOutput, Flow::StopInput, Flow::StartInput];
                change(Request::Flow(*actions.get(argument).ok_or(Errno::EINVAL)?))
            }
            ioctl::TIOCGETD => store(0),
            ioctl::TIOCGPGRP => store(self.jobs.foreground().unwrap_or(0)),
            ioctl::TIOCSPGRP => self.set_foreground(task, bytes.cast()),
            ioctl::TIOCGSID => store(self.jobs.session().ok_or(Errno::ENOTTY)?),
            ioctl::TIOCNOTTY => terminals.give_up(task, self),
            ioctl::TIOCSCTTY => {
                let privileged = task.credentials().capable(linux::CAP_SYS_ADMIN);
                require(file.readable() || privileged, Errno::EPERM)?;
                terminals.acquire(task, self, argument == 1 && privileged)
            }
            _ => Err(Errno::ENOTTY),
        }
    }
}
