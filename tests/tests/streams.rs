//! The streams that a program inherits from the host's shell. In each script, `"$@"` runs a command on the system.

use std::process::Command;

use anyhow::Result;
use cloister_tests::configuration::{Configuration, System, wrap};
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    a_redirected_input_can_be_sought_and_mapped,
    a_redirected_output_can_be_sought_and_cut,
    a_mapping_of_a_redirected_file_agrees_with_its_reads_and_writes,
    a_redirected_output_keeps_to_the_limit_on_size,
    a_lock_on_a_redirected_file_starts_at_its_offset,
    the_streams_open_again_by_name,
    the_hosts_descriptions_stay_blocking,
    closing_the_output_ends_it_for_the_reader,
    much_data_passes_through_pipes_and_fifos,
    epoll_watches_a_host_pipe,
    epoll_hears_of_a_host_pipe_that_joins_during_the_wait,
];

fn prints(script: &str, expected: &str) -> Result<()> {
    System::each(|configuration| prints_in(configuration, script, expected))
}

fn prints_in(configuration: Configuration, script: &str, expected: &str) -> Result<()> {
    let scratch = Scratch::new()?;
    let script = format!("cd ..; {script}");
    let mut command = wrap("bash", &["-ec", &script, "bash"], &configuration.command(&scratch, "env")?);
    command.run()?.success()?.prints(expected).map(drop)
}

fn a_redirected_input_can_be_sought_and_mapped() -> Result<()> {
    let program = "import mmap, os; print(mmap.mmap(0, 0, prot=mmap.PROT_READ)[:], os.lseek(0, -2, os.SEEK_END))";
    prints(&format!(r#"printf abcdef >input; {{ "$@" python3 -c '{program}'; cat; }} <input"#), "b'abcdef' 4\nef")
}

fn a_redirected_output_can_be_sought_and_cut() -> Result<()> {
    let program = r#"import os; os.write(1, b"abcdef"); os.pwrite(1, b"X", 1); os.ftruncate(1, 3); os.fsync(1)"#;
    prints(&format!(r#""$@" python3 -c '{program}' >output; "$@" echo more >>output; cat output"#), "aXcmore\n")
}

/// In an enclave the kernel keeps the pages.
fn a_mapping_of_a_redirected_file_agrees_with_its_reads_and_writes() -> Result<()> {
    let program = r#"import mmap, os
pages = mmap.mmap(0, 0); pages[:2] = b"AB"
print(os.read(0, 3)); os.write(0, b"D"); os.pwrite(0, b"F", 5); print(pages[:])
os.ftruncate(0, 7); os.ftruncate(0, 8); os.pwrite(0, b"I", 8); print(pages[:])"#;
    let script = format!(r#"printf abcdefgh >file; "$@" python3 -c '{program}' 0<>file; tr '\0' . <file"#);
    let expected = "b'ABc'\nb'ABcDeFgh'\nb'ABcDeFg\\x00'\nABcDeFg.I";
    prints(&script, expected)?;
    prints_in(Configuration::on(System::MODEL), &script, expected)
}

fn a_redirected_output_keeps_to_the_limit_on_size() -> Result<()> {
    let script = r#""$@" prlimit --fsize=5 --core=0 sh -c 'printf 123; printf 456; printf 7' >output || echo $?
        "$@" prlimit --fsize=7 --core=0 printf abc >>output || echo $?; cat output"#;
    prints(script, "153\n153\n12345ab")
}

fn a_lock_on_a_redirected_file_starts_at_its_offset() -> Result<()> {
    let program = r#"import fcntl, os, struct
fcntl.lockf(0, fcntl.LOCK_EX, 2, 1, os.SEEK_CUR)
question = struct.pack("hhqqq", fcntl.F_WRLCK, 0, 0, 0, 0)
print(struct.unpack("hhqqq", fcntl.fcntl(0, fcntl.F_OFD_GETLK, question))[2:4])"#;
    prints(&format!(r#"printf '12\n456' >file; {{ read line; "$@" python3 -c '{program}'; }} 0<>file"#), "(4, 2)\n")
}

fn the_streams_open_again_by_name() -> Result<()> {
    let script = r#"printf '1\n2\n' >input; "$@" sh -c 'read line; cat /dev/stdin' <input
        echo 3 | "$@" sh -c 'cat /dev/stdin >/dev/stdout' | cat"#;
    prints(script, "1\n2\n3\n")
}

/// Other programs share them, and would fail with `EAGAIN`.
fn the_hosts_descriptions_stay_blocking() -> Result<()> {
    prints(r#"echo x | { "$@" cat; grep flags /proc/self/fdinfo/0; }"#, "x\nflags:\t00\n")
}

fn closing_the_output_ends_it_for_the_reader() -> Result<()> {
    let script = r#"mkfifo back; "$@" sh -c 'echo first; exec >&-; read line' <back | { exec 3>back; cat; echo >&3; }"#;
    prints(script, "first\n")
}

fn much_data_passes_through_pipes_and_fifos() -> Result<()> {
    let script = r#"seq 500000 | "$@" cat | cmp - <(seq 500000); mkfifo in out
        seq 500000 >in & "$@" cat <in >out & cmp out <(seq 500000); echo same"#;
    prints(script, "same\n")
}

fn epoll_watches_a_host_pipe() -> Result<()> {
    let program = "import os, select
level, edge = select.epoll(), select.epoll()
level.register(0, select.EPOLLIN); edge.register(0, select.EPOLLIN | select.EPOLLET)
print(level.poll(0), edge.poll(0), flush=True)
print(edge.poll(), edge.poll(0), level.poll(0), level.poll(0), os.read(0, 9), level.poll(0), flush=True)
print(level.poll())";
    let script = format!(
        r#"mkfifo keys; "$@" python3 -c '{program}' <keys | {{ exec 3>keys; head -1; echo >&3; head -1; exec 3>&-; cat; }}"#
    );
    prints(&script, "[] []\n[(0, 1)] [] [(0, 1)] [(0, 1)] b'\\n' []\n[(0, 16)]\n")
}

/// A thread whose set has one of the host's handles watches that handle, and not the set.
fn epoll_hears_of_a_host_pipe_that_joins_during_the_wait() -> Result<()> {
    let program = r#"import os, select, time
quiet, ready, watched = os.open("quiet", os.O_RDWR), os.open("ready", os.O_RDWR), select.epoll()
os.write(ready, b"x"); watched.register(quiet, select.EPOLLIN)
if os.fork(): print(watched.poll() == [(ready, select.EPOLLIN)]); os.wait()
else: time.sleep(0.2); watched.register(ready, select.EPOLLIN)"#;
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        Command::new("mkfifo").args(["quiet", "ready"]).current_dir(scratch.work()).run()?.success()?;
        configuration.command(&scratch, "python3")?.args(["-c", program]).run()?.success()?.prints("True\n").map(drop)
    })
}
