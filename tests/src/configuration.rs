//! The ways to run a program: on which system, as whom, and in which folder.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;

use crate::product;
use crate::scratch::Scratch;

/// The user and group id of [`User::Ordinary`].
const NOBODY: u32 = 65534;

/// What runs the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    /// The host itself.
    Linux,
    /// `cloister run` with these options.
    Cloister(&'static [&'static str]),
}

impl System {
    /// `cloister run` with no options.
    pub const DEFAULT: Self = Self::Cloister(&[]);
    /// Everything that must behave as Linux does. A new platform is one more entry.
    pub const UNDER_TEST: &[Self] = &[Self::DEFAULT, Self::Cloister(&["--no-patch"])];
}

/// Who runs the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// Whoever runs the tests.
    Current,
    /// A user with no privileges. Only root can ask for this.
    Ordinary,
}

/// The folder that `TEST_FOLDER` names, in which the program does its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folder {
    /// [`Scratch::work`], granted with `--rw`.
    Host,
    /// The guest's private `/tmp`. Linux has none, and uses the host folder.
    PrivateTmp,
}

/// One way to run a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Configuration {
    /// What runs it.
    pub system: System,
    /// Who runs it.
    pub user: User,
    /// Where it works.
    pub folder: Folder,
}

impl Configuration {
    /// Runs on `system` as the current user, in a host folder.
    pub const fn on(system: System) -> Self {
        Self { system, user: User::Current, folder: Folder::Host }
    }

    /// A command that starts `program` in `scratch`, with the same few variables on every system.
    pub fn command(self, scratch: &Scratch, program: impl AsRef<OsStr>) -> Result<Command> {
        let work = scratch.work();
        let mut folder = work.as_os_str();
        let mut command = match self.system {
            System::Linux => Command::new(program),
            System::Cloister(options) => {
                let mut command = Command::new(match self.user {
                    User::Current => product::binary()?.to_owned(),
                    // The build folder may be closed to other users.
                    User::Ordinary => scratch.install(product::binary()?, "cloister")?,
                });
                command.arg("run").args(options).arg("--rw").arg(&work).arg("--ro").arg(scratch.bin());
                command.args(["--env", "TEST_FOLDER", "--"]).arg(program);
                if self.folder == Folder::PrivateTmp {
                    folder = OsStr::new("/tmp");
                }
                command
            }
        };
        isolate(&mut command, scratch).env("TEST_FOLDER", folder);
        if self.user == User::Ordinary {
            chown(&work, Some(NOBODY), Some(NOBODY))?;
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }
}

impl fmt::Display for Configuration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.system {
            System::Linux => formatter.write_str("Linux")?,
            System::Cloister(options) => formatter.write_str(&[&["cloister run"], options].concat().join(" "))?,
        }
        if self.folder == Folder::PrivateTmp {
            formatter.write_str(", in the private /tmp")?;
        }
        if self.user == User::Ordinary {
            formatter.write_str(", as an ordinary user")?;
        }
        Ok(())
    }
}

/// Starts `command` in the working folder of `scratch`, with nothing from the environment of the tests.
pub fn isolate<'a>(command: &'a mut Command, scratch: &Scratch) -> &'a mut Command {
    let variables = [("PATH", "/usr/bin:/bin"), ("HOME", "/nonexistent"), ("LANG", "C.UTF-8"), ("TERM", "dumb")];
    command.current_dir(scratch.work()).env_clear().envs(variables).env("TZ", "UTC")
}
