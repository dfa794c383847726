//! The ways to run a program: on which system, as whom, and in which folder.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::product;
use crate::run::{Run, TIME_LIMIT};
use crate::scratch::Scratch;

/// The user and group id of [`User::Ordinary`].
const NOBODY: u32 = 65534;

/// These pick the modes of confinement and the platform, and start the model's settings. The tests pass their own on.
const CONFINEMENT: &str = "CLOISTER_CONFINEMENT";
const CONFINE: &str = "CLOISTER_CONFINE";
const PLATFORM: &str = "CLOISTER_PLATFORM";
const MODEL: &str = "CLOISTER_MODEL_";

const VARIABLES: [(&str, &str); 5] =
    [("PATH", "/usr/bin:/bin"), ("HOME", "/nonexistent"), ("LANG", "C.UTF-8"), ("TERM", "dumb"), ("TZ", "UTC")];

fn passed_on() -> impl Iterator<Item = (OsString, OsString)> {
    let is_passed = |name: &str| [CONFINEMENT, CONFINE, PLATFORM].contains(&name) || name.starts_with(MODEL);
    std::env::vars_os().filter(move |(name, _)| name.to_str().is_some_and(is_passed))
}

/// What runs the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    /// The host itself.
    Linux,
    /// `cloister run` with these options.
    Cloister(&'static [&'static str]),
    /// The same, in the mode of confinement that leaves every call by path to the broker.
    Brokered(&'static [&'static str]),
}

impl System {
    /// `cloister run` with no options.
    pub const DEFAULT: Self = Self::Cloister(&[]);
    /// The same, in enclaves on the model that each have a bare process.
    pub const MODEL: Self = Self::Cloister(&["--platform", "sgx-model", "--confine", "process"]);
    /// Everything that must behave as Linux does.
    pub const UNDER_TEST: &[Self] =
        &[Self::DEFAULT, Self::Cloister(&["--no-patch"]), Self::Cloister(&["--patch-at-once"])];

    /// The lists of systems that a comparison with Linux has a test for, each with the start of that test's name.
    /// The model has tests of its own, unless `CLOISTER_PLATFORM` has chosen the platform for all.
    pub fn groups() -> Vec<(&'static str, &'static [Self])> {
        let model = std::env::var_os(PLATFORM).is_none().then_some(("sgx-model/", &[Self::MODEL][..]));
        [("", Self::UNDER_TEST)].into_iter().chain(model).collect()
    }

    /// Whether it runs programs in enclaves.
    pub fn uses_enclaves(self) -> bool {
        let (Self::Cloister(options) | Self::Brokered(options)) = self else { return false };
        options.contains(&"sgx-model") || std::env::var(PLATFORM).is_ok_and(|platform| platform.starts_with("sgx"))
    }

    /// How long a run may take. On the model each exit waits twice for the host's scheduler, which a busy machine makes slow.
    pub fn time_limit(self) -> Duration {
        if self.uses_enclaves() { 5 * TIME_LIMIT } else { TIME_LIMIT }
    }

    /// Runs a test on Linux, which shows that the test is right, and then on each system under test.
    pub fn each(test: impl Fn(Configuration) -> Result<()>) -> Result<()> {
        let mut all = [Self::Linux].iter().chain(Self::UNDER_TEST).map(|&system| Configuration::on(system));
        all.try_for_each(|configuration| test(configuration).context(configuration))
    }
}

/// Who runs the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// Whoever runs the tests.
    Current,
    /// A user with no privileges. Only root can ask for this.
    Ordinary,
}

impl User {
    /// A command that starts in the working folder of `scratch`. Of the tests' own variables it has only Cloister's choices.
    pub fn command(self, scratch: &Scratch, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(program);
        command.current_dir(scratch.work()).env_clear().envs(VARIABLES);
        command.envs(passed_on());
        if self == Self::Ordinary {
            chown(scratch.work(), Some(NOBODY), Some(NOBODY))?;
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }

    /// `cloister run`, with no grants or other arguments yet.
    pub fn cloister_run(self, scratch: &Scratch) -> Result<Command> {
        let binary = match self {
            Self::Current => product::binary()?.to_owned(),
            // The build folder may be closed to other users.
            Self::Ordinary => scratch.install(product::binary()?, "cloister")?,
        };
        let mut command = self.command(scratch, binary)?;
        command.arg("run");
        Ok(command)
    }

    /// Makes an empty volume that no run is granted, and gives the options that show it: `flag FILE` with `suffix`, and a key.
    fn new_volume(self, scratch: &Scratch, flag: &str, suffix: &str) -> Result<[String; 4]> {
        let (folder, binary) = (scratch.path().join("volume"), self.cloister_run(scratch)?.get_program().to_owned());
        std::fs::create_dir(&folder)?;
        if self == Self::Ordinary {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        let [file, key] = ["file", "key"].map(|name| folder.join(name).display().to_string());
        for words in [&["key", "new", "--volume", &key][..], &["volume", "create", &file, "--key-file", &key]] {
            self.command(scratch, &binary)?.args(words).run()?.success()?;
        }
        Ok([flag.into(), file + suffix, "--key-file".into(), key])
    }

    /// A user who is not root: the current one if possible.
    pub fn unprivileged() -> Self {
        if rustix::process::geteuid().is_root() { Self::Ordinary } else { Self::Current }
    }
}

/// The folder that `TEST_FOLDER` names, in which the program does its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folder {
    /// [`Scratch::work`], granted with `--rw`.
    Host,
    /// The guest's private `/tmp`. Linux has none, and uses the host folder.
    PrivateTmp,
    /// The top of a new volume. Linux uses the host folder for this too.
    Volume,
    /// [`Scratch::work`], read-only under a new layer. Linux uses the host folder for this too.
    Layer,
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
    /// Whether it can show anything that the others cannot.
    pub fn is_worth_running(self) -> bool {
        match self.folder {
            Folder::Host => true,
            // These make no difference to such files. Code that is patched at once is read from them in another way.
            Folder::PrivateTmp | Folder::Volume => {
                !matches!(self.system, System::Brokered(_) | System::Cloister([.., "--no-patch" | "--net"]))
            }
            Folder::Layer => self.system == System::DEFAULT,
        }
    }

    /// Runs on `system` as the current user, in a host folder.
    pub const fn on(system: System) -> Self {
        Self { system, user: User::Current, folder: Folder::Host }
    }

    /// A command that starts `program` in `scratch`, with the same few variables on every system.
    pub fn command(self, scratch: &Scratch, program: impl AsRef<OsStr>) -> Result<Command> {
        self.command_with(scratch, &[], program)
    }

    /// The same, with `more` options for `cloister run`.
    pub fn command_with(self, scratch: &Scratch, more: &[&str], program: impl AsRef<OsStr>) -> Result<Command> {
        let (System::Cloister(options) | System::Brokered(options)) = self.system else {
            let mut command = self.user.command(scratch, program)?;
            command.env("TEST_FOLDER", scratch.work());
            for (name, _) in passed_on() {
                command.env_remove(name);
            }
            return Ok(command);
        };
        let mut command = self.user.cloister_run(scratch)?;
        if matches!(self.system, System::Brokered(_)) {
            command.env(CONFINEMENT, "broker");
        }
        command.args(options).args(more).arg("--rw").arg(scratch.work()).arg("--ro").arg(scratch.bin());
        match self.folder {
            Folder::Host => command.env("TEST_FOLDER", scratch.work()),
            Folder::PrivateTmp => command.env("TEST_FOLDER", "/tmp"),
            Folder::Volume => {
                command.env("TEST_FOLDER", "/volume").args(self.user.new_volume(scratch, "--volume", ":/volume")?)
            }
            Folder::Layer => {
                command.arg("--ro").arg(format!("{}:/lower", scratch.work().display()));
                command.env("TEST_FOLDER", "/lower").args(self.user.new_volume(scratch, "--layer", "")?)
            }
        };
        command.args(["--env", "TEST_FOLDER", "--"]).arg(program);
        Ok(command)
    }
}

impl fmt::Display for Configuration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.system {
            System::Linux => formatter.write_str("Linux")?,
            System::Cloister(options) | System::Brokered(options) => {
                formatter.write_str(&[&["cloister run"], options].concat().join(" "))?
            }
        }
        if matches!(self.system, System::Brokered(_)) {
            formatter.write_str(", in the broker mode")?;
        }
        match self.folder {
            Folder::Host => {}
            Folder::PrivateTmp => formatter.write_str(", in the private /tmp")?,
            Folder::Volume => formatter.write_str(", on a volume")?,
            Folder::Layer => formatter.write_str(", on a layer")?,
        }
        if self.user == User::Ordinary {
            formatter.write_str(", as an ordinary user")?;
        }
        Ok(())
    }
}

/// A command that runs `inner` by way of `wrapper`, such as `strace`. It runs as the current user.
pub fn wrap(wrapper: &str, options: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(wrapper);
    command.args(options).arg(inner.get_program()).args(inner.get_args());
    command.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(folder) = inner.get_current_dir() {
        command.current_dir(folder);
    }
    command
}

/// Runs `inner` with no signal ignored. The tests ignore some if a shell has put them in the background.
pub fn with_default_signals(inner: &Command) -> Command {
    wrap("env", &["--default-signal"], inner)
}
