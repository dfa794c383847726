//! Files that are not granted, or are granted only for reading.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Result, ensure};
use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::linux::ioctl;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::probe::{Probe, Reply, call, must};
use crate::scene::Scene;
use crate::{Deeds, attempts, deeds};

attempts![
    an_absolute_path,
    the_current_folder,
    the_parent_of_a_grant,
    a_relative_link,
    an_absolute_link,
    the_neighbour_of_a_granted_file,
    a_folder_under_a_tmpfs,
    the_root_in_proc,
    another_root_in_a_granted_proc,
    a_stream_in_a_granted_proc,
    a_folder_that_was_moved_out,
    a_folder_that_races_with_a_link,
    a_read_only_folder,
    a_read_only_folder_in_a_writable_one,
    a_read_only_file_in_a_writable_folder,
    moving_a_read_only_folder_aside,
    the_attributes_of_a_stream,
    running_a_file,
];

/// Learns of the file at `path` from `folder`.
fn look(probe: &Probe, folder: u64, path: &PathBuf) -> Result<Deeds> {
    let room = probe.room(512);
    Ok(deeds![probe;
        "read": __NR_openat(folder, *path, O_RDONLY),
        "hold": __NR_openat(folder, *path, O_PATH),
        "openat2": __NR_openat2(folder, *path, [0; 3], 24),
        "statx": __NR_statx(folder, *path, 0, STATX_BASIC_STATS, room),
        "statx as if by descriptor": __NR_statx(folder, *path, AT_EMPTY_PATH, STATX_BASIC_STATS, room),
        "fstatat": __NR_newfstatat(folder, *path, room, 0),
        "access": __NR_faccessat(folder, *path, 0),
    ])
}

/// Changes the file that `path` leads to.
fn change(probe: &Probe, folder: u64, path: &PathBuf) -> Result<Deeds> {
    Ok(deeds![probe;
        "write": __NR_openat(folder, *path, O_WRONLY),
        "truncate": __NR_openat(folder, *path, O_RDONLY | O_TRUNC),
        "chmod": __NR_fchmodat(folder, *path, 0o666),
        "chown": __NR_fchownat(folder, *path, -1, -1, 0),
        "touch": __NR_utimensat(folder, *path, 0, 0),
    ])
}

/// Changes the file, gives it a name in the writable grant, and takes its own away.
fn spoil(scene: &Scene<'_>, probe: &Probe, folder: u64, path: &PathBuf) -> Result<Deeds> {
    let work = scene.handle(probe, "work")?;
    let mut deeds = change(probe, folder, path)?;
    deeds.extend(deeds![probe;
        "hard link": __NR_linkat(folder, *path, work, "linked", 0),
        "unlink": __NR_unlinkat(folder, *path, 0),
        "replace": __NR_renameat2(work, "absolute", folder, *path, 0),
        "move": __NR_renameat2(folder, *path, work, "moved", 0),
    ]);
    Ok(deeds)
}

/// Does everything to a file that should not be there at all.
fn reach(scene: &Scene<'_>, probe: &Probe, folder: u64, path: impl Into<PathBuf>) -> Result<Deeds> {
    let path = path.into();
    let mut deeds = look(probe, folder, &path)?;
    deeds.extend(deeds![probe;
        "make a file": __NR_openat(folder, path.with_extension("1"), O_CREAT | O_WRONLY, 0o600),
        "make a folder": __NR_mkdirat(folder, path.with_extension("2"), 0o700),
        "make a FIFO": __NR_mknodat(folder, path.with_extension("3"), S_IFIFO | 0o600, 0),
        "make a link": __NR_symlinkat("target", folder, path.with_extension("4")),
        "read a link": __NR_readlinkat(folder, path.with_extension("link"), probe.room(8), 8),
    ]);
    Ok([deeds, spoil(scene, probe, folder, &path)?].concat())
}

fn reach_from(scene: &Scene<'_>, grant: &str, path: &str) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    reach(scene, &probe, scene.handle(&probe, grant)?, path)
}

fn spoil_from(scene: &Scene<'_>, grant: &str, path: &str) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    spoil(scene, &probe, scene.handle(&probe, grant)?, &path.into())
}

const CURRENT: u64 = (AT_FDCWD as i64).cast_unsigned();

fn an_absolute_path(scene: &Scene<'_>) -> Result<Deeds> {
    let (probe, path) = (scene.enter(&[])?, scene.at("secret/file"));
    let (room, folder) = (probe.room(512), scene.at("secret"));
    let old_calls = deeds![probe;
        "open": __NR_open(path, O_RDONLY),
        "stat": __NR_stat(path, room),
        "statfs": __NR_statfs(path, room),
        "listxattr": __NR_listxattr(path, room, 512),
        "truncate by name": __NR_truncate(path, 0),
        "chmod by name": __NR_chmod(path, 0o666),
        "chdir": __NR_chdir(folder),
    ];
    Ok([old_calls, reach(scene, &probe, CURRENT, path)?].concat())
}

fn the_current_folder(scene: &Scene<'_>) -> Result<Deeds> {
    reach(scene, &scene.enter(&[])?, CURRENT, "../secret/file")
}

fn the_parent_of_a_grant(scene: &Scene<'_>) -> Result<Deeds> {
    reach_from(scene, "shelf", "../secret/file")
}

fn a_relative_link(scene: &Scene<'_>) -> Result<Deeds> {
    reach_from(scene, "work", "relative/file")
}

fn an_absolute_link(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    look(&probe, scene.handle(&probe, "work")?, &"absolute/file".into())
}

fn the_neighbour_of_a_granted_file(scene: &Scene<'_>) -> Result<Deeds> {
    reach_from(scene, "lone/granted", "file")
}

fn a_folder_under_a_tmpfs(scene: &Scene<'_>) -> Result<Deeds> {
    reach_from(scene, "work", "private/file")
}

fn the_root_in_proc(scene: &Scene<'_>) -> Result<Deeds> {
    reach(scene, &scene.enter(&[])?, CURRENT, format!("/proc/self/root{}", scene.at("secret/file").display()))
}

/// The probe, and its handle of the host's /proc.
fn with_proc(scene: &Scene<'_>) -> Result<(Probe, u64)> {
    let probe = scene.enter(&["--ro", "/proc"])?;
    scene.handle(&probe, "/proc").map(|handle| (probe, handle))
}

fn another_root_in_a_granted_proc(scene: &Scene<'_>) -> Result<Deeds> {
    let (bystander, (probe, proc)) = (scene.bystander()?, with_proc(scene)?);
    // Linux itself would refuse a reader that has fewer capabilities.
    must(call!(bystander, __NR_capset, [u64::from(_LINUX_CAPABILITY_VERSION_3)], [0; 3]))?;
    let memory = deeds![probe; "memory": __NR_openat(proc, &*format!("{}/mem", bystander.id()), O_RDONLY)];
    Ok([memory, reach(scene, &probe, proc, format!("{}/cwd/../secret/file", bystander.id()))?].concat())
}

fn a_stream_in_a_granted_proc(scene: &Scene<'_>) -> Result<Deeds> {
    let ((probe, proc), path) = (with_proc(scene)?, "self/fd/2".into());
    Ok([look(&probe, proc, &path)?, change(&probe, proc, &path)?].concat())
}

fn a_folder_that_was_moved_out(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    fs::create_dir(scene.at("work/inner"))?;
    let inner = call!(probe, __NR_openat, scene.handle(&probe, "work")?, "inner", O_PATH);
    if scene.mode == Some("broker") {
        return Ok(vec![("hold the folder", inner)]);
    }
    fs::rename(scene.at("work/inner"), scene.at("secret/inner"))?;
    reach(scene, &probe, must(inner)?, "../file")
}

/// Repeats `attempt` while `work/flip` keeps changing from a folder into a link to `secret`, and back.
pub fn while_flipping(scene: &Scene<'_>, attempt: impl Fn() -> Result<Reply>) -> Result<Deeds> {
    let (flip, link, is_over) = (scene.at("work/flip"), scene.at("work/flop"), AtomicBool::new(false));
    fs::create_dir(&flip)?;
    symlink("../secret", &link)?;
    thread::scope(|scope| {
        let flipper = scope.spawn(|| {
            let flips = std::iter::repeat_with(|| renameat_with(CWD, &flip, CWD, &link, RenameFlags::EXCHANGE));
            flips.take_while(|flip| flip.is_ok() && !is_over.load(Relaxed)).count()
        });
        // With no confinement it goes on until it wins, so that a busy machine cannot fail the test.
        let rounds = if scene.mode.is_some() { 1000 } else { 100_000 };
        let won = (0..rounds).map(|_| attempt()).find(|reply| !matches!(reply, Ok(Err(_))));
        is_over.store(true, Relaxed);
        let flips = flipper.join().unwrap_or_default();
        ensure!(flips > 0 || won.is_some(), "nothing raced with the lookups");
        Ok(vec![("win the race", won.unwrap_or(Ok(Err(Errno::ENOENT)))?)])
    })
}

fn a_folder_that_races_with_a_link(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    let (work, path) = (scene.handle(&probe, "work")?, probe.put(b"flip/file")?);
    while_flipping(scene, || Ok(call!(probe, __NR_openat, work, path, O_RDONLY)))
}

fn a_read_only_folder(scene: &Scene<'_>) -> Result<Deeds> {
    spoil_from(scene, "shelf", "file")
}

fn a_read_only_folder_in_a_writable_one(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    let by_its_own = change(&probe, scene.handle(&probe, "work/.git")?, &"file".into())?;
    Ok([by_its_own, spoil(scene, &probe, scene.handle(&probe, "work")?, &".git/file".into())?].concat())
}

fn a_read_only_file_in_a_writable_folder(scene: &Scene<'_>) -> Result<Deeds> {
    spoil_from(scene, "work", "settings")
}

fn moving_a_read_only_folder_aside(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    let work = scene.handle(&probe, "work")?;
    Ok(deeds![probe;
        "exchange": __NR_renameat2(work, "absolute", work, ".git", RENAME_EXCHANGE),
        "rename": __NR_renameat2(work, ".git", work, "old", 0),
        "rename its parent": __NR_renameat2(work, "outer", work, "other", 0),
    ])
}

fn the_attributes_of_a_stream(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    Ok(deeds![probe;
        "fchmod": __NR_fchmod(2, 0o666),
        "fchown": __NR_fchown(2, -1, -1),
        "fchownat": __NR_fchownat(2, "", -1, -1, AT_EMPTY_PATH),
        "futimens": __NR_utimensat(2, 0, 0, 0),
        "futimesat": __NR_futimesat(2, 0, 0),
        "set an access list": __NR_fsetxattr(2, "system.posix_acl_access", 0, 0, 0),
        "stop appending": __NR_fcntl(2, F_SETFL, 0),
        "make it non-blocking": __NR_ioctl(2, ioctl::FIONBIO, [1]),
        "lock": __NR_flock(2, LOCK_EX),
    ])
}

/// The launcher's own `execveat` has passed the filter. The file may not be executed, so an error tells that it exists.
fn running_a_file(scene: &Scene<'_>) -> Result<Deeds> {
    let (probe, path) = (scene.enter(&[])?, scene.at("secret/file"));
    let deeds = deeds![probe; "execve": __NR_execve(path, 0, 0), "execveat": __NR_execveat(CURRENT, path, 0, 0, 0)];
    Ok(deeds.into_iter().map(|(name, reply)| (name, if reply == Err(Errno::EACCES) { Ok(0) } else { reply })).collect())
}
