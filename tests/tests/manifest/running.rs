//! What each key gives the program.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use cloister_tests::configuration::User;
use cloister_tests::host::free_port;
use cloister_tests::run::Run;

use crate::application::{Application, Form, SYSTEM, in_both_forms, shell};

/// Python and its shared libraries, as items of `files.trusted`.
const PYTHON: &str = "'/usr/bin/python3', '/lib64/ld-linux-x86-64.so.2', '/lib/x86_64-linux-gnu/libc.so.6', \
    '/lib/x86_64-linux-gnu/libm.so.6', '/lib/x86_64-linux-gnu/libz.so.1', '/lib/x86_64-linux-gnu/libexpat.so.1'";

fn python_library() -> Result<String> {
    Ok(format!("/usr/lib/{}", fs::read_link("/usr/bin/python3")?.display()))
}

pub fn a_manifest_gives_what_it_lists_and_no_more() -> Result<()> {
    in_both_forms(|form| {
        let app =
            Application::with(&[("mes données/é", "fixed\n"), ("in/a", "plain\n"), ("out/b", ""), ("secret", "")])?;
        symlink("mes données", app.path("short"))?;
        let script =
            "echo * /usr/bin/* /etc/*; read a < short/é; read b < /input/a; echo $a $b $SET $PASSED-$OTHER-$HOME
            echo new > out/b; echo kept > /run/c; read c < /run/c; read name < /proc/sys/kernel/hostname; echo $c $name
            for file in short/é /input/a; do true > $file || echo read-only; done";
        let keys = shell(script, "'short/é'")
            + "files.read-only = ['in:/input']\nfiles.writable = ['out']\nfiles.memory = ['/run']\nhostname = 'box'
            environment = { set = { SET = 'set', PASSED = 'default' }, pass = ['PASSED', 'ABSENT'] }";
        let mut command = app.command(app.prepare(form, &keys)?, &[])?;
        command.envs([("PASSED", "passed"), ("OTHER", "other")]).run()?.success()?.prints(
            "mes données out short /usr/bin/dash /usr/bin/sh /usr/bin/true /etc/*\n\
             fixed plain set passed--\nkept box\nread-only\nread-only\n",
        )?;
        ensure!(fs::read_to_string(app.path("out/b"))? == "new\n");
        Ok(())
    })
}

pub fn an_ordinary_user_runs_it_from_another_folder() -> Result<()> {
    in_both_forms(|form| {
        let app = Application::with(&[("data", "here\n")])?;
        let file = app.path(app.prepare(form, &shell("read line < data; echo $line $PWD", "'data'"))?[1]);
        let mut command = User::unprivileged().cloister_run(&app.0)?;
        let expected = format!("here {}\n", app.0.work().display());
        command.current_dir("/").arg("--manifest").arg(file).run()?.prints(&expected).map(drop)
    })
}

pub fn the_user_and_limits_come_from_the_manifest() -> Result<()> {
    in_both_forms(|form| {
        let app = Application::with(&[("etc/passwd", "db:x:70:71::/srv/db:\n"), ("etc/group", "ssl:x:80:db\n")])?;
        let script = "while read key ids; do case $key in Uid:|Gid:|Groups:) echo $ids; esac; done < /proc/self/status
            echo $HOME; read key memory unit < /proc/meminfo; echo $memory; (true); echo forked";
        let keys = shell(script, "'etc:/etc'") + "user = 'db'\nlimits = { memory = '64M', threads = 1 }";
        let outcome = app.run(form, &keys, &[])?.prints("70 70 70 70\n71 71 71 71\n71 80\n/srv/db\n65536\n")?;
        outcome.complains("raise `limits.threads`").map(drop)
    })
}

pub fn the_network_is_what_the_manifest_says() -> Result<()> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let port = server.local_addr()?.port();
    std::thread::spawn(move || server.incoming().flatten().for_each(|mut peer| drop(peer.write_all(b"hello\n"))));
    in_both_forms(|form| {
        let app = Application::with(&[("hosts", "# as signed\n")])?;
        let run = |hosts: &str, network: &str| {
            let script =
                format!("read line < /etc/hosts; echo $line; read line < /dev/tcp/127.0.0.1/{port} && echo $line");
            let keys = shell(&script, &format!("'/bin/bash', '/lib/x86_64-linux-gnu/libtinfo.so.6', {hosts}"));
            app.run(form, &(keys.replacen("/bin/sh", "/bin/bash", 1) + network), &[])
        };
        let (trusted, connect) = ("'hosts:/etc/hosts'", format!("network.connect = ['localhost:{port}']"));
        run(trusted, "")?.prints("# as signed\n")?.exits(1)?.complains(&format!("127.0.0.1:{port}"))?;
        run(trusted, &connect)?.prints("# as signed\nhello\n")?;
        let outcome = run("", &connect)?;
        ensure!(outcome.stdout.ends_with(" localhost\nhello\n"), "{outcome}");
        Ok(())
    })
}

pub fn a_client_outside_reaches_only_an_open_port() -> Result<()> {
    let (app, port) = (Application::with(&[])?, free_port()?);
    let script = format!(
        "import socket; door = socket.create_server(('127.0.0.1', {port})); print('ready', flush=True); input()"
    );
    let files = format!("{PYTHON}, '{}'", python_library()?);
    let keys = format!("program = '/usr/bin/python3'\narguments = ['-Sc', \"{script}\"]\nfiles.trusted = [{files}]\n");
    for (network, is_open) in [("", false), (&*format!("listen = ['{port}']"), true), ("all = true", true)] {
        let mut server =
            app.command(app.prepare(Form::Signed, &format!("{keys}[network]\n{network}"))?, &[])?.start()?;
        server.expect("ready")?;
        ensure!(TcpStream::connect(("127.0.0.1", port)).is_ok() == is_open, "with {network:?}");
        server.send("\n")?;
        server.finish()?.success()?;
    }
    Ok(())
}

pub fn a_folder_that_was_listed_in_vain_is_named() -> Result<()> {
    in_both_forms(|form| {
        let app = Application::with(&[("lib/a", ""), ("lib/b", "")])?;
        let run = |files, status| app.run(form, &shell(&format!("echo lib/*; exit {status}"), files), &[]);
        let words = format!("may not see all that is in {}, which it listed", app.path("lib").display());
        run("'lib/a'", 1)?.prints("lib/a\n")?.complains(&words)?;
        for outcome in [run("'lib/a'", 0)?, run("'lib/a', 'lib/b'", 1)?] {
            ensure!(outcome.stderr.is_empty(), "{outcome}");
        }
        Ok(())
    })
}

pub fn flags_add_to_an_unsigned_manifest() -> Result<()> {
    let app = Application::with(&[("data/file", "old\n"), ("more", "more\n")])?;
    let keys = shell("read a < /more; echo new > file; echo $a $A $B $1 $(read a < file; echo $a)", "'data'")
        + "environment.set = { A = '1', B = '2' }";
    let flags = ["--ro", "more:/more", "--rw", "data", "--env", "B=3", "--workdir", "data", "--", "last"];
    app.run(Form::Unsigned, &keys, &flags)?.prints("more 1 3 last new\n").map(drop)
}

pub fn a_bad_manifest_is_refused_with_its_cause() -> Result<()> {
    let app = Application::with(&[])?;
    for (keys, status, words) in [
        ("program = '/bin/sh'\n[files]\nread_only = []", 125, "app.toml:4:1: unknown key `read_only` in `files`"),
        ("program = '/bin/sh'\nfiles.writable = ['absent']", 125, "check `files.writable`"),
        ("name = 'libfoo'", 125, "is a library's"),
        ("program = '/bin/sh'", 127, "[files]"),
        ("program = '/bin/sh'\nfiles.trusted = ['/bin/sh']", 126, "it needs the dynamic linker"),
    ] {
        app.run(Form::Unsigned, keys, &[])?.exits(status)?.complains(words)?.prints("")?;
    }
    app.command(&["--manifest", "absent.toml"], &[])?.run()?.exits(125)?.complains("the manifest absent.toml")?;
    app.command(&["--signer", "key.pub", "true"], &[])?.run()?.exits(125)?.complains("--manifest")?;
    app.run(Form::Unsigned, &shell("", SYSTEM), &["--rootfs", "/"])?.exits(125)?.complains("--rootfs").map(drop)
}

pub fn the_manuals_example_runs() -> Result<()> {
    let manual = include_str!("../../../docs/manifest.md");
    let example = manual.split("```toml\nversion = 1\n").nth(1).and_then(|rest| rest.split("```").next());
    // The manual's Python may not be this machine's.
    let keys = example.context("the manual has no example")?.replace("/usr/lib/python3.11", &python_library()?);
    let app = Application::with(&[("app.py", "import json; json.dump('é', open('out/file', 'w'))"), ("out/file", "")])?;
    app.run(Form::Unsigned, &keys, &[])?.success()?;
    ensure!(fs::read_to_string(app.path("out/file"))? == r#""\u00e9""#);
    Ok(())
}
