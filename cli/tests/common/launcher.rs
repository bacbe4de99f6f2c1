//! Starts MPI jobs for the tests.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

/// `program` on `ranks` processes, under the launcher that `MPIRUN` names and a time limit.
pub fn mpirun(ranks: usize, program: impl AsRef<OsStr>) -> Command {
    let launcher = std::env::var("MPIRUN").unwrap_or_else(|_| "mpirun".into());
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", "240"]).args(launcher.split_whitespace());
    command.args(["-n", &ranks.to_string()]).arg(program).stdin(Stdio::null());
    command
}
