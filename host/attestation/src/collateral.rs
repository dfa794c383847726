//! Intel's signed statements about a kind of machine, and where to get them. Whoever supplies them need not be trusted.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

pub use dcap_qvl::QuoteCollateralV3 as Collateral;
use dcap_qvl::config::PckCa;
use dcap_qvl::intel::{quote_ca, quote_fmspc};
use dcap_qvl::quote::Quote;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::https::{Answer, Client, Url};

/// How long an answer serves. A revocation takes this long to be noticed.
const KEPT: Duration = Duration::from_secs(3600);
/// How long a failure serves.
const FAILURE_KEPT: Duration = Duration::from_secs(10);
/// How many threads may wait for the service. A quote names its kind of machine before anything in it is checked.
pub(crate) const MAX_WAITING: usize = 64;
/// Intel's own service does not give its root's revocation list. The root's certificate names this place.
const INTEL_SERVICE: &str = "https://api.trustedservices.intel.com";
const INTEL_ROOT_LIST: &str = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der";

/// Where collateral comes from.
pub enum Source {
    /// It was given.
    Fixed(Box<Collateral>),
    /// A PCCS, or Intel's PCS.
    Service(Service),
}

impl Source {
    /// The JSON in a file.
    pub fn file(path: &Path) -> Result<Self, String> {
        serde_json::from_slice(&crate::read_file(path)?).map(Self::Fixed).map_err(|error| {
            format!("{} is not collateral ({error}); `cloister attest collateral` writes that", path.display())
        })
    }

    /// The service at `url`, whose certificate `authority` has signed, or else one that the system trusts.
    pub fn service(url: &str, authority: Option<&Path>) -> Result<Self, crate::https::Error> {
        let url = Url::parse(url.split("/sgx/certification").next().unwrap_or(url))?;
        Ok(Self::Service(Service { client: Client::new(authority)?, url, cache: Mutex::default() }))
    }
}

/// A kind of machine, and the authority that certifies it.
type Kind = (String, &'static str);

/// What the service said of a kind, and when. It is empty while one thread asks and others wait for that.
type Lookup = OnceLock<(Instant, Result<Collateral, String>)>;

/// Version 4 of Intel's interface for provisioning certification.
pub struct Service {
    client: Client,
    url: Url,
    cache: Mutex<HashMap<Kind, Arc<Lookup>>>,
}

/// A statement and its signature, which is over the very bytes that were sent.
#[derive(Deserialize)]
struct Signed {
    #[serde(alias = "tcbInfo", alias = "enclaveIdentity")]
    statement: Box<RawValue>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

impl Service {
    pub(crate) fn get(&self, quote: &Quote) -> Result<Collateral, String> {
        let uncertified = |error| format!("the quote holds no certificate ({error:#}); check its machine's PCCS");
        let authority =
            if matches!(quote_ca(quote).map_err(uncertified)?, PckCa::Platform) { "platform" } else { "processor" };
        self.get_kind((hex::encode_upper(quote_fmspc(quote).map_err(uncertified)?), authority))
    }

    pub(crate) fn get_kind(&self, kind: Kind) -> Result<Collateral, String> {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        cache.retain(|_, lookup| {
            lookup.get().is_none_or(|(time, found)| time.elapsed() < if found.is_ok() { KEPT } else { FAILURE_KEPT })
        });
        if let Some((_, found)) = cache.get(&kind).and_then(|lookup| lookup.get()) {
            return found.clone();
        }
        let unanswered = cache.values().filter(|lookup| lookup.get().is_none());
        if unanswered.map(|lookup| Arc::strong_count(lookup) - 1).sum::<usize>() >= MAX_WAITING {
            return Err("too many requests are waiting for the PCCS; check --pccs".into());
        }
        let lookup = Arc::clone(cache.entry(kind.clone()).or_default());
        drop(cache);
        let (_, found) = lookup.get_or_init(|| {
            let found = self.fetch(&kind);
            (Instant::now(), found)
        });
        found.clone()
    }

    fn fetch(&self, (machine, authority): &Kind) -> Result<Collateral, String> {
        let route = |rest: &str| self.url.join(&format!("/sgx/certification/v4/{rest}"));
        let list = self.read(&route(&format!("pckcrl?ca={authority}&encoding=der")))?;
        let (levels, enclave) =
            (self.read(&route(&format!("tcb?fmspc={machine}")))?, self.read(&route("qe/identity"))?);
        let root_list =
            self.read(&if self.url.join("") == INTEL_SERVICE { INTEL_ROOT_LIST.into() } else { route("rootcacrl") })?;
        let (levels_chain, enclave_chain) =
            (chain(&levels, "TCB-Info-Issuer-Chain")?, chain(&enclave, "SGX-Enclave-Identity-Issuer-Chain")?);
        let signed = |answer: Answer| {
            serde_json::from_slice::<Signed>(answer.body())
                .map_err(|error| format!("the service's answer is malformed ({error})"))
        };
        let (levels, enclave) = (signed(levels)?, signed(enclave)?);
        Ok(Collateral {
            pck_crl_issuer_chain: chain(&list, "SGX-PCK-CRL-Issuer-Chain")?,
            root_ca_crl: revocation_list(root_list),
            pck_crl: revocation_list(list),
            tcb_info_issuer_chain: levels_chain,
            tcb_info: levels.statement.get().into(),
            tcb_info_signature: levels.signature,
            qe_identity_issuer_chain: enclave_chain,
            qe_identity: enclave.statement.get().into(),
            qe_identity_signature: enclave.signature,
            pck_certificate_chain: None,
        })
    }

    fn read(&self, url: &str) -> Result<Answer, String> {
        let answer = self.client.send("GET", url, None, &[]).map_err(|error| format!("{error}; check --pccs"))?;
        if answer.status() == 200 {
            Ok(answer)
        } else {
            Err(format!("{url} answered {}; check --pccs", answer.status()))
        }
    }
}

fn chain(answer: &Answer, header: &str) -> Result<String, String> {
    let value = answer.headers().get(header).ok_or_else(|| format!("the service sent no {header}; check --pccs"))?;
    Ok(percent_encoding::percent_decode(value.as_bytes()).decode_utf8_lossy().into())
}

/// A PCCS sends some in hexadecimal.
fn revocation_list(answer: Answer) -> Vec<u8> {
    hex::decode(answer.body().trim_ascii()).unwrap_or_else(|_| answer.into_body())
}
