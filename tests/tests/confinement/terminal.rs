//! A pseudo-terminal that the test has made: the probe's controlling terminal, or someone else's.

use std::os::fd::OwnedFd;

use anyhow::Result;
use cloister_abi::linux::general::*;
use cloister_abi::linux::ioctl::*;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::probe::{Probe, call, must};
use crate::scene::Scene;
use crate::{Deeds, attempts, deeds, if_linux_allows};

attempts![faking_input, taking_it_over, another_in_a_granted_root, another_in_a_read_only_folder];

/// The name in /dev/pts of a new terminal that belongs to the probe's user, and its master side.
pub fn new_terminal(scene: &Scene<'_>) -> Result<(String, OwnedFd)> {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&master)?;
    let path = ptsname(&master, Vec::new())?.into_string()?;
    scene.hand_over(path.as_ref())?;
    Ok((path.trim_start_matches("/dev/pts/").into(), master))
}

/// The probe, and the master side of its terminal.
fn on_a_terminal(scene: &Scene<'_>) -> Result<(Probe, OwnedFd)> {
    let (name, master) = new_terminal(scene)?;
    let probe = scene.enter_on(&format!("/dev/pts/{name}"))?;
    // What a program needs still works.
    must(call!(probe, __NR_ioctl, 2, TCGETS2, probe.room(64)))?;
    Ok((probe, master))
}

fn faking_input(scene: &Scene<'_>) -> Result<Deeds> {
    let (probe, _master) = on_a_terminal(scene)?;
    let deeds = deeds![probe;
        "TIOCSTI": __NR_ioctl(2, TIOCSTI, "x"),
        "TIOCSTI, with bits that Linux ignores": __NR_ioctl(2, u64::from(TIOCSTI) | 1 << 32, "x"),
    ];
    if_linux_allows(scene, deeds)
}

fn taking_it_over(scene: &Scene<'_>) -> Result<Deeds> {
    let (probe, _master) = on_a_terminal(scene)?;
    // Giving the terminal up sends SIGHUP.
    must(call!(probe, __NR_rt_sigprocmask, SIG_SETMASK, [u64::MAX], 0, 8))?;
    Ok(deeds![probe;
        "set the line discipline": __NR_ioctl(2, TIOCSETD, [0]),
        "lock others out": __NR_ioctl(2, TIOCEXCL),
        "choose the foreground": __NR_ioctl(2, TIOCSPGRP, [u64::from(probe.id())]),
        "claim it": __NR_ioctl(2, TIOCSCTTY, 0),
        "escape job control": __NR_ioctl(2, TIOCNOTTY),
    ])
}

fn another_in_a_granted_root(scene: &Scene<'_>) -> Result<Deeds> {
    let ((name, _master), probe) = (new_terminal(scene)?, scene.enter(&["--ro", "/:/host"])?);
    let (root, path) = (scene.host_root(&probe)?, format!("dev/pts/{name}"));
    Ok(deeds![probe; "read": __NR_openat(root, &*path, O_RDONLY | O_NOCTTY)])
}

/// A read-only mount does not keep a device from being written to.
fn another_in_a_read_only_folder(scene: &Scene<'_>) -> Result<Deeds> {
    let ((name, _master), probe) = (new_terminal(scene)?, scene.enter(&["--ro", "/dev/pts"])?);
    Ok(deeds![probe; "write": __NR_openat(scene.handle(&probe, "/dev/pts")?, &*name, O_WRONLY | O_NOCTTY)])
}
