//! Roots and leases.

use cloister_release::{State, Step, Witness, decode, encode};

use super::*;

/// A way to the server on which the time is chosen.
struct At<'a>(&'a Rig, u64);

impl Carrier for At<'_> {
    fn post(&self, request: Vec<u8>) -> Result<Vec<u8>, String> {
        Ok(encode(&self.0.service.answer(decode(&request).unwrap(), self.0.server.address, self.1).unwrap()))
    }

    fn random(&self, buffer: &mut [u8]) {
        getrandom::fill(buffer).unwrap();
    }
}

#[test]
fn a_volume_has_one_history_and_one_writer() {
    let rig = Rig::new(Limits::default());
    let witness = Witness::new("app", "data", &rig.get(&rig.enclave(), "data", Kind::Volume).unwrap());
    let tell = |time, holder, step, [parent, root]: [u8; 2]| {
        witness.tell(&At(&rig, time), &State { holder: [holder; 32], step, root: [root; 32], parent: [parent; 32] })
    };
    tell(0, 1, Step::Write, [0, 1]).unwrap();
    tell(5, 1, Step::Write, [1, 2]).unwrap();
    // A retry, and then a copy of the very same state.
    tell(5, 1, Step::Write, [1, 2]).unwrap();
    says(tell(24, 2, Step::Write, [1, 2]), "another copy of the application has the volume");
    tell(24, 2, Step::Read, [1, 2]).unwrap();

    // The first run has fallen silent. An older state is still refused, and one that it could not report is not.
    says(tell(25, 2, Step::Write, [0, 1]), "rolled back");
    says(tell(25, 2, Step::Read, [0, 1]), "rolled back");
    tell(25, 2, Step::Write, [2, 3]).unwrap();
    says(tell(26, 1, Step::Write, [2, 4]), "another copy of the application");
    tell(27, 2, Step::Leave, [2, 3]).unwrap();
    says(tell(28, 1, Step::Write, [2, 4]), "another copy has moved on");

    rig.admin.set_root("app", "data", [1; 32]).unwrap();
    tell(29, 3, Step::Write, [0, 1]).unwrap();
    let stranger = State { holder: [3; 32], step: Step::Write, root: [9; 32], parent: [1; 32] };
    says(Witness::new("app", "data", &[0; 32]).tell(&At(&rig, 30), &stranger), "another key");
    assert_eq!(rig.admin.applications().unwrap()["app"]["volumes"]["data"]["root"], "01".repeat(32));
    assert_eq!(
        rig.events().join(" "),
        "release volume_opened second_copy volume_read rollback rollback volume_opened second_copy volume_closed \
         rollback root_set volume_opened"
    );
}

#[test]
fn readers_see_one_history_and_a_replay_is_recorded_once() {
    let rig = Rig::new(Limits::default());
    let enclave = rig.enclave();
    let witness = Witness::new("app", "data", &rig.get(&enclave, "data", Kind::Volume).unwrap());
    let read = |holder, [parent, root]: [u8; 2]| {
        witness
            .tell(&enclave, &State { holder: [holder; 32], step: Step::Read, root: [root; 32], parent: [parent; 32] })
    };
    let replay = || {
        let message = enclave.last.borrow().clone();
        (0..3).for_each(|_| drop(enclave.post(message.clone()).unwrap()));
    };
    rig.admin.set_root("app", "data", [1; 32]).unwrap();
    read(1, [0, 1]).unwrap();
    replay();
    // Two writers each made a commit, and the host passed on neither's report.
    read(2, [1, 2]).unwrap();
    says(read(3, [1, 3]), "another copy has moved on");
    replay();
    // Another run that finds the same is news.
    says(read(4, [1, 3]), "another copy has moved on");
    assert_eq!(rig.events().join(" "), "release root_set volume_read volume_read rollback rollback");
    assert!(rig.service.metrics.to_string().contains("rollbacks_total 2"));
}
