//! Checks a run's arguments across the ranks, and cuts it into rounds.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::{ControlFlow, Range};

use bytemuck::Pod;
use indicatif::ProgressBar;
use itertools::Itertools;
use ndarray::Dimension;
use parking_lot::Mutex;

use super::cells::CACHE_LINE;
use super::crew::keeping_awake;
use super::operand::Operand;
use super::round::Program;
use super::stage::{Kernel, Stage};
use super::survey::Survey;
use super::tuning::useful_depth;
use super::workspace::Workspace;
use super::{Reach, Steps, Tuning};
use crate::error::{ensure, error};
use crate::halo::boxes::BoxLayout;
use crate::{Boundary, Communicator, DistributedArray, Result, ops, signature};

const MAX_STAGES: usize = 1024;

/// A rank keeps the workspaces of so many sets of arrays.
const MAX_KEPT: usize = 4;

/// The arrays of a run.
pub type Fields<'a, T, D> = [&'a mut DistributedArray<T, D>];

type Callback<'a, T, D> =
    &'a mut dyn FnMut(usize, &mut Fields<'_, T, D>) -> Result<ControlFlow<()>>;

/// A scheme, without its types. Its kernels all have one element type, which its owner keeps to.
pub(super) struct Driver<'a> {
    axes: usize,
    stages: Vec<Stage>,
    kernels: Vec<Box<dyn Kernel + 'a>>,
    /// Of what else must be the same on all ranks.
    digest: u64,
    tuning: Tuning,
    /// For each rank that has run it, by its number in the job, what the latest runs left.
    kept: Mutex<HashMap<usize, Vec<Kept>>>,
}

/// What a rank keeps for another run like the last.
struct Kept {
    comm: Communicator,
    /// The arrays' plans, whether the ranks' walls were alike, and the most steps of a round.
    purpose: (Vec<u64>, bool, usize),
    /// A spare has nothing from before a checkpoint, so nobody keeps that.
    era: u64,
    workspace: Workspace,
}

impl<'a> Driver<'a> {
    pub(super) fn new(axes: usize) -> Self {
        Self {
            axes,
            stages: Vec::new(),
            kernels: Vec::new(),
            digest: 0,
            tuning: Tuning::default(),
            kept: Mutex::default(),
        }
    }

    pub(super) fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub(super) fn push(&mut self, stage: Stage) {
        self.stages.push(stage);
        self.kept.get_mut().clear();
    }

    pub(super) fn compute(
        &mut self,
        reads: Vec<(usize, Reach)>,
        writes: Vec<usize>,
        kernel: Box<dyn Kernel + 'a>,
    ) {
        self.push(Stage::Compute { kernel: self.kernels.len(), reads, writes });
        self.kernels.push(kernel);
    }

    pub(super) fn describe(&mut self, kernels: &impl Hash) {
        self.digest = signature::digest(kernels);
    }

    pub(super) fn tune(&mut self, tuning: Tuning) {
        self.tuning = tuning;
        self.kept.get_mut().clear();
    }

    /// Returns the number of the next step. Collective.
    pub(super) fn run<T: Pod + Send + Sync, D: Dimension>(
        &self,
        fields: &mut Fields<'_, T, D>,
        steps: Steps,
        mut callback: Option<(usize, Callback<'_, T, D>)>,
    ) -> Result<usize> {
        const {
            assert!(
                size_of::<T>() > 0 && align_of::<T>() <= CACHE_LINE,
                "a cell has a size, and fits a cache line's alignment"
            )
        };
        ensure!(
            !fields.is_empty(),
            InvalidArgument,
            "`fields` is empty; pass the arrays that the stages name"
        );
        let comm = fields[0].comm().clone();
        let every = callback.as_ref().map(|(every, _)| *every);
        let Range { start: mut next, end } = steps.numbers;
        let bar = steps.bar(comm.rank());
        loop {
            let stop = every.map_or(end, |every| end.min(next.saturating_add(every)));
            let mut operands =
                fields.iter_mut().map(|field| &mut **field as &mut dyn Operand).collect_vec();
            let call = Call {
                steps: next..stop,
                all: steps.numbers.clone(),
                every,
                element: signature::element::<T>(),
            };
            self.advance(&comm, &mut operands, &call, bar.as_ref())?;
            let (Some((_, callback)), true) = (&mut callback, stop > next) else { return Ok(stop) };
            next = stop;
            let flow = callback(next, fields);
            let breaks = flow.as_ref().is_ok_and(ControlFlow::is_break);
            comm.agree_on("whether the callback ends the run", &breaks, flow.map(drop))?;
            if breaks || next == end {
                return Ok(next);
            }
        }
    }

    /// Takes the steps up to the next callback, which may have changed or replaced the arrays.
    fn advance(
        &self,
        comm: &Communicator,
        fields: &mut [&mut dyn Operand],
        call: &Call,
        bar: Option<&ProgressBar>,
    ) -> Result<()> {
        let program =
            Program { stages: self.stages.clone(), fields: fields.len(), axes: self.axes };
        let plans = fields.iter().map(|field| field.halo().id()).collect_vec();
        let checked = self.check(comm, fields, call).map_err(|error| error.on_rank(comm.rank()));
        let arguments = (&self.stages, self.digest, &self.tuning, &plans, call);
        comm.agree_on("the stencil, its arrays or its steps", &arguments, checked)?;
        if call.steps.is_empty() {
            return Ok(());
        }

        let mut survey = Survey::new(self.axes, fields[0].cell_bytes());
        for (number, field) in fields.iter().enumerate() {
            let (widths, corners) = program.reach_of(number);
            field.survey(&widths, corners, &mut survey);
        }
        let purpose = (
            plans,
            survey.conclude(comm)?,
            useful_depth(call.every.unwrap_or(usize::MAX).min(call.all.len())),
        );
        let (era, counters) = (comm.runtime().era(), comm.runtime().counters());
        let job_rank = comm.runtime().rank();
        let mut others = self.kept.lock().remove(&job_rank).unwrap_or_default();
        others.retain(|kept| kept.era == era);
        let same_arrays = |kept: &mut Kept| kept.comm.is(comm) && kept.purpose.0 == purpose.0;
        let kept = others.extract_if(.., same_arrays).next().filter(|kept| kept.purpose == purpose);
        others.drain(..others.len().saturating_sub(MAX_KEPT - 1));
        // Set-up is collective, so what one rank has lost, all build anew.
        let mut workspace = match (comm.all_reduce(u8::from(kept.is_some()), ops::Min)?, kept) {
            (1, Some(kept)) => kept.workspace,
            _ => {
                let (_, walls_are_alike, most_steps) = purpose;
                let periodic = periodic_axes(&program, fields)?.filter(|_| walls_are_alike);
                Workspace::new(program, fields, &self.tuning, periodic.as_deref(), most_steps)?
            }
        };

        let (count, stages) = (call.steps.len(), self.stages.len());
        // The rounds are as even as can be: `longer` of them take one step more than the others.
        let rounds = count.div_ceil(workspace.depth.unwrap_or(1));
        let (short, longer) = (count / rounds, count % rounds);
        let parts = |steps: usize| match workspace.depth {
            Some(_) => std::iter::once(0..steps * stages).collect_vec(),
            None => (0..stages).map(|stage| stage..stage + 1).collect(),
        };
        let parts = [parts(short), if longer > 0 { parts(short + 1) } else { Vec::new() }];
        comm.agree(workspace.prepare(&parts.concat()))?;
        comm.runtime().note_cached_since(counters);
        let fillers = fields
            .iter()
            .enumerate()
            .map(|(number, field)| field.filler(number, &survey))
            .collect_vec();
        let mut step = call.steps.start;
        keeping_awake(comm.runtime().node().pool(), workspace.threads(), || {
            for round in 0..rounds {
                let extra = usize::from(round < longer);
                for stages in &parts[extra] {
                    // SAFETY: the workspace is for these arrays' plans, and our owner keeps to one type.
                    unsafe { workspace.run(stages, step, fields, &self.kernels, &fillers) }?;
                }
                step += short + extra;
                bar.inspect(|bar| bar.inc((short + extra) as u64));
                // A rank that never has to wait must still notice an interruption.
                comm.runtime().poll();
                comm.runtime().check()?;
            }
            Ok::<(), crate::Error>(())
        })?;
        others.push(Kept { comm: comm.clone(), purpose, era, workspace });
        self.kept.lock().insert(job_rank, others);
        Ok(())
    }

    fn check(&self, comm: &Communicator, fields: &[&mut dyn Operand], call: &Call) -> Result<()> {
        ensure!(
            call.every != Some(0),
            InvalidArgument,
            "`every` is 0; call back after one step or more"
        );
        ensure!(
            call.all.start <= call.all.end,
            InvalidArgument,
            "`steps` runs backwards, from {} to {}; give a count or a rising range",
            call.all.start,
            call.all.end
        );
        ensure!(
            (1..=MAX_STAGES).contains(&self.stages.len()),
            InvalidArgument,
            "the scheme has {} stages; give it 1 to {MAX_STAGES}",
            self.stages.len()
        );
        let first = &fields[0].halo().layout().decomposition;
        let axes = first.shape().len();
        ensure!(
            axes == self.axes,
            InvalidArgument,
            "the offsets have {} axes, but the arrays have {axes}; give one number an axis",
            self.axes
        );
        self.tuning.check(axes)?;
        for (number, field) in fields.iter().enumerate() {
            let own = field.halo().decomposition();
            comm.check_same(own.comm(), "the arrays in `fields`")?;
            ensure!(
                (own.shape(), own.owned_ranges()) == (first.shape(), first.owned_ranges()),
                InvalidArgument,
                "field {number} has the cells {:?} of {:?}, and field 0 the cells {:?} of {:?}; build all `over` one decomposition",
                own.owned_ranges(),
                own.shape(),
                first.owned_ranges(),
                first.shape()
            );
            field.halo().check_idle()?;
            field.check_walls()?;
        }
        let named = self
            .stages
            .iter()
            .flat_map(|stage| stage.reads().iter().map(|(field, _)| field).chain(stage.writes()));
        let named = named.max().map_or(0, |last| last.saturating_add(1));
        ensure!(
            fields.len() == named,
            InvalidArgument,
            "`fields` has {} arrays, but the stencil works on {named}; pass one for each",
            fields.len()
        );
        for (number, stage) in self.stages.iter().enumerate() {
            ensure!(
                !stage.writes().is_empty() && stage.writes().iter().all_unique(),
                InvalidArgument,
                "stage {number} writes the fields {:?}; name at least one, and each once",
                stage.writes()
            );
            for (field, reach) in stage.reads() {
                check_reach(reach, fields[*field].halo().layout())
                    .map_err(|error| error.within(format_args!("field {field}")))?;
            }
        }
        Ok(())
    }
}

#[derive(Hash)]
struct Call {
    /// Those up to the next callback, and those of the whole run.
    steps: Range<usize>,
    all: Range<usize>,
    every: Option<usize>,
    element: u64,
}

fn check_reach(reach: &Reach, layout: &BoxLayout) -> Result<()> {
    let widths = reach.widths(layout.axes.len())?;
    let is_past =
        |&axis: &usize| (0..2).any(|side| widths[axis][side] > layout.axes[axis].depth[side]);
    if let Some(axis) = (0..widths.len()).find(is_past) {
        return Err(error!(
            InvalidArgument,
            "the stencil reaches {:?} cells along axis {axis}, past the halo of {:?}; give the array a wider halo",
            widths[axis],
            layout.axes[axis].depth
        ));
    }
    ensure!(
        !(layout.bounds.star && reach.has_corners(&widths)),
        InvalidArgument,
        "the stencil reaches corners, past the halo, which is a star; give the array a full halo"
    );
    Ok(())
}

/// Whether each axis is periodic, or `None` if a rank cannot work out the ghosts in its margin: if
/// some are over holes, if fields that are read along an axis differ in that, or if a later axis's
/// wall would cross the corners of an open side, which no exchange writes. Collective.
fn periodic_axes(program: &Program, fields: &[&mut dyn Operand]) -> Result<Option<Vec<bool>>> {
    let decomposition = fields[0].halo().decomposition();
    let owned: usize = decomposition.owned_ranges().iter().map(Range::len).product();
    let mut is_regular = decomposition.comm().all_reduce(owned, ops::Plus)?
        == decomposition.shape().iter().product::<usize>();
    let mut periodic = vec![None; program.axes];
    for (number, field) in fields.iter().enumerate() {
        let ((widths, corners), mut open) = (program.reach_of(number), false);
        for (axis, bounds) in field
            .halo()
            .layout()
            .axes
            .iter()
            .enumerate()
            .filter(|&(axis, _)| widths[axis] != [0; 2])
        {
            let wraps = bounds.boundary[0] == Boundary::Periodic;
            is_regular &= *periodic[axis].get_or_insert(wraps) == wraps;
            is_regular &= !(open && corners && !wraps && bounds.boundary != [Boundary::Open; 2]);
            open |= bounds.boundary.contains(&Boundary::Open);
        }
    }
    Ok(is_regular.then(|| periodic.into_iter().map(|wraps| wraps == Some(true)).collect()))
}
