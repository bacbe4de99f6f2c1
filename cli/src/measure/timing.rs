//! Times steps: rewrite what is sent, exchange, then read and check what came.

use std::time::Instant;

use ndhalo::{Communicator, Error, Result, ops};

use super::verify::verify;
use super::{Contender, Storage};
use crate::pattern::{Direction, Pattern, cell_count};

const ROUNDS: usize = 9;
/// Enough for the library to try its routes for large faces and settle on one.
const WARM_UP_STEPS: usize = 20;
/// Enough that the 99th percentile is not simply the worst step.
const FEWEST_SAMPLES: usize = 200;

const QUICK_STEPS: usize = 5;

/// Rounds move about the same number of cells whatever the size, counting latency as 600 cells.
fn steps_a_round(cells: usize) -> usize {
    4_000_000 / (cells + 600) + 4
}

/// How a measurement goes.
#[derive(Clone, Copy)]
pub struct Pace<'a> {
    /// Called ahead of each timed round, outside its time.
    pub before_round: &'a dyn Fn(),
    /// Whether rounds have only a few steps.
    pub is_quick: bool,
}

/// The step that exchanges nothing, whose time is taken off the others'.
struct Idle;

impl<S> Contender<S> for Idle {
    fn name(&self) -> &'static str {
        "none"
    }

    fn exchange(&mut self, _: &mut S) -> Result<()> {
        Ok(())
    }

    fn delivers(&self) -> bool {
        false
    }
}

pub struct Stopwatch<'a, S: Storage> {
    comm: &'a Communicator,
    pattern: &'a Pattern,
    pace: Pace<'a>,
    sent: S::Listed<'a>,
    received: S::Listed<'a>,
    busiest_cells: usize,
    steps: usize,
}

impl<'a, S: Storage> Stopwatch<'a, S> {
    /// **Collective.**
    pub fn new(
        comm: &'a Communicator,
        pattern: &'a Pattern,
        field: &S,
        pace: Pace<'a>,
    ) -> Result<Self> {
        let busiest_cells = comm.all_reduce(cell_count(pattern.sent()), ops::Max)?;
        Ok(Self {
            comm,
            pattern,
            pace,
            sent: comm.agree(field.list(pattern.sent()))?,
            received: comm.agree(field.list(pattern.received()))?,
            busiest_cells,
            steps: if pace.is_quick {
                QUICK_STEPS
            } else {
                steps_a_round(busiest_cells).max(S::FEWEST_STEPS)
            },
        })
    }

    /// The most cells that any rank sends in one exchange.
    pub fn busiest_cells(&self) -> usize {
        self.busiest_cells
    }

    /// Checks and warms each contender, then has them take turns. Gives each one's median
    /// microseconds an exchange on the slowest rank. **Collective.**
    pub fn race(
        &self,
        field: &mut S,
        contenders: &mut [&mut dyn Contender<S>],
    ) -> Result<Vec<f64>> {
        verify(self.comm, self.pattern, field, contenders)?;
        for contender in contenders.iter_mut() {
            self.round(field, *contender, WARM_UP_STEPS, None)?;
        }
        let mut idle = [0.0; ROUNDS];
        let mut busy = vec![[0.0; ROUNDS]; contenders.len()];
        // A route inherits the caches of the one before it. So none always follows the same one, and
        // each refills them before its clock starts.
        let (mut order, mut turns) =
            (fastrand::Rng::with_seed(0), Vec::from_iter(0..contenders.len()));
        let mut warm_round = |contender: &mut dyn Contender<S>| {
            self.round(field, contender, self.steps.min(WARM_UP_STEPS), None)?;
            self.round(field, contender, self.steps, None)
        };
        for round in 0..ROUNDS {
            idle[round] = warm_round(&mut Idle)?;
            order.shuffle(&mut turns);
            for &turn in &turns {
                busy[turn][round] = warm_round(contenders[turn])?;
            }
        }
        let idle = percentile(&mut idle, 50);
        Ok(busy.iter_mut().map(|times| percentile(times, 50) - idle).collect())
    }

    /// Percentiles of single exchanges in microseconds, each on the rank where it is worst. Reading
    /// the clock at every step costs time, so this is a pass of its own. **Collective.**
    pub fn percentiles<const N: usize>(
        &self,
        field: &mut S,
        contender: &mut dyn Contender<S>,
        percents: [usize; N],
    ) -> Result<[f64; N]> {
        let steps = if self.pace.is_quick { self.steps } else { self.steps.max(FEWEST_SAMPLES) };
        let mut step_times = |contender: &mut dyn Contender<S>| -> Result<Vec<f64>> {
            let mut clocks = vec![Instant::now(); steps + 1];
            self.round(field, contender, steps, Some(&mut clocks))?;
            Ok(clocks.windows(2).map(|step| microseconds(step[0], step[1])).collect())
        };
        let idle = percentile(&mut step_times(&mut Idle)?, 50);
        let mut busy = step_times(contender)?;
        let mut times = percents.map(|percent| percentile(&mut busy, percent) - idle);
        self.comm.all_reduce_in_place(&mut times, ops::Max)?;
        Ok(times)
    }

    /// Mean microseconds a step on the slowest rank. `clocks` gets the start and each step's end.
    /// One body, out of line, serves every contender, so that subtracting `Idle` is exact.
    #[inline(never)]
    fn round(
        &self,
        field: &mut S,
        contender: &mut dyn Contender<S>,
        steps: usize,
        mut clocks: Option<&mut [Instant]>,
    ) -> Result<f64> {
        let contender = std::hint::black_box(contender);
        let accumulates = self.pattern.direction == Direction::Reduce;
        let (mut expected, delivered) = (0.0, f64::from(contender.delivers()));
        field.clear()?;
        (self.pace.before_round)();
        // A rank that comes late is waited for here, before any clock starts.
        self.comm.barrier()?;

        let start = Instant::now();
        if let Some(clocks) = &mut clocks {
            clocks[0] = start;
        }
        for step in 0..steps {
            let value = (step % 7 + 1) as f64;
            field.rewrite(&self.sent, value)?;
            contender.exchange(field)?;
            expected = value * delivered + if accumulates { expected } else { 0.0 };
            field.check(&self.received, expected)?;
            if let Some(clocks) = &mut clocks {
                field.wait()?;
                clocks[step + 1] = Instant::now();
            }
        }
        field.wait()?;
        let mean = microseconds(start, Instant::now()) / steps as f64;

        // Leaving at the first wrong value would have stranded the other ranks inside MPI.
        let wrong =
            || Error::other(format!("{} delivered wrong values in a timed step", contender.name()));
        self.comm.agree(field.all_were_right()?.then_some(()).ok_or_else(wrong))?;
        self.comm.all_reduce(mean, ops::Max)
    }
}

fn microseconds(from: Instant, to: Instant) -> f64 {
    (to - from).as_secs_f64() * 1e6
}

/// The least value that `percent` of the values do not exceed.
fn percentile(values: &mut [f64], percent: usize) -> f64 {
    let place = (values.len() * percent).div_ceil(100) - 1;
    *values.select_nth_unstable_by(place, f64::total_cmp).1
}

#[cfg(all(test, feature = "mpi"))]
#[path = "../../tests/common/launcher.rs"]
mod launcher;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::case::Case;
    use crate::field::Field;
    use crate::launch::Launch;
    use crate::plan;

    fn pattern_of(comm: &Communicator, case: &str) -> Pattern {
        case.parse::<Case>().unwrap().pattern(comm.rank(), comm.size())
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let mut values: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!(percentile(&mut values, 50), 100.0);
        assert_eq!(percentile(&mut values, 99), 198.0);
        assert_eq!(percentile(&mut [9.0, 1.0, 5.0], 50), 5.0);
    }

    #[test]
    fn a_late_rank_does_not_show_in_the_time() {
        const DELAY: Duration = Duration::from_millis(50);
        let launch = Launch::start();
        let times = ndhalo::run(2, |comm| {
            let pattern = pattern_of(comm, "span 64");
            let sleep = || {
                if comm.rank() == 1 {
                    std::thread::sleep(DELAY);
                }
            };
            // With one step a round, no part of the delay could be averaged away.
            let mut field = Field::zeroed(pattern.len)?;
            let stopwatch = Stopwatch {
                steps: 1,
                ..Stopwatch::new(
                    comm,
                    &pattern,
                    &field,
                    Pace { before_round: &sleep, is_quick: false },
                )?
            };
            let mut plan = plan::build(comm, &pattern)?;
            stopwatch.race(&mut field, &mut [plan.as_mut()])
        });
        launch.finish();
        let times = times.unwrap();
        println!("{} of 2 ranks ran in this process", times.len());
        for time in times.concat() {
            assert!(time.abs() < DELAY.as_micros() as f64 / 2.0, "{time} µs");
        }
    }

    #[cfg(feature = "mpi")]
    #[test]
    fn a_late_process_does_not_show_in_the_time() {
        let test = "measure::timing::tests::a_late_rank_does_not_show_in_the_time";
        let output = launcher::mpirun(2, std::env::current_exe().unwrap())
            .args(["--exact", test, "--test-threads=1", "--nocapture"])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let printed = String::from_utf8_lossy(&output.stdout);
        assert_eq!(printed.matches("1 of 2 ranks ran").count(), 2, "{printed}");
    }

    type Fault = fn(&mut [f64]);

    /// The library's plan, with a fault that strikes after the given call.
    struct Faulty {
        plan: Box<dyn plan::Plan>,
        calls: usize,
        fault: Option<(usize, Fault)>,
    }

    impl Contender for Faulty {
        fn name(&self) -> &'static str {
            "faulty"
        }

        fn exchange(&mut self, field: &mut Field) -> Result<()> {
            self.plan.exchange(field)?;
            self.calls += 1;
            if let Some((_, fault)) = self.fault.filter(|&(call, _)| call == self.calls) {
                fault(field.cells());
            }
            Ok(())
        }
    }

    fn assert_caught(call: usize, fault: Fault, message: &str) {
        let errors = ndhalo::run(2, |comm| {
            let pattern = pattern_of(comm, "span 4");
            let fault = (comm.rank() == 1).then_some((call, fault));
            let mut faulty = Faulty { plan: plan::build(comm, &pattern)?, calls: 0, fault };
            let mut field = Field::zeroed(pattern.len)?;
            let stopwatch = Stopwatch::new(
                comm,
                &pattern,
                &field,
                Pace { before_round: &|| (), is_quick: true },
            )?;
            Ok(stopwatch.race(&mut field, &mut [&mut faulty]).unwrap_err())
        });
        for error in errors.unwrap() {
            assert!(error.to_string().contains(message), "{error}");
        }
    }

    #[test]
    fn wrong_values_stop_every_rank() {
        assert_caught(1, |cells| cells.swap(0, 1), "cell 0 of rank 1");
        assert_caught(1, |cells| cells[500] = 0.0, "cell 500 of rank 1");
        assert_caught(30, |cells| cells[3] += 1.0, "faulty delivered wrong values in a timed step");
    }
}
