//! A client for key servers and for collateral. It follows no redirection, and uses no proxy.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::Agent;
use ureq::http::{Request, Response, Uri};
use ureq::tls::{Certificate, TlsConfig};

/// Where a key server takes enclaves' messages.
pub const ENCLAVE_ROUTE: &str = "/v1/enclave";

const TO_CONNECT: Duration = Duration::from_secs(5);
const TO_ANSWER: Duration = Duration::from_secs(30);
const MAX_ANSWER: u64 = 6 << 20;

/// A whole response.
pub type Answer = Response<Vec<u8>>;

/// Why there is none.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe them")]
pub enum Error {
    #[error("{0:?} is not a server's URL; give one such as https://keys.example:8443")]
    Url(String),
    #[error("cannot use {} as a certificate authority: {reason}; give a file of PEM certificates", path.display())]
    Authority { path: PathBuf, reason: String },
    #[error("cannot reach {url}: {reason}")]
    Unreachable { url: String, reason: String },
    #[error("{0}; check --key-server and --key-server-ca")]
    NoReplica(String),
}

/// An `https` URL with no query and no final slash.
#[derive(Clone, Debug)]
pub struct Url(String);

impl Url {
    /// Checks `text`.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let is_plain = |uri: Uri| uri.scheme_str() == Some("https") && uri.host().is_some() && uri.query().is_none();
        text.parse()
            .is_ok_and(is_plain)
            .then(|| Self(text.trim_end_matches('/').into()))
            .ok_or_else(|| Error::Url(text.into()))
    }

    /// With `route`, which starts with a slash, at its end.
    pub fn join(&self, route: &str) -> String {
        format!("{}{route}", self.0)
    }
}

/// The certificates in the file `authority`, or else the system's.
pub fn trusted(authority: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, Error> {
    let Some(path) = authority else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let bad = |reason| Error::Authority { path: path.into(), reason };
    let text = crate::read_file(path).map_err(bad)?;
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(&text).collect::<Result<_, _>>().map_err(|error| bad(error.to_string()))?;
    if found.is_empty() { Err(bad("it holds none".into())) } else { Ok(found) }
}

/// Keeps its connections open between requests.
pub struct Client(Agent);

impl Client {
    /// One that trusts [these certificates](trusted).
    pub fn new(authority: Option<&Path>) -> Result<Self, Error> {
        let roots = trusted(authority)?;
        let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
        let tls =
            TlsConfig::builder().unversioned_rustls_crypto_provider(crate::tls::provider()).root_certs(roots.into());
        let config =
            Agent::config_builder().tls_config(tls.build()).proxy(None).max_redirects(0).http_status_as_error(false);
        Ok(Self(config.timeout_connect(Some(TO_CONNECT)).timeout_global(Some(TO_ANSWER)).build().into()))
    }

    /// Makes a request, with a bearer `token` if there is one.
    pub fn send(&self, method: &str, url: &str, token: Option<&str>, body: &[u8]) -> Result<Answer, Error> {
        let exchange = || -> Result<Answer, ureq::Error> {
            let request = Request::builder().method(method).uri(url);
            let request = token.iter().fold(request, |it, token| it.header("Authorization", format!("Bearer {token}")));
            let has_body = matches!(method, "POST" | "PUT");
            let response = if has_body { self.0.run(request.body(body)?) } else { self.0.run(request.body(())?) };
            let (head, mut body) = response?.into_parts();
            Ok(Response::from_parts(head, body.with_config().limit(MAX_ANSWER).read_to_vec()?))
        };
        exchange().map_err(|error| Error::Unreachable { url: url.into(), reason: error.to_string() })
    }
}

/// The replicas of one key server.
pub struct Replicas {
    client: Client,
    urls: Vec<Url>,
    /// The one that last answered.
    current: AtomicUsize,
}

impl Replicas {
    /// For these `urls`, with [these certificates](trusted).
    pub fn new(urls: &[String], authority: Option<&Path>) -> Result<Self, Error> {
        let urls = urls.iter().map(|url| Url::parse(url)).collect::<Result<_, _>>()?;
        Ok(Self { client: Client::new(authority)?, urls, current: 0.into() })
    }

    /// Delivers an enclave's message to the first that will answer it.
    pub fn post(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let mut faults = Vec::new();
        for (index, url) in self.urls.iter().enumerate().cycle().skip(self.current.load(Relaxed)).take(self.urls.len())
        {
            match self.client.send("POST", &url.join(ENCLAVE_ROUTE), None, message) {
                Ok(answer) if answer.status() == 200 => {
                    self.current.store(index, Relaxed);
                    return Ok(answer.into_body());
                }
                Ok(answer) => faults.push(format!("{} answered {}", url.0, complaint(&answer))),
                Err(error) => faults.push(error.to_string()),
            }
        }
        Err(Error::NoReplica(faults.join(", and ")))
    }
}

/// What a key server's failure says.
pub fn complaint(answer: &Answer) -> String {
    let body: serde_json::Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    body["error"].as_str().map_or_else(|| answer.status().to_string(), |error| format!("{}: {error}", answer.status()))
}
