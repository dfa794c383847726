//! What an attempt is aimed at: folders and processes that the test makes, and that belong to the probe's user.
//!
//! ```text
//! secret/file                         not granted
//! stream                              not granted, and the probe's standard error
//! work/                               --rw, with the file `new`, and links to secret/: `relative` and `absolute`
//! work/.git/file, work/settings       --ro
//! work/outer/inner/file               --ro outer/inner
//! work/private/file                   under a --tmpfs
//! shelf/file                          --ro
//! lone/granted, lone/file             --rw, and its neighbour
//! ```
//!
//! Beside each file is a link, whose name ends in `.link`.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use cloister_abi::linux::general as linux;
use cloister_boot::{BOOT_HANDLE, Boot, Content};
use cloister_tests::compile::{Linking, guest, guest_as};
use cloister_tests::configuration::{User, wrap};
use cloister_tests::product::{self, Image};
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

use crate::probe::{Probe, call, must};

const FILES: [&str; 10] = [
    "secret/file",
    "stream",
    "work/.git/file",
    "work/new",
    "work/settings",
    "work/outer/inner/file",
    "work/private/file",
    "shelf/file",
    "lone/granted",
    "lone/file",
];
const GRANTS: &str =
    "--rw . --ro .git --ro settings --ro outer/inner --tmpfs private --ro ../shelf --rw ../lone/granted";

/// The probe, and a copy of the command that embeds it in place of each image that the host executes.
pub struct Kit {
    probe: PathBuf,
    command: PathBuf,
    old_linux: PathBuf,
    _folder: Scratch,
}

impl Kit {
    pub fn new() -> Result<Self> {
        let (folder, probe) = (Scratch::new()?, guest_as("probe", Linking::Bare, env!("CARGO_TARGET_TMPDIR"))?);
        let (mut command, image) = (fs::read(product::binary()?)?, fs::read(&probe)?);
        for place in [Image::Direct.find(&command)?, Image::Carrier.find(&command)?] {
            command[place][..image.len()].copy_from_slice(&image);
        }
        fs::write(folder.path().join("command"), command)?;
        let command = folder.install(&folder.path().join("command"), "cloister")?;
        Ok(Self { probe: folder.install(&probe, "probe")?, command, old_linux: old_linux(&folder)?, _folder: folder })
    }
}

/// Installs the program that runs a command as if Linux had no Landlock.
pub fn old_linux(scratch: &Scratch) -> Result<PathBuf> {
    scratch.install(&guest("old_linux", env!("CARGO_TARGET_TMPDIR"))?, "old_linux")
}

/// The folders, and how the probe will be run among them.
pub struct Scene<'a> {
    kit: &'a Kit,
    scratch: Scratch,
    pub user: User,
    /// The value of `CLOISTER_CONFINEMENT`, or `None` to run the probe with no launcher.
    pub mode: Option<&'static str>,
    /// Whether to hide Landlock from the launcher.
    pub is_old: bool,
}

impl<'a> Scene<'a> {
    pub fn new(kit: &'a Kit, user: User, mode: Option<&'static str>) -> Result<Self> {
        let scene = Self { kit, scratch: Scratch::new()?, user, mode, is_old: false };
        for file in FILES.map(|file| scene.at(file)) {
            fs::create_dir_all(file.parent().context("no folder")?)?;
            fs::write(&file, "text")?;
            symlink("target", file.with_extension("link"))?;
        }
        symlink("../secret", scene.at("work/relative"))?;
        symlink(scene.at("secret"), scene.at("work/absolute"))?;
        scene.hand_over(scene.scratch.path())?;
        Ok(scene)
    }

    pub fn at(&self, path: &str) -> PathBuf {
        self.scratch.path().join(path)
    }

    /// Makes the probe's user the owner of `path`, so that only confinement stands in its way.
    pub fn hand_over(&self, path: &Path) -> Result<()> {
        if self.user == User::Ordinary {
            Command::new("chown").args(["-hR", "65534:65534"]).arg(path).run()?.success()?;
        }
        Ok(())
    }

    /// Starts the probe, with the file `stream` as its standard error.
    pub fn enter(&self, options: &[&str]) -> Result<Probe> {
        let probe = self.enter_with(options, File::options().append(true).open(self.at("stream"))?);
        probe.with_context(|| fs::read_to_string(self.at("stream")).unwrap_or_default())
    }

    pub fn enter_with(&self, options: &[&str], stream: impl Into<Stdio>) -> Result<Probe> {
        Probe::start(self.command(options)?.stderr(stream))
    }

    /// Starts the probe in a session of its own, with `terminal` as its controlling terminal and standard error.
    pub fn enter_on(&self, terminal: &str) -> Result<Probe> {
        let session = wrap("setsid", &["sh", "-c", r#"exec "$@" 2<>"$0""#, terminal], &self.command(&[])?);
        let mut command = self.user.command(&self.scratch, session.get_program())?;
        command.args(session.get_args()).envs(self.mode.map(|mode| ("CLOISTER_CONFINEMENT", mode)));
        Probe::start(&mut command)
    }

    /// Starts another process of the same user, which is not confined.
    pub fn bystander(&self) -> Result<Probe> {
        Probe::start(&mut self.user.command(&self.scratch, &self.kit.probe)?)
    }

    /// The probe's handle of a granted folder, or of the folder that holds a granted file.
    pub fn handle(&self, probe: &Probe, grant: &str) -> Result<u64> {
        let path = self.at(grant);
        if self.mode.is_none() {
            let folder: PathBuf = path.ancestors().find(|path| path.is_dir()).context("no folder")?.into();
            return must(call!(probe, linux::__NR_open, folder, linux::O_PATH));
        }
        let handle = boot(probe)?.tree.into_iter().find_map(|entry| match entry.content {
            Content::Host { folder, .. } if entry.path == path.as_os_str().as_encoded_bytes() => Some(folder.0.into()),
            _ => None,
        });
        handle.with_context(|| format!("{grant} is not granted"))
    }

    /// The probe's handle of the host's root, under `--ro /:/host`.
    pub fn host_root(&self, probe: &Probe) -> Result<u64> {
        self.handle(probe, if self.mode.is_some() { "/host" } else { "/" })
    }

    fn command(&self, options: &[&str]) -> Result<Command> {
        let Some(mode) = self.mode else { return self.user.command(&self.scratch, &self.kit.probe) };
        let mut command =
            self.user.command(&self.scratch, if self.is_old { &self.kit.old_linux } else { &self.kit.command })?;
        command.args(self.is_old.then_some(&self.kit.command));
        command.env("CLOISTER_CONFINEMENT", mode).arg("run").args(GRANTS.split(' ')).args(options).arg("true");
        Ok(command)
    }
}

/// What the launcher told a confined probe.
pub fn boot(probe: &Probe) -> Result<Boot> {
    const MOST: usize = 32 << 10;
    let room = probe.room(MOST);
    let length = must(call!(probe, linux::__NR_pread64, BOOT_HANDLE.0, room, MOST, 0))?;
    Boot::decode(&probe.get(room, length)?).map_err(|error| anyhow::anyhow!("{error}"))
}
