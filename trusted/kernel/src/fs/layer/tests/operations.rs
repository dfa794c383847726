//! Random changes to a tree, and all that can be seen of the result.

use cloister_abi::Timespec;
use fastrand::Rng;

use super::*;
use crate::fs::{Target, Update, xattr};

/// Times up to this were set by an operation, and do not come from the clock.
const LATEST_SET_TIME: i64 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    MakeFolder,
    MakeLink,
    /// A character device 0:0, which is a whiteout elsewhere.
    MakeDevice,
    Write,
    Replace,
    Truncate,
    Link,
    Rename(u32),
    Remove,
    RemoveFolder,
    Change,
    SetAttribute,
}

#[derive(Debug)]
pub struct Operation {
    pub action: Action,
    pub name: String,
    other: String,
    number: u8,
}

impl Operation {
    /// Most are about names that `tree` has, or new ones in its folders.
    pub fn random(random: &mut Rng, tree: &Tree, may_delete: bool) -> Self {
        let mut name = |is_new: bool| {
            let choices: Vec<_> = tree.iter().filter(|(_, file)| !is_new || file.is_folder).collect();
            let name = random.choice(choices).unwrap().0;
            if is_new || name.is_empty() { format!("{name}/{}", random.char('a'..='d')) } else { name.clone() }
        };
        let (old, new, others) = (name(false), name(true), [name(false), name(true)]);
        let (action, is_new) = match random.u8(..if may_delete { 24 } else { 10 }) {
            0..3 => (Action::MakeFolder, true),
            3 => (if random.bool() { Action::MakeLink } else { Action::MakeDevice }, true),
            4..7 => (Action::Write, random.bool()),
            7..9 => (Action::Change, false),
            9 => (Action::SetAttribute, false),
            10 => (Action::Replace, false),
            11 => (Action::Truncate, false),
            12 => (Action::Link, false),
            13..16 => (Action::Rename(0), false),
            16 => (Action::Rename(linux::RENAME_NOREPLACE), false),
            17 => (Action::Rename(linux::RENAME_EXCHANGE), false),
            18..21 => (Action::Remove, false),
            _ => (Action::RemoveFolder, false),
        };
        let (name, other) = (if is_new { new } else { old }, random.choice(others).unwrap());
        Self { action, name, other, number: random.u8(..) }
    }

    pub fn apply(&self, task: &Task, top: &str) -> Result<()> {
        let (name, other, number) = (&format!("{top}{}", self.name), &format!("{top}{}", self.other), self.number);
        let create = |new| fs::create(task, path(name), new);
        let offset = u64::from(number) * 100;
        match self.action {
            Action::MakeFolder => make_folder(task, name),
            Action::MakeLink => create(New { target: b"nowhere", ..New::plain(FileKind::Symlink, 0o777) }),
            Action::MakeDevice => create(New::plain(FileKind::CharDevice, 0)),
            Action::Write => write(task, &*open(task, name, linux::O_WRONLY | linux::O_CREAT)?, offset, &[number; 9]),
            Action::Replace => open(task, name, linux::O_WRONLY | linux::O_TRUNC).map(drop),
            Action::Truncate => locate(task, name)?.truncate(task, offset),
            Action::Link => fs::link(task, &locate(task, name)?, path(other)),
            Action::Rename(flags) => fs::rename(task, path(name), path(other), flags),
            Action::Remove => fs::remove_file(task, path(name)),
            Action::RemoveFolder => fs::remove_folder(task, path(name)),
            Action::Change => Target::Location(locate(task, name)?).update(task, self.update()),
            Action::SetAttribute => {
                let (attribute, value) = (format!("trusted.{}", number % 2), [number]);
                xattr::set(task, &locate(task, name)?, attribute.as_bytes(), (number > 50).then_some(&value), 0)
            }
        }
    }

    pub fn update(&self) -> Update {
        let time = Timespec { seconds: i64::from(self.number) % LATEST_SET_TIME, nanoseconds: 7 };
        match self.number % 4 {
            0 => Update::Mode(u32::from(self.number) << 4),
            1 => Update::Owner(Some(self.number.into()), Some(3)),
            _ => Update::Times(time, time),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub is_folder: bool,
    pub number: u64,
    pub modified: Option<Timespec>,
    details: String,
}

/// Each file by its path, where the top's is empty.
pub type Tree = BTreeMap<String, Seen>;

fn is_zero(piece: &[u8]) -> bool {
    *piece == [0; 100][..piece.len()]
}

/// All about an open regular file that does not depend on the file system.
pub fn describe(task: &Task, file: &OpenFile) -> String {
    let (bytes, metadata) = (contents(task, file), file.stat(task).unwrap());
    let data: Vec<_> = bytes.chunks(100).enumerate().filter(|(_, piece)| !is_zero(piece)).collect();
    let extents = [linux::SEEK_DATA, linux::SEEK_HOLE].map(|whence| file.seek(task, 0, whence));
    format!("{} {} {:o} {extents:?} {data:?}", metadata.size, metadata.links, metadata.mode)
}

pub fn survey(task: &Task, top: &str) -> Tree {
    let (mut tree, mut waiting) = (Tree::new(), vec![String::new()]);
    while let Some(name) = waiting.pop() {
        let whole = format!("{top}{name}");
        let (file, metadata) = (locate(task, &whole).unwrap(), stat(task, &whole).unwrap());
        let content = match metadata.kind() {
            FileKind::Regular => describe(task, &open(task, &whole, linux::O_RDONLY).unwrap()),
            FileKind::Directory => {
                for (child, number, kind) in list(task, &whole) {
                    let found = stat(task, &format!("{whole}/{child}")).unwrap();
                    assert_eq!((number, kind), (found.inode, found.kind()), "{whole}/{child}");
                    waiting.push(format!("{name}/{child}"));
                }
                String::new()
            }
            _ => format!("{} {:?}", metadata.links, file.read_link(task)),
        };
        let names = xattr::list(task, &file).unwrap();
        let values: Vec<_> = names.split(|&byte| byte == 0).map(|name| xattr::get(task, &file, name)).collect();
        let seen = Seen {
            is_folder: file.entry.is_folder(),
            number: metadata.inode,
            modified: Some(metadata.modified).filter(|time| time.nanoseconds == 7 && time.seconds <= LATEST_SET_TIME),
            details: format!("{:o} {} {} {names:?} {values:?} {content}", metadata.mode, metadata.uid, metadata.gid),
        };
        assert!(tree.insert(name, seen).is_none(), "{whole} is listed twice");
    }
    tree
}

/// A tree as any file system would show it.
pub fn without_numbers(tree: &Tree) -> Tree {
    tree.iter().map(|(name, file)| (name.clone(), Seen { number: 0, ..file.clone() })).collect()
}

/// Makes a lower folder and a model, which have the same random files, and returns their paths.
pub fn plant(task: &Task, random: &mut Rng) -> [String; 2] {
    let tops = ["/tmp/lower", "/tmp/model"].map(String::from);
    tops.iter().for_each(|top| make_folder(task, top).unwrap());
    for _ in 0..60 {
        let operation = Operation::random(random, &survey(task, &tops[1]), false);
        assert_eq!(operation.apply(task, &tops[0]), operation.apply(task, &tops[1]));
    }
    tops
}
