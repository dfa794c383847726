//! Answers enclaves: challenges, releases, and the states of volumes.

use std::net::SocketAddr;

use cloister_attestation::{Evidence, Refusal};
use cloister_release::{
    Application, Kind, MAX_SECRETS, Order, Reply, Request, Secret, State, Step, Testimony, Witness, check_name,
};
use serde_json::{Value, json};

use crate::metrics::Counter;
use crate::records::{Lease, Record, Records, Volume};
use crate::{Error, Service, log, random};

/// How many seconds a challenge lasts.
const FRESH: u64 = 60;

impl Service {
    pub(crate) fn answer(&self, request: Request, peer: SocketAddr, now: u64) -> Result<Reply, Error> {
        let (reply, success) = match request {
            // Nothing is stored until a genuine enclave spends it.
            Request::Challenge => {
                return Ok(Reply::Challenge(self.challenge_key.seal(random()?, &[], &now.to_le_bytes())));
            }
            Request::Release(application) => (self.release(&application, peer, now)?, Counter::Releases),
            Request::Witness(testimony) => (self.witness(&testimony, peer, now)?, Counter::States),
        };
        if let Reply::Refused(reason) | Reply::Stale(reason) = &reply {
            self.metrics.count(Counter::Refusals);
            log("refusal", &json!({ "peer": peer, "reason": reason }));
        } else {
            self.metrics.count(success);
        }
        Ok(reply)
    }

    fn release(&self, application: &Application, peer: SocketAddr, now: u64) -> Result<Reply, Error> {
        let Order { application: name, secrets, .. } = &application.order;
        let evidence = match self.examine(application, now)? {
            Ok(evidence) => evidence,
            Err(reply) => return Ok(reply),
        };
        let names: Vec<_> = secrets.iter().map(|(name, _)| name).collect();
        let mut details = json!({ "peer": peer, "application": name, "secrets": names, "evidence": evidence });
        self.transaction(|records| {
            if !records.spend(&application.challenge, now)? {
                return Ok(Reply::Stale("the challenge has been used, so the quote was replayed".into()));
            }
            let reply = self.decide(records, application, &evidence)?;
            if let Reply::Refused(reason) = &reply {
                details["reason"] = json!(reason);
            }
            records
                .audit(if matches!(reply, Reply::Released(_)) { "release" } else { "refusal" }, &details)
                .map(|()| reply)
        })
    }

    /// What the quote proves. Until it has proved that an enclave made this very request, that leaves no trace in the store.
    fn examine(&self, application: &Application, now: u64) -> Result<Result<Evidence, Reply>, Error> {
        let Application { order, challenge, quote, .. } = application;
        let refuse = |reason: String| Ok(Err(Reply::Refused(reason)));
        let mut names = order.secrets.iter().map(|(name, _)| name).chain([&order.application]);
        if order.secrets.len() > MAX_SECRETS || names.any(|name| check_name(name).is_err()) {
            return refuse("the request is malformed".into());
        }
        if order.server != self.identity.public {
            return refuse(
                "the manifest names another key server; check --key-server and `key-server.identity`".into(),
            );
        }
        let issued = self.challenge_key.open(&[], challenge).and_then(|time| time.first_chunk().copied());
        if issued.is_none_or(|issued| u64::from_le_bytes(issued).abs_diff(now) > FRESH) {
            return Ok(Err(Reply::Stale(
                "the challenge is too old or not this server's, so the quote may be replayed".into(),
            )));
        }
        let Some(policy) = self.transaction(|records| records.policy(&order.application))? else {
            return refuse(no_policy(&order.application));
        };
        match self.verifier.verify(quote, policy.allow_model, now) {
            Ok(evidence) if evidence.report_data == application.report_data() => Ok(Ok(evidence)),
            Ok(_) => refuse("the quote is for another challenge or another key, so it was replayed".into()),
            // Another replica may have some.
            Err(lack @ Refusal::NoCollateral(_)) => Err(Error(format!("cannot check a quote: {lack}"))),
            Err(refusal) => refuse(format!("the quote proves nothing: {refusal}")),
        }
    }

    fn decide(
        &self,
        records: &mut Records<'_>,
        application: &Application,
        evidence: &Evidence,
    ) -> Result<Reply, Error> {
        let Order { application: name, secrets: wanted, .. } = &application.order;
        // It may have changed while the quote was checked.
        let Some(policy) = records.policy(name)?.filter(|policy| policy.allow_model || !evidence.model) else {
            return Ok(Reply::Refused(no_policy(name)));
        };
        if let Err(unwelcome) = policy.judge(evidence) {
            return Ok(Reply::Refused(format!("the enclave does not meet the policy of {name}: {unwelcome}")));
        }
        let mut secrets = Vec::new();
        for (secret, kind) in wanted {
            secrets.push(match (records.get(name, secret)?, kind) {
                (Some(Record::Value(value)), Kind::Value) => Secret { value: value.into(), is_unused: false },
                (Some(Record::Volume(Volume { key, root, .. })), Kind::Volume) => {
                    Secret { value: key.to_vec().into(), is_unused: root.is_none() }
                }
                (_, Kind::Value) => {
                    return Ok(Reply::Refused(format!(
                        "{name} has no secret {secret}; add it with `cloister keyserver secret`"
                    )));
                }
                (_, Kind::Volume) => return Ok(Reply::Refused(no_volume(name, secret))),
            });
        }
        let granted = application.grant(&self.identity, &secrets, [random()?, random()?]);
        Ok(granted.map_or_else(|| Reply::Refused("the enclave's key is weak".into()), Reply::Released))
    }

    fn witness(&self, testimony: &Testimony, peer: SocketAddr, now: u64) -> Result<Reply, Error> {
        let Testimony { application, volume: name, .. } = testimony;
        if check_name(application).and(check_name(name)).is_err() {
            return Ok(Reply::Refused("the request is malformed".into()));
        }
        self.transaction(|records| {
            let Some(Record::Volume(mut volume)) = records.lock(application, name)? else {
                return Ok(Reply::Refused(no_volume(application, name)));
            };
            let witness = Witness::new(application, name, &volume.key);
            let Some(state) = witness.hear(testimony) else {
                return Ok(Reply::Refused(format!("{name} has another key now; start the application again")));
            };
            let mut details =
                json!({ "peer": peer, "application": application, "volume": name, "root": hex::encode(state.root) });
            // The host can send a message any number of times, and only the first is recorded.
            let before = volume.root;
            match advance(&mut volume, &state, now, self.lease.as_secs()) {
                Ok(event) => {
                    records.put(application, name, &Record::Volume(volume))?;
                    if let Some(event) = event
                        && records.is_news(&(event, state, before), now)?
                    {
                        records.audit(event, &details)?;
                    }
                    Ok(witness.acknowledge(testimony, random()?))
                }
                Err((event, counter, reason)) => {
                    if records.is_news(&(event, state), now)? {
                        self.metrics.count(counter);
                        details["reason"] = Value::from(&*reason);
                        records.audit(event, &details)?;
                    }
                    Ok(Reply::Refused(reason))
                }
            }
        })
    }
}

/// Takes `state` as the volume's latest, and names the event if it is more than a commit.
///
/// The root is what keeps two copies from both committing. The lease only has the second hear of it sooner.
fn advance(
    volume: &mut Volume,
    state: &State,
    now: u64,
    lease: u64,
) -> Result<Option<&'static str>, (&'static str, Counter, String)> {
    let is_holder = volume.lease.is_some_and(|lease| lease.holder == state.holder);
    if let Some(Lease { until, .. }) =
        volume.lease.filter(|lease| state.step != Step::Read && !is_holder && now < lease.until)
    {
        let reason = format!(
            "another copy of the application has the volume; stop that, or if it has died wait {} s",
            until - now
        );
        return Err(("second_copy", Counter::SecondCopies, reason));
    }
    // A run that died may have made one commit which it could not report, and so did not acknowledge.
    if let Some(latest) = volume.root.filter(|latest| ![state.root, state.parent].contains(latest)) {
        let [found, latest] = [state.root, latest].map(hex::encode);
        let reason = format!(
            "the volume was rolled back, or another copy has moved on: its root is {found}, and the latest is {latest}; \
             restore the latest, or accept this one with `cloister keyserver root`"
        );
        return Err(("rollback", Counter::Rollbacks, reason));
    }
    // A reader's is stored too, or the next reader could be shown another child of the same parent.
    volume.root = Some(state.root);
    Ok(match state.step {
        Step::Read => Some("volume_read"),
        Step::Write => {
            volume.lease = Some(Lease { holder: state.holder, until: now.saturating_add(lease) });
            (!is_holder).then_some("volume_opened")
        }
        Step::Leave => {
            volume.lease = None;
            Some("volume_closed")
        }
    })
}

fn no_policy(application: &str) -> String {
    format!("{application} has no policy that could allow it; set one with `cloister keyserver policy`")
}

fn no_volume(application: &str, name: &str) -> String {
    format!("{application} has no volume {name}; add it with `cloister keyserver volume`")
}
