//! Servers on the host, whose semaphores are in the enclave.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use cloister_tests::example::Example;
use cloister_tests::run::{Outcome, Run};
use serde_json::Value;

use crate::server::Server;
use crate::{postgresql, web};

/// The service that a recipe starts, at a socket of the test's own. Dropping this ends it.
struct Service<'a> {
    example: &'a Example,
    socket: String,
}

impl<'a> Service<'a> {
    fn new(example: &'a Example) -> Result<Self> {
        // The recipe may become another user.
        let folder = example.scratch.path().join("service");
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o777))?;
        Ok(Self { example, socket: folder.join("socket").display().to_string() })
    }

    fn variable(&self) -> (&str, &str) {
        ("CLOISTER_SEM_SOCKET", &self.socket)
    }

    fn command(&self, words: &[&str]) -> Result<Outcome> {
        let mut command = self.example.command("cloister")?;
        command.env_remove("CLOISTER_PLATFORM").envs([self.variable()]).arg("sem").args(words).run()?.success()
    }

    /// The service must have counted these, and refused nothing. It waits a few seconds after its last client.
    fn has_counted(&self, names: &[&str]) -> Result<()> {
        let status: Value = serde_json::from_str(&self.command(&["status", "--json"])?.stdout)?;
        ensure!(names.iter().all(|&name| status["counters"][name].as_u64() > Some(0)), "{status}");
        ensure!(status["refused"].as_object().is_some_and(|it| it.values().all(|count| count == 0)), "{status}");
        Ok(())
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        let _ = self.command(&["stop"]);
    }
}

/// Servers unlink a name at once, so glibc's file would show only among their mappings.
fn maps_no_semaphore_file() -> Result<()> {
    let maps =
        fs::read_dir("/proc")?.flatten().filter_map(|process| fs::read_to_string(process.path().join("maps")).ok());
    let preloaded: Vec<_> = maps.filter(|maps| maps.contains("libcloister-sem")).collect();
    ensure!(!preloaded.is_empty(), "no process has the library");
    ensure!(!preloaded.iter().any(|maps| maps.contains("/dev/shm/sem.")), "a semaphore is in a file");
    Ok(())
}

pub fn postgresql_waits_in_the_enclave(example: &Example) -> Result<()> {
    let service = Service::new(example)?;
    let server = Server::start(example, &[service.variable()])?;
    server.await_log("ready to accept connections")?;
    maps_no_semaphore_file()?;
    postgresql::load(server)?;
    service.has_counted(&["inits", "posts", "waits"])
}

fn apache(example: &Example, mutex: &str, counters: &[&str]) -> Result<()> {
    let service = Service::new(example)?;
    web::add_large_file(example)?;
    let server = Server::start(example, &[service.variable(), ("MUTEX", mutex)])?;
    server.await_log("resuming normal operations")?;
    maps_no_semaphore_file()?;
    web::load(example, server)?;
    service.has_counted(counters)
}

pub fn apache_locks_with_posixsem(example: &Example) -> Result<()> {
    apache(example, "posixsem", &["opens", "posts", "waits", "sleeps"])
}

pub fn apache_locks_with_sysvsem(example: &Example) -> Result<()> {
    apache(example, "sysvsem", &["set_gets", "set_operations", "sleeps"])
}
