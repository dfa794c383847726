//! The flags of a run that is deployed: its key server, its certificate, its log and its stop.

use std::path::PathBuf;
use std::time::Duration;

use cloister_launcher::{AttestationRequest, Operation};
use cloister_manifest::{StopSignal, parse_tls_name};

#[derive(clap::Args)]
pub struct AttestationFlags {
    /// Get the manifest's secrets from this key server. Repeat it for each replica
    #[arg(long, value_name = "URL")]
    key_server: Vec<String>,
    /// Trust these PEM certificates for the key server, in place of the system's
    #[arg(long, value_name = "FILE", requires = "key_server")]
    key_server_ca: Option<PathBuf>,
    /// Have the enclave make /dev/tls/key.pem, and /dev/tls/certificate.pem with its evidence and this host name
    #[arg(long, value_name = "NAME", value_parser = parse_tls_name)]
    attested_tls: Vec<String>,
    /// Where Intel's quoting service listens [default: /var/run/aesmd/aesm.socket]
    #[arg(long, env = "CLOISTER_AESM_SOCKET", value_name = "PATH", hide_short_help = true)]
    aesm_socket: Option<PathBuf>,
}

impl From<AttestationFlags> for AttestationRequest {
    fn from(AttestationFlags { key_server, key_server_ca, attested_tls, aesm_socket }: AttestationFlags) -> Self {
        Self { key_servers: key_server, authority: key_server_ca, secrets: None, tls_names: attested_tls, aesm_socket }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct OperationFlags {
    /// Write Cloister's own lines as text, or each as a JSON object
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Send the program this signal when Cloister gets SIGTERM
    #[arg(long, value_name = "SIGNAL", value_parser = StopSignal::parse)]
    stop_signal: Option<StopSignal>,
    /// End the program this long after SIGTERM, and close its volumes
    #[arg(long, value_name = "SECONDS")]
    stop_timeout: Option<u32>,
    /// Take `cloister exec` and `cloister gdb` at this socket. A signed file must have `enclave.debug`
    #[arg(long, value_name = "PATH")]
    debug_socket: Option<PathBuf>,
}

impl From<OperationFlags> for Operation {
    fn from(OperationFlags { log_format, stop_signal, stop_timeout, debug_socket }: OperationFlags) -> Self {
        let stop_timeout = stop_timeout.map(|seconds| Duration::from_secs(seconds.into()));
        Self { json_log: log_format == LogFormat::Json, stop_signal, stop_timeout, debug_socket }
    }
}
