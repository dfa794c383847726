//! Two replicas of a key server on one PostgreSQL. The test's threads take the enclaves' place, with the same client code and
//! the model's quotes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use cloister_attestation::https::Replicas;
use cloister_attestation::model;
use cloister_keyserver::{Administrator, Home};
use cloister_release::{Carrier, Kind, Order, Quoter, State, Step, Witness, fetch};
use cloister_sgx_abi::ReportBody;
use cloister_tests::configuration::{User, wrap};
use cloister_tests::host::free_port;
use cloister_tests::product;
use cloister_tests::run::{Run, Running};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Skip;
use rustix::process::Signal;

const RELEASES: u32 = 1000;
const KILL_AT: u32 = 400;
const CLIENTS: u32 = 4;

struct Enclave(Replicas);

impl Carrier for Enclave {
    fn post(&self, request: Vec<u8>) -> Result<Vec<u8>, String> {
        self.0.post(&request).map_err(|error| error.to_string())
    }

    fn random(&self, buffer: &mut [u8]) {
        fastrand::fill(buffer);
    }
}

impl Quoter for Enclave {
    fn quote(&self, &report_data: &[u8; 64]) -> Result<Vec<u8>, String> {
        Ok(model::quote(&ReportBody { report_data, ..ReportBody::default() }))
    }
}

/// Starts `command`, and waits until it says `words` on either stream.
fn start(command: &std::process::Command, words: &str) -> Result<Running> {
    let mut running = wrap("sh", &["-c", "exec \"$@\" 2>&1", "sh"], command).start()?;
    running.allow(crate::TIME_LIMIT);
    running.expect(words).map(|_| running)
}

/// The server, and its URL.
fn start_postgresql(scratch: &Scratch) -> Result<(Running, String)> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|version| version.path().join("bin")).find(|bin| bin.join("initdb").exists());
    let (programs, user) = (programs.context(Skip("it needs Debian's package postgresql"))?, User::unprivileged());
    user.command(scratch, programs.join("initdb"))?
        .args(["--no-sync", "-A", "trust", "-U", "test", "db"])
        .run()?
        .success()?;
    let port = free_port()?.to_string();
    let mut command = user.command(scratch, "sh")?;
    command
        .args(["-c", "exec \"$0\" \"$@\" 2>&1"])
        .arg(programs.join("postgres"))
        .args(["-D", "db", "-k", "", "-p", &port]);
    let mut server = command.start()?;
    server.allow(crate::TIME_LIMIT);
    server.expect("ready to accept")?;
    Ok((server, format!("postgresql://test@127.0.0.1:{port}/postgres")))
}

struct Scene {
    folder: PathBuf,
    urls: [String; 2],
    identity: [u8; 32],
    next: AtomicU32,
}

/// What a client was told had been stored.
#[derive(Default)]
struct Acknowledged {
    secrets: Vec<String>,
    root: [u8; 32],
    /// How many secrets the first replica took, and how many the second.
    by_replica: [u32; 2],
}

impl Scene {
    fn administrator(&self, replica: usize) -> Result<Administrator> {
        Ok(Administrator::new(
            &self.urls[replica],
            Some(&self.folder.join("tls.pem")),
            &self.folder.join("admin.token"),
        )?)
    }

    /// Each round stores a secret, has it released with a volume's key, and moves that volume on.
    fn work(&self, client: u32) -> Result<Acknowledged> {
        let (mut done, volume) = (Acknowledged::default(), format!("volume-{client}"));
        // Half of the clients start with the replica that will die, and write to the other.
        let order = if client.is_multiple_of(2) { [0, 1] } else { [1, 0] };
        let enclave = Enclave(Replicas::new(
            &order.map(|replica| self.urls[replica].clone()),
            Some(&self.folder.join("tls.pem")),
        )?);
        let administrators = [self.administrator(0)?, self.administrator(1)?];
        administrators[1].add_volume("app", &volume, None, None)?;
        while let round @ ..RELEASES = self.next.fetch_add(1, SeqCst) {
            let name = format!("secret-{round}");
            let stored = order
                .into_iter()
                .rev()
                .find(|&replica| administrators[replica].set_secret("app", &name, name.as_bytes()).is_ok());
            done.by_replica[stored.context("neither replica took a secret")?] += 1;
            let secrets = vec![(name.clone(), Kind::Value), (volume.clone(), Kind::Volume)];
            let released = fetch(&enclave, &Order { server: self.identity, application: "app".into(), secrets })?;
            ensure!(*released[0].value == name.as_bytes(), "{name} has another value");
            let state = State {
                holder: [0; 32],
                step: Step::Write,
                root: std::array::from_fn(|_| fastrand::u8(..)),
                parent: done.root,
            };
            Witness::new("app", &volume, &released[1].value).tell(&enclave, &state)?;
            done.secrets.push(name);
            done.root = state.root;
        }
        Ok(done)
    }
}

pub fn a_thousand_releases_survive_a_kill() -> Result<()> {
    let scratch = Scratch::new()?;
    let ((database, url), folder) = (start_postgresql(&scratch)?, scratch.path().join("keys"));
    let identity = Home::create(&folder, &["127.0.0.1".into()])?.identity().0;
    let addresses = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
    let serve = |folder: &Path, address: &str| {
        let mut command = User::Current.command(&scratch, product::binary()?)?;
        start(command.args(["keyserver", "serve", "--listen", address, "--database", &url]).arg(folder), "listening")
    };
    let (doomed, survivor) = (serve(&folder, &addresses[0])?, serve(&folder, &addresses[1])?);
    let scene = &Scene {
        folder,
        urls: addresses.clone().map(|address| format!("https://{address}")),
        identity,
        next: 0.into(),
    };
    let policy = format!("version = 1\nmrenclave = ['{}']\nallow-model = true", "0".repeat(64));
    scene.administrator(0)?.set_policy("app", policy.as_bytes())?;

    let start = Instant::now();
    let done = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|client| scope.spawn(move || scene.work(client))).collect();
        while scene.next.load(SeqCst) < KILL_AT && !clients.iter().all(|client| client.is_finished()) {
            thread::sleep(Duration::from_millis(1));
        }
        doomed.signal(Signal::KILL)?;
        clients
            .into_iter()
            .map(|client| client.join().map_err(|_| anyhow!("a client panicked"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    let (time, by_doomed) = (start.elapsed(), done.iter().map(|done| done.by_replica[0]).sum::<u32>());
    ensure!(done.iter().map(|done| done.secrets.len()).sum::<usize>() == RELEASES as usize && by_doomed > 0);

    // With both gone, a new replica has only the database to go by.
    survivor.signal(Signal::KILL)?;
    [doomed, survivor].into_iter().try_for_each(|replica| replica.finish().map(drop))?;
    let (_third, administrator) = (serve(&scene.folder, &addresses[0])?, scene.administrator(0)?);
    let (kept, mut audited, mut after) = (administrator.applications()?, BTreeMap::new(), 0);
    while let page @ [.., last] = &administrator.audit(after)?[..] {
        after = last["id"].as_i64().context("an entry has no id")?;
        for entry in page.iter().filter(|entry| entry["event"] == "release") {
            *audited.entry(entry["secrets"][0].as_str().unwrap_or_default().to_owned()).or_insert(0) += 1;
        }
    }
    for (client, done) in done.iter().enumerate() {
        let root: String = done.root.iter().map(|byte| format!("{byte:02x}")).collect();
        ensure!(kept["app"]["volumes"][format!("volume-{client}")]["root"] == root, "a root was lost");
        for name in &done.secrets {
            ensure!(kept["app"]["secrets"][name]["size"] == name.len(), "{name} was lost");
            ensure!(audited.contains_key(name), "the release of {name} is not in the audit log");
        }
    }

    // An entry that is committed after one with a higher id is not passed over.
    let slow =
        ["BEGIN", "INSERT INTO cloister_audit (entry) VALUES ('{}')", "\\warn inserted", "SELECT pg_sleep(1)", "END"];
    let mut psql = User::Current.command(&scratch, "psql")?;
    let psql = self::start(psql.arg(&url).args(slow.into_iter().flat_map(|line| ["-c", line])), "inserted")?;
    administrator.set_secret("app", "later", b"later")?;
    ensure!(administrator.audit(after)?.len() == 2, "the audit log passed over an entry");
    psql.finish()?;

    let repeated = audited.values().sum::<u32>() - RELEASES;
    eprintln!(
        "{RELEASES} releases in {time:.1?}; the killed replica took {by_doomed} secrets; {repeated} releases were repeated"
    );
    database.signal(Signal::QUIT).and_then(|()| database.finish()).map(drop)
}
