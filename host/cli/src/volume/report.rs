//! What `ls` and `check` print.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cloister_abi::{FileKind, Metadata};
use cloister_manifest::text::printable_path;
use cloister_volumes::{Fault, Report, Step, VolumeFile, Walk};

use super::{Outcome, print_root};
use crate::say;

/// Lists a folder in order of name, or describes another file.
pub fn list(volume: &VolumeFile, start: &Path, long: bool, recursive: bool) -> Outcome<()> {
    let (top, mut out, mut failures) = (volume.find(start)?, BufWriter::new(io::stdout()), 0);
    let mut print = |path: &Path, file: &Metadata| {
        if long { writeln!(out, "{}", describe(volume, path, file)) } else { writeln!(out, "{}", printable_path(path)) }
    };
    let mut walk = Walk::below(&volume.volume, Path::new(""), top);
    let mut written = if top.kind() == FileKind::Directory { Ok(()) } else { print(start, &top) };
    while let Some(step) = walk.next().filter(|_| written.is_ok()) {
        match step {
            Step::File { path, file, .. } => written = print(&path, &file),
            Step::Entered { path, file } => {
                written = print(&path, &file);
                if !recursive {
                    walk.skip_folder();
                }
            }
            Step::Left { .. } => {}
            Step::Failed { path, error } => {
                say(format_args!("cannot list {}: {}", printable_path(start.join(path)), Fault::from(error)));
                failures += 1;
            }
        }
    }
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the list: {error}").into())
        }
        _ if failures > 0 => Err("the list is not complete".into()),
        _ => Ok(()),
    }
}

/// A line like that of `ls -ln`, with the time in UTC.
fn describe(volume: &VolumeFile, path: &Path, file: &Metadata) -> String {
    let time = jiff::Timestamp::from_second(file.modified.seconds).map_or("?".into(), |time| time.to_string());
    let mut line =
        format!("{} {:>5} {:>5} {:>12} {time} {}", mode(file), file.uid, file.gid, file.size, printable_path(path));
    if let Ok(target) = volume.volume.read_link(file.inode) {
        let _ = write!(line, " -> {}", printable_path(OsStr::from_bytes(&target)));
    }
    line
}

fn mode(file: &Metadata) -> String {
    let mut text = String::from(match file.kind() {
        FileKind::Regular | FileKind::Anonymous => '-',
        FileKind::Directory => 'd',
        FileKind::Symlink => 'l',
        FileKind::Fifo => 'p',
        FileKind::Socket => 's',
        FileKind::CharDevice => 'c',
        FileKind::BlockDevice => 'b',
    });
    for (shift, special, letters) in [(6, 0o4000, ['S', 's']), (3, 0o2000, ['S', 's']), (0, 0o1000, ['T', 't'])] {
        let has = |bit: u32| file.mode >> shift & bit != 0;
        let letters = if file.mode & special == 0 { ['-', 'x'] } else { letters };
        text.extend([if has(4) { 'r' } else { '-' }, if has(2) { 'w' } else { '-' }, letters[usize::from(has(1))]]);
    }
    text
}

/// Names every path that the damage touches, sums up, and returns whether there is any damage.
pub fn damage(volume: &VolumeFile, report: &Report) -> Outcome<bool> {
    let (mut out, mut files, mut damaged) = (io::stdout(), 0, 0);
    let (top, mut last) = (Path::new("/"), None);
    let steps = volume.find(top).map(|folder| Walk::below(&volume.volume, top, folder));
    let lost_top = steps.is_err();
    for step in steps.into_iter().flatten() {
        let (path, touched) = match step {
            Step::File { path, file, .. } | Step::Entered { path, file } => (path, report.touches(file.inode)),
            Step::Failed { path, .. } => (path, true),
            Step::Left { .. } => continue,
        };
        // A folder that was just named may also fail to be listed.
        if last.as_ref() == Some(&path) {
            continue;
        }
        files += 1;
        if touched {
            writeln!(out, "damaged {}", printable_path(&path))?;
            (damaged, last) = (damaged + 1, Some(path));
        }
    }
    if lost_top {
        writeln!(out, "damaged /")?;
    }
    let whole = *report == Report::default() && damaged == 0;
    if whole {
        say(format_args!("no damage; files and folders: {files}"));
    } else if damaged > 0 {
        say(format_args!("damage touches {damaged} of {files} files and folders; `get` can still take the others out"));
    } else if report.damaged_copies > 0 && report.lost_records.is_empty() {
        let copies = report.damaged_copies;
        say(format_args!("no file is touched, but {copies} spare blocks are damaged; `rekey` writes them afresh"));
    } else {
        say("the volume's own records are damaged; take the files out with `get`");
    }
    print_root(volume.volume.root()).map(|()| !whole)
}
