use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use cloister_sem_abi::Operation;

use super::rig::Rig;

#[test]
fn a_call_that_is_killed_at_any_access_happens_whole_or_not_at_all() {
    let mut after_kills = BTreeSet::new();
    for accesses in 0.. {
        let rig = Rig::new();
        let [victim, other] = [(); 2].map(|()| rig.admit(1, 1));
        let set = rig.set(other);
        rig.operate(other, set, 0, &[(0, 2, 0)]);
        rig.memory.fuse.store(accesses, Relaxed);
        let call = || rig.operate(victim, set, 0, &[(0, -2, Operation::UNDO), (1, 2, Operation::UNDO)]);
        if catch_unwind(AssertUnwindSafe(call)).is_ok() {
            break;
        }
        after_kills.insert(rig.values(other, set).unwrap());
        rig.end(victim, set);
        // The next session has the victim's thread, and so its log.
        let heir = rig.admit(1, 1);
        assert_eq!(rig.operate(heir, set, 0, &[(1, 1, 0)]).outcome(), Ok(0));
        assert_eq!(rig.values(heir, set), Ok([2, 1]), "killed after {accesses}");
    }
    assert_eq!(after_kills, [[0, 2], [2, 0]].into());
}
