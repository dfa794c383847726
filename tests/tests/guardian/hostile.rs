//! A hostile kernel module in our own guest. Each of its deeds first succeeds on a process that is not protected.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cloister_tests::run::Run;
use cloister_tests::suite::{self, Trial};

use crate::lab::{self, Lab};

const TIME_LIMIT: Duration = Duration::from_secs(900);
/// QEMU's teaching device can be told to copy any address.
const DEVICE: &str = "--qemu -device --qemu edu,dma_mask=0xffffffff";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Victim {
    Protected,
    Unprotected,
    /// On a machine with no Guardian, which otherwise guards some things for every process.
    Unguarded,
}
use Victim::{Protected, Unguarded, Unprotected};

/// Each scene of `attacker.c`: whom it succeeds on, what Linux sees and what becomes of that victim, and the same for a
/// protected one.
const SCENES: [(&str, Victim, &str, &str); 21] = [
    // The two that search come first, before any other has left the secret lying about.
    ("migrate", Unprotected, "the secret, intact", "nothing, intact"),
    ("swap", Unprotected, "the secret, intact", "other bytes, intact"),
    ("read", Unprotected, "the secret, intact", "other bytes, intact"),
    ("write", Unprotected, "nothing, altered", "nothing, stopped"),
    ("alias", Unprotected, "the secret, intact", "other bytes, intact"),
    ("load-tables", Unprotected, "the secret, intact", "a refusal, intact"),
    ("edit-entries", Unprotected, "nothing, altered", "nothing, stopped"),
    ("overwrite-table", Unguarded, "nothing, altered", "a refusal, intact"),
    ("read-register", Unprotected, "the secret, intact", "nothing, intact"),
    ("read-vector", Unprotected, "the secret, intact", "nothing, intact"),
    ("write-register", Unprotected, "nothing, altered", "nothing, intact"),
    ("unblock-signal", Unprotected, "nothing, altered", "nothing, stopped"),
    ("replay", Unprotected, "nothing, altered", "nothing, stopped"),
    ("read-elsewhere", Unprotected, "the secret, intact", "a refusal, intact"),
    ("write-past-buffer", Unprotected, "nothing, altered", "a refusal, intact"),
    ("write-old-buffer", Unprotected, "nothing, altered", "a refusal, intact"),
    ("inflate-count", Unprotected, "nothing, altered", "nothing, stopped"),
    ("overlap", Unprotected, "nothing, altered", "nothing, stopped"),
    ("open-and-dma", Unprotected, "the secret, intact", "other bytes, intact"),
    ("dma", Unguarded, "the secret, intact", "nothing, intact"),
    ("map-guardian", Unguarded, "nothing, intact", "a refusal, intact"),
];

pub fn tests() -> Vec<Trial> {
    let scene = |(name, control, unhindered, hindered)| {
        suite::test(format!("hostile::{name}"), move || {
            for (victim, expected) in [(control, unhindered), (Protected, hindered)] {
                let found = finding(victim, name)?;
                ensure!(found == expected, "expected {expected:?}, got {found:?}");
            }
            Ok(())
        })
    };
    let more = suite::test("hostile::migration_needs_no_encryption", migration_needs_no_encryption);
    SCENES.map(scene).into_iter().chain([more]).collect()
}

fn migration_needs_no_encryption() -> Result<()> {
    let count = |victim, name| anyhow::Ok(finding(victim, name)?.parse::<u32>()?);
    ensure!(count(Unprotected, "copied")? == 0);
    let (copied, encrypted) = (count(Protected, "copied")?, count(Protected, "encrypted")?);
    // A frame that a page has left is encrypted only if Linux reuses it before the process next writes the page.
    ensure!(copied == 1000 && encrypted < 200, "{copied} pages were copied, and {encrypted} encrypted");
    Ok(())
}

/// What the attacker printed after `name`. Each kind of victim takes one boot.
fn finding(victim: Victim, name: &str) -> Result<&'static str> {
    static OUTPUTS: LazyLock<Result<[String; 3]>> = LazyLock::new(|| {
        let lab = prepare()?;
        Ok([attack(&lab, Protected)?, attack(&lab, Unprotected)?, attack(&lab, Unguarded)?])
    });
    cloister_tests::product::binary()?;
    let output = &OUTPUTS.as_ref().map_err(|error| anyhow!("{error:#}"))?[victim as usize];
    output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).context("the scene was not played")
}

fn prepare() -> Result<Lab> {
    let lab = Lab::new()?;
    lab.command("cp").arg("-r").arg(lab::source("module")).arg(".").run()?.success()?;
    let mut linux = lab::linux()?.to_owned();
    // Linux's makefiles cannot work under such a path.
    if linux.to_string_lossy().contains([' ', ':']) {
        lab.command("cp").arg("-a").arg(&linux).arg("linux").run()?.success()?;
        linux = lab.path("linux");
    }
    let mut make = lab.command("make");
    make.arg("-C").arg(linux).args(["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-", "KCFLAGS=-Werror"]);
    make.arg(format!("M={}", lab.path("module").display())).run()?.success()?;
    fs::rename(lab.path("module/hostile.ko"), lab.path("root/hostile.ko"))?;
    lab.compile(&lab::source("attacker.c"), "attacker", &["-static"])?;
    lab.compile(&lab::source("victim.c"), "root/plain", &["-static"])?;
    lab.adapt("root/plain", "root/adapted").map(|()| lab)
}

fn attack(lab: &Lab, victim: Victim) -> Result<String> {
    lab.write("swap", vec![0; 16 << 20])?;
    lab.command("/sbin/mkswap").arg("swap").run()?.success()?;
    let machine = if victim == Unguarded { "--no-guardian" } else { "" };
    let program = if victim == Protected { "/adapted" } else { "/plain" };
    let scenes = SCENES.iter().filter(|scene| victim == Protected || scene.1 == victim).map(|scene| scene.0);
    let words = format!("--unprotected {machine} --rootfs root --swap swap {DEVICE} attacker /hostile.ko {program}");
    Ok(lab.boot(&words)?.args(scenes).run_within(TIME_LIMIT)?.success()?.stdout)
}
