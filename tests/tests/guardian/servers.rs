//! Debian's arm64 servers, protected, all at once and beside unprotected processes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use cloister_tests::run::{Run, TIME_LIMIT};

use crate::lab::{self, Lab};

const PACKAGES: [&str; 4] = ["apache2-bin", "memcached", "nginx", "redis-server"];
const SERVERS: [&str; 4] = ["usr/bin/redis-server", "usr/bin/memcached", "usr/sbin/nginx", "usr/sbin/apache2"];
const MODULES: [&str; 2] = ["mod_mpm_event.so", "mod_authz_core.so"];
/// Each server has this many clients at once, and each client makes this many rounds.
const CLIENTS: usize = 4;
const ROUNDS: usize = 100;

/// One round with the server on a port, given a key that is the client's own.
type Round = fn(u16, &str) -> Result<()>;

pub fn test() -> Result<()> {
    let (lab, system) = (Lab::new()?, lab::packages(&PACKAGES)?);
    lab.add_shell()?;
    for server in SERVERS {
        let mut adapt = lab.guardian("adapt --sysroot")?;
        adapt.arg(&system).arg(system.join(server)).arg("-o").arg(format!("root/bin/{}", name_of(server)));
        for module in MODULES.iter().filter(|_| server.ends_with("apache2")) {
            adapt.arg("--library").arg(system.join("usr/lib/apache2/modules").join(module));
        }
        adapt.run()?.success()?;
    }

    // Building it takes minutes, in which a port could be taken.
    lab::linux()?;
    let listeners = [(); 5].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let ports = listeners.into_iter().map(|it| Ok(it?.local_addr()?.port())).collect::<Result<Vec<_>>>()?;
    let options: String = ports.iter().map(|port| format!(" --listen {port}")).collect();
    let mut boot = lab.boot(&format!("--unprotected --rootfs root{options}"))?;
    let mut guest = boot.arg(lab::source("servers.sh")).args(ports.iter().map(u16::to_string)).start()?;
    let served = serve(&ports).and_then(|()| snapshot(ports[0]));
    guest.allow(TIME_LIMIT);
    let outcome = guest.finish()?.success()?;
    served.with_context(|| outcome.to_string())?;

    let has = |line: &str| outcome.stdout.lines().any(|found| found == line);
    // Linux has no stack pointer or program counter of a protected process.
    for name in SERVERS.map(name_of) {
        ensure!(has(&format!("{name} 0x0 0x8")), "{name} is not protected, or has ended: {outcome}");
    }
    ensure!(outcome.stdout.lines().any(|line| line.starts_with("httpd 0x7")), "httpd is protected too: {outcome}");
    ensure!(has("cpu0 ran programs") && has("cpu1 ran programs"), "{outcome}");
    ensure!(!outcome.stderr.contains("Guardian"), "{outcome}");
    Ok(())
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn serve(ports: &[u16]) -> Result<()> {
    let rounds: [Round; 5] = [redis, memcached, http, http, http];
    thread::scope(|scope| {
        let mut clients = Vec::new();
        for (&port, round) in ports.iter().zip(rounds) {
            patiently(|| round(port, "first")).with_context(|| format!("port {port} is not served"))?;
            let work = move |client| (0..ROUNDS).try_for_each(|index| round(port, &format!("key-{client}-{index}")));
            clients.extend((0..CLIENTS).map(|client| scope.spawn(move || work(client))));
        }
        clients.into_iter().try_for_each(|client| client.join().map_err(|_| anyhow!("a client panicked"))?)
    })
}

/// Redis writes its snapshot from a fork.
fn snapshot(port: u16) -> Result<()> {
    ensure!(talk(port, "BGSAVE\r\n", 1)? == ["+Background saving started"]);
    patiently(|| {
        let mut info = String::new();
        send(port, "INFO persistence\r\nQUIT\r\n")?.read_to_string(&mut info)?;
        let saved = ["rdb_changes_since_last_save:0", "rdb_bgsave_in_progress:0", "rdb_last_bgsave_status:ok"];
        saved.iter().all(|line| info.contains(line)).then_some(()).context(info)
    })
}

fn patiently(attempt: impl Fn() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    while attempt().is_err() && start.elapsed() < TIME_LIMIT {
        thread::sleep(Duration::from_millis(200));
    }
    attempt()
}

fn send(port: u16, request: &str) -> Result<BufReader<TcpStream>> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(TIME_LIMIT))?;
    stream.write_all(request.as_bytes())?;
    Ok(BufReader::new(stream))
}

/// The first lines of the answer.
fn talk(port: u16, request: &str, lines: usize) -> Result<Vec<String>> {
    Ok(send(port, request)?.lines().take(lines).collect::<Result<_, _>>()?)
}

fn redis(port: u16, key: &str) -> Result<()> {
    let value = key.repeat(500);
    let answer = talk(port, &format!("SET {key} {value}\r\nGET {key}\r\n"), 3)?;
    ensure!(answer == ["+OK".into(), format!("${}", value.len()), value], "Redis said {answer:?}");
    Ok(())
}

fn memcached(port: u16, key: &str) -> Result<()> {
    let value = key.repeat(500);
    let answer = talk(port, &format!("set {key} 0 0 {}\r\n{value}\r\nget {key}\r\n", value.len()), 3)?;
    ensure!(answer == ["STORED".into(), format!("VALUE {key} 0 {}", value.len()), value], "memcached said {answer:?}");
    Ok(())
}

fn http(port: u16, _: &str) -> Result<()> {
    let mut answer = String::new();
    send(port, "GET /page HTTP/1.0\r\n\r\n")?.read_to_string(&mut answer)?;
    let page: String = (1..=20_000).map(|number| format!("{number}\n")).collect();
    ensure!(answer.split_once("\r\n\r\n").is_some_and(|(_, body)| body == page), "the page is wrong: {answer:.200}");
    Ok(())
}
