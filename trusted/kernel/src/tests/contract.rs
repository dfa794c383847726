//! The mock notices what it is there to notice.

use cloister_hostcall::files::Place;
use cloister_platform::{AddressSpace, Backing, Platform, Protection, ThreadBody};

use super::mock::BOUNDS;
use super::prelude::*;

const PANICKED: Result<u8, &str> = Err("a thread panicked");

/// The outcome of `work` on the first thread of a new address space.
fn in_space(work: fn(&dyn AddressSpace) -> Result<()>) -> Result<u8, &'static str> {
    let application = Application::new(false);
    let founder = |space: Arc<dyn AddressSpace>| -> ThreadBody {
        Box::new(move |_| application.host.end(Ok(u8::from(work(&*space).is_err()))))
    };
    application.mock.spawn(application.mock.reserve_thread().unwrap(), Box::new(founder)).unwrap();
    application.finish()
}

#[test]
fn a_range_must_be_whole_pages_within_the_bounds() {
    assert_eq!(in_space(|space| space.map(BOUNDS, Protection::READ, Backing::Zero, true)), Ok(0));
    assert_eq!(in_space(|space| space.unmap(BOUNDS.start..BOUNDS.start + 1)), PANICKED);
    assert_eq!(in_space(|space| space.unmap(0..BOUNDS.end)), PANICKED);
    assert_eq!(in_space(|space| space.protect(BOUNDS, Protection::READ)), PANICKED);
}

#[test]
fn only_its_own_threads_may_call_an_address_space() {
    assert_eq!(Application::new(false).with_task(|task| assert_eq!(task.memory.copy_in(0, &mut [0]), 0)), Ok(0));
    let from_outside = |task: &Task| {
        let memory = Arc::clone(&task.memory);
        std::thread::spawn(move || memory.copy_in(0, &mut [0])).join().unwrap();
    };
    assert_eq!(Application::new(false).with_task(from_outside), PANICKED);
}

#[test]
fn the_host_is_never_given_a_path() {
    for (name, outcome) in [(&b"name"[..], Ok(0)), (b"..", PANICKED), (b"a/b", PANICKED)] {
        let application = Application::new(false);
        let place = Place { handle: application.folder, name };
        assert_eq!(application.with_task(move |task| assert!(task.kernel.host.stat(place).is_err())), outcome);
    }
}

#[test]
fn a_failure_in_a_child_fails_the_test() {
    let application = Application::new(false);
    application.start(|guest, _| {
        guest.wait(guest.fork(|guest| assert_eq!(sys!(guest, getpid()), Ok(0))));
    });
    assert_eq!(application.finish(), PANICKED);
}
