//! What a host can do to a handshake.

use std::cell::RefCell;

use cloister_enclave_abi::HANDSHAKE_LABEL;
use cloister_sgx_abi::{AttributeFlags, Report, ReportBody};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::Memory;
use crate::handshake::{Ephemeral, Hello, answer_digest, offer_digest};
use crate::{Broken, Channel, Mailbox, Offer, Processor, Side, answer};

/// An enclave on some machine. Like a real one, it can aim a report at any enclave there.
struct Enclave {
    machine: u8,
    identity: ReportBody,
    random: RefCell<fastrand::Rng>,
}

impl Enclave {
    fn new(seed: u64) -> Self {
        let identity = ReportBody { mr_enclave: [1; 32], mr_signer: [2; 32], ..ReportBody::default() };
        Self { machine: 0, identity, random: RefCell::new(fastrand::Rng::with_seed(seed)) }
    }

    fn report(&self, data: [[u8; 32]; 2]) -> Report {
        let body = ReportBody { report_data: data.as_flattened().try_into().unwrap(), ..self.identity };
        Report { body, mac: self.mac(&body), ..Report::default() }
    }

    fn mac(&self, body: &ReportBody) -> [u8; 16] {
        *Sha256::new_with_prefix([self.machine]).chain_update(body.as_bytes()).finalize().first_chunk().unwrap()
    }
}

impl Processor for Enclave {
    fn vouch(&self, digest: &[u8; 32]) -> Report {
        self.report([HANDSHAKE_LABEL, *digest])
    }

    fn is_authentic(&self, report: &Report) -> bool {
        report.mac == self.mac(&report.body)
    }

    fn random(&self, buffer: &mut [u8]) {
        self.random.borrow_mut().fill(buffer);
    }
}

/// Gives the report that an impostor shows for a digest.
type Credentials<'a> = &'a dyn Fn(&[u8; 32]) -> Report;

/// Whether a secret that `victim` sends reaches `impostor`.
fn leaks(mut victim: Channel<Memory>, mut impostor: Channel<Memory>) -> bool {
    let mut message = b"secret".to_vec();
    victim.send(&mut message).unwrap();
    impostor.receive(&mut message).is_ok() && message == b"secret"
}

/// An impostor answers an offer. Says whether it then learns a secret.
fn pose_as_callee(credentials: Credentials<'_>, is_checked: bool) -> Result<bool, Broken> {
    let (victim, (mut caller, callee)) = (Enclave::new(1), Memory::new().mailboxes());
    let impostor = |mut callee: Mailbox<Memory>| {
        let (own, peer) = (Ephemeral::new(&Enclave::new(2))?, Hello::collect(&mut callee)?);
        let digest = answer_digest(&peer.public, &own.public);
        callee.post([&own.public, credentials(&digest).as_bytes()])?;
        Ok(Channel::new(callee, own.agree(&peer.public, &digest)?))
    };
    if is_checked {
        let offer = Offer::post(&victim, caller)?;
        let impostor = impostor(callee)?;
        return Ok(leaks(offer.conclude(&victim)?, impostor));
    }
    // The same exchange of keys, with no look at the report.
    let own = Ephemeral::new(&victim)?;
    caller.post([&own.public, victim.vouch(&offer_digest(&own.public)).as_bytes()])?;
    let impostor = impostor(callee)?;
    let peer = Hello::collect(&mut caller)?;
    let digest = answer_digest(&own.public, &peer.public);
    Ok(leaks(Channel::new(caller, own.agree(&peer.public, &digest)?), impostor))
}

/// An impostor makes an offer, so as to give a callee its orders.
fn pose_as_caller(credentials: Credentials<'_>) -> Result<(), Broken> {
    let (mut caller, callee) = Memory::new().mailboxes();
    let own = Ephemeral::new(&Enclave::new(2))?;
    caller.post([&own.public, credentials(&offer_digest(&own.public)).as_bytes()])?;
    answer(&Enclave::new(1), callee).map(drop)
}

#[track_caller]
fn is_refused(credentials: Credentials<'_>, error: Broken) {
    assert_eq!(pose_as_callee(credentials, false), Ok(true), "with no check, it learns the secret");
    assert_eq!(pose_as_callee(credentials, true), Err(error));
    assert_eq!(pose_as_caller(credentials), Err(error));
}

#[test]
fn twins_get_a_channel() {
    let (caller, callee) = Memory::new().mailboxes();
    let offer = Offer::post(&Enclave::new(1), caller).unwrap();
    let callee = answer(&Enclave::new(2), callee).unwrap();
    assert!(leaks(offer.conclude(&Enclave::new(1)).unwrap(), callee));

    // So the impostors below fail for their reports alone.
    let twin = |digest: &_| Enclave::new(3).vouch(digest);
    assert_eq!(pose_as_callee(&twin, true), Ok(true));
    assert_eq!(pose_as_caller(&twin), Ok(()));
}

#[test]
fn an_enclave_of_another_identity_is_refused() {
    let changes: [fn(&mut ReportBody); 8] = [
        |identity| identity.mr_enclave[31] ^= 1,
        |identity| identity.mr_signer[0] ^= 1,
        |identity| identity.attributes.flags |= AttributeFlags::DEBUG,
        |identity| identity.attributes.xfrm ^= 4,
        |identity| identity.misc_select.as_mut_bytes()[0] ^= 1,
        |identity| identity.isv_prod_id += 1,
        |identity| identity.isv_svn += 1,
        |identity| identity.config_id[0] ^= 1,
    ];
    for change in changes {
        let mut stranger = Enclave::new(3);
        change(&mut stranger.identity);
        is_refused(&|digest| stranger.vouch(digest), Broken::Stranger);
    }
}

#[test]
fn a_report_that_this_processor_did_not_make_is_refused() {
    is_refused(&|digest| Enclave { machine: 1, ..Enclave::new(3) }.vouch(digest), Broken::Report);
}

#[test]
fn a_twins_report_for_another_key_is_refused() {
    is_refused(&|_| Enclave::new(3).vouch(&offer_digest(&[9; 32])), Broken::Exchange);
}

#[test]
fn a_report_over_data_that_a_program_chose_is_refused() {
    let mut nearly = HANDSHAKE_LABEL;
    nearly[31] ^= 1;
    is_refused(&|digest| Enclave::new(3).report([nearly, *digest]), Broken::Exchange);
    is_refused(&|digest| Enclave::new(3).report([*digest, HANDSHAKE_LABEL]), Broken::Exchange);
}

#[test]
fn an_offer_is_no_answer_and_an_old_answer_is_refused() {
    let (caller, host) = (Enclave::new(1), Memory::new());
    let offer = Offer::post(&caller, host.mailboxes().0).unwrap();
    host.ring();
    assert_eq!(offer.conclude(&caller).err(), Some(Broken::Exchange));

    let (first, callee) = host.mailboxes();
    let _first = Offer::post(&caller, first).unwrap();
    answer(&Enclave::new(2), callee).unwrap();
    let old_answer = host.record();
    let second = Offer::post(&caller, host.mailboxes().0).unwrap();
    host.play(&old_answer);
    host.ring();
    assert_eq!(second.conclude(&caller).err(), Some(Broken::Exchange));
}

#[test]
fn a_second_callee_for_one_offer_hears_nothing() {
    let (caller, host, copy) = (Enclave::new(1), Memory::new(), Memory::new());
    let offer = Offer::post(&caller, host.mailboxes().0).unwrap();
    let (_, second) = copy.mailboxes();
    copy.play(&host.record());
    copy.ring();
    answer(&Enclave::new(2), Mailbox::new(host.clone(), Side::Callee)).unwrap();
    let mut second = answer(&Enclave::new(3), second).unwrap();

    offer.conclude(&caller).unwrap().send(&mut b"secret".to_vec()).unwrap();
    copy.play(&host.record());
    copy.ring();
    assert_eq!(second.receive(&mut Vec::new()), Err(Broken::Message));
}
