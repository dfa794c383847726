//! Keeps the key server told of one volume's state.

use cloister_boot::STATUS_FAILED;
use cloister_release::{Failure, State, Step, Witness};
use cloister_volume::Root;

use crate::log::shown;
use crate::prelude::*;

pub struct Notary {
    kernel: &'static Kernel,
    witness: Witness,
    /// The volume, as the user calls it.
    name: String,
    holder: [u8; 32],
    step: Step,
    /// What the server last accepted, or why it accepted nothing. It is held until the server answers, so states arrive in order.
    latest: Mutex<Result<State, String>>,
}

impl Notary {
    pub fn new(kernel: &'static Kernel, witness: Witness, volume: &cloister_boot::volume::Volume) -> Self {
        let mut holder = [0; _];
        kernel.platform.random(&mut holder);
        let step = if volume.writable { Step::Write } else { Step::Read };
        Self { kernel, witness, name: shown(&volume.name), holder, step, latest: Mutex::new(Err(String::new())) }
    }

    /// Whether the server has stored this state. If it refuses the first, [`Notary::objection`] says why.
    pub fn record(&self, Root(root): Root, Root(parent): Root) -> bool {
        let (mut latest, state) = (self.latest.lock(), State { holder: self.holder, step: self.step, root, parent });
        match self.tell(&state) {
            Ok(()) => *latest = Ok(state),
            Err(failure) if latest.is_err() => *latest = Err(format!("{failure}")),
            Err(failure) => self.give_up(&failure),
        }
        latest.as_ref().is_ok_and(|latest| latest.root == root)
    }

    pub fn objection(&self) -> Option<String> {
        self.latest.lock().clone().err()
    }

    /// Tells the server that the volume is still in use. One that is away can be told later.
    pub fn renew(&self) {
        if let Ok(state @ State { step: Step::Write, .. }) = &*self.latest.lock()
            && let Err(failure @ Failure::Refused(_)) = self.tell(state)
        {
            self.give_up(&failure);
        }
    }

    /// Lets another run have the volume at once. If the server is not told, that must wait for the lease to end.
    pub fn leave(&self) {
        if let Ok(state @ State { step: Step::Write, .. }) = &mut *self.latest.lock() {
            state.step = Step::Leave;
            let _ = self.tell(state);
        }
    }

    fn tell(&self, state: &State) -> Result<(), Failure> {
        self.witness.tell(self.kernel.courier().map_err(|reason| Failure::Unreachable(reason.into()))?, state)
    }

    /// The volume may have moved on without this run, whose program must then not go on answering from its copy.
    fn give_up(&self, failure: &Failure) {
        self.kernel.log(format_args!("cannot go on with {}: {failure}", self.name));
        self.kernel.host.exit(STATUS_FAILED);
    }
}
