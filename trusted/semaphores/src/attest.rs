//! The enclave's half of [a handshake](cloister_sem_abi::remote).

use cloister_sem_abi::remote::{Answer, LABEL, Offer};
use cloister_sem_abi::{Error, Key};
use cloister_sgx_abi::{AttributeFlags, Report};
use zerocopy::IntoBytes;

use crate::Semaphores;
use crate::transaction::{Memory, Result, Transaction, ensure};

impl<M: Memory> Semaphores<'_, M> {
    pub(crate) fn attest(&self, transaction: &mut Transaction<'_, M>, offer: &Offer) -> Result<Answer> {
        let Offer { body, key_id, proof } = *offer;
        let mac = (self.report_mac)(&body, &key_id).ok_or(Error::Forged)?;
        let (expected, shared) = Offer::new(&Report { body, key_id, mac });
        ensure(Key(proof) == Key(expected.proof) && body.report_data.starts_with(&LABEL), Error::Forged)?;

        // The host can read a debug enclave's keys, so such a one is in a realm apart.
        let is_debug = body.attributes.flags.contains(AttributeFlags::DEBUG);
        let signer = [&body.mr_signer, body.isv_prod_id.as_bytes(), is_debug.as_bytes()];
        let Key([realm, _]) = self.secret.derive(b"realm   ", &signer);
        let Key([user, _]) = self.secret.derive(b"user    ", &[&body.mr_enclave]);

        let (session, grant) = transaction.start_session(&self.secret)?;
        let nonce = zerocopy::transmute!(transaction.draw(&self.secret)?.0);
        let answer = Answer { session: grant.session, nonce, instance: self.instance };
        transaction.set_key(session, answer.key(&shared))?;
        transaction.set(session.realm(), realm | 1)?;
        transaction.set(session.user(), user).map(|()| answer)
    }
}
