//! Errands for the host. What comes back is believed only as far as its cryptography goes.

use cloister_boot::attestation::{Errand, Outcome};
use cloister_hostcall::Handle;
use cloister_platform::{Identity, Platform, ReportData};
use cloister_release::{Carrier, Quoter};

use crate::host::Host;
use crate::line::Line;
use crate::prelude::*;

pub struct Courier {
    platform: &'static dyn Platform,
    identity: &'static dyn Identity,
    line: Mutex<Line>,
}

impl Courier {
    /// There is none outside an enclave.
    pub fn new(platform: &'static dyn Platform, host: Host, socket: Option<Handle>) -> Result<Option<Self>> {
        let Some((identity, socket)) = platform.identity().zip(socket) else { return Ok(None) };
        let line = Mutex::new(Line { host, socket, sleeper: platform.reserve_thread()?, deadline: None });
        Ok(Some(Self { platform, identity, line }))
    }

    fn run(&self, errand: &Errand) -> Outcome {
        let line = self.line.lock();
        line.send(errand).and_then(|()| line.receive()).unwrap_or_else(|| Err("the host's courier has gone".into()))
    }
}

impl Quoter for Courier {
    fn quote(&self, data: &ReportData) -> Outcome {
        let target = self.run(&Errand::Target)?.try_into().or(Err("the quoting enclave's target is malformed"))?;
        let report = self.identity.report(&target, data).ok_or("no report may have such data")?;
        self.run(&Errand::Quote(report.into()))
    }
}

impl Carrier for Courier {
    fn post(&self, request: Vec<u8>) -> Outcome {
        self.run(&Errand::Post(request))
    }

    fn random(&self, buffer: &mut [u8]) {
        self.platform.random(buffer);
    }
}

impl Kernel {
    pub(crate) fn courier(&self) -> Result<&Courier, &'static str> {
        self.courier.as_ref().ok_or("only an enclave can attest")
    }
}
