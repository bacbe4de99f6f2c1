//! Runs a closure as a program of its own.
//!
//! The test binary starts itself again for the one test. There the test runs from its beginning,
//! passes over its earlier launches, and runs the closure in place of this one. So a test must
//! reach its launches in the same order in every process.

use std::cell::Cell;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::watchdog::{time_limit, with_time_limit};

/// Tells a relaunched test which of its launches it stands for.
const LAUNCH_NUMBER: &str = "NDHALO_TEST_LAUNCH";

/// Each process prints this when its closure returns.
const FINISHED: &str = "[the program finished]";

/// The status of `timeout` when the time is up.
const TIMED_OUT: i32 = 124;

static IN_PROGRAM: AtomicBool = AtomicBool::new(false);

pub struct Launch {
    command: Command,
    processes: usize,
}

/// How a launch ended.
pub struct Ending {
    pub status: ExitStatus,
    /// The standard output of all processes, and then their standard error.
    pub output: String,
}

impl Launch {
    /// One process, with no launcher.
    pub fn alone() -> Self {
        Self { command: Command::new(this_binary()), processes: 1 }
    }

    /// Under the launcher that `MPIRUN` names.
    pub fn mpi(processes: usize) -> Self {
        Self::by(&std::env::var("MPIRUN").unwrap_or_else(|_| "mpirun".into()), processes)
    }

    /// `launcher` may have options, after spaces.
    pub fn by(launcher: &str, processes: usize) -> Self {
        let mut command = Command::new("timeout");
        command
            .args(["--kill-after=5", &time_limit().as_secs().to_string()])
            .args(launcher.split_whitespace());
        command.args(["-n", &processes.to_string()]).arg(this_binary());
        let settings = include_str!("../mpi.env").lines().filter(|line| !line.starts_with('#'));
        command.envs(settings.filter_map(|line| line.split_once('=')));
        Self { command, processes }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Checks that every process runs `program` to its end, and exits with success.
    pub fn succeeds(self, program: impl FnOnce()) {
        let processes = self.processes;
        self.run(program, |Ending { status, output }| {
            // Shown with `--nocapture`.
            print!("{output}");
            let finished = output.matches(FINISHED).count();
            assert!(
                status.success() && finished == processes,
                "{finished} of {processes} processes finished ({status})"
            );
        });
    }

    /// Checks that the launch fails, and prints all the `phrases`.
    pub fn fails(self, phrases: &[&str], program: impl FnOnce()) {
        self.run(program, |Ending { status, output }| {
            assert!(
                !status.success() && phrases.iter().all(|phrase| output.contains(phrase)),
                "expected a failure with {phrases:?}, but got {status}:\n{output}"
            );
        });
    }

    /// Runs `program` in the new processes, and `check` in this one.
    pub fn run(mut self, program: impl FnOnce(), check: impl FnOnce(Ending)) {
        thread_local!(static LAUNCHES: Cell<usize> = const { Cell::new(0) });
        let number = LAUNCHES.replace(LAUNCHES.get() + 1).to_string();
        match std::env::var(LAUNCH_NUMBER) {
            Ok(ours) if ours == number => {
                IN_PROGRAM.store(true, Ordering::Relaxed);
                with_time_limit(program);
                println!("{FINISHED}");
                std::process::exit(0);
            }
            Ok(_) => {}
            Err(_) => {
                self.command.env(LAUNCH_NUMBER, number);
                check(self.wait());
            }
        }
    }

    fn wait(mut self) -> Ending {
        let command = &mut self.command;
        command.args([&super::test_name(), "--exact", "--nocapture", "--include-ignored"]);
        // Many tests panic on purpose, and resolving a backtrace is slow.
        command.env("RUST_BACKTRACE", "0").stdin(Stdio::null());
        let _turn = take_turn();
        let ended = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        assert!(ended.status.code() != Some(TIMED_OUT), "the launch hangs:\n{output}");
        output.lines().filter(|line| line.starts_with(super::LEFT_OUT)).for_each(super::report);
        Ending { status: ended.status, output }
    }
}

/// Whether a [`Launch`] started this process, and it has yet to reach its closure.
pub fn is_replaying() -> bool {
    std::env::var_os(LAUNCH_NUMBER).is_some() && !IN_PROGRAM.load(Ordering::Relaxed)
}

/// One job runs at a time: ranks that spin are very slow when other jobs take their cores.
pub(super) fn take_turn() -> MutexGuard<'static, ()> {
    static CORES: Mutex<()> = Mutex::new(());
    CORES.lock()
}

fn this_binary() -> std::path::PathBuf {
    std::env::current_exe().expect("the test binary has a path")
}
