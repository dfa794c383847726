//! The network flags, with real clients and servers outside. Each thing that is stopped is shown to pass with a grant.
//!
//! The tests run in namespaces of their own, with only a loopback interface and with their own `/etc` and `/run`. So
//! every port is theirs, and so is every answer about a name.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::{Command, ExitCode};
use std::{env, thread};

use anyhow::{Result, ensure};
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run, Running, TIME_LIMIT};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{self, Skip};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

const PEER: &str = include_str!("../guests/peer.py");
const UNSHARE: [&str; 3] = ["--map-root-user", "--net", "--mount"];
const INSIDE: &str = "CLOISTER_TEST_IN_NAMESPACE";
const SETUP: &str = r#"
    mount -t tmpfs none /run
    mount -t tmpfs none /etc
    mkdir /run/resolver
    echo 'nameserver 127.0.0.53' > /run/resolver/resolv.conf
    ln -s ../run/resolver/resolv.conf /etc/resolv.conf
    echo 'hosts: files dns' > /etc/nsswitch.conf
    echo '127.0.0.7 listed.test' > /etc/hosts
    /usr/bin/python3 -c 'import fcntl, socket, struct; SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))'
    exec "$@"
"#;

macro_rules! tests {
    ($($function:ident),+ $(,)?) => { [$((stringify!($function), $function as fn() -> Result<()>)),+] };
}

fn main() -> Result<ExitCode> {
    let tests = tests![
        a_port_is_closed_to_the_host_until_it_is_granted,
        a_bare_port_keeps_a_wildcard_listener_on_localhost,
        a_port_that_the_host_has_taken_is_in_use,
        a_closed_port_is_free_at_once,
        a_server_holds_ten_thousand_connections,
        a_host_server_is_out_of_reach_until_it_is_granted,
        a_datagram_leaves_only_with_a_grant,
        a_granted_udp_port_answers_only_its_callers,
        a_granted_name_resolves_without_the_network,
        a_probe_or_a_successful_run_gets_no_advice,
        bad_flags_are_refused,
    ];
    if env::var_os(INSIDE).is_some() {
        return Ok(suite::run(tests.map(|(name, test)| suite::test(name, test)).into()));
    }
    let has_namespaces = Command::new("unshare").args(UNSHARE).arg("true").run()?.status.success();
    let reason = match product::binary() {
        Ok(binary) if has_namespaces => {
            let mut command = Command::new("unshare");
            command
                .args(UNSHARE)
                .args(["sh", "-ec", SETUP, "sh"])
                .arg(env::current_exe()?)
                .args(env::args_os().skip(1));
            let status = command.env(INSIDE, "1").env("CLOISTER_BIN", binary).status()?;
            return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        Ok(_) => "this machine does not allow user namespaces",
        Err(error) => error.downcast::<Skip>()?.0,
    };
    Ok(suite::run(tests.map(|(name, _)| suite::test(name, move || Err(Skip(reason).into()))).into()))
}

/// Starts one of the roles in `peer.py`.
fn start(flags: &str, role: &str) -> Result<(Running, Scratch)> {
    let scratch = Scratch::new()?;
    let mut command = User::Current.cloister_run(&scratch)?;
    command.args(flags.split_whitespace()).args(["--", "python3", "-c", PEER]).args(role.split(' '));
    Ok((command.start()?, scratch))
}

fn run(flags: &str, role: &str) -> Result<Outcome> {
    start(flags, role)?.0.finish()
}

/// Starts a server, and waits until it is ready.
fn serve(flags: &str, role: &str) -> Result<(Running, Scratch)> {
    let (mut server, scratch) = start(flags, role)?;
    server.expect("ready\n")?;
    Ok((server, scratch))
}

fn echo(stream: &mut TcpStream) -> Result<()> {
    let mut reply = [0; 4];
    stream.set_read_timeout(Some(TIME_LIMIT))?;
    stream.write_all(b"ping")?;
    stream.read_exact(&mut reply)?;
    ensure!(&reply == b"ping");
    Ok(())
}

/// Whether the guest's server answers at `address`.
fn is_open(address: &str) -> Result<bool> {
    match TcpStream::connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        stream => echo(&mut stream?).map(|()| true),
    }
}

/// Starts a host server that says "hello" to each client.
fn greet_at(address: &str) -> Result<()> {
    let listener = TcpListener::bind(address)?;
    thread::spawn(move || listener.incoming().try_for_each(|stream| stream?.write_all(b"hello")));
    Ok(())
}

/// Starts a host server that answers each datagram.
fn answer_at(address: &str, answer: fn(&[u8]) -> Vec<u8>) -> Result<()> {
    let (socket, mut buffer) = (UdpSocket::bind(address)?, [0; 512]);
    thread::spawn(move || -> std::io::Result<()> {
        loop {
            let (length, caller) = socket.recv_from(&mut buffer)?;
            socket.send_to(&answer(&buffer[..length]), caller)?;
        }
    });
    Ok(())
}

fn a_port_is_closed_to_the_host_until_it_is_granted() -> Result<()> {
    for (flags, open) in [("", false), ("--listen 2099 --connect 127.0.0.1:2001", false), ("--listen 2001", true)] {
        let (server, _scratch) = serve(flags, "serve 127.0.0.1 2001")?;
        ensure!(is_open("127.0.0.1:2001")? == open, "with {flags:?}");
        server.finish()?.success()?;
    }
    let (server, _scratch) = serve("", "answer 127.0.0.1 2002")?;
    server.signal(Signal::TERM)?;
    server.finish()?.exits(143)?.complains("add --listen 2002\n").map(drop)
}

fn a_bare_port_keeps_a_wildcard_listener_on_localhost() -> Result<()> {
    for (port, flags, host, open) in [
        (2011, "--listen 2011", "0.0.0.0", [true, false, false]),
        (2012, "--listen 2012", "::", [true, true, false]),
        (2013, "--listen 127.0.0.2:2013", "::", [false, false, true]),
        (2014, "--listen 0.0.0.0:2014", "::", [true, false, true]),
        (2015, "--net", "::", [true, true, true]),
    ] {
        let (server, _scratch) = serve(flags, &format!("serve {host} {port}"))?;
        for (address, open) in ["127.0.0.1", "[::1]", "127.0.0.2"].into_iter().zip(open) {
            ensure!(is_open(&format!("{address}:{port}"))? == open, "{address} with {flags}");
        }
        server.finish()?.success()?;
    }
    Ok(())
}

fn a_port_that_the_host_has_taken_is_in_use() -> Result<()> {
    greet_at("127.0.0.1:2021")?;
    serve("", "serve 0.0.0.0 2021")?.0.finish()?.success()?;
    run("--listen 2021", "serve 0.0.0.0 2021")?.prints("EADDRINUSE\n").map(drop)
}

fn a_closed_port_is_free_at_once() -> Result<()> {
    run("--listen 2098", "rebind 127.0.0.1 2098")?.success()?.prints("free\n").map(drop)
}

fn a_server_holds_ten_thousand_connections() -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    ensure!(most.is_none_or(|most| most >= 16_384), Skip("the limit on descriptors is below 16,384"));
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let (server, _scratch) = serve("--listen 2031", "serve 127.0.0.1 2031")?;
    let mut streams = (0..10_000).map(|_| TcpStream::connect("127.0.0.1:2031")).collect::<Result<Vec<_>, _>>()?;
    streams.iter_mut().try_for_each(echo)?;
    server.finish()?.success().map(drop)
}

fn a_host_server_is_out_of_reach_until_it_is_granted() -> Result<()> {
    greet_at("127.0.0.4:2041")?;
    greet_at("[::1]:2041")?;
    for flags in ["--net", "--connect 127.0.0.4:2041", "--connect 127.0.0.0/29:2041"] {
        run(flags, "call 127.0.0.4 2041")?.prints("hello\n")?;
    }
    run("--connect 127.0.0.4:2041", "call ::ffff:127.0.0.4 2041")?.prints("hello\n")?;
    for flags in ["--connect [::1]:2041", "--connect [::/127]:2041"] {
        run(flags, "call ::1 2041")?.prints("hello\n")?;
    }
    run("--connect [::2/127]:2041 --connect 127.0.0.0/8:2041", "call ::1 2041")?.prints("ECONNREFUSED\n")?;
    for flags in ["", "--listen 2041", "--connect 127.0.0.4:2042", "--connect 127.0.0.0/30:2041"] {
        run(flags, "call 127.0.0.4 2041")?.prints("ECONNREFUSED\n")?.complains("add --connect 127.0.0.4:2041\n")?;
    }
    run("--connect 127.0.0.4:2041", "call ::1 2041")?.complains("add --connect '[::1]:2041'\n").map(drop)
}

fn a_datagram_leaves_only_with_a_grant() -> Result<()> {
    answer_at("127.0.0.1:2051", <[u8]>::to_ascii_uppercase)?;
    run("--connect 127.0.0.1:2051", "ask 127.0.0.1 2051")?.prints("QUESTION\n")?;
    run("--net", "ask ::ffff:127.0.0.1 2051")?.prints("QUESTION\n")?;
    run("", "ask 127.0.0.1 2051")?.prints("ECONNREFUSED\n")?.complains("add --connect 127.0.0.1:2051\n").map(drop)
}

fn a_granted_udp_port_answers_only_its_callers() -> Result<()> {
    let (caller, bystander) = (UdpSocket::bind("127.0.0.1:2062")?, UdpSocket::bind("127.0.0.1:2063")?);
    let mut buffer = [0; 16];
    caller.set_read_timeout(Some(TIME_LIMIT))?;
    let (server, _scratch) = serve("--listen 2061", "answer :: 2061")?;
    caller.send_to(b"ping", "127.0.0.1:2061")?;
    ensure!(caller.recv(&mut buffer)? == 4 && buffer.starts_with(b"PING"));
    server.finish()?.success()?;

    let (server, _scratch) = serve("--listen 2061 --connect 127.0.0.1:2063", "answer :: 2061")?;
    caller.send_to(b"ping", "127.0.0.1:2061")?;
    server.finish()?.success()?;
    bystander.set_read_timeout(Some(TIME_LIMIT))?;
    ensure!(bystander.recv(&mut buffer)? == 7 && buffer.starts_with(b"unasked"));
    bystander.set_nonblocking(true)?;
    ensure!(bystander.recv(&mut buffer).is_err(), "the first run's datagram got out too");
    Ok(())
}

/// A name server's reply. Its only record says that `served.test` is at 127.0.0.8.
fn look_up(query: &[u8]) -> Vec<u8> {
    let question = &query[12..];
    let (is_known, wants_v4) = (question.starts_with(b"\x06served\x04test\0"), question.ends_with(&[0, 1, 0, 1]));
    let header = [0x81, if is_known { 0x80 } else { 0x83 }, 0, 1, 0, u8::from(is_known && wants_v4), 0, 0, 0, 0];
    let record: &[u8] =
        if is_known && wants_v4 { &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 8] } else { &[] };
    [&query[..2], &header, question, record].concat()
}

fn a_granted_name_resolves_without_the_network() -> Result<()> {
    answer_at("127.0.0.53:53", look_up)?;
    greet_at("127.0.0.7:2071")?;
    greet_at("127.0.0.8:2071")?;
    for flags in ["--net", "--connect served.test:2071", "--connect 127.0.0.53:53 --connect 127.0.0.8:2071"] {
        run(flags, "call served.test 2071")?.prints("hello\n")?;
    }
    run("--connect served.test:1 --connect 127.0.0.7:2071", "call listed.test 2071")?.prints("hello\n")?;
    for flags in ["", "--connect listed.test:2071 --connect 127.0.0.8:2071"] {
        run(flags, "call served.test 2071")?.prints("no such name\n")?.complains("add --connect NAME:PORT or --net")?;
    }
    run("--connect absent.test:1", "call ::1 1")?.exits(125)?.complains("cannot find absent.test").map(drop)
}

fn a_probe_or_a_successful_run_gets_no_advice() -> Result<()> {
    let probed = run("", "probe 127.0.0.1 2081")?.exits(3)?.prints("lo\n")?;
    let scratch = Scratch::new()?;
    let denied = |ending: &str| {
        let script = format!("(: </dev/tcp/127.0.0.1/2081; : </dev/tcp/127.0.0.1/2081) 2>/dev/null; {ending}");
        User::Current.cloister_run(&scratch)?.args(["bash", "-c", &script]).run()
    };
    let (succeeded, failed) = (denied("true")?.success()?, denied("false")?);
    ensure!(probed.stderr.is_empty() && succeeded.stderr.is_empty(), "{probed}\n{succeeded}");
    ensure!(failed.stderr.lines().count() == 1, "{failed}");
    failed.complains("--connect 127.0.0.1:2081").map(drop)
}

fn bad_flags_are_refused() -> Result<()> {
    run("--listen 0", "call ::1 1")?.exits(125)?.complains("PORT from 1 to 65535")?;
    run("--listen ::1:80", "call ::1 1")?.exits(125)?.complains("goes in brackets")?;
    run("--connect 80", "call ::1 1")?.exits(125)?.complains("HOST is missing").map(drop)
}
