//! Runs a command on a pseudo-terminal, as a user at a keyboard would.

use std::process::Command;

use anyhow::Result;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::configuration::{with_default_signals, wrap};
use crate::run::Running;

/// Starts `command` as the leader of a session, on a new terminal of 24 rows and 200 columns.
pub fn start(command: &Command) -> Result<Running> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 })?;
    let terminal = ioctl_tiocgptpeer(&master, flags)?;
    let mut command = wrap("setsid", &["--ctty"], &with_default_signals(command));
    let child = command.stdin(terminal.try_clone()?).stdout(terminal.try_clone()?).stderr(terminal).spawn()?;
    Running::on_terminal(child, master.into())
}
