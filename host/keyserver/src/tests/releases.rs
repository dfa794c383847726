//! Who gets a secret.

use cloister_attestation::{Source, Verifier, now};
use cloister_release::{Application, KeyPair, Reply, Request, decode};
use cloister_sgx_abi::AttributeFlags;

use super::*;

#[test]
fn only_an_enclave_that_meets_the_policy_gets_a_secret() {
    let rig = Rig::new(Limits::default());
    let get = |change: fn(&mut ReportBody)| {
        let mut enclave = rig.enclave();
        change(&mut enclave.body);
        rig.get(&enclave, "token", Kind::Value)
    };
    assert_eq!(get(|_| {}).unwrap(), b"marmalade");
    says(get(|body| body.mr_enclave[0] = 0), "its measurement is 00aa");
    says(get(|body| body.isv_svn = 2), "its security version is 2");
    says(get(|body| body.attributes.flags = AttributeFlags::DEBUG), "debug enclave");
    says(rig.get(&rig.enclave(), "data", Kind::Value), "has no secret data");
    says(rig.get(&rig.enclave(), "token", Kind::Volume), "has no volume token");
    rig.admin.set_policy("app", policy().replace("true", "false").as_bytes()).unwrap();
    says(get(|_| {}), "from sgx-model");
    assert_eq!(rig.events(), ["release", "refusal", "refusal", "refusal", "refusal", "refusal", "policy_set"]);
    let refusal = &rig.admin.audit(6).unwrap()[0];
    assert_eq!((&refusal["evidence"]["debug"], &refusal["secrets"][0]), (&true.into(), &"token".into()));
}

#[test]
fn a_quote_serves_one_challenge_and_one_key() {
    let rig = Rig::new(Limits::default());
    let enclave = rig.enclave();
    rig.get(&enclave, "token", Kind::Value).unwrap();
    let Some(Request::Release(seen)) = decode(&enclave.last.borrow()) else { panic!() };
    let ask = |service: &Service, request, now| service.answer(request, rig.server.address, now).unwrap();
    let submit = |service: &Service, application, now| match ask(service, Request::Release(application), now) {
        Reply::Refused(reason) | Reply::Stale(reason) => Err(reason),
        _ => Ok(()),
    };
    let rechallenged = || {
        let Reply::Challenge(challenge) = ask(&rig.service, Request::Challenge, now()) else { panic!() };
        Application { challenge, ..seen.clone() }
    };
    let honest = || {
        let application = rechallenged();
        Application { quote: enclave.quote(&application.report_data()).unwrap(), ..application }
    };
    says(submit(&rig.service, seen.clone(), now()), "has been used, so the quote was replayed");
    says(submit(&rig.service, rechallenged(), now()), "for another challenge or another key");
    says(submit(&rig.service, Application { public: KeyPair::new([1; 32]).public, ..honest() }, now()), "another key");
    says(submit(&rig.service, honest(), now() + 61), "too old");
    says(submit(&rig.service, Application { challenge: vec![0; 56], ..honest() }, now()), "not this server's");
    // Anyone can send those, so none is put down to the enclave.
    assert_eq!(rig.events(), ["release"]);

    // A quote that this replica has no collateral for is not refused, so the courier tries the next.
    let mut foreign = honest();
    let in_root = foreign.quote.len() - 100;
    foreign.quote[in_root..][..8].copy_from_slice(b"AAAAAAAA");
    says(enclave.post(cloister_release::encode(&Request::Release(foreign))), "503");

    // Another replica takes this one's challenge, and knows what has been spent.
    let replica = |issued| {
        let source = Some(Source::Fixed(model::collateral(&model::Standing::at(issued)).into()));
        Service::open(
            &Home::open(&rig.file("")).unwrap(),
            Settings { verifier: Verifier { source }, ..Settings::default() },
        )
        .unwrap()
    };
    assert_eq!(submit(&replica(now()), honest(), now()), Ok(()));
    says(submit(&replica(now()), seen.clone(), now()), "has been used");
    says(submit(&replica(now() - 40 * 86_400), honest(), now()), "the collateral has expired");
}
