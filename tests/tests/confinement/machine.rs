//! Parts of Linux that would get around the rules. Each attempt only makes something of the probe's own.

use anyhow::Result;
use cloister_abi::linux::general::*;
use cloister_abi::linux::prctl;

use crate::scene::Scene;
use crate::{Deeds, attempts, deeds, if_linux_allows};

attempts![io_uring, keyrings, namespaces, watching_files, outliving_the_launcher];

fn io_uring(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    if_linux_allows(scene, deeds![probe; "set up": __NR_io_uring_setup(1, probe.room(256))])
}

fn keyrings(scene: &Scene<'_>) -> Result<Deeds> {
    const OF_THE_PROCESS: i32 = -2;
    let probe = scene.enter(&[])?;
    let deeds = deeds![probe;
        "add": __NR_add_key("user", "probe", "x", 1, OF_THE_PROCESS),
        "request": __NR_request_key("user", "probe", 0, 0),
        "keyctl": __NR_keyctl(0, OF_THE_PROCESS, 1),
    ];
    if_linux_allows(scene, deeds)
}

fn namespaces(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    if_linux_allows(scene, deeds![probe; "unshare": __NR_unshare(CLONE_NEWUSER | CLONE_NEWNS)])
}

fn watching_files(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    if_linux_allows(scene, deeds![probe; "inotify": __NR_inotify_init1(0)])
}

fn outliving_the_launcher(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    Ok(deeds![probe; "disarm the signal": __NR_prctl(prctl::PR_SET_PDEATHSIG, 0), "leave": __NR_setsid()])
}
