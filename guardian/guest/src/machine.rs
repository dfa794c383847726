//! QEMU's `virt` machine, and what it is given at boot. QEMU plays the trusted boot.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use cloister_guardian_format::board::{CORES, GUARDIAN, LINUX, Provision};
use cloister_toolchain::About;
use rustix::fs::{MemfdFlags, memfd_create};
use zerocopy::IntoBytes;

use crate::{Error, Guest, Job, archive, linux, relay};

pub const QEMU: &str = "qemu-system-aarch64";
const BOARD: &str = "-M virt,virtualization=on,iommu=smmuv3,highmem=off,gic-version=2 -cpu cortex-a72 \
                     -nodefaults -display none -no-reboot \
                     -chardev file,id=console,path=/dev/stderr -serial chardev:console";
/// Without these a virtio device would bypass the SMMU.
const BEHIND_SMMU: &str = "iommu_platform=on,disable-legacy=on";
/// A message-signalled interrupt would need its doorbell opened to devices.
const LINUX_OPTIONS: &str = "console=ttyAMA0 panic=-1 pci=nomsi swiotlb=noforce";

/// What the machine has.
#[derive(Default)]
pub struct Machine {
    /// What the Guardian is given. Without it there is no Guardian.
    pub guardian: Option<Provision>,
    /// A file that `mkswap` has prepared.
    pub swap: Option<PathBuf>,
    /// The TCP ports of the guest that this machine's loopback address leads to.
    pub ports: Vec<u16>,
    /// Whether to report all that Linux says on its console.
    pub verbose: bool,
    /// More arguments for QEMU.
    pub more: Vec<OsString>,
}

/// Files that QEMU opens through our descriptors. So they need no names, and no escaping in its options.
#[derive(Default)]
struct Lent(Vec<File>);

impl Lent {
    fn add(&mut self, file: File) -> String {
        let path = format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
        self.0.push(file);
        path
    }

    fn open(&mut self, path: &Path, writable: bool) -> Result<String, Error> {
        Ok(self.add(File::options().read(true).write(writable).open(path).about(path)?))
    }
}

/// A file that is on no disk.
fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("provision", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes).map(|()| file)
}

impl Machine {
    /// Boots, relays the job's streams, and gives its status. `report` hears what the Guardian says.
    pub fn run(&self, guest: &Guest, job: &Job, report: &(dyn Fn(&str) + Sync)) -> Result<u8, Error> {
        let mut lent = Lent::default();
        let memory = (GUARDIAN.end - LINUX.start) >> 20;
        let mut words = vec![
            BOARD.to_owned(),
            format!("-smp {CORES} -m {memory} -kernel {}", lent.open(&guest.linux.join(linux::IMAGE), false)?),
            format!("-initrd {}", lent.add(archive::make(job, &guest.init)?)),
            format!("-chardev stdio,id=job,signal=off -device virtio-serial-pci,{BEHIND_SMMU}"),
            "-device virtserialport,chardev=job,nr=1".to_owned(),
        ];
        // With two nodes, `move_pages` has somewhere to migrate pages to.
        for node in 0..2 {
            let size = memory / 2;
            words.push(format!("-object memory-backend-ram,id=ram{node},size={size}M"));
            words.push(format!("-numa node,memdev=ram{node}{}", if node == 0 { ",cpus=0-1" } else { "" }));
        }
        if let Some(provision) = &self.guardian {
            let file = lent.add(in_memory(provision.as_bytes()).about("the Guardian's keys")?);
            words.push(format!("-device loader,file={file},addr={:#x},force-raw=on", GUARDIAN.start));
            words.push(format!("-device loader,file={},cpu-num=0", lent.open(&guest.monitor, false)?));
        }
        if let Some(swap) = &self.swap {
            words.push(format!("-drive if=none,id=swap,format=raw,cache=unsafe,file={}", lent.open(swap, true)?));
            words.push(format!("-device virtio-blk-pci,drive=swap,{BEHIND_SMMU}"));
        }
        if !self.ports.is_empty() {
            let rules: String =
                self.ports.iter().map(|port| format!(",hostfwd=tcp:127.0.0.1:{port}-:{port}")).collect();
            words.push(format!("-netdev user,id=net,restrict=on,ipv6=off{rules}"));
            words.push(format!("-device virtio-net-pci,netdev=net,romfile=,{BEHIND_SMMU}"));
        }

        let mut options = format!("{LINUX_OPTIONS} mem={}M rdinit={}", LINUX.len() >> 20, archive::INIT);
        options.extend(
            [self.guardian.is_none().then_some(" noguardian"), (!self.verbose).then_some(" quiet")]
                .into_iter()
                .flatten(),
        );
        let mut qemu = Command::new("setpriv");
        qemu.args(["--pdeathsig", "KILL", QEMU]).args(words.iter().flat_map(|words| words.split_whitespace()));
        relay::run(qemu.args(["-append", &options]).args(&self.more), self.verbose, report)
    }
}
