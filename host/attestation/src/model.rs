//! The model's stand-in for Intel: a root, a machine's certificate, a quoting enclave and collateral, in Intel's forms.
//!
//! **Every key here follows from its name, so anyone can make these quotes.**

use std::sync::LazyLock;

use cloister_certificate::der::{self, OCTETS, OID, explicit, integer, sequence, value};
use cloister_certificate::{Key, extension, issue, name, pem, serial_number, signature_algorithm};
use cloister_sgx_abi::{AttributeFlags, Attributes, ReportBody, TargetInfo};
use dcap_qvl::INTEL_QE_VENDOR_ID;
use dcap_qvl::quote::Quote;
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::Collateral;

/// 1.2.840.113741.1.13.1, under which Intel describes a machine.
const SGX: &[u8] = b"\x2a\x86\x48\x86\xf8\x4d\x01\x0d\x01";
/// 2.5.29.19 and 2.5.29.20.
const BASIC_CONSTRAINTS: &[u8] = b"\x55\x1d\x13";
const LIST_NUMBER: &[u8] = b"\x55\x1d\x14";
/// The kind of machine.
const FMSPC: &[u8; 6] = b"model\0";
/// The security version of each of its parts.
const SVN: u8 = 1;
const DAY: u64 = 24 * 3600;

/// A key and its certificate.
struct Party {
    name: &'static str,
    key: Key,
    /// In PEM, up to the root.
    chain: String,
    certificate: Vec<u8>,
}

impl Party {
    fn new(name: &'static str, issuer: Option<&Self>, extension: Vec<u8>) -> Self {
        let key = Key::new(name.as_bytes());
        let certificate =
            issue((name, &key), issuer.map_or((name, &key), |issuer| (issuer.name, &issuer.key)), &[extension]);
        let chain = pem("CERTIFICATE", &certificate) + issuer.map_or("", |issuer| &issuer.chain);
        Self { name, key, chain, certificate }
    }

    fn revocation_list(&self, standing: &Standing, revoked: Option<&Self>) -> Vec<u8> {
        let [from, until] =
            standing.dates().map(|date| value(der::UTC_TIME, &[date.strftime("%y%m%d%H%M%SZ").to_string().as_bytes()]));
        let entries =
            revoked.map(|party| sequence(&[&sequence(&[&serial_number(&party.key), &from])])).unwrap_or_default();
        let extensions = explicit(0, &sequence(&[&extension(LIST_NUMBER, &integer(&[1]))]));
        self.key.endorse(&sequence(&[
            &integer(&[1]),
            &signature_algorithm(),
            &name(self.name),
            &from,
            &until,
            &entries,
            &extensions,
        ]))
    }
}

static ROOT: LazyLock<Party> =
    LazyLock::new(|| Party::new("Cloister SGX model root, for tests only", None, constraints(true)));
static AUTHORITY: LazyLock<Party> =
    LazyLock::new(|| Party::new("Cloister SGX model PCK CA", Some(&ROOT), constraints(true)));
static MACHINE: LazyLock<Party> =
    LazyLock::new(|| Party::new("Cloister SGX model PCK", Some(&AUTHORITY), description()));
static NOTICES: LazyLock<Party> =
    LazyLock::new(|| Party::new("Cloister SGX model TCB signing", Some(&ROOT), constraints(false)));
static QUOTING: LazyLock<Key> = LazyLock::new(|| Key::new(b"Cloister SGX model attestation key"));

fn constraints(is_authority: bool) -> Vec<u8> {
    let flag = if is_authority { value(der::BOOLEAN, &[&[0xff]]) } else { Vec::new() };
    extension(BASIC_CONSTRAINTS, &sequence(&[&flag]))
}

/// What a PCK certificate says of its machine.
fn description() -> Vec<u8> {
    let field = |arcs: &[u8], contents: &[u8]| sequence(&[&value(OID, &[SGX, arcs]), contents]);
    let octets = |bytes: &[u8]| value(OCTETS, &[bytes]);
    // The processor's sixteen parts, and then the provisioning enclave.
    let versions: Vec<_> = (1..=17).flat_map(|part| field(&[2, part], &integer(&[SVN]))).collect();
    let fields = [
        field(&[1], &octets(&[0; 16])),
        field(&[2], &sequence(&[&versions, &field(&[2, 18], &octets(&[SVN; 16]))])),
        field(&[3], &octets(&[0; 2])),
        field(&[4], &octets(FMSPC)),
        field(&[5], &value(der::ENUMERATED, &[&[0]])),
    ];
    extension(SGX, &sequence(&[&fields.concat()]))
}

fn quoting_enclave() -> ReportBody {
    ReportBody {
        cpu_svn: [SVN; 16],
        attributes: Attributes {
            flags: AttributeFlags::INIT | AttributeFlags::MODE64BIT | AttributeFlags::PROVISION_KEY,
            xfrm: 3,
        },
        mr_enclave: Sha256::digest("Cloister SGX model quoting enclave").into(),
        mr_signer: Sha256::digest(ROOT.name).into(),
        isv_prod_id: 1,
        isv_svn: SVN.into(),
        ..ReportBody::default()
    }
}

/// Whom a report must be for, to become a quote.
pub fn target() -> TargetInfo {
    TargetInfo::from(&quoting_enclave())
}

/// The root's certificate, which other verifiers must be given in place of Intel's.
pub fn root() -> Vec<u8> {
    ROOT.certificate.clone()
}

/// Whether `quote` claims to be under the model's root.
pub(crate) fn has_issued(quote: &Quote) -> bool {
    dcap_qvl::intel::extract_cert_chain(quote).is_ok_and(|chain| chain.last() == Some(&ROOT.certificate))
}

/// A quote of version 3 for the enclave that `report` describes.
pub fn quote(report: &ReportBody) -> Vec<u8> {
    let counted = |bytes: &[u8], width: usize| [&bytes.len().to_le_bytes()[..width], bytes].concat();
    // The version, the kind of key, the kind of enclave, and the versions of the quoting and provisioning enclaves.
    let header = [&[3, 0, 2, 0, 0, 0, 0, 0, SVN, 0, SVN, 0][..], &INTEL_QE_VENDOR_ID, &[0; 20]].concat();
    let (signed, key, context) = ([&header, report.as_bytes()].concat(), &QUOTING.point()[1..], [0; 32]);
    let mut own = quoting_enclave();
    own.report_data[..32].copy_from_slice(&Sha256::digest([key, &context].concat()));
    let chain = [&5_u16.to_le_bytes()[..], &counted(MACHINE.chain.as_bytes(), 4)].concat();
    let proof =
        [&QUOTING.sign(&signed), key, own.as_bytes(), &MACHINE.key.sign(own.as_bytes()), &counted(&context, 2), &chain];
    [signed, counted(&proof.concat(), 4)].concat()
}

/// What the model's collateral says.
#[derive(Clone, Debug)]
pub struct Standing {
    /// When it is issued, in seconds since 1970. It holds from the day before, for 30 days.
    pub issued: u64,
    /// The machine's TCB status.
    pub status: &'static str,
    /// What the machine is open to.
    pub advisories: Vec<&'static str>,
    /// Whether its certificate is revoked.
    pub is_revoked: bool,
}

impl Standing {
    /// A machine with no known fault.
    pub fn at(issued: u64) -> Self {
        Self { issued, status: "UpToDate", advisories: Vec::new(), is_revoked: false }
    }

    fn dates(&self) -> [Timestamp; 2] {
        let date = |seconds: u64| seconds.try_into().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
        [self.issued.saturating_sub(DAY), self.issued.saturating_add(29 * DAY)]
            .map(|seconds| date(seconds).unwrap_or_default())
    }
}

/// The collateral for the model's quotes.
pub fn collateral(standing: &Standing) -> Collateral {
    let ([from, until], enclave) = (standing.dates().map(|date| date.to_string()), quoting_enclave());
    let levels = json!({
        "id": "SGX", "version": 3, "issueDate": from, "nextUpdate": until, "fmspc": hex::encode_upper(FMSPC),
        "pceId": "0000", "tcbType": 0, "tcbEvaluationDataNumber": 1,
        "tcbLevels": [{
            "tcb": { "sgxtcbcomponents": vec![json!({ "svn": SVN }); 16], "pcesvn": SVN },
            "tcbDate": from, "tcbStatus": standing.status, "advisoryIDs": standing.advisories,
        }],
    });
    let identity = json!({
        "id": "QE", "version": 2, "issueDate": from, "nextUpdate": until, "tcbEvaluationDataNumber": 1,
        "miscselect": "00000000", "miscselectMask": "FFFFFFFF",
        "attributes": hex::encode_upper(enclave.attributes.as_bytes()), "attributesMask": "FF".repeat(16),
        "mrsigner": hex::encode_upper(enclave.mr_signer), "isvprodid": enclave.isv_prod_id,
        "tcbLevels": [{ "tcb": { "isvsvn": SVN }, "tcbDate": from, "tcbStatus": "UpToDate" }],
    });
    let (tcb_info, qe_identity) = (levels.to_string(), identity.to_string());
    Collateral {
        pck_crl_issuer_chain: AUTHORITY.chain.clone(),
        root_ca_crl: ROOT.revocation_list(standing, None),
        pck_crl: AUTHORITY.revocation_list(standing, standing.is_revoked.then_some(&*MACHINE)),
        tcb_info_issuer_chain: NOTICES.chain.clone(),
        tcb_info_signature: NOTICES.key.sign(tcb_info.as_bytes()).into(),
        tcb_info,
        qe_identity_issuer_chain: NOTICES.chain.clone(),
        qe_identity_signature: NOTICES.key.sign(qe_identity.as_bytes()).into(),
        qe_identity,
        pck_certificate_chain: None,
    }
}
