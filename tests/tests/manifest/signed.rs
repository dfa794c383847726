//! Nothing outside a signed manifest widens it. Each test first shows the same thing getting into an unsigned one.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use cloister_tests::configuration::wrap;
use cloister_tests::run::Run;

use crate::application::{Application, Form, shell};

pub fn no_flag_widens_a_signed_manifest() -> Result<()> {
    let app = Application::with(&[])?;
    let keys = shell("echo ran", "");
    let (unsigned, signed) = (app.prepare(Form::Unsigned, &keys)?, app.prepare(Form::Signed, &keys)?);
    for flag in [
        &["--ro", "."][..],
        &["--rw", "."],
        &["--net"],
        &["--listen", "1"],
        &["--connect", "127.0.0.1:1"],
        &["--env", "A=1"],
        &["--tmpfs", "/run"],
        &["--workdir", "/"],
        &["--user", "1"],
        &["--hostname", "box"],
        &["--memory", "1G"],
        &["--threads", "9"],
        &["--trace"],
    ] {
        app.command(unsigned, flag)?.run()?.prints("ran\n")?;
        for flags in [signed, &signed[..2]] {
            app.command(flags, flag)?.run()?.exits(125)?.complains(&format!("{} cannot", flag[0]))?.prints("")?;
        }
    }
    app.command(signed, &["--no-patch", "--log-file", "log", "--platform", "direct"])?.run()?.prints("ran\n").map(drop)
}

pub fn arguments_are_added_only_where_that_was_signed() -> Result<()> {
    let (app, keys, more) = (Application::with(&[])?, shell("echo $@", ""), &["--", "--ro", "b"]);
    app.run(Form::Unsigned, &keys, more)?.prints("--ro b\n")?;
    app.run(Form::Signed, &keys, more)?.exits(125)?.complains("more-arguments")?.prints("")?;
    app.run(Form::Signed, &(keys + "more-arguments = true"), more)?.prints("--ro b\n").map(drop)
}

pub fn the_hosts_settings_do_not_reach_a_signed_program() -> Result<()> {
    let app = Application::with(&[])?;
    let run = |form| {
        let keys = shell("umask; echo $LD_LIBRARY_PATH-$TZ-$LANG; kill -USR1 $$; echo ignored", "");
        let mut command = app.command(app.prepare(form, &keys)?, &[])?;
        command.envs([("LD_LIBRARY_PATH", "/nowhere"), ("TZ", "UTC"), ("LANG", "C")]);
        wrap("sh", &["-c", "umask 0; trap '' USR1; exec \"$@\"", "sh"], &command).run()
    };
    run(Form::Unsigned)?.prints("0000\n--\nignored\n")?;
    run(Form::Signed)?.prints("0022\n--\n")?.exits(138).map(drop)
}

pub fn only_the_signers_own_file_runs() -> Result<()> {
    let app = Application::with(&[])?;
    let flags = app.prepare(Form::Signed, &shell("echo genuine", ""))?;
    let run = |flags: &[&str]| app.command(flags, &[])?.run();
    run(flags)?.prints("genuine\n")?;
    run(&flags[..2])?.prints("genuine\n")?;
    run(&["--manifest", "app.toml", "--signer", "key.pub"])?.exits(125)?.complains("not a signed")?.prints("")?;
    app.cloister(&["key", "new", "--signing", "other"])?.run()?.success()?;
    run(&["--manifest", "app.signed", "--signer", "other.pub"])?.exits(125)?.complains("another signer")?.prints("")?;

    let genuine = fs::read(app.path("app.signed"))?;
    let mut edited = genuine.clone();
    edited[genuine.windows(7).position(|word| word == b"genuine").context("no manifest in the file")?] = b'G';
    for (bytes, cause) in [
        (&*edited, "changed after it was signed"),
        (&genuine[..genuine.len() - 1], "cut off"),
        (&genuine[..9], "cut off"),
    ] {
        app.write("app.signed", bytes)?;
        for flags in [flags, &flags[..2]] {
            run(flags)?.exits(125)?.complains(cause)?.prints("")?;
        }
    }
    Ok(())
}

pub fn an_older_release_can_be_shut_out() -> Result<()> {
    let app = Application::with(&[])?;
    let flags = app.prepare(Form::Signed, &(shell("echo ran", "") + "security-version = 3"))?;
    app.command(flags, &["--lowest-version", "3"])?.run()?.prints("ran\n")?;
    let too_old = app.command(flags, &["--lowest-version", "4"])?.run()?;
    too_old.exits(125)?.complains("security version 3, and the lowest allowed is 4")?.prints("")?;
    // Anyone can sign a high number.
    app.command(&flags[..2], &["--lowest-version", "3"])?.run()?.exits(125)?.complains("--signer")?.prints("").map(drop)
}

pub fn the_hosts_links_and_users_are_those_of_the_signing() -> Result<()> {
    let after_the_change = |form| {
        let files = [("etc/passwd", "db:x:70:70::/good:\n"), ("w/1/file", "good\n"), ("w/2/file", "bad\n")];
        let app = Application::with(&files)?;
        symlink("1", app.path("w/now"))?;
        let keys = shell("read line < w/now/file; echo $line $HOME", "'w/now/file'")
            + "files.read-only = ['w', 'etc:/etc']\nuser = 'db'";
        let flags = app.prepare(form, &keys)?;
        fs::remove_file(app.path("w/now"))?;
        symlink("2", app.path("w/now"))?;
        app.write("etc/passwd", "db:x:0:0::/bad:\n")?;
        app.command(flags, &[])?.run()
    };
    after_the_change(Form::Unsigned)?.prints("bad /bad\n")?;
    after_the_change(Form::Signed)?.prints("good /good\n").map(drop)
}

pub fn a_link_that_the_program_left_is_not_followed() -> Result<()> {
    let after_linking = |form, name: &str| {
        let app = Application::with(&[("out/in/file", "granted\n"), ("other/in/file", "other\n")])?;
        let keys = shell("read line < /input/file; echo $line", "")
            + "files.writable = ['out']\nfiles.read-only = ['out/in:/input']";
        let flags = app.prepare(form, &keys)?;
        fs::remove_dir_all(app.path(name))?;
        symlink(app.path(&name.replace("out", "other")), app.path(name))?;
        app.command(flags, &[])?.run()
    };
    after_linking(Form::Unsigned, "out/in")?.prints("other\n")?;
    after_linking(Form::Signed, "out/in")?.exits(125)?.complains("has become a link")?.prints("")?;
    // Only the host's owner can have moved the whole grant.
    after_linking(Form::Signed, "out")?.prints("other\n").map(drop)
}
