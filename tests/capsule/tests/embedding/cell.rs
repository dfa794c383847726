//! The enclave's process, and loading.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use cloister_capsule::Confinement::{Process, Unconfined};
use cloister_capsule::{Error, Options, Platform};

use crate::abuses::{Host, load};
use crate::build::image;
use crate::{Case, cases, hostile, modes, options, role};

cases![
    the_cell_has_nothing_of_the_hosts,
    a_killed_cell_releases_its_callers,
    the_cell_outlives_its_loader_but_not_its_host,
    unloading_leaves_nothing,
    the_hosts_own_faults_stay_its_own,
    bad_options_and_images_are_refused,
];

pub const ROLES: &[Case] = &[
    ("host", || {
        let enclave = thread::spawn(|| load(Process)).join().unwrap();
        enclave.keep(0).unwrap();
        println!("{}", cells()[0]);
        drop(enclave.spin());
    }),
    ("fault", || {
        load(Unconfined).keep(0).unwrap();
        // SAFETY: it only ends the process.
        unsafe { std::arch::asm!("ud2") }
    }),
];

/// This process's children.
fn cells() -> Vec<i32> {
    let is_ours = |id: &i32| status(*id).contains(&format!("\nPPid:\t{}\n", std::process::id()));
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(is_ours)
        .collect()
}

fn status(id: i32) -> String {
    fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default()
}

fn entries(folder: &str) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn the_cell_has_nothing_of_the_hosts() {
    // SAFETY: it makes a descriptor that a child would inherit.
    assert!(unsafe { libc::dup(std::os::fd::AsRawFd::as_raw_fd(&File::open("/proc/self/exe").unwrap())) } > 2);
    let _enclave = hostile::load(&image("hostile"), &options(Process), Host::default()).unwrap();
    let cell = cells()[0];
    let files =
        entries(&format!("/proc/{cell}/fd")).into_iter().map(|it| fs::read_link(it).unwrap().display().to_string());
    assert_eq!(files.collect::<Vec<_>>(), ["/dev/null", "/dev/null", "/dev/null", "/memfd:enclave (deleted)"]);
    assert_eq!(fs::read(format!("/proc/{cell}/environ")).unwrap(), b"");
    let maps = fs::read_to_string(format!("/proc/{cell}/maps")).unwrap();
    let shared = maps.lines().filter(|line| line.contains("s 0") && !line.ends_with("/memfd:enclave (deleted)"));
    assert_eq!(shared.map(|line| line.contains("enclave parameters")).collect::<Vec<_>>(), [true]);
    let threads = entries(&format!("/proc/{cell}/task"));
    let is_filtered = |thread: &PathBuf| fs::read_to_string(thread.join("status")).unwrap().contains("Seccomp:\t2");
    assert!(threads.len() == 4 && threads.iter().all(is_filtered));
}

fn a_killed_cell_releases_its_callers() {
    let enclave = load(Process);
    thread::scope(|scope| {
        let callers = [(); 3].map(|()| scope.spawn(|| enclave.spin()));
        // SAFETY: the process is our own child.
        unsafe { libc::kill(cells()[0], libc::SIGKILL) };
        for caller in callers {
            assert_eq!(caller.join().unwrap(), Err(Error::Failed("its process ended (signal: 9 (SIGKILL))".into())));
        }
    });
}

fn the_cell_outlives_its_loader_but_not_its_host() {
    let mut host = role("host").stdout(Stdio::piped()).spawn().unwrap();
    let cell = BufReader::new(host.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
    host.kill().and(host.wait()).unwrap();
    while !status(cell).is_empty() && !status(cell).contains("State:\tZ") {
        thread::sleep(Duration::from_millis(10));
    }
}

fn unloading_leaves_nothing() {
    let held =
        || (entries("/proc/self/fd").len(), fs::read_to_string("/proc/self/maps").unwrap().contains("memfd"), cells());
    let before = held();
    for &mode in modes() {
        load(mode).keep(0).unwrap();
        assert_eq!(held(), before);
    }
}

fn the_hosts_own_faults_stay_its_own() {
    let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it only reads the limit.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core) };
    assert_eq!(role("fault").status().unwrap().signal(), Some(libc::SIGILL));
}

fn bad_options_and_images_are_refused() {
    let refuses = |image: &[u8], adjust: &dyn Fn(&mut Options), text: &str| {
        let mut options = options(Process);
        adjust(&mut options);
        let error = hostile::load(image, &options, Host::default()).err().unwrap();
        assert!(matches!(&error, Error::Load(reason) if reason.contains(text)), "{error}");
    };
    let good = image("hostile");
    refuses(&good, &|options| options.threads = 0, "`threads`");
    refuses(&good, &|options| options.buffer_size = 100, "`buffer_size`");
    refuses(&good, &|options| options.enclave_size = 3 << 28, "`enclave_size`");
    refuses(&good, &|options| (options.threads, options.enclave_size) = (9, 1 << 28), "for each thread");
    refuses(
        &good,
        &|options| (options.confinement, options.time_limit) = (Unconfined, Some(Duration::MAX)),
        "`time_limit`",
    );
    refuses(&good, &|options| options.program = "no-such-program".into(), "not on PATH");
    for &mode in modes() {
        refuses(&good[..200], &|options| options.confinement = mode, "image is damaged");
        refuses(&image("kinds"), &|options| options.confinement = mode, "another EDL file");
        if !fs::exists("/dev/sgx_enclave").unwrap() {
            refuses(
                &good,
                &|options| (options.confinement, options.platform) = (mode, Platform::Sgx),
                "/dev/sgx_enclave",
            );
        }
    }
}
