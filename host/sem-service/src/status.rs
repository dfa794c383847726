//! What `cloister sem status` shows.

use std::sync::atomic::Ordering::SeqCst;

use cloister_sem_abi::{Counter, Error, Seating};
use serde_json::{Map, Value, json};

use crate::{Processor, Service};

fn object(fields: impl Iterator<Item = (&'static str, u64)>) -> Map<String, Value> {
    fields.map(|(name, count)| (name.into(), count.into())).collect()
}

impl Service {
    /// `not_admitted` counts the connections that the service itself has refused.
    pub fn status(&self, not_admitted: u64) -> Value {
        let (statistics, seating) = (self.report(), self.options.seating);
        let refusals = Error::LOGGED.into_iter().map(|(_, name)| name).zip(statistics.refusals);
        json!({
            "platform": if matches!(self.options.processor, Processor::Hardware) { "sgx" } else { "sgx-model" },
            "pid": std::process::id(),
            "socket": self.options.socket.to_string_lossy(),
            "listen": self.listen.map(|address| address.to_string()),
            "measurement": hex::encode(self.enclave.identity.mr_enclave),
            "instance": hex::encode(self.enclave.site.instance),
            "binding": seating.binding().name(),
            "threads": seating.threads() - Seating::FIRST,
            "switchless": self.options.is_switchless,
            "clients": self.log.sessions(),
            "evictions": self.evictions.load(SeqCst),
            "semaphores": object(["named", "unnamed", "sets"].into_iter().zip(statistics.objects)),
            "counters": object(Counter::ALL.iter().map(|counter| counter.name()).zip(statistics.counters)),
            "refused": object(refusals.chain([("not_admitted", not_admitted)])),
        })
    }
}
