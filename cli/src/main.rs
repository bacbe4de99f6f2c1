//! The `ndhalo` command: says how the library runs here, and measures halo exchange.

mod bench;
mod case;
mod cells;
mod device;
mod field;
mod graph;
mod grid;
mod launch;
mod measure;
#[cfg(test)]
#[path = "../../tests/common/mutate.rs"]
mod mutate;
mod pattern;
#[cfg(feature = "mpi")]
mod peers;
mod plan;
mod report;
mod setting;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand, value_parser};
use ndhalo::{Communicator, Error, Result};

use crate::launch::Launch;
use crate::setting::Setting;

const DEFAULT_RANKS: u16 = 2;

/// Measures halo exchange, on threads or under an MPI launcher.
#[derive(Parser)]
#[command(name = "ndhalo", version)]
struct Arguments {
    /// How many ranks to run as threads [default: 2; under MPI, the launcher decides]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    ranks: Option<u16>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say which MPI, transport, vector instructions and pool size are in use
    Info,
    /// Time halo exchanges; under MPI, beside hand-written MPI
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let launch = Launch::start();
    // Every process meets the same error, so only the first one prints it.
    let status = match Arguments::try_parse() {
        Ok(arguments) => match run(&arguments) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                if launch.is_first_process() {
                    eprintln!("error: {error}");
                }
                ExitCode::FAILURE
            }
        },
        Err(usage) => {
            if launch.is_first_process() {
                // With its stream closed there is nobody left to tell.
                let _ = usage.print();
            }
            ExitCode::from(if usage.use_stderr() { 2 } else { 0 })
        }
    };
    launch.finish();
    status
}

fn run(arguments: &Arguments) -> Result<()> {
    let ranks = usize::from(arguments.ranks.unwrap_or(DEFAULT_RANKS));
    ndhalo::run(ranks, |comm| {
        if arguments.ranks.is_some() && ranks != comm.size() {
            return Err(Error::other(format!(
                "--ranks is {ranks}, but the launcher started {}; leave --ranks out under MPI",
                comm.size()
            )));
        }
        let setting = Setting::gather(comm)?;
        match &arguments.command {
            Command::Info => on_first_rank(comm, || print(&setting.to_string())).map(drop),
            Command::Bench(options) => bench::run(comm, options, setting),
        }
    })
    .map(drop)
}

/// Runs `work` on rank 0, which gets its value; every rank gets its error. **Collective.**
fn on_first_rank<T>(comm: &Communicator, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    comm.agree((comm.rank() == 0).then(work).transpose())
}

/// Unlike `println!`, reports a closed pipe as an error.
fn print(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}
