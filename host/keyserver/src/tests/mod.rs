//! A server on loopback, with the test in the enclave's place.

mod administration;
mod clients;
mod releases;
mod volumes;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cloister_attestation::https::Replicas;
use cloister_attestation::model;
use cloister_release::{Carrier, Failure, Kind, Order, Quoter, fetch};
use cloister_sgx_abi::ReportBody;
use tempfile::TempDir;

use crate::*;

const LEASE: Duration = Duration::from_secs(20);

struct Rig {
    folder: TempDir,
    service: Arc<Service>,
    server: Arc<Server>,
    thread: Option<JoinHandle<()>>,
    admin: Administrator,
}

fn policy() -> String {
    format!("version = 1\nmrenclave = ['{}']\nlowest-version = 3\nallow-model = true\n", "aa".repeat(32))
}

impl Rig {
    /// It has the application `app`, with the secret `token` and the volume `data`.
    fn new(limits: Limits) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("my server");
        let home = Home::create(&path, &["127.0.0.1".into()]).unwrap();
        let service = Arc::new(Service::open(&home, Settings { lease: LEASE, ..Settings::default() }).unwrap());
        let server = Arc::new(Server::bind(&home, ([127, 0, 0, 1], 0).into(), limits).unwrap());
        let url = format!("https://{}", server.address);
        let admin = Administrator::new(&url, Some(&path.join("tls.pem")), &path.join("admin.token")).unwrap();
        let both = (server.clone(), service.clone());
        let thread = Some(thread::spawn(move || both.0.run(&both.1)));
        admin.set_policy("app", policy().as_bytes()).unwrap();
        admin.set_secret("app", "token", b"marmalade").unwrap();
        admin.add_volume("app", "data", None, None).unwrap();
        Self { folder, service, server, thread, admin }
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        self.folder.path().join("my server").join(name)
    }

    fn url(&self) -> String {
        format!("https://{}", self.server.address)
    }

    /// One that meets the policy.
    fn enclave(&self) -> Enclave {
        let body = ReportBody { mr_enclave: [0xaa; 32], isv_svn: 3, ..ReportBody::default() };
        Enclave {
            replicas: Replicas::new(&[self.url()], Some(&self.file("tls.pem"))).unwrap(),
            body,
            last: Default::default(),
        }
    }

    fn get(&self, enclave: &Enclave, name: &str, kind: Kind) -> Result<Vec<u8>, Failure> {
        let order = Order {
            server: self.service.identity.public,
            application: "app".into(),
            secrets: vec![(name.into(), kind)],
        };
        fetch(enclave, &order).map(|secrets| secrets[0].value.to_vec())
    }

    fn events(&self) -> Vec<String> {
        self.admin.audit(3).unwrap().iter().map(|entry| entry["event"].as_str().unwrap().into()).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.server.stop();
        self.thread.take().unwrap().join().unwrap();
    }
}

struct Enclave {
    replicas: Replicas,
    body: ReportBody,
    /// What the host last saw it send.
    last: std::cell::RefCell<Vec<u8>>,
}

impl Carrier for Enclave {
    fn post(&self, request: Vec<u8>) -> Result<Vec<u8>, String> {
        self.last.replace(request.clone());
        self.replicas.post(&request).map_err(|error| error.to_string())
    }

    fn random(&self, buffer: &mut [u8]) {
        getrandom::fill(buffer).unwrap();
    }
}

impl Quoter for Enclave {
    fn quote(&self, &report_data: &[u8; 64]) -> Result<Vec<u8>, String> {
        Ok(model::quote(&ReportBody { report_data, ..self.body }))
    }
}

#[track_caller]
fn says<T: std::fmt::Debug>(result: Result<T, impl ToString>, words: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(words), "{message}");
}
