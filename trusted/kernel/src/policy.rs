//! What a manifest lets an application execute: which programs, and whether any code but that of its trusted files.
//!
//! With no manifest everything is allowed. Each rule has one function, which also tells the journal.

use alloc::collections::BTreeSet;

use cloister_abi::FileKind;
use cloister_boot::Code;
use cloister_boot::journal::{Denial, Manner, Use};
use cloister_platform::Protection;
use cloister_platform::sync::Once;

use crate::file::OpenFile;
use crate::fs::{Follow, Location, Path, layer};
use crate::memory::{Region, Traits};
use crate::prelude::*;

/// One application's rules.
pub struct Policy {
    rules: Option<Code>,
    /// The mounts of [`Code::unsigned`].
    unsigned: Once<BTreeSet<u32>>,
}

impl Policy {
    /// `rules` is `None` for an application with no manifest.
    pub fn new(rules: Option<Code>) -> Self {
        Self { rules, unsigned: Once::new() }
    }

    /// Finds the mounts that stand in for trusted files. Call it once the tree is built, before a layer covers it.
    pub fn find_mounts(&self, task: &Task) {
        let mount = |path: &Vec<u8>| Path::new(path).stat(task, Follow::No).ok()?.1.map(|mount| mount.id);
        self.unsigned.call_once(|| self.rules.iter().flat_map(|rules| &rules.unsigned).filter_map(mount).collect());
    }

    /// Whether `file` is trusted, or would be once the manifest is signed.
    pub fn trusts(&self, file: &OpenFile) -> bool {
        let file = layer::original(file);
        let mounts = file.location().zip(self.unsigned.get());
        file.inner().is_trusted() || mounts.is_some_and(|(location, mounts)| mounts.contains(&location.mount.id))
    }

    /// Whether `file` may be executed only because it is trusted, so that it must not come to show anything else.
    pub fn relies_on(&self, file: &OpenFile) -> bool {
        !self.allows_any_code() && self.trusts(file)
    }

    fn allows_any_code(&self) -> bool {
        self.rules.as_ref().is_none_or(|rules| rules.generate)
    }

    /// Fails unless `execve` may start `file`, as a program, a script or an interpreter.
    ///
    /// What counts is where the file is in the whole tree, so no link, descriptor or `chroot` gives it another name.
    /// Nor does moving its folder in a layer.
    pub fn may_start(&self, task: &Task, file: &OpenFile) -> Result<()> {
        let location = layer::original(file).location().ok_or(Errno::EACCES)?;
        location.record(task, Manner::Started);
        let Some(rules) = &self.rules else { return Ok(()) };
        let path = location.whole_path(task);
        if rules.programs.iter().any(|listed| is_within(&path, listed)) {
            return Ok(());
        }
        task.kernel.journal.deny(Denial::Program(path));
        Err(Errno::EACCES)
    }

    /// Fails unless the contents of `file` may be executed. The error is that of a `noexec` mount.
    pub fn may_execute(&self, task: &Task, file: &OpenFile) -> Result<()> {
        // No manifest could list any other, such as a memfd.
        let can_be_listed = |file: &&Location| file.entry.kind == FileKind::Regular && !file.entry.is_removed();
        let path = || file.location().filter(can_be_listed).map(|location| location.whole_path(task));
        task.kernel.journal.record(|| path().map_or(Use::GeneratedCode, |path| Use::File(Manner::Mapped, path)));
        if self.allows_any_code() || self.trusts(file) {
            return Ok(());
        }
        task.kernel.journal.deny(Denial::Code(path()));
        Err(Errno::EPERM)
    }

    /// Fails unless memory that the program can write, or could, may be executed. The error is that of `PR_SET_MDWE`.
    pub fn may_generate(&self, task: &Task) -> Result<()> {
        task.kernel.journal.record(|| Use::GeneratedCode);
        if self.allows_any_code() {
            return Ok(());
        }
        task.kernel.journal.deny(Denial::Code(None));
        Err(Errno::EACCES)
    }

    /// Fails unless `file`, or else memory, may be mapped with `protection`.
    pub fn may_map(&self, task: &Task, file: Option<&OpenFile>, protection: Protection) -> Result<()> {
        match file {
            _ if !protection.contains(Protection::EXECUTE) => Ok(()),
            Some(file) if !protection.contains(Protection::WRITE) => self.may_execute(task, file),
            _ => self.may_generate(task),
        }
    }

    /// Does what `mprotect` does, up to the first region that may not have `protection`.
    pub fn protect(&self, task: &Task, pages: (usize, usize), protection: Protection, downwards: bool) -> Result<()> {
        let mut generates = false;
        // Each region is judged under the address space's lock, or another thread could replace it meanwhile.
        let result = task.memory.protect(pages, protection, downwards, |old| {
            generates |= makes_new_code(old, protection);
            require(!generates || self.allows_any_code(), Errno::EACCES)
        });
        if generates { self.may_generate(task).and(result) } else { result }
    }
}

fn makes_new_code(old: &Region, protection: Protection) -> bool {
    let is_known = old.traits.contains(Traits::TRUSTED) || old.protection.contains(Protection::EXECUTE);
    protection.contains(Protection::EXECUTE) && (protection.contains(Protection::WRITE) || !is_known)
}

/// Whether `path` is `listed` or lies below it.
pub fn is_within(path: &[u8], listed: &[u8]) -> bool {
    listed == b"/" || path.strip_prefix(listed).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}
