//! The options of `cloister run` that shape the application: its user, tree, name, limits and log.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use cloister_tests::compile::{Linking, compile};
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    a_user_is_found_by_name_or_number,
    an_ordinary_users_files_belong_to_the_user_it_runs_as,
    the_folder_and_host_name_can_be_set,
    a_tmpfs_is_writable_and_private,
    a_rootfs_is_all_that_the_program_sees,
    memory_is_limited_and_the_option_is_named,
    memory_that_is_given_back_can_be_used_again,
    threads_are_limited_and_the_option_is_named,
    the_log_can_go_to_a_file,
    statistics_count_what_the_enclaves_did,
    statistics_are_written_when_the_launcher_fails,
    the_log_and_the_statistics_spoil_no_file_that_is_needed,
    bad_values_are_refused,
];

fn run_in(scratch: &Scratch, user: User, arguments: &[&str]) -> Result<Outcome> {
    user.cloister_run(scratch)?.args(arguments).run()
}

fn run(arguments: &[&str]) -> Result<Outcome> {
    run_in(&Scratch::new()?, User::Current, arguments)
}

fn python(options: &[&str], program: &str) -> Result<Outcome> {
    run(&[options, &["/usr/bin/python3", "-c", program]].concat())
}

fn a_user_is_found_by_name_or_number() -> Result<()> {
    let show = "echo $(id -u) $(id -G) $HOME";
    run(&["--user", "daemon", "sh", "-c", show])?.prints("1 1 /usr/sbin\n")?;
    run(&["--user", "4321:daemon", "sh", "-c", show])?.prints("4321 1 /\n")?;
    run(&["--user", "no one", "true"])?
        .exits(125)?
        .complains("\"no one\" is not in the program's /etc/passwd")
        .map(drop)
}

fn an_ordinary_users_files_belong_to_the_user_it_runs_as() -> Result<()> {
    let scratch = Scratch::new()?;
    let script = "mkdir -m 700 data && echo kept > data/file && chown 4321:4321 data/file && stat -c %u:%g data/file";
    run_in(&scratch, User::unprivileged(), &["--user", "4321", "--rw", ".", "sh", "-c", script])?
        .prints("4321:4321\n")?;
    let owner = fs::metadata(scratch.work().join("data/file"))?.uid();
    ensure!(owner != 4321 && owner != 0, "on the host the file belongs to {owner}");
    Ok(())
}

fn the_folder_and_host_name_can_be_set() -> Result<()> {
    run(&["--workdir", "/usr/bin", "--hostname", "café", "./sh", "-c", "pwd; uname -n"])?.prints("/usr/bin\ncafé\n")?;
    run(&["--workdir", "/no/such", "true"])?.exits(125)?.complains("--workdir").map(drop)
}

fn a_tmpfs_is_writable_and_private() -> Result<()> {
    let scratch = Scratch::new()?;
    fs::create_dir(scratch.work().join("cache"))?;
    let script = ["sh", "-c", "echo one > cache/file && echo two > '/new place/file' && cat cache/file /new*/file"];
    run_in(&scratch, User::Current, &script)?.exits(2)?;
    let options = ["--tmpfs", "cache", "--tmpfs", "/new place"];
    run_in(&scratch, User::Current, &[&options[..], &script].concat())?.prints("one\ntwo\n")?;
    let deep = ["--rw", ".", "--tmpfs", "new/deep", "sh", "-c", "echo three > new/deep/file && cat new/deep/file"];
    run_in(&scratch, User::Current, &deep)?.prints("three\n")?;
    ensure!(!scratch.work().join("cache/file").exists() && !scratch.work().join("new").exists());
    Ok(())
}

fn a_rootfs_is_all_that_the_program_sees() -> Result<()> {
    let scratch = Scratch::new()?;
    let (root, source) = (scratch.work().join("root"), scratch.work().join("list.c"));
    let program = r#"
        #include <dirent.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            struct dirent **names;
            for (int i = 0, count = scandir(".", &names, NULL, alphasort); i < count; i++) printf("%s ", names[i]->d_name);
            printf("%u %d %d %d\n", getuid(), access("/usr", F_OK), access("/bin", W_OK), access("/proc/self", F_OK));
        }"#;
    fs::write(&source, program)?;
    ["bin", "etc"].iter().try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
    fs::copy(compile(&source, Linking::Static, env!("CARGO_TARGET_TMPDIR"))?, root.join("bin/list"))?;
    fs::write(root.join("etc/passwd"), "app:x:77:77::/:/bin/list\n")?;
    // Only the start of it is read.
    fs::File::options().write(true).open(root.join("etc/passwd"))?.set_len(1 << 40)?;
    run_in(&scratch, User::Current, &["--rootfs", "root", "--user", "app", "list"])?
        .prints(". .. bin etc 77 -1 -1 0\n")?;
    run_in(&scratch, User::Current, &["--rootfs", "root", "sh"])?.exits(127).map(drop)
}

fn memory_is_limited_and_the_option_is_named() -> Result<()> {
    for (program, error) in [
        ("bytearray(200 << 20)", "MemoryError"),
        ("import mmap; mmap.mmap(-1, 200 << 20)", "Cannot allocate memory"),
        ("f = open('/tmp/f', 'wb', 0); [f.write(bytes(1 << 20)) for _ in range(200)]", "No space left"),
        ("import os; kept = bytearray(60 << 20); os.fork() and os.wait()", "Cannot allocate memory"),
    ] {
        python(&[], program)?.success()?;
        python(&["--memory", "100M"], program)?.exits(1)?.complains(error)?.complains("raise --memory")?;
    }
    run(&["--memory", "1g", "grep", "MemTotal", "/proc/meminfo"])?.prints("MemTotal:        1048576 kB\n").map(drop)
}

fn memory_that_is_given_back_can_be_used_again() -> Result<()> {
    let program = "import mmap, subprocess
for _ in range(10):
    bytearray(60 << 20)
    mmap.mmap(-1, 60 << 20).close()
    subprocess.run('head -c 60M /dev/zero > /tmp/f && rm /tmp/f', shell=True, check=True)";
    python(&["--memory", "100M"], program)?.success().map(drop)
}

fn threads_are_limited_and_the_option_is_named() -> Result<()> {
    let program = "import os, threading
for _ in range(20):
    os.fork() and os.wait() or os._exit(0)
for count in range(1, 9):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    print(count, end='')";
    python(&[], program)?.prints("12345678")?;
    python(&["--threads", "4"], program)?.exits(1)?.prints("123")?.complains("raise --threads").map(drop)
}

fn the_log_can_go_to_a_file() -> Result<()> {
    let scratch = Scratch::new()?;
    let log = scratch.work().join("the log");
    fs::write(&log, "before\n")?;
    let outcome = run_in(&scratch, User::Current, &["--trace", "--log-file", "the log", "true"])?.success()?;
    let text = fs::read_to_string(log)?;
    ensure!(outcome.stderr.is_empty() && text.starts_with("before\n") && text.contains("exit_group(0)"), "{text}");
    Ok(())
}

fn statistics_count_what_the_enclaves_did() -> Result<()> {
    for user in [User::Current, User::unprivileged()] {
        let scratch = Scratch::new()?;
        let count = |script, mode: &[(&str, &str)]| -> Result<_> {
            let options = ["--platform", "sgx-model", "--statistics", "counts", "sh", "-c", script];
            user.cloister_run(&scratch)?.envs(mode.iter().copied()).args(options).run()?.exits(3)?;
            let counts: serde_json::Value = serde_json::from_slice(&fs::read(scratch.work().join("counts"))?)?;
            Ok(move |field: &str| counts[field].as_u64())
        };
        let (alone, with_child) = (count("exit 3", &[])?, count("(:); exit 3", &[("CLOISTER_CONFINEMENT", "broker")])?);
        ensure!(
            [&alone, &with_child].map(|run| [run("enclaves"), run("forks")]) == [[1, 0], [2, 1]].map(|it| it.map(Some))
        );
        ensure!(Some(0) < alone("host_calls_by_exit") && alone("host_calls_by_exit") < alone("exits"));
    }
    Ok(())
}

fn statistics_are_written_when_the_launcher_fails() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut command = User::Current.cloister_run(&scratch)?;
    command.env("CLOISTER_CONFINEMENT", "keys").args(["--statistics", "counts", "true"]);
    command.run()?.exits(125)?.complains("CLOISTER_CONFINE takes `process` and `keys`")?;
    let counts: serde_json::Value = serde_json::from_slice(&fs::read(scratch.work().join("counts"))?)?;
    ensure!(counts["status"] == 125, "{counts}");
    Ok(())
}

fn the_log_and_the_statistics_spoil_no_file_that_is_needed() -> Result<()> {
    let scratch = Scratch::new()?;
    for words in ["key new --volume key", "volume create data --key-file key", "volume create other --key-file key"] {
        User::Current.command(&scratch, product::binary()?)?.args(words.split(' ')).run()?.success()?;
    }
    fs::write(scratch.work().join("app"), "version = 1\nprogram = '/usr/bin/true'\n")?;
    fs::write(scratch.work().join("notes"), "{}")?;
    let contents = || ["key", "data", "other", "app", "notes"].map(|name| fs::read(scratch.work().join(name)).ok());
    let before = contents();
    let refuses = |flag, file| {
        let words = format!("{flag} {file} --manifest app --volume data:/data --key-file key");
        let outcome = run_in(&scratch, User::Current, &Vec::from_iter(words.split(' ')))?;
        outcome.exits(125)?.complains(&format!("cannot write to {file}: it"))?.complains(flag).map(drop)
    };
    ["key", "data", "other", "app"].into_iter().try_for_each(|file| refuses("--log-file", file))?;
    ["key", "data", "other", "app", "notes"].into_iter().try_for_each(|file| refuses("--statistics", file))?;
    ensure!(contents() == before);
    Ok(())
}

fn bad_values_are_refused() -> Result<()> {
    let long_name = "x".repeat(65);
    for (option, value) in [
        ("--memory", "512"),
        ("--memory", "lots"),
        ("--threads", "0"),
        ("--hostname", &long_name),
        ("--tmpfs", "/"),
        ("--rootfs", "/no/such"),
        ("--log-file", "/no/such/log"),
    ] {
        run(&[option, value, "true"])?.exits(125)?.complains(option)?;
    }
    Ok(())
}
