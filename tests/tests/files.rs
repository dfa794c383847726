//! Mounts, and host folders that change from outside: what a differential test cannot set up.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use cloister_tests::configuration::{Configuration, System, User, wrap};
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    changes_from_outside_show,
    a_file_that_is_opened_again_is_as_it_is_now,
    a_folder_that_becomes_a_link_is_soon_read_as_one,
    a_removed_file_is_let_go,
    two_grants_show_one_file,
    a_mount_cannot_be_removed_or_crossed,
    a_grant_inside_a_host_folder_leaves_no_trace,
    a_granted_file_can_be_replaced_from_outside,
    a_granted_file_that_cannot_be_read_can_be_synchronised,
    a_large_tree_needs_few_handles,
    a_fifo_reaches_outside,
    an_inherited_file_can_be_truncated,
    many_processes_share_the_broker_and_can_be_killed_in_it,
];

fn shell(scratch: &Scratch, grants: &[&str], script: &str) -> Result<Command> {
    let mut command = User::Current.cloister_run(scratch)?;
    command.args(grants).args(["sh", "-c", script]);
    Ok(command)
}

fn changes_from_outside_show() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let at = |path: &str| scratch.work().join(path);
        let script = "while read path; do read text < $path && echo $text || echo missing; done 2> /dev/null";
        let mut reader = configuration.command(&scratch, "sh")?.args(["-c", script]).start()?;
        let mut look = |path: &str, text: &str| reader.send(&format!("{path}\n")).and_then(|()| reader.expect(text));
        look("a/file", "missing")?;
        fs::create_dir(at("a"))?;
        fs::write(at("a/file"), "one\n")?;
        symlink("a", at("link"))?;
        look("link/file", "one")?;
        fs::rename(at("a"), at("b"))?;
        fs::create_dir(at("a"))?;
        fs::write(at("a/other"), "two\n")?;
        look("link/other", "two")?;
        look("a/file", "missing")?;
        // A path that still works by its old meaning takes a moment to change.
        fs::write(at("b/other"), "three\n")?;
        fs::remove_file(at("link"))?;
        symlink("b", at("link"))?;
        std::thread::sleep(Duration::from_millis(50));
        look("link/other", "three").map(drop)
    })
}

/// The kernel keeps the handles of files that it has read.
fn a_file_that_is_opened_again_is_as_it_is_now() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let [file, other] = ["file", "other"].map(|name| scratch.work().join(name));
        let script = "while read line; do read text < file && echo $text || echo missing; done 2> /dev/null";
        let mut reader = configuration.command(&scratch, "sh")?.args(["-c", script]).start()?;
        let mut look =
            |text: &str| (0..2).try_for_each(|_| reader.send("\n").and_then(|()| reader.expect(text).map(drop)));
        fs::write(&file, "one\n")?;
        look("one")?;
        fs::write(&file, "two\n")?;
        look("two")?;
        fs::write(&other, "six\n")?;
        fs::rename(&other, &file)?;
        look("six")?;
        fs::remove_file(&file)?;
        look("missing")?;
        fs::write(&other, "ten\n")?;
        symlink("other", &file)?;
        look("ten")
    })
}

fn a_folder_that_becomes_a_link_is_soon_read_as_one() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let script = "sub look { stat 'a/x'; print readlink('a') // 'no link', qq(\n) } $| = 1;
            mkdir 'a'; look; rmdir 'a'; symlink 'inside', 'a'; look; unlink 'a'; mkdir 'a'; look; print 'ready'; <STDIN>;
            print readlink('a') // 'no link', qq(\n)";
        let mut guest = configuration.command(&scratch, "perl")?.args(["-e", script]).start()?;
        guest.expect("no link\ninside\nno link\nready")?;
        fs::remove_dir(scratch.work().join("a"))?;
        symlink("outside", scratch.work().join("a"))?;
        std::thread::sleep(Duration::from_millis(50));
        guest.send("\n")?;
        guest.expect("outside\n").map(drop)
    })
}

/// A handle that the kernel kept would keep the file's blocks in use.
fn a_removed_file_is_let_go() -> Result<()> {
    let scratch = Scratch::new()?;
    let holders = |name: &str| {
        let descriptors = fs::read_dir("/proc").into_iter().flatten().flatten().map(|it| it.path().join("fd"));
        let links = descriptors.flat_map(fs::read_dir).flatten().flatten().flat_map(|it| fs::read_link(it.path()));
        links.filter(|link| *link == scratch.work().join(name)).count()
    };
    fs::write(scratch.work().join("file"), "read\n")?;
    let _held =
        fs::write(scratch.work().join("held"), "").and_then(|()| fs::File::open(scratch.work().join("held")))?;
    let mut guest = shell(&scratch, &["--rw", "."], "cat file && rm file held && echo gone && cat")?.start()?;
    guest.expect("gone")?;
    ensure!(holders("held (deleted)") > 0, "the search finds nothing");
    ensure!(holders("file (deleted)") == 0);
    guest.finish()?.success().map(drop)
}

fn two_grants_show_one_file() -> Result<()> {
    let script = "mkdir /a/d; touch /a/d/f; [ /a/d/f -ef /b/d/f ] && echo same
        flock /a/d/f flock -n /b/d/f true || echo locked
        perl -e '-e q(/b/d/f) or die; rename q(/a/d), q(/a/e); print -e q(/b/d/f) ? qq(stale\\n) : qq(moved\\n)'";
    let scratch = Scratch::new()?;
    shell(&scratch, &["--rw", ".:/a", "--ro", ".:/b"], script)?.run()?.prints("same\nlocked\nmoved\n").map(drop)
}

fn a_mount_cannot_be_removed_or_crossed() -> Result<()> {
    let scratch = Scratch::new()?;
    fs::create_dir(scratch.work().join("inner"))?;
    fs::write(scratch.work().join("file"), "")?;
    let attempts = [
        ("rmdir inner", "busy"),
        ("mv inner moved", "busy"),
        ("rm file", "busy"),
        ("touch new; ln new inner/new", "cross-device"),
    ];
    for (script, complaint) in attempts {
        let grants = ["--rw", ".:/w", "--rw", "inner:/w/inner", "--rw", "file:/w/file"];
        shell(&scratch, &grants, &format!("cd /w; {script}"))?.run()?.exits(1)?.complains(complaint)?;
    }
    let script = "cd /w; ln new inner/new && mv inner moved && rm -r moved file";
    shell(&scratch, &["--rw", ".:/w"], script)?.run()?.success().map(drop)
}

fn a_grant_inside_a_host_folder_leaves_no_trace() -> Result<()> {
    let scratch = Scratch::new()?;
    fs::write(scratch.path().join("settings"), "text\n")?;
    let grants = ["--rw", ".:/w", "--ro", "../settings:/w/new/file"];
    shell(&scratch, &grants, "cd /w/new; cat file; cd -P ..; pwd")?.run()?.success()?.prints("text\n/w\n")?;
    ensure!(fs::read_dir(scratch.work())?.next().is_none(), "something was made in the host's folder");
    Ok(())
}

fn a_granted_file_can_be_replaced_from_outside() -> Result<()> {
    let scratch = Scratch::new()?;
    let (file, next) = (scratch.path().join("settings"), scratch.path().join("next"));
    fs::write(&file, "old\n")?;
    fs::write(&next, "new\n")?;
    let mut guest = shell(&scratch, &["--ro", "../settings:/s"], "cat /s; read go; cat /s")?.start()?;
    guest.expect("old")?;
    fs::rename(next, file)?;
    guest.send("\n")?;
    guest.expect("new").map(drop)
}

fn a_granted_file_that_cannot_be_read_can_be_synchronised() -> Result<()> {
    let (scratch, user) = (Scratch::new()?, User::unprivileged());
    user.command(&scratch, "sh")?.args(["-ec", "umask 577; touch file; sync -f file"]).run()?.success()?;
    user.cloister_run(&scratch)?.args(["--rw", "file", "sync", "-f", "file"]).run()?.success().map(drop)
}

fn a_large_tree_needs_few_handles() -> Result<()> {
    let scratch = Scratch::new()?;
    (0..2000).try_for_each(|index| fs::create_dir_all(scratch.work().join(format!("{index}/a/b"))))?;
    let guest = shell(&scratch, &[], "find . -name b | wc -l; ls -d */a/b | wc -l")?;
    wrap("prlimit", &["--nofile=100"], &guest).run()?.success()?.prints("2000\n2000\n").map(drop)
}

fn a_fifo_reaches_outside() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let script = "mkfifo in out; echo made; read text < in; echo $text back > out";
        let mut guest = configuration.command(&scratch, "sh")?.args(["-c", script]).start()?;
        guest.expect("made")?;
        let mut outside = Configuration::on(System::Linux).command(&scratch, "sh")?;
        outside.args(["-c", "echo there > in; cat out"]).run()?.prints("there back\n")?;
        guest.finish()?.success().map(drop)
    })
}

fn an_inherited_file_can_be_truncated() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let mut guest = configuration.command(&scratch, "perl")?;
        guest.args(["-e", "syswrite STDOUT, 'abcdef'; truncate STDOUT, 3 or die $!"]);
        wrap("sh", &["-c", "\"$@\" > log; cat log", "sh"], &guest).run()?.prints("abc").map(drop)
    })
}

/// They outnumber its lanes.
fn many_processes_share_the_broker_and_can_be_killed_in_it() -> Result<()> {
    let script = r#"for my $round (1 .. 5) {
        pipe my $news, my $report;
        my @children = map {
            my ($name, $child) = ("$round-$_", fork // die);
            for (my $step = 0; !$child; $step++) {
                open my $file, ">>", $name or die;
                utime $step, $step, $name and (stat $name)[9] == $step or die;
                syswrite $report, "." if $step == 10;
            }
            $child
        } 1 .. 20;
        sysread $news, my $byte, 1 for @children;
        kill KILL => @children;
        waitpid $_, 0 and $? == 9 or die for @children;
    }
    print chmod(0600, "1-1"), "\n""#;
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        configuration.command(&scratch, "perl")?.args(["-e", script]).run()?.success()?.prints("1\n").map(drop)
    })
}
