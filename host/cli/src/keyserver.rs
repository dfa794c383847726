//! `cloister keyserver`.

use std::error::Error;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cloister_attestation::{MAX_FILE, Policy, read_at_most, read_file};
use cloister_keyserver::{Administrator, Home, Limits, Server, Service, Settings, log};
use cloister_manifest::{Root, parse_tls_name};
use nix::sys::signal::{SigSet, Signal};
use serde_json::json;

use crate::attest::CollateralFlags;
use crate::{print, say};

const EXAMPLE: &str = "\
Example:
  cloister keyserver init keys --name keys.example
  cloister keyserver serve keys --listen 0.0.0.0:8443 --pccs https://pccs.example:8081 &
  export CLOISTER_KEY_SERVER=https://keys.example:8443 CLOISTER_KEY_SERVER_CA=keys/tls.pem CLOISTER_TOKEN_FILE=keys/admin.token
  cloister keyserver policy db policy.toml
  cloister keyserver volume db data";

/// Release secrets to enclaves that meet a policy
#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLE)]
pub enum Action {
    /// Make a server's folder, with its master key, token and certificate, and print its identity
    #[command(after_help = EXAMPLE)]
    Init {
        /// A new folder
        folder: PathBuf,
        /// A host name or an address for the certificate
        #[arg(long, value_parser = parse_tls_name, default_values = ["localhost", "127.0.0.1"])]
        name: Vec<String>,
    },
    /// Print the identity that a manifest knows a server by
    #[command(after_help = "Example:\n  cloister keyserver identity keys")]
    Identity {
        /// The server's folder
        folder: PathBuf,
    },
    /// Serve until SIGTERM or SIGINT
    #[command(after_help = EXAMPLE)]
    Serve(Serve),
    /// Make an application, or replace its policy
    #[command(after_help = "Example:\n  cloister keyserver policy db policy.toml")]
    Policy {
        /// The application's name on the server
        application: String,
        /// The policy, as `cloister attest policy` prints it
        file: PathBuf,
        #[command(flatten)]
        server: Remote,
    },
    /// Add or replace a secret, for a file or a variable
    #[command(after_help = "Example:\n  cloister keyserver secret db password password.txt")]
    Secret {
        /// The application's name on the server
        application: String,
        /// The name that the manifest asks for it by
        name: String,
        /// The file that holds its exact bytes, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        #[command(flatten)]
        server: Remote,
    },
    /// Add a volume's key
    #[command(after_help = "Example:\n  cloister keyserver volume db data --key-file data.key")]
    Volume {
        /// The application's name on the server
        application: String,
        /// The name that the manifest asks for it by
        name: String,
        /// The key of a volume that exists. Without it, the server makes a key and the first run makes the volume
        #[arg(long, value_name = "KEY")]
        key_file: Option<PathBuf>,
        /// That volume's root. Without it, the first that a run finds is taken
        #[arg(long, requires = "key_file", value_parser = Root::parse)]
        root: Option<Root>,
        #[command(flatten)]
        server: Remote,
    },
    /// Take a root as a volume's latest, as after restoring a backup on purpose
    #[command(after_help = "Example:\n  cloister keyserver root db data \"$(cat data.root)\"")]
    Root {
        /// The application's name on the server
        application: String,
        /// The name that the manifest asks for it by
        name: String,
        /// The root, as `--root-file` writes it
        #[arg(value_parser = Root::parse)]
        root: Root,
        #[command(flatten)]
        server: Remote,
    },
    /// Remove a secret or a volume's key, or an application that has neither
    #[command(after_help = "Example:\n  cloister keyserver remove db password")]
    Remove {
        /// The application's name on the server
        application: String,
        /// The secret or the volume's key
        name: Option<String>,
        /// Remove a volume's key, without which its data is lost
        #[arg(long, requires = "name")]
        force: bool,
        #[command(flatten)]
        server: Remote,
    },
    /// Print the applications as JSON, without the values of their secrets
    #[command(after_help = "Example:\n  cloister keyserver show")]
    Show(Remote),
    /// Print the audit log, one JSON object a line
    #[command(after_help = "Example:\n  cloister keyserver audit --after 100")]
    Audit {
        /// Start after the entry with this id
        #[arg(long, value_name = "ID", default_value_t = 0)]
        after: i64,
        #[command(flatten)]
        server: Remote,
    },
}

#[derive(clap::Args)]
pub struct Serve {
    /// The server's folder
    folder: PathBuf,
    /// Where to listen
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
    /// Keep everything in this PostgreSQL database, which replicas can share, in place of FOLDER/store.db
    #[arg(long, env = "CLOISTER_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    /// Trust these PEM certificates for the database, in place of the system's
    #[arg(long, value_name = "FILE", requires = "database")]
    database_ca: Option<PathBuf>,
    /// How long a volume stays with a run that has fallen silent. A run reports every 5 seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    lease: u32,
    #[command(flatten)]
    collateral: CollateralFlags,
}

#[derive(clap::Args)]
pub struct Remote {
    /// The server
    #[arg(long, env = "CLOISTER_KEY_SERVER", value_name = "URL")]
    key_server: String,
    /// Trust these PEM certificates for it, in place of the system's
    #[arg(long, env = "CLOISTER_KEY_SERVER_CA", value_name = "FILE")]
    key_server_ca: Option<PathBuf>,
    /// Its admin.token
    #[arg(long, env = "CLOISTER_TOKEN_FILE", value_name = "FILE")]
    token_file: PathBuf,
}

impl Remote {
    fn connect(&self) -> Result<Administrator, cloister_keyserver::Error> {
        Administrator::new(&self.key_server, self.key_server_ca.as_deref(), &self.token_file)
    }
}

pub fn run(action: Action) -> Result<(), Box<dyn Error>> {
    match action {
        Action::Init { folder, name } => {
            let identity = Home::create(&folder, &name)?.identity();
            say(format_args!(
                "wrote {}, which is secret; keep a copy, since nothing else opens its store",
                folder.display()
            ));
            print(format_args!("{identity}\n"))?;
        }
        Action::Identity { folder } => print(format_args!("{}\n", Home::open(&folder)?.identity()))?,
        Action::Serve(options) => serve(options)?,
        Action::Policy { application, file, server } => {
            let text = read_file(&file)?;
            let policy =
                Policy::parse(&text).map_err(|reason| format!("cannot use the policy {}: {reason}", file.display()))?;
            server.connect()?.set_policy(&application, &text)?;
            if policy.allow_model {
                say(
                    "warning: the policy takes sgx-model's quotes, so whoever can reach the server can have these secrets",
                );
            }
        }
        Action::Secret { application, name, file, server } => {
            server.connect()?.set_secret(&application, &name, &read_secret(&file)?)?
        }
        Action::Volume { application, name, key_file, root, server } => {
            server.connect()?.add_volume(&application, &name, key_file.as_deref(), root.map(|root| root.0))?;
        }
        Action::Root { application, name, root, server } => server.connect()?.set_root(&application, &name, root.0)?,
        Action::Remove { application, name, force, server } => {
            server.connect()?.remove(&application, name.as_deref(), force)?
        }
        Action::Show(server) => print(format_args!("{:#}\n", server.connect()?.applications()?))?,
        Action::Audit { after, server } => audit(&server.connect()?, after)?,
    }
    Ok(())
}

fn read_secret(file: &Path) -> Result<Vec<u8>, String> {
    let bytes = match file == "-" {
        true => read_at_most(io::stdin(), MAX_FILE),
        false => File::open(file).and_then(|file| read_at_most(file, MAX_FILE)),
    };
    bytes.map_err(|error| format!("cannot take {} as a secret: {error}", file.display()))
}

fn audit(server: &Administrator, mut after: i64) -> Result<(), Box<dyn Error>> {
    loop {
        let entries = server.audit(after)?;
        print(entries.iter().map(|entry| format!("{entry}\n")).collect::<String>())?;
        match entries.last().and_then(|entry| entry["id"].as_i64()) {
            Some(last) if last > after => after = last,
            _ => return Ok(()),
        }
    }
}

fn serve(Serve { folder, listen, database, database_ca, lease, collateral }: Serve) -> Result<(), Box<dyn Error>> {
    let home = Home::open(&folder)?;
    // A core dump would hold the master key.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let (verifier, lease) = (collateral.verifier()?, Duration::from_secs(lease.into()));
    let service = Service::open(&home, Settings { database, database_authority: database_ca, verifier, lease })?;
    let server = Arc::new(Server::bind(&home, listen, Limits::default())?);

    let (stops, stopped) = (SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]), server.clone());
    stops.thread_block()?;
    thread::Builder::new().spawn(move || stops.wait().map(|_| stopped.stop()))?;
    log("listening", &json!({ "address": server.address, "identity": home.identity() }));
    server.run(&service);
    log("stopped", &json!({}));
    Ok(())
}
