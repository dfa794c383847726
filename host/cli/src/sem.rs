//! `cloister sem`.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io, path};

use clap::{Args, Subcommand};
use cloister_boot::{STATUS_CANNOT_START, STATUS_NOT_FOUND};
use cloister_launcher::{ModelRequest, Platform};
use cloister_sem_service::{
    Binding, Control, Options, Processor, SOCKET_VARIABLE, Seating, USER_VARIABLE, limit, measurement, usual_socket,
};
use serde_json::Value;

use crate::{preload, print, say};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/semaphores.image"));

/// Those that have enclaves. The first is the default.
const PLATFORMS: [Platform; 2] = [Platform::Sgx, Platform::SgxModel];

/// Keep semaphores in an enclave, for programs outside one
#[derive(Subcommand)]
#[command(after_help = "Examples:
  cloister sem run --platform sgx-model -- python3 app.py
  cloister sem status")]
pub enum Action {
    Serve(Serve),
    Run(Run),
    /// Show what the service holds, and what it has counted
    #[command(after_help = "Example:\n  cloister sem status --json")]
    Status {
        #[command(flatten)]
        place: Place,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End the service, and with it every semaphore
    #[command(after_help = "Example:\n  cloister sem stop")]
    Stop(Place),
    /// Print the measurement (MRENCLAVE) of the semaphore enclave, by which applications know it
    #[command(after_help = "Example:\n  cloister sem measure")]
    Measure(Threads),
    /// Print the path of the preloaded library, for an application under `cloister run` to have a copy
    #[command(after_help = "Example:\n  cp \"$(cloister sem library)\" libcloister-sem.so")]
    Library,
}

/// Which service is meant.
#[derive(Args)]
pub struct Place {
    /// What runs the enclave: sgx, the default, or sgx-model, which protects nothing
    #[arg(long, env = "CLOISTER_PLATFORM", value_parser = parse_platform)]
    platform: Option<Platform>,
    /// The service's socket, in place of /tmp/cloister-sem-UID/PLATFORM.socket
    #[arg(long, env = SOCKET_VARIABLE, value_name = "PATH")]
    socket: Option<PathBuf>,
}

#[derive(Args)]
pub struct Threads {
    /// Give the enclave this many threads (TCSs) for its clients, who may be many more
    #[arg(long, value_name = "COUNT", default_value_t = 16)]
    threads: usize,
}

#[derive(Args)]
struct Users {
    /// Also admit this user's processes. They must be trusted: see "What remains exposed" in the manual
    #[arg(long, value_name = "USER", value_parser = cloister_sem_service::parse_user)]
    allow_user: Vec<u32>,
}

/// Build the semaphore enclave, and serve until stopped
#[derive(Args)]
#[command(after_help = "Example:\n  cloister sem serve --platform sgx-model --switchless --listen 127.0.0.1:7070")]
pub struct Serve {
    #[command(flatten)]
    place: Place,
    /// Bind each of the enclave's threads to processes, or to semaphores
    #[arg(long, value_name = "process|semaphore", default_value = "process", value_parser = parse_binding)]
    binding: Binding,
    #[command(flatten)]
    threads: Threads,
    /// Keep a thread in the enclave while calls are frequent, so that they need no entry. It then takes a core
    #[arg(long)]
    switchless: bool,
    /// Also serve applications under `cloister run` at this address, by their attested identity
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    users: Users,
    /// Have sgx-model play the machine whose secret is in this file, which is made if it is missing
    #[arg(long, env = "CLOISTER_MODEL_SECRET", value_name = "FILE", hide_short_help = true)]
    model_secret: Option<PathBuf>,
    /// End once nothing needs the service
    #[arg(long, hide = true)]
    until_idle: bool,
}

/// Run a program of the host's with its semaphores in the enclave, and start the service if need be
#[derive(Args)]
#[command(after_help = "Example:\n  cloister sem run --platform sgx-model -- python3 app.py")]
pub struct Run {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    users: Users,
    /// Accept a service that this user runs, and not only your own or root's. That user can then run code in the program
    #[arg(long, env = USER_VARIABLE, value_name = "USER", value_parser = cloister_sem_service::parse_user)]
    service_user: Option<u32>,
    /// A path, or a name on PATH, and then the program's arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Carries out an action, and returns the status to exit with.
pub fn run(action: Action) -> Result<u8> {
    match action {
        Action::Serve(options) => serve(options)?,
        Action::Run(options) => return execute(options),
        Action::Status { place, json } => {
            let status = place.find()?.status()?;
            print(if json { format!("{status:#}\n") } else { describe(&status) })?;
        }
        Action::Stop(place) => place.find()?.stop()?,
        Action::Measure(threads) => print(hex::encode(measurement(IMAGE, threads.seating(Binding::Process)?)?) + "\n")?,
        Action::Library => print(format_args!("{}\n", preload::library()?.display()))?,
    }
    Ok(0)
}

fn serve(flags: Serve) -> Result<()> {
    let (platform, socket) = (flags.place.platform(), flags.place.socket()?);
    let seating = flags.threads.seating(flags.binding)?;
    let processor = if platform == Platform::Sgx {
        Processor::Hardware
    } else {
        let model = ModelRequest { secret_file: flags.model_secret, ..ModelRequest::default() };
        Processor::Model(model.settings(false)?.secret)
    };
    let greeting = format!("serving semaphores on {platform} at {}", socket.display());
    let options = Options {
        image: IMAGE,
        processor,
        seating,
        is_switchless: flags.switchless,
        socket,
        listen: flags.listen,
        users: flags.users.allow_user,
        until_unmapped: flags.until_idle.then(|| preload::NAME.into()),
    };
    Ok(cloister_sem_service::serve(options, || say(greeting))?)
}

/// It returns only if the program cannot start.
fn execute(Run { place, users, service_user, command }: Run) -> Result<u8> {
    let (service, mut program) = (Control(place.socket()?), Command::new(&command[0]));
    program.args(&command[1..]).env(SOCKET_VARIABLE, &service.0).env_remove("CLOISTER_SEM_ADDRESS");
    preload::prepare(&mut program)?;

    let mut serve = Command::new(env::current_exe().map_err(|error| format!("cannot find this command: {error}"))?);
    serve.args(["sem", "serve", "--until-idle", "--platform", place.platform().name(), "--socket"]).arg(&service.0);
    service.start(serve.env_remove("LD_PRELOAD").env_remove("CLOISTER_MODEL_SECRET"))?;
    // The program may become another user, and must still accept the service.
    program.env(USER_VARIABLE, service.user(service_user)?.to_string());
    place.check(&service)?;
    users.allow_user.into_iter().try_for_each(|user| service.allow(user))?;

    let error = program.exec();
    say(format_args!("cannot start {}: {error}", command[0].display()));
    Ok(if error.kind() == io::ErrorKind::NotFound { STATUS_NOT_FOUND } else { STATUS_CANNOT_START })
}

impl Place {
    fn platform(&self) -> Platform {
        self.platform.unwrap_or(PLATFORMS[0])
    }

    /// It is absolute, since programs change their folder.
    fn socket(&self) -> Result<PathBuf> {
        let Some(path) = &self.socket else { return Ok(usual_socket(self.platform().name())?) };
        Ok(path::absolute(path).map_err(|error| format!("cannot use {}: {error}; check --socket", path.display()))?)
    }

    /// With no flag, this is whichever of the user's services is running.
    fn find(&self) -> Result<Control> {
        if self.platform.is_none() && self.socket.is_none() {
            for platform in PLATFORMS {
                let service = Control(usual_socket(platform.name())?);
                if service.is_running() {
                    return Ok(service);
                }
            }
        }
        Ok(Control(self.socket()?))
    }

    /// A socket that was named may be that of a service on another platform.
    fn check(&self, service: &Control) -> Result<()> {
        let status = service.status()?;
        let (socket, wanted) = (service.0.display(), self.platform());
        match status["platform"].as_str().unwrap_or_default() {
            found if found == wanted.name() => Ok(()),
            found => {
                Err(format!("the service at {socket} runs on {found}, not {wanted}; check --platform and --socket")
                    .into())
            }
        }
    }
}

impl Threads {
    fn seating(&self, binding: Binding) -> Result<Seating> {
        let fault = || format!("the enclave cannot have {} threads; give from 2 to {}", self.threads, limit::THREADS);
        Ok(Seating::new(binding, self.threads).ok_or_else(fault)?)
    }
}

/// A line for each field.
fn describe(status: &Value) -> String {
    let show = |value: &Value| match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        Value::Object(counts) => {
            counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    };
    let fields = status.as_object().into_iter().flatten();
    fields.map(|(name, value)| format!("{name:13}{}\n", show(value))).collect()
}

fn parse_platform(name: &str) -> std::result::Result<Platform, &'static str> {
    let found = PLATFORMS.into_iter().find(|platform| platform.name() == name);
    found.ok_or("the semaphore enclave runs on `sgx` or `sgx-model`; check --platform and CLOISTER_PLATFORM")
}

fn parse_binding(name: &str) -> std::result::Result<Binding, &'static str> {
    Binding::ALL.iter().copied().find(|binding| binding.name() == name).ok_or("give `process` or `semaphore`")
}
