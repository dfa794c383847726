//! Quotes of the model's, and real ones that others have published.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, thread};

use cloister_certificate::{Key, evidence, extension, host_names, issue, pem};
use cloister_sgx_abi::{AttributeFlags, Report, ReportBody};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use x509_cert::der::Decode;

use crate::certificate::{Attested, Fault};
use crate::model::Standing;
use crate::*;

const NOW: u64 = 1_800_000_000;

fn body() -> ReportBody {
    ReportBody { mr_enclave: [0xaa; 32], mr_signer: [0xbb; 32], isv_prod_id: 7, isv_svn: 3, ..ReportBody::default() }
}

fn fixed(collateral: Collateral) -> Verifier {
    Verifier { source: Some(Source::Fixed(collateral.into())) }
}

fn policy(keys: &str) -> Result<Policy, String> {
    let keys = keys.replace("AA", &format!("'{}'", "aa".repeat(32))).replace("BB", &format!("'{}'", "BB".repeat(32)));
    Policy::parse(format!("version = 1\r\n{keys}").as_bytes())
}

#[test]
fn the_models_quote_counts_only_where_it_is_allowed() {
    let quote = model::quote(&body());
    let found = Verifier::default().verify(&quote, true, NOW).unwrap();
    assert_eq!((found.mrenclave, found.product_id, found.security_version), ([0xaa; 32], 7, 3));
    assert!(found.model && !found.debug && found.tcb_status == "UpToDate");
    assert!(matches!(Verifier::default().verify(&quote, false, NOW), Err(Refusal::Model)));
    // Nor does a verifier that knows nothing of the model take it.
    assert!(dcap_qvl::verify::verify(&quote, &model::collateral(&Standing::at(NOW)), NOW).is_err());
}

#[test]
fn each_key_of_a_policy_refuses_with_its_reason() {
    let standing = Standing { status: "SWHardeningNeeded", advisories: vec!["INTEL-SA-00615"], ..Standing::at(NOW) };
    let found = fixed(model::collateral(&standing)).verify(&model::quote(&body()), true, NOW).unwrap();
    let judge =
        |keys: &str, found| policy(&format!("tcb-status = ['SWHardeningNeeded']\n{keys}")).unwrap().judge(found);
    for (keys, verdict) in [
        ("mrenclave = [BB, AA]", Ok(())),
        ("mrenclave = [BB]", Err(Unwelcome::Measurement("aa".repeat(32)))),
        ("mrsigner = BB\nproduct-id = 7\nlowest-version = 3", Ok(())),
        ("mrsigner = AA\nproduct-id = 7", Err(Unwelcome::Signer("bb".repeat(32)))),
        ("mrsigner = BB", Err(Unwelcome::Product(7, 0))),
        ("mrenclave = [AA]\nlowest-version = 4", Err(Unwelcome::Version(3, 4))),
        (
            "mrenclave = [AA]\nrefused-advisories = ['intel-sa-00615']",
            Err(Unwelcome::Advisory("INTEL-SA-00615".into())),
        ),
    ] {
        assert_eq!(judge(keys, &found), verdict, "{keys}");
    }
    assert_eq!(policy("mrenclave = [AA]").unwrap().judge(&found), Err(Unwelcome::Status("SWHardeningNeeded".into())));

    let mut debug = body();
    debug.attributes.flags |= AttributeFlags::DEBUG;
    let debug = fixed(model::collateral(&standing)).verify(&model::quote(&debug), true, NOW).unwrap();
    assert_eq!(judge("mrenclave = [AA]", &debug), Err(Unwelcome::Debug));
    assert_eq!(judge("mrenclave = [AA]\nallow-debug = true", &debug), Ok(()));
}

#[test]
fn a_faulty_policy_is_explained_and_version_1_is_read() {
    for (keys, words) in [
        ("", "any enclave"),
        ("mrenclave = []", "any enclave"),
        ("mrsigner = 'abc'", "line 2: give 64 hexadecimal digits"),
        ("mrsigner = BB\nallow_debug = true", "line 3: unknown field `allow_debug`"),
        ("mrsigner = BB\ntcb-status = ['Revoked']", "cannot allow \"Revoked\""),
    ] {
        assert!(policy(keys).unwrap_err().contains(words), "{keys}: {:?}", policy(keys));
    }
    assert!(Policy::parse(b"version = 2\nnew = 1").unwrap_err().contains("has version 2"));
    assert!(Policy::parse(include_bytes!("../samples/policy-version-1.toml")).unwrap().allow_model);
}

#[test]
fn expiry_and_revocation_are_refused_by_name() {
    let verify = |standing, now| fixed(model::collateral(&standing)).verify(&model::quote(&body()), true, now);
    assert!(verify(Standing::at(NOW), NOW + 28 * 86_400).is_ok());
    assert!(matches!(verify(Standing::at(NOW), NOW + 30 * 86_400), Err(Refusal::Expired(_))));
    assert!(matches!(verify(Standing { is_revoked: true, ..Standing::at(NOW) }, NOW), Err(Refusal::Revoked(_))));
    assert!(matches!(verify(Standing { status: "Revoked", ..Standing::at(NOW) }, NOW), Err(Refusal::Revoked(_))));
}

#[test]
fn a_changed_quote_is_refused_and_none_causes_a_panic() {
    let (quote, verifier) = (model::quote(&body()), fixed(model::collateral(&Standing::at(NOW))));
    let mut random = fastrand::Rng::with_seed(1);
    // Up to the certificates, every byte is signed or is a signature or a length.
    let certificates = quote.windows(5).position(|bytes| bytes == b"-----").unwrap();
    for at in (0..quote.len()).step_by(13) {
        let mut changed = quote.clone();
        changed[at] ^= 1 << random.u8(..8);
        assert!(verifier.verify(&changed, true, NOW).is_err() || at >= certificates, "{at}");
        assert!(verifier.verify(&quote[..at], true, NOW).is_err());
    }
}

/// A file in the verification crate's own package, which Cargo has fetched. Phala Network published it.
fn published(name: &str) -> PathBuf {
    // `cargo metadata` would say where that is, but first downloads packages that no build needs.
    let id = std::process::Command::new(env!("CARGO")).args(["pkgid", "--frozen", "dcap-qvl"]).output().unwrap().stdout;
    let package = String::from_utf8(id).unwrap().trim().rsplit_once('#').unwrap().1.replace('@', "-");
    let home =
        std::env::var_os("CARGO_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let registries = fs::read_dir(home.join("registry/src")).unwrap().map(|registry| registry.unwrap().path());
    registries.map(|registry| registry.join(&package).join("sample").join(name)).find(|file| file.exists()).unwrap()
}

#[test]
fn a_real_quote_is_checked_under_intels_root() {
    // 2025-06-20, a day after the collateral was issued.
    const THEN: u64 = 1_750_377_600;
    let file = published("sgx_quote");
    let verifier = Verifier { source: Some(Source::file(&file.with_file_name("sgx_quote_collateral.json")).unwrap()) };
    let mut quote = fs::read(&file).unwrap();
    let found = verifier.verify(&quote, false, THEN).unwrap();
    assert_eq!((&*found.tcb_status, found.model, found.debug), ("ConfigurationAndSWHardeningNeeded", false, false));
    assert_eq!((&found.mrenclave[..], &found.report_data[..13]), (&quote[112..144], &b"Hello, world!"[..]));
    assert!(matches!(verifier.verify(&quote, false, THEN + 31 * 86_400), Err(Refusal::Expired(_))));
    assert!(matches!(Verifier::default().verify(&quote, true, THEN), Err(Refusal::NoCollateral(_))));
    assert!(matches!(
        fixed(model::collateral(&Standing::at(THEN))).verify(&quote, true, THEN),
        Err(Refusal::Forged(_))
    ));
    quote[112] ^= 1;
    assert!(matches!(verifier.verify(&quote, false, THEN), Err(Refusal::Forged(_))));
    let other = fs::read(file.with_file_name("tdx_quote")).unwrap();
    assert!(matches!(verifier.verify(&other, false, THEN), Err(Refusal::Malformed(_))));

    // The same, from a service.
    let Some(Source::Fixed(collateral)) = verifier.source else { panic!() };
    let (port, authority) = serve_collateral(*collateral);
    let source =
        Source::service(&format!("https://127.0.0.1:{port}/sgx/certification/v4/"), Some(authority.path())).unwrap();
    let verifier = Verifier { source: Some(source) };
    for _ in 0..2 {
        assert_eq!(verifier.verify(&fs::read(&file).unwrap(), false, THEN).unwrap().mrenclave, found.mrenclave);
    }
}

#[test]
fn a_silent_pccs_holds_only_so_many_threads_and_is_not_asked_again_at_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = Source::service(&format!("https://{}", listener.local_addr().unwrap()), None);
    let Ok(Source::Service(service)) = &source else { panic!() };
    let ask = |machine: usize| service.get_kind((format!("{machine:012X}"), "platform")).unwrap_err();
    thread::scope(|scope| {
        // Below the bound, each kind of machine that a quote claims holds a thread and a connection.
        let hold = |machine| (scope.spawn(move || ask(machine)), listener.accept().unwrap());
        let held: Vec<_> = (0..collateral::MAX_WAITING).map(hold).collect();
        assert!(ask(held.len()).contains("too many"));
    });
    assert!(ask(0).contains("cannot reach"));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

/// A PCCS that answers four requests, and its certificate.
fn serve_collateral(it: Collateral) -> (u16, tempfile::NamedTempFile) {
    let (key, listener) = (Key::new(b"test"), TcpListener::bind("127.0.0.1:0").unwrap());
    let certificate = issue(("test", &key), ("test", &key), &[host_names(&["127.0.0.1".into()])]);
    let (port, file) = (listener.local_addr().unwrap().port(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, pem("CERTIFICATE", &certificate)).unwrap();
    let config = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::from_pem_slice(key.to_pem().as_bytes()).unwrap();
    let config = Arc::new(config.with_no_client_auth().with_single_cert(vec![certificate.into()], key).unwrap());
    let signed = |name, text: &str, signature: &[u8]| {
        format!(r#"{{"{name}":{text},"signature":"{}"}}"#, hex::encode(signature)).into_bytes()
    };
    thread::spawn(move || {
        for socket in listener.incoming().take(4) {
            let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket.unwrap());
            let lines: Vec<_> =
                BufReader::new(&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let (header, chain, body) =
                match lines[0].split(' ').nth(1).unwrap().strip_prefix("/sgx/certification/v4/").unwrap() {
                    "pckcrl?ca=processor&encoding=der" => {
                        ("SGX-PCK-CRL-Issuer-Chain", &*it.pck_crl_issuer_chain, it.pck_crl.clone())
                    }
                    "tcb?fmspc=00A067110000" => (
                        "TCB-Info-Issuer-Chain",
                        &*it.tcb_info_issuer_chain,
                        signed("tcbInfo", &it.tcb_info, &it.tcb_info_signature),
                    ),
                    "qe/identity" => (
                        "SGX-Enclave-Identity-Issuer-Chain",
                        &*it.qe_identity_issuer_chain,
                        signed("enclaveIdentity", &it.qe_identity, &it.qe_identity_signature),
                    ),
                    "rootcacrl" => ("Request-ID", "1", hex::encode(&it.root_ca_crl).into()),
                    other => panic!("{other}"),
                };
            let chain = percent_encoding::utf8_percent_encode(chain, percent_encoding::NON_ALPHANUMERIC);
            let head = format!(
                "HTTP/1.1 200 OK\r\n{header}: {chain}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            stream.write_all(&[head.into_bytes(), body].concat()).and_then(|()| stream.flush()).unwrap();
        }
    });
    (port, file)
}

#[test]
fn a_certificates_quote_vouches_for_its_key_and_no_other() {
    let (key, other, names) = (Key::new(b"enclave"), Key::new(b"other"), ["localhost".to_owned()]);
    let quote_for = |data: &[u8; 64]| Ok::<_, ()>(model::quote(&ReportBody { report_data: *data, ..body() }));
    let check = |certificate: &[u8]| {
        let attested = Attested::read(certificate)?;
        attested.check(&Verifier::default().verify(&attested.quote, true, NOW).unwrap())
    };
    let honest = evidence::certify(&key, &names, quote_for).unwrap();
    assert_eq!(check(&honest), Ok(()));
    assert_eq!(certificate::find(pem("CERTIFICATE", &honest).replace('\n', "\r\n").as_bytes()).unwrap()[..], honest);
    assert!(certificate::find(&model::quote(&body())).is_none());

    let quote = Attested::read(&honest).unwrap().quote;
    assert_eq!(check(&evidence::certify(&other, &names, |_| Ok::<_, ()>(quote)).unwrap()), Err(Fault::Replayed));
    let with_tail = |data: &[u8; 64]| quote_for(&std::array::from_fn(|at| if at == 63 { 1 } else { data[at] }));
    assert_eq!(check(&evidence::certify(&other, &names, with_tail).unwrap()), Err(Fault::Replayed));
    let parsed = x509_cert::Certificate::from_der(&honest).unwrap();
    let copied =
        extension(evidence::EXTENSION, parsed.tbs_certificate().extensions().unwrap()[1].extn_value.as_bytes());
    assert_eq!(check(&issue(("x", &other), ("x", &other), &[copied])), Err(Fault::Replayed));
    assert_eq!(check(&issue(("x", &other), ("x", &other), &[host_names(&names)])), Err(Fault::Plain));
    assert_eq!(check(&honest[..200]), Err(Fault::Malformed));
}

#[test]
#[ignore = "it needs other products' certificates: set CLOISTER_CERTIFICATES to a folder of them"]
fn other_products_certificates_vouch_for_their_keys() {
    let files =
        fs::read_dir(std::env::var("CLOISTER_CERTIFICATES").unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.extension().is_some_and(|ending| ending == "pem")).collect();
    assert!(!files.is_empty());
    for file in files {
        let attested = Attested::read(&certificate::find(&fs::read(&file).unwrap()).unwrap()).unwrap();
        let quote = dcap_qvl::quote::Quote::parse(&attested.quote).unwrap();
        assert!(attested.is_covered_by(&quote.report.as_sgx().unwrap().report_data), "{file:?}");
    }
}

#[test]
fn the_quoting_service_is_spoken_to_in_its_own_protocol() {
    let folder = tempfile::tempdir().unwrap();
    let (path, quote) = (folder.path().join("aesm.socket"), model::quote(&body()));
    let field = |tag: &[u8], bytes: &[u8]| {
        let mut length = Vec::new();
        prost::encode_length_delimiter(bytes.len(), &mut length).unwrap();
        [tag, &length, bytes].concat()
    };
    let success = |tag, bytes: &[u8]| field(tag, &[&[8, 0][..], &field(&[0x12], bytes)].concat());
    // The service pads a quote to the room that it was given.
    let answers = [
        success(&[0x7a], &[5; 512]),
        success(&[0x8a, 1], &[&quote[..], &[0; 99]].concat()),
        field(&[0x8a, 1], &[8, 44]),
    ];
    let listener = UnixListener::bind(&path).unwrap();
    let service = thread::spawn(move || {
        answers.map(|answer| {
            let (mut socket, mut length) = (listener.accept().unwrap().0, [0; 4]);
            socket.read_exact(&mut length).unwrap();
            let mut request = vec![0; u32::from_le_bytes(length) as usize];
            socket.read_exact(&mut request).unwrap();
            socket.write_all(&[&answer.len().to_le_bytes()[..4], &answer].concat()).unwrap();
            request
        })
    });
    let (aesm, report) = (Aesm::new(Some(path)), Report { body: body(), ..Report::default() });
    assert_eq!((aesm.target().unwrap(), aesm.quote(&report).unwrap()), (vec![5; 512], quote));
    assert!(aesm.quote(&report).unwrap_err().to_string().contains("AESM error 44"));
    let [init, get, _] = service.join().unwrap();
    let key = &init[6..262];
    assert_eq!(init, field(&[0x7a], &[&field(&[0x0a], key)[..], &[0x18, 1, 0x20, 32]].concat()));
    let report = field(&[0x0a], zerocopy::IntoBytes::as_bytes(&report));
    assert_eq!(get, field(&[0x8a, 1], &[&report[..], &field(&[0x12], key), &[0x20, 0x80, 0x80, 1]].concat()));
    assert!(aesm.target().unwrap_err().to_string().contains("check that aesmd runs"));
}
