//! An upper file system that stops at any step of a change, as it does in a crash or on a full disk.

use core::any::Any;
use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::Relaxed;

use super::operations::{Action, Operation, Tree, plant, survey, without_numbers};
use super::*;
use crate::file::File;
use crate::fs::entry::Link;
use crate::fs::{At, Entry, Found, Move, Node, Ownership, Update, Visitor};
use crate::tests::seeds;

struct Failing {
    real: Arc<Entry>,
    /// How many more changes succeed. It is below zero once one has failed.
    fuel: Arc<AtomicI64>,
}

impl Failing {
    fn wrap(found: Found, fuel: &Arc<AtomicI64>) -> Found {
        Found {
            metadata: found.metadata,
            node: Arc::new(Self { real: Entry::new(found, Link::default()), fuel: fuel.clone() }),
        }
    }

    fn real(entry: &Entry) -> &Arc<Entry> {
        &(&*entry.node as &dyn Any).downcast_ref::<Self>().unwrap().real
    }

    fn step(&self) -> Result<&dyn Node> {
        require(self.fuel.fetch_sub(1, Relaxed) > 0, Errno::ENOSPC).map(|()| &*self.real.node)
    }
}

impl Node for Failing {
    fn stat(&self, at: At<'_>) -> Result<Metadata> {
        self.real.node.stat(at)
    }

    fn open(self: Arc<Self>, at: At<'_>, flags: u32) -> Result<Option<Box<dyn File>>> {
        self.real.node.clone().open(at, flags)
    }

    fn lookup(&self, at: At<'_>, name: &[u8]) -> Result<Found> {
        Ok(Self::wrap(self.real.node.lookup(at, name)?, &self.fuel))
    }

    fn list(&self, at: At<'_>, from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        self.real.node.list(at, from, visit)
    }

    fn read_link(&self, at: At<'_>) -> Result<Arc<[u8]>> {
        self.real.node.read_link(at)
    }

    fn attribute(&self, at: At<'_>, name: &[u8]) -> Result<Vec<u8>> {
        self.real.node.attribute(at, name)
    }

    fn attribute_names(&self, at: At<'_>) -> Result<Vec<u8>> {
        self.real.node.attribute_names(at)
    }

    fn update(&self, at: At<'_>, update: Update) -> Result<()> {
        self.step()?.update(at, update)
    }

    fn create(&self, at: At<'_>, name: &[u8], new: New<'_>) -> Result<()> {
        self.step()?.create(at, name, new)
    }

    fn create_open(
        &self,
        at: At<'_>,
        name: Option<&[u8]>,
        who: Ownership,
        flags: u32,
    ) -> Result<(Found, Box<dyn File>)> {
        self.step()?.create_open(at, name, who, flags).map(|(found, file)| (Self::wrap(found, &self.fuel), file))
    }

    fn link(&self, at: At<'_>, name: &[u8], file: &Arc<Entry>) -> Result<()> {
        self.step()?.link(at, name, Self::real(file))
    }

    fn remove(&self, at: At<'_>, name: &[u8], folder: bool) -> Result<()> {
        self.step()?.remove(at, name, folder)
    }

    fn rename(&self, at: At<'_>, request: Move<'_>) -> Result<()> {
        self.step()?.rename(at, Move { folder: Self::real(request.folder), ..request })
    }

    fn resize(&self, at: At<'_>, file: &OpenFile, size: u64) -> Result<()> {
        self.step()?.resize(at, file, size)
    }

    fn set_attribute(&self, at: At<'_>, name: &[u8], value: Option<&[u8]>, flags: u32) -> Result<()> {
        self.step()?.set_attribute(at, name, value, flags)
    }
}

#[test]
fn a_change_that_stops_at_any_step_is_whole_or_absent() {
    seeds(6).for_each(|seed| as_root(move |task| interrupt(task, fastrand::Rng::with_seed(seed))));
}

/// What an interruption must leave whole. A folder's time is set in a step of its own.
fn essence(tree: &Tree) -> Tree {
    let mut tree = without_numbers(tree);
    tree.values_mut().filter(|file| file.is_folder).for_each(|folder| folder.modified = None);
    tree
}

fn interrupt(task: &Task, mut random: fastrand::Rng) {
    let ([lower, model], real) = (plant(task, &mut random), new_upper(task));
    let (fuel, top) = (Arc::new(AtomicI64::new(i64::MAX)), real.top());
    let top = Failing::wrap(Found { metadata: top.stat(task).unwrap(), node: top.entry.node.clone() }, &fuel);
    let upper = task.kernel.vfs.mount_aside(real.system.clone(), top);
    let (mut top, mut after, mut failures) = (start(task, &lower, upper).unwrap(), survey(task, &model), 0);
    for _ in 0..40 {
        let operation = Operation::random(&mut random, &after, true);
        let (before, expected) = (essence(&after), operation.apply(task, &model));
        after = survey(task, &model);
        // Each try may take one step more than the last.
        for steps in 0.. {
            fuel.store(steps, Relaxed);
            let result = operation.apply(task, &top);
            let was_stopped = fuel.swap(i64::MAX, Relaxed) < 0;
            if was_stopped && random.bool() {
                top = start(task, &lower, upper).unwrap();
                let (work, _) =
                    super::super::Upper::new(task, upper.top()).unwrap().child(task, b"work").unwrap().unwrap();
                assert_eq!(work.names(task, 0), Ok(vec![]));
            }
            let found = essence(&survey(task, &top));
            if result != Err(Errno::ENOSPC) {
                assert_eq!((result, found), (expected, essence(&after)), "{operation:?} with {steps} steps");
                break;
            }
            failures += 1;
            // Emptying a file, and changing the owner of a set-user-ID one, take two steps in any file system.
            if !matches!(operation.action, Action::Replace | Action::Change) {
                assert_eq!(found, before, "{operation:?} with {steps} steps");
            }
            assert!(found.keys().eq(before.keys()));
        }
    }
    assert!(failures > 10, "too few changes were stopped");
}
