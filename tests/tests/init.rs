//! `cloister init`: what it writes must run, and show no more than was used.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::configuration::{User, with_default_signals};
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use rustix::process::Signal;

cloister_tests::suite![
    python_is_recorded_signed_and_run_by_an_ordinary_user,
    a_server_is_recorded_until_it_is_stopped,
    programs_and_generated_code_are_allowed_only_if_they_were_used,
    a_later_run_adds_to_the_users_text,
    options_become_keys_and_secrets_stay_out,
    a_link_to_what_was_hidden_shows_nothing,
    a_failure_loses_nothing,
    a_converted_manifest_runs,
];

/// A working folder and whoever runs `cloister` in it.
struct Project {
    scratch: Scratch,
    user: User,
}

impl Project {
    fn new(user: User, files: &[(&str, &str)]) -> Result<Self> {
        let this = Self { scratch: Scratch::new()?, user };
        this.scratch.install(product::binary()?, "cloister")?;
        files.iter().try_for_each(|(name, text)| this.write(name, text))?;
        Ok(this)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let file = self.scratch.work().join(name);
        fs::write(&file, text)?;
        Ok(fs::set_permissions(file, fs::Permissions::from_mode(0o644))?)
    }

    fn read(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.scratch.work().join(name))?)
    }

    /// `cloister` with the words of `line`, and then `more`.
    fn command(&self, line: &str, more: &[&str]) -> Result<Command> {
        let mut command = self.user.command(&self.scratch, self.scratch.bin().join("cloister"))?;
        command.args(line.split(' ')).args(more);
        Ok(command)
    }

    fn cloister(&self, line: &str) -> Result<Outcome> {
        self.command(line, &[])?.run()
    }

    /// Records a shell script.
    fn init(&self, flags: &str, script: &str) -> Result<Outcome> {
        self.command(&format!("init -o app.toml {flags}-- sh -c"), &[script])?.run()
    }

    fn run(&self) -> Result<Outcome> {
        self.cloister("run --manifest app.toml")
    }

    /// Requires the manifest to hold each of `present`, and none of `absent`.
    fn holds(&self, present: &[&str], absent: &[&str]) -> Result<()> {
        let text = self.read("app.toml")?;
        let wrong = present.iter().find(|part| !text.contains(**part));
        let wrong = wrong.or(absent.iter().find(|part| text.contains(**part)));
        ensure!(wrong.is_none(), "{wrong:?} is wrongly absent or present:\n{text}");
        Ok(())
    }
}

fn python_is_recorded_signed_and_run_by_an_ordinary_user() -> Result<()> {
    // Only the second run imports `json`, and looks for the key.
    let program = "import os, helper\n\
        if os.path.exists('out/again'): import json; print(json.dumps(sorted(os.listdir())))\n\
        open('out/again', 'w').write(helper.WORD)";
    let project = Project::new(User::unprivileged(), &[("my app.py", program), ("helper.py", "WORD = 'one'")])?;
    project.user.command(&project.scratch, "mkdir")?.arg("out").run()?.success()?;
    project.cloister("key new --signing key")?.success()?;
    project.command("init -o app.toml --rw out -- python3 -B", &["my app.py"])?.run()?.success()?.complains("wrote")?;
    project
        .holds(&["\"helper.py\"", "writable = [\"out\"]"], &["\"/usr/lib\"", "\"/etc\"", "generate", "ld.so.cache"])?;
    ensure!(project.read("app.toml")?.lines().count() < 60, "{}", project.read("app.toml")?);

    project.cloister("sign app.toml --key key -o app.signed")?.success()?;
    let run = "run --manifest app.signed --signer key.pub";
    project.cloister(run)?.success()?.prints("[\"helper.py\", \"my app.py\", \"out\"]\n")?;
    project.write("helper.py", "WORD = 'two'")?;
    ensure!(!project.cloister(run)?.complains("helper.py")?.status.success());
    Ok(())
}

fn a_server_is_recorded_until_it_is_stopped() -> Result<()> {
    let server = "use IO::Socket::INET; $| = 1;\n\
        my $door = IO::Socket::INET->new(LocalAddr => \"127.0.0.1:$ARGV[0]\", Listen => 1, ReuseAddr => 1) or die $!;\n\
        print \"ready\\n\"; while (my $client = $door->accept) { print $client 'hello' }";
    for (signal, uses_net) in [(Signal::INT, true), (Signal::TERM, false)] {
        let project = Project::new(User::Current, &[("server.pl", server)])?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let serve = |line: &str| {
            let mut running = with_default_signals(&project.command(line, &[])?).start()?;
            running.expect("ready")?;
            let mut answer = String::new();
            TcpStream::connect(("127.0.0.1", port))?.read_to_string(&mut answer)?;
            ensure!(answer == "hello");
            running.signal(signal)?;
            running.finish()
        };
        let grant = if uses_net { "--net".into() } else { format!("--listen {port}") };
        serve(&format!("init -o app.toml {grant} perl server.pl {port}"))?.success()?;
        project.holds(&[&format!("listen = [\"{port}\"]")], &["all = true"])?;
        serve("run --manifest app.toml")?.exits(128 + signal.as_raw())?;
    }
    Ok(())
}

fn programs_and_generated_code_are_allowed_only_if_they_were_used() -> Result<()> {
    let project = Project::new(User::Current, &[("script", "expr 1 + 1; test -f /usr/bin/id")])?;
    project.init("", ". ./script")?.success()?;
    project.holds(&["programs = [\"/usr/bin/expr\"]"], &["generate"])?;
    project.run()?.success()?.prints("2\n")?;
    project.write("script", "id")?;
    project.run()?.exits(126)?.complains("add \"/usr/bin/id\" to code.programs")?;
    project.write("script", "tr a b < /dev/null")?;
    project.run()?.exits(127)?.complains("add \"/usr/bin/tr\" to files.trusted")?;

    project.write("script", "read line < /etc/passwd")?;
    project.run()?.complains("add \"/etc/passwd\" to files.read-only")?;

    project.write("script", "name=$(mktemp) && install /usr/bin/expr $name && $name 2 + 2")?;
    project
        .init("", ". ./script")?
        .success()?
        .complains("added code.generate = true")?
        .complains("\"/tmp\" to code.programs")?;
    project.run()?.success()?.prints("4\n").map(drop)
}

fn a_later_run_adds_to_the_users_text() -> Result<()> {
    let project = Project::new(User::Current, &[("script", "cat one"), ("one", "1"), ("two", "2")])?;
    project.init("", ". ./script")?.success()?;
    let edited = project
        .read("app.toml")?
        .replace("    \"one\",\n", "")
        .replace("[files]", "[files] # mine\nread-only = ['one']");
    project.write("app.toml", &edited)?;
    project.init("", ". ./script")?.success()?.complains("nothing was added")?;
    ensure!(project.read("app.toml")? == edited);

    let outcome = project.init("", "cat two")?.success()?.complains("added \"two\" to files.trusted\n")?;
    outcome.complains("arguments stays")?;
    ensure!(project.read("app.toml")?.replace("    \"two\",\n", "") == edited, "{}", project.read("app.toml")?);
    project.write("script", "cat one two")?;
    project.run()?.success()?.prints("12").map(drop)
}

fn options_become_keys_and_secrets_stay_out() -> Result<()> {
    let project = Project::new(User::Current, &[("file", "text\n")])?;
    let flags = "--ro file:/in/put --tmpfs /cache --workdir /cache --user daemon --hostname box --memory 1G \
        --threads 50 --env MODE=a\"b --env API_TOKEN=hunter2 ";
    let script = "cat /in/put > copy && cat copy && echo $(id -un) $(uname -n) $PWD $MODE $API_TOKEN";
    let expected = |token| format!("text\ndaemon box /cache a\"b {token}\n");
    project.init(flags, script)?.success()?.prints(&expected("hunter2"))?.complains("API_TOKEN looks like a secret")?;
    project.holds(&["memory = \"1G\"", "threads = 50"], &["hunter2"])?;
    project
        .command("run --manifest app.toml", &[])?
        .env("API_TOKEN", "later")
        .run()?
        .prints(&expected("later"))
        .map(drop)
}

fn a_link_to_what_was_hidden_shows_nothing() -> Result<()> {
    let project = Project::new(User::Current, &[("../secret", "secret")])?;
    symlink("../secret", project.scratch.work().join("bait"))?;
    project.init("", "readlink bait; cat bait; true")?.success()?.complains("may not see")?;
    project.run()?.prints("../secret\n")?;
    project.cloister("run --manifest app.toml --ro ../secret")?.prints("../secret\nsecret").map(drop)
}

fn a_failure_loses_nothing() -> Result<()> {
    let project = Project::new(User::Current, &[("notes", "not = a manifest")])?;
    project.cloister("init -o notes echo ran")?.exits(125)?.prints("")?.complains("notes:1:")?;
    ensure!(project.read("notes")? == "not = a manifest");
    project.cloister("init -o absent/app.toml echo ran")?.exits(125)?.prints("")?.complains("check --output")?;
    let mut not_text = project.command("init -o app.toml --env", &[])?;
    not_text
        .arg(OsStr::from_bytes(b"A=\xff"))
        .args(["echo", "ran"])
        .run()?
        .exits(125)?
        .prints("")?
        .complains("UTF-8")?;
    project.cloister("init -o app.toml absent")?.exits(127)?;
    project.cloister("init -o app.toml ./notes")?.exits(126)?.complains("no manifest was written")?;
    ensure!(project.read("app.toml").is_err());

    project.init("", "exit 3")?.exits(3)?.complains("failed with status 3")?;
    project.run()?.exits(3)?;
    project.init("--rw . ", "echo changed > app.toml")?.exits(125)?.complains("app.toml.new")?;
    ensure!(project.read("app.toml")? == "changed\n" && project.read("app.toml.new")?.contains("exit 3"));
    Ok(())
}

fn a_converted_manifest_runs() -> Result<()> {
    let gramine = r#"
        libos.entrypoint = "/app/cat"
        loader.argv = ["cat", "/data/greeting"]
        loader.env.LD_LIBRARY_PATH = "/lib"
        fs.mounts = [
            { path = "/lib", uri = "file:/usr/lib/x86_64-linux-gnu/gramine/runtime/glibc" },
            { path = "/app/cat", uri = "file:/usr/bin/cat" },
            { path = "/data/greeting", uri = "file:hello" },
        ]
        sgx.enclave_size = "256M"
        sgx.trusted_files = ["file:/usr/bin/cat", "file:hello", "file:/usr/lib/x86_64-linux-gnu/gramine/runtime/glibc/"]
    "#;
    let project = Project::new(User::Current, &[("cat.manifest", gramine), ("hello", "hello\n")])?;
    project.cloister("init -o app.toml --from-gramine cat.manifest --net")?.exits(125)?;
    project.cloister("init -o app.toml --from-gramine cat.manifest")?.success()?.complains("sgx.enclave_size")?;
    project.run()?.success()?.prints("hello\n").map(drop)
}
