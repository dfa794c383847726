//! A user at a terminal: job control in a shell that runs on Cloister, and in a shell that runs `cloister`.

use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::configuration::{System, User};
use cloister_tests::run::Running;
use cloister_tests::scratch::Scratch;
use cloister_tests::terminal;

cloister_tests::suite![
    the_program_sees_the_terminal,
    a_shell_inside_controls_its_jobs,
    a_background_job_cannot_read,
    a_shell_outside_controls_the_command,
];

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";
const PROMPT: &str = "ready> ";
const BASH_OPTIONS: [&str; 3] = ["--norc", "+o", "history"];
/// Answers in capitals, so that its output differs from the terminal's echo.
const SHOUT: &str = r#"$| = 1; print uc "started\n"; print uc while <STDIN>"#;

/// An interactive bash at its prompt.
struct Shell(Running);

impl Shell {
    fn start(bash: &Command) -> Result<Self> {
        let mut shell = Self(terminal::start(bash)?);
        shell.enter("PS1='ready''> '\n")?;
        Ok(shell)
    }

    /// Types `keys`, and returns what appears before the next prompt.
    fn enter(&mut self, keys: &str) -> Result<String> {
        self.0.send(keys)?;
        self.0.expect(PROMPT)
    }

    fn shows(&mut self, keys: &str, text: &str) -> Result<()> {
        let screen = self.enter(keys)?;
        ensure!(screen.contains(text), "expected {text:?} after {keys:?}, got {screen:?}");
        Ok(())
    }

    fn converse(&mut self, keys: &str, answer: &str) -> Result<()> {
        self.0.send(keys)?;
        self.0.expect(answer).map(drop)
    }

    /// Stops, continues, interrupts and ends `job`, a command line that runs [`SHOUT`].
    fn control(&mut self, job: &str) -> Result<()> {
        self.converse(job, "STARTED")?;
        for _ in 0..2 {
            self.shows(CTRL_Z, "Stopped")?;
            self.shows("echo status $?\n", "status 148")?;
            self.shows("jobs\n", "[1]+  Stopped")?;
            self.converse("fg\n", "<STDIN>")?;
            self.converse("again\n", "AGAIN")?;
        }
        self.enter(CTRL_C)?;
        self.shows("echo status $?\n", "status 130")?;
        self.converse(job, "STARTED")?;
        self.enter(CTRL_D)?;
        self.shows("echo status $?\n", "status 0")
    }

    fn exit(mut self) -> Result<()> {
        self.0.send("exit 7\n")?;
        self.0.finish()?.exits(7).map(drop)
    }
}

fn the_program_sees_the_terminal() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let script = "test -t 0; stty size; stty -echo; echo password >/dev/tty; read word; stty echo; echo ${#word}";
        let mut running = terminal::start(configuration.command(&scratch, "sh")?.args(["-ec", script]))?;
        running.expect("password\r\n")?;
        running.send("secret\n")?;
        running.finish()?.success()?.prints("24 200\r\npassword\r\n6\r\n").map(drop)
    })
}

fn a_shell_inside_controls_its_jobs() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let mut shell = Shell::start(configuration.command(&scratch, "bash")?.args(BASH_OPTIONS))?;
        shell.control(&format!("perl -e '{SHOUT}'\n"))?;
        shell.control(&format!("perl -e '{SHOUT}' | cat\n"))?;
        // Ctrl-C reaches a job that makes no calls, and spares one in the background.
        shell.enter("sleep 1000 &\n")?;
        shell.converse("perl -e 'print uc qq(spinning\\n); 1 while 1'\n", "SPINNING")?;
        shell.enter(CTRL_C)?;
        shell.shows("jobs\n", "Running")?;
        shell.shows("kill -KILL %1; wait $!; echo status $?\n", "status 137")?;
        shell.exit()
    })
}

fn a_background_job_cannot_read() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let mut shell = Shell::start(configuration.command(&scratch, "bash")?.args(BASH_OPTIONS))?;
        shell.enter(&format!("perl -e '{SHOUT}' &\n"))?;
        shell.shows("until [[ $(jobs -s) ]]; do sleep 0.01; done; jobs -l\n", "Stopped (tty input)")?;
        shell.converse("fg\n", "<STDIN>")?;
        shell.converse("now\n", "NOW")?;
        shell.enter(CTRL_D)?;
        shell.exit()
    })
}

fn a_shell_outside_controls_the_command() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let job = configuration.command(&scratch, "perl")?;
        // The host's shell gets the words of the job as its arguments.
        let mut bash = User::Current.command(&scratch, "bash")?;
        bash.args(BASH_OPTIONS).arg("-s").arg(job.get_program()).args(job.get_args());
        let mut shell = Shell::start(&bash)?;
        shell.control(&format!("\"$@\" -e '{SHOUT}'\n"))?;
        shell.exit()
    })
}
