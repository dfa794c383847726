//! The dynamic linker's files. It sees only the libraries that were adapted with the program.
//!
//! A linker believes whatever it reads, so Linux must supply none of it. Its calls are known by their program counter.
//! It has one file open at a time: that is really the adapted file, which it maps, and the Guardian answers the rest.

use alloc::vec;

use cloister_abi::Errno;
use cloister_abi::linux::general::{AT_EMPTY_PATH, MAP_ANONYMOUS, MAP_PRIVATE, MAP_TYPE, S_IFDIR, S_IFREG};
use cloister_abi::syscalls::low;
use cloister_guardian_format::{Library, Manifest, PAGE};
use zerocopy::IntoBytes;

use super::syscall::{Call, Early, Sequel};
use super::{Thread, mapping};
use crate::{Guardian, Machine};

const ADAPTED_FILE: &[u8] = b"/proc/self/exe\0";

#[derive(Clone, Copy)]
pub struct Open {
    /// Which of the manifest's libraries it is.
    index: usize,
    position: usize,
}

impl<M: Machine> Guardian<M> {
    /// Answers or rewrites a call, if it is one of the linker's about a file.
    pub(super) fn serve_linker(&mut self, thread: &mut Thread, call: &mut Call) -> Result<(), Early> {
        let (root, space) = (thread.root, self.space(thread.root)?);
        let (image, open) = (space.image.clone(), space.library);
        let caller = thread.registers.pc.wrapping_sub(image.bias);
        let Some(linker) = image.manifest.linker.as_ref().filter(|it| it.range.contains(&caller)) else {
            return Ok(());
        };
        let library = open.and_then(|open| Some((open, linker.libraries.get(open.index)?))).ok_or(Errno::EBADF);

        let [_, second, third, fourth, _, offset] = call.arguments;
        match call.signature.name {
            "openat" => {
                let mut path = vec![0; self.measure_user_text(root, second, PAGE)? - 1];
                self.read_user(root, second, &mut path)?;
                let name = path.rsplit(|&byte| byte == b'/').next();
                let index = linker.libraries.iter().position(|it| Some(&*it.name) == name).ok_or(Errno::ENOENT)?;
                self.space(root)?.library = Some(Open { index, position: 0 });
                call.arguments[1] = thread.grants.note(ADAPTED_FILE);
                Ok(())
            }
            "read" | "pread64" => {
                let (mut open, library) = library?;
                let sequential = call.signature.name == "read";
                let position = if sequential { open.position } else { fourth }.min(library.size);
                let mut bytes = vec![0; third.min(library.size - position).min(16 * PAGE)];
                self.read_user(root, image.at(library.address).wrapping_add(position), &mut bytes)?;
                self.write_user(root, second, &bytes)?;
                open.position += if sequential { bytes.len() } else { 0 };
                self.space(root)?.library = Some(open);
                Err(Early::Answer(bytes.len()))
            }
            "fstat" => self.describe(root, Some(library?.1), second),
            "newfstatat" if low(fourth) & AT_EMPTY_PATH != 0 => self.describe(root, Some(library?.1), third),
            // It stops searching a folder that seems not to exist.
            "newfstatat" => self.describe(root, None, third),
            "mmap" if low(fourth) & MAP_ANONYMOUS == 0 => {
                let (_, library) = library?;
                if !offset.is_multiple_of(PAGE) || offset > library.size || low(fourth) & MAP_TYPE != MAP_PRIVATE {
                    return Err(Errno::EINVAL.into());
                }
                let index = library.page.wrapping_add(offset / PAGE);
                call.sequel = Sequel::Map(mapping::map(call.arguments, Some(index))?);
                call.arguments[5] = index.wrapping_mul(PAGE).wrapping_add(Manifest::BODY);
                Ok(())
            }
            "faccessat" | "faccessat2" => Err(Errno::ENOENT.into()),
            _ => Ok(()),
        }
    }

    /// Gives the status of a library, or else of a folder. The linker tells libraries apart by their inode numbers.
    fn describe(&mut self, root: usize, library: Option<&Library>, buffer: usize) -> Result<(), Early> {
        let (kind, inode, size) = library.map_or((S_IFDIR, 0, 0), |library| (S_IFREG, library.page, library.size));
        let (mut stat, device, mode_and_links) = ([0_usize; 16], usize::MAX, (kind | 0o555) as usize | 1 << 32);
        stat[..3].copy_from_slice(&[device, inode, mode_and_links]);
        stat[6..8].copy_from_slice(&[size, PAGE]);
        self.write_user(root, buffer, stat.as_bytes())?;
        Err(Early::Answer(0))
    }
}
