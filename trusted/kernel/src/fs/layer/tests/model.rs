//! Whatever is done to it, a layer shows what a plain file system would.

use super::operations::{Operation, describe, plant, survey, without_numbers};
use super::*;
use crate::fs::Target;
use crate::tests::seeds;

#[test]
fn random_operations_match_a_file_system_in_memory() {
    seeds(6).for_each(|seed| as_root(move |task| compare(task, fastrand::Rng::with_seed(seed))));
}

fn compare(task: &Task, mut random: fastrand::Rng) {
    let ([lower, model], upper) = (plant(task, &mut random), new_upper(task));
    let (untouched, mut top) = (survey(task, &lower), start(task, &lower, upper).unwrap());
    let (mut expected, mut numbers) = (survey(task, &model), BTreeMap::new());
    let mut kept: Vec<[Arc<OpenFile>; 2]> = Vec::new();
    for _ in 0..150 {
        let operation = Operation::random(&mut random, &expected, true);
        if let Ok(file) = open(task, &format!("{model}{}", operation.name), linux::O_RDONLY)
            && !file.location().unwrap().entry.is_folder()
            && random.bool()
        {
            kept.push([file, open(task, &format!("{top}{}", operation.name), linux::O_RDONLY).unwrap()]);
        }
        assert_eq!(operation.apply(task, &top), operation.apply(task, &model), "{operation:?}");

        // Some of these have lost their names, and some of those were never copied up.
        if let Some(files) = random.choice(&kept).filter(|_| operation.action == operations::Action::Change) {
            files.iter().for_each(|file| Target::from(file.clone()).update(task, operation.update()).unwrap());
        }
        kept.iter().for_each(|[plain, layered]| assert_eq!(describe(task, layered), describe(task, plain)));
        if random.u8(..20) == 0 {
            kept.clear();
            top = start(task, &lower, upper).unwrap();
        }

        expected = survey(task, &model);
        let found = survey(task, &top);
        assert_eq!(without_numbers(&found), without_numbers(&expected), "{operation:?}");
        for (plain, layered) in expected.values().zip(found.values()) {
            assert_eq!(*numbers.entry(plain.number).or_insert(layered.number), layered.number, "{operation:?}");
        }
    }
    assert_eq!(numbers.values().collect::<BTreeSet<_>>().len(), numbers.len(), "two files had one number");
    assert_eq!(survey(task, &lower), untouched);
}
