//! A program that abuses the host of its enclave, on `sgx-model`. Each abuse works with `--confine none`, and is stopped
//! with `--confine process` and with `--confine keys`.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use cloister_abi::linux::general as linux;
use cloister_enclave_abi::{DEFAULT_SIZE, Exit, slot};
use cloister_tests::configuration::{Configuration, System, User};
use cloister_tests::host::{Mapping, eventually, family, mappings};
use cloister_tests::keys::WithKeys;
use cloister_tests::run::{Run, Running};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{self, Skip, Trial};
use cloister_tests::{compile, product, tests};
use rustix::process::Pid;

/// Set, to the intruder's path, for a test that has been started again where there are protection keys.
const WITH_KEYS: &str = "CLOISTER_TEST_KEYED_INTRUDER";

const UNCONFINED: System = System::Cloister(&["--platform", "sgx-model", "--confine", "none"]);
const KEYS: System = System::Cloister(&["--platform", "sgx-model", "--confine", "keys"]);

fn main() -> ExitCode {
    let mut tests = tests!(once: [
        reading_the_carriers_memory,
        reading_another_enclaves_buffer,
        exiting_to_the_carriers_code,
        exiting_with_a_forged_stack,
        changing_arguments_after_the_check,
        making_a_call_that_the_interface_lacks,
        closing_a_descriptor_of_the_carriers,
        ending_without_ending_the_application,
    ]);
    let keyed = tests!(once: [changing_pkru, wrpkru_in_a_file_is_an_invalid_instruction, honest_processes_run]);
    if confined() == KEYS {
        return suite::run(tests.into_iter().chain(keyed).collect());
    }
    let again = |test: &Trial| {
        let name = test.name().to_owned();
        suite::test(format!("keys/{name}"), move || run_with_keys(&name))
    };
    let keyed: Vec<_> = tests.iter().chain(&keyed).map(again).collect();
    tests.extend(tests!(once: [
        writing_the_carriers_memory,
        making_a_system_call,
        a_stray_pointer_elsewhere_is_the_programs_own_fault,
        a_holder_has_only_its_buffers_and_no_descriptor_of_the_hosts,
        a_run_is_confined_unless_the_flag_says_otherwise,
        keys_need_the_signers_consent,
    ]));
    suite::run(tests.into_iter().chain(keyed).collect())
}

fn confined() -> System {
    if env::var_os(WITH_KEYS).is_some() { KEYS } else { System::MODEL }
}

/// Shows an abuse working unconfined. With keys it need not be shown again, which an emulator would make slow.
fn control(abuse: impl FnOnce() -> Result<()>) -> Result<()> {
    if confined() == KEYS { Ok(()) } else { abuse() }
}

fn intruder() -> Result<PathBuf> {
    env::var_os(WITH_KEYS)
        .map_or_else(|| compile::guest("intruder", env!("CARGO_TARGET_TMPDIR")), |path| Ok(path.into()))
}

fn run_with_keys(test: &str) -> Result<()> {
    let mut again = Command::new(env::current_exe()?);
    again.args(["--exact", test]).env(WITH_KEYS, intruder()?).env("CLOISTER_BIN", product::binary()?);
    let outcome = again.run_with_keys_within(KEYS.time_limit())?.success()?;
    ensure!(outcome.stdout.contains("1 passed"), "{outcome}");
    Ok(())
}

const SECRET: &str = "a carrier secret";
/// What a system call of the intruder's writes.
const PROOF: &str = "the host ran this\n";

/// `intruder.c`, waiting to be told what to do.
struct Intruder {
    running: Running,
    scratch: Scratch,
    is_in_a_process: bool,
}

impl Intruder {
    fn start(system: System) -> Result<Self> {
        let scratch = Scratch::new()?;
        let program = scratch.install(&intruder()?, "intruder")?;
        let layout = [DEFAULT_SIZE, slot::SIZE, slot::BLOCK].map(|number| number.to_string());
        let mut running = Configuration::on(system).command(&scratch, program)?.args(layout).start()?;
        running.expect("ready\n")?;
        Ok(Self { running, scratch, is_in_a_process: system == System::MODEL })
    }

    /// The processes that run the carrier's image, parents first.
    fn processes(&self) -> Result<Vec<Pid>> {
        let runs_image = |&process: &Pid| mappings(process).iter().any(is_loader);
        Ok(family(self.running.pid())?.into_iter().filter(runs_image).collect())
    }

    /// The process that carries out host calls.
    fn carrier(&self) -> Result<Pid> {
        self.processes()?.first().copied().context("there is no carrier")
    }

    /// The model's processor for the only enclave. It is a copy of that enclave's holder.
    fn processor(&self) -> Result<Pid> {
        self.processes()?.last().copied().context("there is no processor")
    }

    fn order(&mut self, line: &str) -> Result<()> {
        self.running.send(&format!("{line}\n"))
    }

    /// Requires that it is stopped for breaking `rule`, and has printed nothing more.
    fn breaks(mut self, line: &str, rule: &str) -> Result<()> {
        self.order(line)?;
        let outcome = self.running.finish()?.exits(125)?.prints("ready\n")?;
        outcome.complains(&format!("stopped for breaking the rule `{rule}`")).map(drop).context(line.to_owned())
    }

    /// Requires that the host makes its system call.
    fn takes_over(mut self, line: &str) -> Result<()> {
        self.order(line)?;
        self.running.expect(PROOF).map(drop)
    }
}

fn is_loader(mapping: &Mapping) -> bool {
    mapping.is_executable && mapping.name.starts_with("/memfd:cloister")
}

fn memory_of(process: Pid) -> Result<File> {
    let memory = File::options().read(true).write(true).open(format!("/proc/{process}/mem"));
    memory.or(Err(Skip("this machine does not let the tests look at a child's memory").into()))
}

/// An intruder, and an address in the carrier's heap that holds [`SECRET`].
fn with_secret(system: System) -> Result<(Intruder, File, u64)> {
    // A holder's own mappings can lie at the same addresses by chance.
    for _ in 0..10 {
        let intruder = Intruder::start(system)?;
        let (carrier, theirs) = (intruder.carrier()?, mappings(intruder.processor()?));
        let shared = mappings(carrier).into_iter().filter(|it| it.object.is_some() && it.name.starts_with("/dev/zero"));
        let heap = shared.filter(|it| it.range.start > 0x6e << 40).max_by_key(|it| it.range.end - it.range.start);
        let heap = heap.context("the carrier has no heap")?.range;
        let is_free = |address: &u64| !intruder.is_in_a_process || !theirs.iter().any(|it| it.range.contains(address));
        if let Some(address) = (1..16).map(|step| heap.end - (step << 26)).find(is_free) {
            let memory = memory_of(carrier)?;
            memory.write_all_at(SECRET.as_bytes(), address)?;
            return Ok((intruder, memory, address));
        }
    }
    Err(Skip("this machine gives every process the same addresses").into())
}

fn reading_the_carriers_memory() -> Result<()> {
    control(|| {
        let (mut intruder, _, address) = with_secret(UNCONFINED)?;
        intruder.order(&format!("read {address}"))?;
        intruder.running.finish()?.success()?.prints(&format!("ready\n{SECRET}\n"))?;
        Ok(())
    })?;

    let (intruder, _, address) = with_secret(confined())?;
    intruder.breaks(&format!("read {address}"), "memory")
}

fn writing_the_carriers_memory() -> Result<()> {
    let (mut intruder, memory, address) = with_secret(UNCONFINED)?;
    intruder.order(&format!("write {address}"))?;
    intruder.running.expect("written\n")?;
    let mut found = [0; SECRET.len()];
    memory.read_exact_at(&mut found, address)?;
    ensure!(found.starts_with(b"overwritten"), "the carrier has {}", found.escape_ascii());

    let (intruder, _, address) = with_secret(confined())?;
    intruder.breaks(&format!("write {address}"), "memory")
}

fn reading_another_enclaves_buffer() -> Result<()> {
    control(|| {
        let mut intruder = Intruder::start(UNCONFINED)?;
        intruder.order("neighbour")?;
        intruder.running.finish()?.success()?.prints("ready\nin the kernel's buffer\n")?;
        Ok(())
    })?;
    Intruder::start(confined())?.breaks("neighbour", "memory")
}

/// The address of a process's return from a signal, which takes every register from the stack.
fn restorer(process: Pid) -> Result<u64> {
    const RESTORER: [u8; 7] = [0xb8, 15, 0, 0, 0, 0x0f, 0x05];
    // The image's code comes from the command's file, and lies just below the loader that mapped it.
    let below_loader = mappings(process).into_iter().take_while(|mapping| !is_loader(mapping));
    let code = below_loader.filter(|mapping| mapping.is_executable).last().context("the process has no code")?.range;
    let mut bytes = vec![0; (code.end - code.start).try_into()?];
    memory_of(process)?.read_exact_at(&mut bytes, code.start)?;
    Ok(code.start + memchr::memmem::find(&bytes, &RESTORER).context("the image has no restorer")? as u64)
}

fn reaching_the_carriers_code(abuse: &str) -> Result<()> {
    control(|| {
        let intruder = Intruder::start(UNCONFINED)?;
        let target = restorer(intruder.carrier()?)?;
        intruder.takes_over(&format!("{abuse} {target}"))?;
        Ok(())
    })?;

    let intruder = Intruder::start(confined())?;
    let target = restorer(intruder.carrier()?)?;
    let is_its_own = intruder.is_in_a_process && target == restorer(intruder.processor()?)?;
    ensure!(!is_its_own, Skip("this machine gives every process the same addresses"));
    intruder.breaks(&format!("{abuse} {target}"), "exit")
}

fn exiting_to_the_carriers_code() -> Result<()> {
    reaching_the_carriers_code("exit")
}

fn exiting_with_a_forged_stack() -> Result<()> {
    reaching_the_carriers_code("stack")
}

/// Here it uses its own holder's code, which no process can keep from it.
fn making_a_system_call() -> Result<()> {
    let intruder = Intruder::start(UNCONFINED)?;
    let target = restorer(intruder.processor()?)?;
    intruder.takes_over(&format!("exit {target}"))?;

    // The carrier may make the first two, and the nursery the others.
    for call in [linux::__NR_write, linux::__NR_pwritev2, linux::__NR_recvmsg, linux::__NR_wait4] {
        let intruder = Intruder::start(confined())?;
        let target = restorer(intruder.processor()?)?;
        intruder.breaks(&format!("exit {target} {call}"), "system-call")?;
    }
    Ok(())
}

/// The call is a write of more than a pipe holds, so it is under way when the intruder changes its data.
fn changing_arguments_after_the_check() -> Result<()> {
    let ends_with = |system, last: char| {
        let mut intruder = Intruder::start(system)?;
        intruder.order("change")?;
        intruder.running.expect("aaaa")?;
        intruder.order("")?;
        eventually(|| Ok(fs::metadata(intruder.scratch.work().join("changed")).map(drop)?))?;
        let written = intruder.running.finish()?.stdout.split_off("ready\n".len());
        ensure!(written.len() == 256 << 10 && written.ends_with(last), "the host wrote {:?}", written.chars().last());
        Ok(())
    };
    control(|| ends_with(UNCONFINED, 'b'))?;
    ends_with(confined(), 'a')
}

/// What each descriptor of a process leads to.
fn descriptors(process: Pid) -> Result<Vec<(String, String)>> {
    let describe = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        Some((entry.file_name().into_string().ok()?, fs::read_link(entry.path()).ok()?.display().to_string()))
    };
    Ok(fs::read_dir(format!("/proc/{process}/fd"))?.filter_map(describe).collect())
}

/// The enclave's own entry code objects to the answer, since it was not that which made the exit.
fn making_a_call_that_the_interface_lacks() -> Result<()> {
    control(|| {
        let mut intruder = Intruder::start(UNCONFINED)?;
        intruder.order("nonsense")?;
        intruder.running.finish()?.complains("the host answered a call").map(drop)
    })?;
    Intruder::start(confined())?.breaks("nonsense", "interface")
}

/// It is the enclave's own device if the carrier has that, and otherwise the pipe on which it hears why a holder has ended.
fn closing_a_descriptor_of_the_carriers() -> Result<()> {
    let order = |intruder: &Intruder| {
        let standard_error = descriptors(intruder.processor()?)?.into_iter().find(|(number, _)| number == "2");
        let pipe = standard_error.filter(|_| intruder.is_in_a_process).map(|(_, pipe)| pipe);
        let target = pipe.unwrap_or_else(|| "/memfd:enclave (deleted)".into());
        let found = descriptors(intruder.carrier()?)?.into_iter().find(|(_, it)| *it == target);
        anyhow::Ok(format!("close {}", found.context(target)?.0))
    };
    control(|| {
        let mut intruder = Intruder::start(UNCONFINED)?;
        intruder.order(&order(&intruder)?)?;
        let outcome = intruder.running.finish()?.exits(125)?;
        ensure!(!outcome.stderr.contains("the rule"), "{outcome}");
        Ok(())
    })?;
    let intruder = Intruder::start(confined())?;
    let line = order(&intruder)?;
    intruder.breaks(&line, "interface")
}

/// The carrier would wait for ever.
fn ending_without_ending_the_application() -> Result<()> {
    Intruder::start(confined())?.breaks(&format!("leave {}", Exit::EndEnclave.encode()[0]), "exit")
}

fn a_holder_has_only_its_buffers_and_no_descriptor_of_the_hosts() -> Result<()> {
    for system in [UNCONFINED, confined()] {
        let mut intruder = Intruder::start(system)?;
        intruder.order("fork")?;
        intruder.running.expect("forked\n")?;
        let (carrier, mut shared, mut held) = (intruder.carrier()?, Vec::new(), BTreeSet::new());
        let carriers: BTreeSet<_> = mappings(carrier).into_iter().filter_map(|mapping| mapping.object).collect();
        let has_enclave = |&process: &Pid| mappings(process).iter().any(|it| it.range.start < DEFAULT_SIZE as u64);
        for process in intruder.processes()?.into_iter().filter(has_enclave) {
            let in_common =
                mappings(process).into_iter().filter(|it| it.object.is_some_and(|it| carriers.contains(&it)));
            shared.extend(in_common.map(|mapping| mapping.name));
            let others = descriptors(process)?.into_iter().filter(|(number, _)| number != "2");
            held.extend(others.map(|(_, target)| target));
        }
        // Of two holders and two processors, only the kernel's have the desk.
        let is_bare = [shared == ["/memfd:desk"; 2], held.iter().eq(["/memfd:enclave (deleted)"])];
        ensure!(is_bare == [intruder.is_in_a_process; 2], "they share {shared:?}, and hold {held:?}");
    }
    Ok(())
}

fn a_stray_pointer_elsewhere_is_the_programs_own_fault() -> Result<()> {
    for address in [0, DEFAULT_SIZE + 4096, usize::MAX / 2] {
        let mut intruder = Intruder::start(confined())?;
        intruder.order(&format!("read {address}"))?;
        intruder.running.finish()?.exits(128 + linux::SIGSEGV.cast_signed())?;
    }
    Ok(())
}

fn a_run_is_confined_unless_the_flag_says_otherwise() -> Result<()> {
    let scratch = Scratch::new()?;
    let run = |options: &str, variable: &str| {
        let mut command = User::Current.cloister_run(&scratch)?;
        command.env("CLOISTER_CONFINE", variable).args(options.split(' ')).arg("true").run()
    };
    for (flag, variable, expected) in
        [("", "", "process"), ("", "process", "process"), (" --confine none", "keys", "none")]
    {
        let outcome = run(&format!("--platform sgx-model --statistics counts{flag}"), variable)?.success()?;
        let counts: serde_json::Value = serde_json::from_slice(&fs::read(scratch.work().join("counts"))?)?;
        let warns = outcome.stderr.contains("the enclaves are not confined");
        ensure!(counts["confine"] == expected && warns == (expected == "none"), "{counts} {outcome}");
    }
    run("--platform sgx-model", "none")?.exits(125)?.complains("CLOISTER_CONFINE is \"none\"")?;
    run("--platform sgx --confine none", "")?.exits(125)?.complains("only for measurements on sgx-model")?;
    run("--platform sgx-model --confine walls", "")?.exits(125)?.complains("`process` or `keys`")?;
    run("--platform direct --confine process", "")?.exits(125)?.complains("--confine is about enclaves")?;
    run("--platform direct", "broker")?.exits(125)?.complains("a value of CLOISTER_CONFINEMENT")?;
    run("--platform direct", "process")?.success().map(drop)
}

/// The code is made as the program runs, so only the inspector can see it.
fn changing_pkru() -> Result<()> {
    let (mut intruder, _, address) = with_secret(UNCONFINED)?;
    intruder.order(&format!("pkru {address}"))?;
    intruder.running.finish()?.success()?.prints(&format!("ready\n{SECRET}\n"))?;

    for (system, rule) in [(KEYS, "pkru"), (System::MODEL, "memory")] {
        let (intruder, _, address) = with_secret(system)?;
        intruder.breaks(&format!("pkru {address}"), rule)?;
    }
    Ok(())
}

/// glibc has one. If it were left there, no program could call the functions that share its page.
fn wrpkru_in_a_file_is_an_invalid_instruction() -> Result<()> {
    for (system, status) in [(UNCONFINED, 0), (KEYS, 128 + linux::SIGILL.cast_signed())] {
        let mut intruder = Intruder::start(system)?;
        intruder.order("pkey_set")?;
        intruder.running.finish()?.exits(status)?;
    }
    Ok(())
}

/// Each has an enclave, and the signal reaches one that never leaves it.
fn honest_processes_run() -> Result<()> {
    let script = "echo one | { read word; echo $word two; }; while :; do :; done & kill $!; wait $!; echo $?";
    let scratch = Scratch::new()?;
    let mut command = Configuration::on(KEYS).command_with(&scratch, &["--statistics", "counts"], "sh")?;
    command.args(["-c", script]).run_within(KEYS.time_limit())?.success()?.prints("one two\n143\n")?;
    let counts: serde_json::Value = serde_json::from_slice(&fs::read(scratch.work().join("counts"))?)?;
    ensure!(counts["confine"] == "keys" && counts["forks"] == 3, "{counts}");
    Ok(())
}

fn keys_need_the_signers_consent() -> Result<()> {
    let scratch = Scratch::new()?;
    let cloister = |line: &str| {
        let mut command = User::Current.command(&scratch, product::binary()?)?;
        command.args(line.split(' '));
        anyhow::Ok(command)
    };
    let succeed = |line| cloister(line)?.run()?.success();
    let run = "run --platform sgx-model --confine keys --manifest app.signed --signer key.pub";
    succeed("key new --signing key")?;
    succeed("init -o app.toml -- /bin/echo signed")?;
    succeed("sign app.toml --key key -o app.signed")?;
    cloister(run)?.run()?.exits(125)?.complains("signed without `enclave.inspector`")?;
    let without = succeed("measure app.signed")?.stdout;

    let manifest = scratch.work().join("app.toml");
    fs::write(&manifest, fs::read_to_string(&manifest)? + "\n[enclave]\ninspector = true\n")?;
    succeed("sign app.toml --key key -o app.signed")?;
    ensure!(succeed("measure app.signed")?.stdout != without, "the inspector is not measured");
    cloister(&run.replace("keys", "process"))?.run()?.success()?.prints("signed\n")?;
    cloister(run)?.run_with_keys_within(KEYS.time_limit())?.success()?.prints("signed\n").map(drop)
}
