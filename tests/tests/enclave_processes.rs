//! Process enclaves on `sgx-model`, with a host that meddles and with one that only looks.
//!
//! The unit tests of `cloister-channel` show each of these tricks getting through without its guard.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyhow::{Context, Result, ensure};
use cloister_enclave_abi::DEFAULT_SIZE;
use cloister_tests::configuration::{Configuration, System};
use cloister_tests::host::{Mapping, mappings};
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Skip;
use cloister_tests::{compile, host};
use rustix::fs::{SeekFrom, seek};
use rustix::process::Pid;

cloister_tests::suite![
    a_meddled_message_stops_the_application,
    a_different_child_stops_the_application,
    a_faked_change_to_pages_stops_the_application,
    a_host_with_no_room_only_fails_the_fork,
    untrusted_memory_never_holds_a_secret,
    vfork_and_posix_spawn_copy_nothing,
];

/// What `family.c` plants.
const SECRET: &[u8] = b"ahovcjqxelszgnub";

const PLATFORM: &str = "CLOISTER_PLATFORM";

fn is_hardware() -> bool {
    std::env::var_os(PLATFORM).is_some_and(|platform| platform == "sgx")
}

fn family(scratch: &Scratch, options: &'static [&'static str], role: &str) -> Result<Command> {
    let program = scratch.install(&compile::guest("family", env!("CARGO_TARGET_TMPDIR"))?, "family")?;
    let mut command = Configuration::on(System::Cloister(options)).command(scratch, program)?;
    command.env(PLATFORM, if is_hardware() { "sgx" } else { "sgx-model" }).args(["--role", role]);
    Ok(command)
}

fn with_mischief(mischief: &str, role: &str) -> Result<Outcome> {
    family(&Scratch::new()?, &[], role)?.envs(product::mischief(mischief)?).run()
}

fn stops(mischief: &str, role: &str, reason: &str) -> Result<()> {
    let judge = |outcome: Outcome| outcome.exits(125)?.prints("")?.complains(reason);
    judge(with_mischief(mischief, role)?).map(drop).context(mischief.to_owned())
}

fn a_meddled_message_stops_the_application() -> Result<()> {
    family(&Scratch::new()?, &[], "converse")?.run()?.success()?.prints("done\n")?;
    for trick in ["alter", "replay", "reorder", "drop", "cross"] {
        for victim in ["kernel", "stub"] {
            stops(&format!("{trick}-to-{victim}"), "converse", "was altered, replayed, misdirected or lost")?;
        }
    }
    Ok(())
}

fn a_different_child_stops_the_application() -> Result<()> {
    family(&Scratch::new()?, &[], "fork_once")?.run()?.success()?.prints("forked\n")?;
    // These two are honest stubs of another identity, and are the first to object.
    stops("child-of-other-measurement", "fork_once", "is not meant for this one")?;
    stops("child-of-other-attributes", "fork_once", "is not meant for this one")?;
    // Here the kernel does.
    stops("forge-child", "fork_once", "report is forged")?;
    stops("reflect-child", "fork_once", "does not belong to this exchange of keys")
}

fn a_faked_change_to_pages_stops_the_application() -> Result<()> {
    family(&Scratch::new()?, &[], "revoke")?.run()?.success()?.prints("revoked\n")?;
    ["skip-restriction", "keep-writable", "spare-the-last-page", "skip-trimming", "skip-removal"]
        .into_iter()
        .try_for_each(|trick| stops(trick, "revoke", "did not change the page at"))
}

fn a_host_with_no_room_only_fails_the_fork() -> Result<()> {
    with_mischief("refuse-child", "fork_once")?.success()?.prints("Cannot allocate memory\n").map(drop)
}

fn vfork_and_posix_spawn_copy_nothing() -> Result<()> {
    for (way, copies) in [("fork", true), ("vfork", false), ("posix_spawn", false)] {
        let scratch = Scratch::new()?;
        family(&scratch, &["--statistics", "../statistics"], "launch")?.arg(way).run()?.success()?;
        let statistics: serde_json::Value = serde_json::from_slice(&fs::read(scratch.path().join("statistics"))?)?;
        let bytes = statistics["fork_bytes"].as_u64().context("there is no count of bytes")?;
        ensure!(if copies { bytes >= 4 << 20 } else { bytes == 0 }, "{way} copied {bytes} bytes");
    }
    Ok(())
}

fn untrusted_memory_never_holds_a_secret() -> Result<()> {
    ensure!(!is_hardware(), Skip("the search tells an enclave's memory from the host's by the model's processes"));
    let scratch = Scratch::new()?;
    let mut running = family(&scratch, &[], "secrets")?.start()?;
    let root = running.pid();
    for way in ["fork", "pipe", "share"] {
        let is_over = AtomicBool::new(false);
        let (found, moved) = thread::scope(|scope| {
            let searcher = scope.spawn(|| {
                // The last search is of what the traffic left.
                loop {
                    let is_last = is_over.load(SeqCst);
                    match find_secret(root)? {
                        None if !is_last => {}
                        found => return anyhow::Ok(found),
                    }
                }
            });
            let moved = running.send(&format!("{way}\n")).and_then(|()| running.expect("ready\n"));
            is_over.store(true, SeqCst);
            (searcher.join(), moved)
        });
        let found = found.ok().context("the search panicked")??;
        moved?;
        ensure!(found.is_none(), "during {way}, the secret was in {found:?}");
    }

    // Only processor processes were left out: one for each of seven guest processes, and one for the spare enclave.
    host::eventually(|| {
        let count = host::family(root)?.into_iter().filter(|&process| is_processor(&mappings(process))).count();
        ensure!(count == 8, "found {count} processors");
        Ok(())
    })?;

    running.send("print\n")?;
    running.expect("printed\n")?;
    ensure!(find_secret(root)?.is_some(), "the search misses a secret that went to a host stream");
    running.finish()?.success().map(drop)
}

/// Whether a process can read an enclave's range, and so stands for the processor.
fn is_processor(mappings: &[Mapping]) -> bool {
    mappings.iter().any(|mapping| mapping.is_readable && mapping.range.start < DEFAULT_SIZE as u64)
}

/// Searches all that the host's own processes can read, and says where the secret is.
fn find_secret(root: Pid) -> Result<Option<String>> {
    let mut searched = BTreeSet::new();
    for process in host::family(root)? {
        let mappings = mappings(process);
        // A process may end, and a mapping may go, at any moment.
        let Ok(memory) = File::open(format!("/proc/{process}/mem")) else { continue };
        for Mapping { range, object, .. } in mappings.iter().filter(|it| it.is_readable && !is_processor(&mappings)) {
            let place = format!("/proc/{process}/map_files/{:x}-{:x}", range.start, range.end);
            let is_there = match object {
                None => touched(process, range).into_iter().any(|part| holds_secret(&memory, part)),
                Some(inode) if searched.contains(inode) => false,
                // The object is vast and sparse, and has pages that this process never touched.
                Some(inode) => match File::open(&place) {
                    Ok(object) => searched.insert(*inode) && extents(&object).any(|part| holds_secret(&object, part)),
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => false,
                    Err(_) => return Err(Skip("only root can read all of a shared mapping").into()),
                },
            };
            if is_there {
                return Ok(Some(place));
            }
        }
    }
    Ok(None)
}

/// The parts of a private mapping that are in memory or in swap.
fn touched(process: Pid, range: &Range<u64>) -> Vec<Range<u64>> {
    const PAGE: u64 = 4096;
    let mut entries = vec![0; usize::try_from((range.end - range.start) / PAGE * 8).unwrap_or(0)];
    let pagemap = File::open(format!("/proc/{process}/pagemap"));
    let _ = pagemap.and_then(|pagemap| pagemap.read_exact_at(&mut entries, range.start / PAGE * 8));
    // The top two bits of an entry say so.
    let is_touched = |byte: &u8| *byte >= 0x40;
    let mut parts = Vec::<Range<u64>>::new();
    for (start, group) in (range.start..).step_by(512 * 4096).zip(entries.chunks(512 * 8)) {
        // Most groups are one entry over and over, which is quick to see.
        if group[8..] == group[..group.len() - 8] && !is_touched(&group[7]) {
            continue;
        }
        for (page, _) in (start..).step_by(4096).zip(group.chunks(8)).filter(|(_, entry)| is_touched(&entry[7])) {
            match parts.last_mut() {
                Some(last) if last.end == page => last.end += PAGE,
                _ => parts.push(page..page + PAGE),
            }
        }
    }
    parts
}

/// The parts of a file that are not holes.
fn extents(file: &File) -> impl Iterator<Item = Range<u64>> {
    let after = move |offset| {
        seek(file, SeekFrom::Data(offset)).and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?))
    };
    std::iter::successors(after(0).ok(), move |last| after(last.end).ok())
}

fn holds_secret(file: &File, range: Range<u64>) -> bool {
    const STEP: usize = 1 << 20;
    range.clone().step_by(STEP).any(|offset| {
        let mut buffer = vec![0; usize::try_from(range.end - offset).unwrap_or(usize::MAX).min(STEP + SECRET.len())];
        let count = file.read_at(&mut buffer, offset).unwrap_or(0);
        memchr::memmem::find(&buffer[..count], SECRET).is_some()
    })
}
