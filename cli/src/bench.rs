//! `ndhalo bench`: chooses the patterns, measures each, and reports.

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use ndhalo::cuda::Gpu;
use ndhalo::{Communicator, Error, Result};

use crate::case::{self, Case};
use crate::device::DeviceField;
use crate::field::Field;
use crate::graph::{self, Counts};
use crate::pattern::{Direction, Pattern};
use crate::report::{self, Row};
use crate::setting::{Setting, all_gather_text};
use crate::{measure, on_first_rank, print};

#[derive(clap::Args)]
pub struct Options {
    /// "span W", "cube N W AXIS", "box N [W]", "fields N K" or "index N P", optionally followed by
    /// "reduce"; repeatable
    /// [default: the fourteen standard cases]
    #[arg(long = "case", value_name = "CASE")]
    cases: Vec<Case>,

    /// Partition a METIS or Matrix Market graph and time its halo; repeatable
    #[arg(long = "graph", value_name = "FILE")]
    graphs: Vec<PathBuf>,

    /// After each graph's exchange, also time the reduce that adds its ghosts into their owners
    #[arg(long, requires = "graphs")]
    reduce: bool,

    /// Where the cells lie
    #[arg(long, value_enum, default_value = "host")]
    device: Device,

    /// Scale each case's bytes by a random factor from 0.5 to 2
    #[arg(long, value_name = "SEED")]
    untuned: Option<u64>,

    /// Run each case from its smallest size up to the one given, doubling the bytes
    #[arg(long)]
    sweep: bool,

    /// Check every route as usual, but time only a few steps
    #[arg(long)]
    quick: bool,

    /// Draw time and bandwidth against size
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,

    /// Print one line of JSON a case in place of the table
    #[arg(long)]
    json: bool,

    /// Draw the progress bar even if standard error is no terminal, as under most launchers
    #[arg(long)]
    progress: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Device {
    /// In the host's memory
    Host,
    /// In each rank's GPU
    Cuda,
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    let is_svg = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg"));
    is_svg.then_some(path).ok_or("the plot is an SVG picture; give a name that ends in .svg")
}

impl Options {
    fn chosen_cases(&self) -> Result<Vec<Case>, String> {
        let mut cases = self.cases.clone();
        if cases.is_empty() && self.graphs.is_empty() {
            let names: &[&str] = if self.sweep { &case::SWEPT } else { &case::STANDARD };
            cases = names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
        }
        if cases.is_empty() && (self.sweep || self.untuned.is_some()) {
            return Err(
                "--sweep and --untuned resize cases, not graphs; add a --case or leave them out"
                    .into(),
            );
        }
        if self.sweep {
            cases = cases.iter().flat_map(Case::sweep).collect();
        }
        if let Some(seed) = self.untuned {
            let mut random = fastrand::Rng::with_seed(seed);
            cases = cases.iter().map(|case| case.untuned(&mut random)).collect::<Result<_, _>>()?;
        }
        Ok(cases)
    }
}

/// A pattern to measure, and what the report calls it.
struct Job {
    name: String,
    family: String,
    graph: Option<Counts>,
    pattern: Pattern,
}

impl Job {
    fn of_case(comm: &Communicator, case: &Case) -> Self {
        let pattern = case.pattern(comm.rank(), comm.size());
        Self { name: case.to_string(), family: case.family(), graph: None, pattern }
    }

    fn of_graph(comm: &Communicator, path: &Path) -> Result<Self> {
        let (pattern, counts) = graph::distribute(comm, path)?;
        let name = format!("graph {}", path.display());
        Ok(Self { family: name.clone(), name, graph: Some(counts), pattern })
    }

    /// The reduce over the same halo.
    fn reversed(&self) -> Self {
        Self {
            name: format!("{} reduce", self.name),
            family: format!("{} reduce", self.family),
            graph: self.graph,
            pattern: Pattern { direction: Direction::Reduce, ..self.pattern.clone() },
        }
    }
}

/// **Collective.**
pub fn run(comm: &Communicator, options: &Options, mut setting: Setting) -> Result<()> {
    // Whatever can be refused is refused before any time is spent measuring.
    let cases = options.chosen_cases().map_err(Error::other)?;
    let gpu = (options.device == Device::Cuda).then(|| Gpu::of(comm)).transpose()?;
    if let Some(gpu) = &gpu {
        setting.gpus = all_gather_text(comm, &format!("{} ({})", gpu.ordinal(), gpu.name()))?;
    }
    let mut graphs = Vec::new();
    for path in &options.graphs {
        let exchange = Job::of_graph(comm, path)?;
        let reduce = options.reduce.then(|| exchange.reversed());
        graphs.push(exchange);
        graphs.extend(reduce);
    }
    if let Some(path) = &options.plot {
        let open = || OpenOptions::new().append(true).create(true).open(path);
        on_first_rank(comm, || open().map_err(|error| cannot_write(path, error)))?;
    }

    let progress = progress_bar(comm, options.progress, cases.len() + graphs.len());
    let mut rows = Vec::new();
    for job in cases.iter().map(|case| Job::of_case(comm, case)).chain(graphs) {
        progress.set_message(report::printable(&job.name));
        let (pattern, tick) = (&job.pattern, || progress.tick());
        let pace = measure::Pace { before_round: &tick, is_quick: options.quick };
        let figures = match &gpu {
            None => measure::measure(comm, pattern, Field::zeroed(pattern.len), pace),
            Some(gpu) => {
                measure::measure(comm, pattern, DeviceField::zeroed(gpu, pattern.len), pace)
            }
        }?;
        let row = Row { name: job.name, family: job.family, graph: job.graph, figures };
        if options.json {
            on_first_rank(comm, || progress.suspend(|| print(&report::json(&row, &setting))))?;
        }
        rows.push(row);
        progress.inc(1);
    }
    drop(progress);

    on_first_rank(comm, || {
        if !options.json {
            print(&format!("{setting}\n\n{}", report::table(&rows)))?;
        }
        match &options.plot {
            Some(path) => std::fs::write(path, report::plot(&rows)?)
                .map_err(|error| cannot_write(path, error)),
            None => Ok(()),
        }
    })
    .map(drop)
}

fn cannot_write(path: &Path, error: std::io::Error) -> Error {
    Error::other(format!("cannot write the plot to {}: {error}", path.display()))
}

/// It has no ticker thread, and so draws only when called, between the timed rounds.
fn progress_bar(comm: &Communicator, forced: bool, jobs: usize) -> ProgressBar {
    const DRAWS_A_SECOND: u8 = 4;
    let target = match (comm.rank(), forced) {
        (0, true) => ProgressDrawTarget::term_like_with_hz(
            Box::new(console::Term::buffered_stderr()),
            DRAWS_A_SECOND,
        ),
        (0, false) => ProgressDrawTarget::stderr_with_hz(DRAWS_A_SECOND),
        _ => ProgressDrawTarget::hidden(),
    };
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
    ProgressBar::with_draw_target(Some(jobs as u64), target)
        .with_style(style.expect("the template is well formed"))
        .with_finish(ProgressFinish::AndClear)
}
