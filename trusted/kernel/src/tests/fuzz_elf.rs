//! Programs with damaged headers are loaded or refused, and never panic the kernel.

use fastrand::Rng;

use super::executable::{ET_DYN, ET_EXEC, FILE_HEADER_SIZE, HEADERS_SIZE, build, domain};
use super::prelude::*;
use super::{edge, seeds};
use crate::exec::{ExecError, Program, Target};

const CASES_PER_SEED: usize = 1000;
/// The offset and size of each field of the file header that a loader may read.
const FIELDS: [(usize, usize); 11] =
    [(0, 1), (4, 1), (5, 1), (16, 2), (18, 2), (24, 8), (32, 8), (40, 8), (54, 2), (56, 2), (60, 2)];

/// Words from every kind of refusal.
const REFUSALS: [&str; 17] = [
    "not loaded: ENOMEM",
    "not loaded: EPERM",
    "neither an ELF program nor a script",
    "is truncated",
    "for another machine",
    "not a program",
    "program headers have the wrong size",
    "too many program headers",
    "nothing to load",
    "entry point is out of range",
    "a segment is out of range",
    "shorter than its contents",
    "a segment is misaligned",
    "linker's name is malformed",
    "linker: no such file",
    "linker: the ELF file is damaged",
    "linker: it is an ELF file for another machine",
];

fn damage(file: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..4) {
        let (offset, size) = match random.u8(..8) {
            0 | 1 => random.choice(FIELDS).unwrap(),
            2 => (random.usize(..HEADERS_SIZE + 16), 1),
            _ => (8 * random.usize(FILE_HEADER_SIZE / 8..HEADERS_SIZE / 8), 8),
        };
        let old = usize::read_from_prefix(&file[offset..]).unwrap().0;
        let new = match random.u8(..5) {
            0 => random.usize(..8),
            1 => old ^ 1 << random.usize(..8 * size),
            2 => old.wrapping_add_signed(4096 * random.isize(-3..4)),
            3 => edge(random) & !0xfff | old & 0xfff,
            _ => edge(random),
        };
        file[offset..][..size].copy_from_slice(&new.as_bytes()[..size]);
    }
    if random.u8(..16) == 0 {
        file.truncate(random.usize(..file.len()) >> random.u8(..8));
    }
}

fn attempt(task: &Task, path: &[u8]) -> String {
    let program = Program::open(task, &Target::at(path), |budget| Ok((budget.take(["name"])?, budget.take(["A=b"])?)));
    let outcome = match program.map(|program| program.load(task)) {
        Ok(Ok(())) => {
            assert_eq!(task.memory.read(UserPtr::new(task.registers.borrow().rsp)), Ok(1_usize));
            "loaded".into()
        }
        Ok(Err(error)) => format!("not loaded: {error}"),
        Err(ExecError::Linker(_, cause)) => format!("linker: {cause}"),
        Err(error) => error.to_string(),
    };
    task.memory.regions().iter().for_each(|region| task.memory.unmap(region.range.start, region.range.len()).unwrap());
    outcome
}

#[test]
fn damaged_programs_and_linkers_are_loaded_or_refused() {
    let outcomes = Arc::new(Mutex::new(BTreeSet::new()));
    for seed in seeds(4) {
        let (application, outcomes) = (Application::new(seed % 2 == 0), outcomes.clone());
        let cases = move |task: &Task| {
            let (put, mut random) =
                (|name, file: &[u8]| application.host.put(application.folder, name, file), Rng::with_seed(seed));
            let files = [build(ET_EXEC, 0, None), build(ET_DYN, 0, None), build(ET_DYN, 0, Some("/host/linker"))];
            put("linker", &files[1]);
            put("dynamic", &build(ET_EXEC, 0, Some("/host/damaged")));
            for file in &files {
                put("damaged", file);
                assert_eq!([b"/host/damaged", b"/host/dynamic"].map(|path| attempt(task, path)), ["loaded"; 2]);
            }
            for _ in 0..CASES_PER_SEED {
                let mut file = random.choice(&files).unwrap().clone();
                damage(&mut file, &mut random);
                put("damaged", &file);
                outcomes
                    .lock()
                    .insert(attempt(task, if random.u8(..4) == 0 { b"/host/dynamic" } else { b"/host/damaged" }));
            }
        };
        assert_eq!(application.with_task(cases), Ok(0));
    }
    let outcomes = outcomes.lock();
    assert!(outcomes.contains("loaded"));
    for words in REFUSALS {
        assert!(
            outcomes.iter().any(|outcome| outcome.contains(words)),
            "no case ended with \"{words}\": {outcomes:#?}"
        );
    }
}

#[test]
fn damaged_domains_are_loaded_or_refused() {
    const REFUSALS: [&str; 6] =
        ["loaded", "is refused", "is writable", "shares a page", "outside a domain's", "not a domain binary"];
    let outcomes = Arc::new(Mutex::new(BTreeSet::new()));
    for seed in seeds(2) {
        let (application, outcomes) = (Application { domains_only: true, ..Application::new(false) }, outcomes.clone());
        let cases = move |task: &Task| {
            let mut random = Rng::with_seed(seed);
            for _ in 0..CASES_PER_SEED {
                let mut file = domain(0x40_0000, 0, b"", false);
                damage(&mut file, &mut random);
                application.host.put(application.folder, "damaged", &file);
                outcomes.lock().insert(attempt(task, b"/host/damaged"));
            }
        };
        assert_eq!(application.with_task(cases), Ok(0));
    }
    let outcomes = outcomes.lock();
    for words in REFUSALS {
        assert!(outcomes.iter().any(|outcome| outcome.contains(words)), "none ended with \"{words}\": {outcomes:#?}");
    }
}
