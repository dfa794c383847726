//! Telling the server of each state that a volume reaches.
//!
//! Both directions are sealed under a key that comes from the volume's. Whoever has that could forge the volume itself. A
//! message can be replayed, to no effect: it names the state that it follows, and the server has moved on.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Carrier, Failure, Key, Reply, Request, ask, decode, draw, encode};

/// What an enclave does with a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Opens it to read.
    Read,
    /// Opens it to write, has committed to it, or still has it open.
    Write,
    /// Has closed it.
    Leave,
}

/// A volume, as one run finds or leaves it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct State {
    /// A random name for the run.
    pub holder: [u8; 32],
    /// What the run does.
    pub step: Step,
    /// The volume's root.
    pub root: [u8; 32],
    /// The root before that.
    pub parent: [u8; 32],
}

/// A sealed [`State`], and which volume it is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Testimony {
    /// The application.
    pub application: String,
    /// The name of the volume's key.
    pub volume: String,
    sealed: Vec<u8>,
}

/// Either end of the talk about one volume.
pub struct Witness {
    application: String,
    volume: String,
    key: Key,
}

impl Witness {
    /// For the volume with this key.
    pub fn new(application: &str, volume: &str, key: &[u8]) -> Self {
        let key = Key::derive(key, &encode(&("witness", application, volume)));
        Self { application: application.into(), volume: volume.into(), key }
    }

    /// In the enclave, returns once the server has accepted `state` and stored it.
    pub fn tell(&self, carrier: &impl Carrier, state: &State) -> Result<(), Failure> {
        let sealed = self.key.seal(draw(carrier), &[], &encode(state));
        let (application, volume) = (self.application.clone(), self.volume.clone());
        match ask(carrier, &Request::Witness(Testimony { application, volume, sealed: sealed.clone() }))? {
            Reply::Witnessed(answer) if self.key.open(&sealed, &answer).is_some() => Ok(()),
            _ => Err(Failure::Impostor),
        }
    }

    /// On the server, what a holder of the key said.
    pub fn hear(&self, testimony: &Testimony) -> Option<State> {
        decode(&self.key.open(&[], &testimony.sealed)?)
    }

    /// On the server, the answer that accepts that very message.
    pub fn acknowledge(&self, testimony: &Testimony, salt: [u8; 32]) -> Reply {
        Reply::Witnessed(self.key.seal(salt, &testimony.sealed, &[]))
    }
}
