//! What one round computes from what, and how far around a tile. It knows no addresses.

use std::ops::Range;

use itertools::Itertools;

use super::cells::lifted;
use super::stage::Stage;

/// The stages of a scheme, for arrays of some number of axes.
#[derive(Clone)]
pub(super) struct Program {
    pub stages: Vec<Stage>,
    pub fields: usize,
    /// The arrays' own number.
    pub axes: usize,
}

impl Program {
    /// Each field that a stage reads, with the cells towards each end of each of the arrays' axes.
    pub(super) fn widths(&self, stage: &Stage) -> Vec<(usize, Vec<[usize; 2]>)> {
        let widths =
            |reach: &super::Reach| reach.widths(self.axes).expect("the driver has checked");
        stage.reads().iter().map(|(field, reach)| (*field, widths(reach))).collect()
    }

    /// How far any stage reads a field, and whether at corners.
    pub(super) fn reach_of(&self, field: usize) -> (Vec<[usize; 2]>, bool) {
        let (mut most, mut corners) = (vec![[0; 2]; self.axes], false);
        for stage in &self.stages {
            for ((read, widths), (_, reach)) in self.widths(stage).iter().zip(stage.reads()) {
                if *read == field {
                    corners |= reach.has_corners(widths);
                    for (most, width) in most.iter_mut().zip(widths) {
                        *most = [most[0].max(width[0]), most[1].max(width[1])];
                    }
                }
            }
        }
        (most, corners)
    }

    pub(super) fn writes(&self, field: usize) -> bool {
        self.stages.iter().any(|stage| stage.writes().contains(&field))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Load {
        field: usize,
    },
    /// `step` counts from the round's first.
    Compute {
        kernel: usize,
        step: usize,
    },
    /// For cells that are read behind the walls of two fields, having been swapped.
    Copy,
    Store {
        field: usize,
    },
}

/// One action, on each plane in turn.
#[derive(Debug)]
pub(super) struct Task {
    pub action: Action,
    /// Each version that it reads, with the radius along each axis. Mirrors need both sides.
    pub inputs: Vec<(usize, Vec<usize>)>,
    pub outputs: Vec<usize>,
    /// How far around the tile it works. It also runs `margin[0]` planes ahead of the stores.
    pub margin: Vec<usize>,
    /// The versions that it is the last to read.
    pub releases: Vec<usize>,
}

/// A field's values at one moment.
#[derive(Clone, Debug, Default)]
pub(super) struct Version {
    /// The field whose boundaries give its ghosts, if they are read.
    pub walls: Option<usize>,
    /// The field that it is computed straight into, because nothing reads it.
    pub direct: Option<usize>,
    /// The oldest of its planes that is still read, counted from the plane being stored.
    pub tail: isize,
    /// How many of its planes wait from one batch to the next.
    pub waiting: usize,
    /// The farthest that it is read along the first axis.
    pub radius: usize,
}

#[derive(Debug)]
pub(super) struct Round {
    /// In order: each comes after those that it reads, and the loads come first.
    pub tasks: Vec<Task>,
    pub versions: Vec<Version>,
    /// The fields whose arrays it changes.
    pub changes: Vec<usize>,
}

impl Round {
    /// The round of these stages, numbered on through the steps.
    pub(super) fn new(program: &Program, stages: Range<usize>) -> Self {
        let (mut round, last) = Self::trace(program, stages);
        round.drop_unused(&last);
        round.find_margins();
        round.find_lifetimes();
        round
    }

    /// Follows the stages, and tells each field's last version. Its first has its own number.
    fn trace(program: &Program, stages: Range<usize>) -> (Self, Vec<usize>) {
        let mut round = Self { tasks: Vec::new(), versions: Vec::new(), changes: Vec::new() };
        let centre = vec![0; program.axes.max(2)];
        let mut current = (0..program.fields).collect_vec();
        for field in 0..program.fields {
            round.push(Action::Load { field }, Vec::new(), 1, &centre);
        }
        for number in stages {
            let stage = &program.stages[number % program.stages.len()];
            let (kernel, writes) = match stage {
                Stage::Compute { kernel, writes, .. } => (*kernel, writes),
                Stage::Swap([first, second]) => {
                    current.swap(*first, *second);
                    continue;
                }
            };
            let mut inputs = Vec::new();
            for (field, widths) in program.widths(stage) {
                let radius = lifted(0, widths.iter().map(|width| width[0].max(width[1])));
                let mut version = current[field];
                if radius != centre {
                    if round.versions[version].walls.is_some_and(|walls| walls != field) {
                        version =
                            round.push(Action::Copy, vec![(version, centre.clone())], 1, &centre)
                                [0];
                        current[field] = version;
                    }
                    round.versions[version].walls = Some(field);
                }
                inputs.push((version, radius));
            }
            let action = Action::Compute { kernel, step: number / program.stages.len() };
            for (&field, &version) in
                writes.iter().zip(round.push(action, inputs, writes.len(), &centre))
            {
                current[field] = version;
            }
        }
        round.changes = (0..program.fields).filter(|&field| current[field] != field).collect();
        (round, current)
    }

    fn push(
        &mut self,
        action: Action,
        inputs: Vec<(usize, Vec<usize>)>,
        outputs: usize,
        centre: &[usize],
    ) -> &[usize] {
        let first = self.versions.len();
        self.versions.resize(first + outputs, Version::default());
        let (outputs, margin) = ((first..first + outputs).collect(), centre.to_vec());
        self.tasks.push(Task { action, inputs, outputs, margin, releases: Vec::new() });
        &self.tasks[self.tasks.len() - 1].outputs
    }

    /// Adds the stores, and drops the tasks that lead to none.
    fn drop_unused(&mut self, last: &[usize]) {
        let centre = self.tasks[0].margin.clone();
        for field in self.changes.clone() {
            self.push(Action::Store { field }, vec![(last[field], centre.clone())], 0, &centre);
        }
        let mut is_read = vec![false; self.versions.len()];
        self.tasks.reverse();
        self.tasks.retain(|task| {
            let is_used =
                task.outputs.is_empty() || task.outputs.iter().any(|&output| is_read[output]);
            task.inputs.iter().for_each(|(input, _)| is_read[*input] |= is_used);
            is_used
        });
        self.tasks.reverse();
    }

    fn find_margins(&mut self) {
        let mut needed = vec![
            self.tasks.first().map_or(Vec::new(), |task| task.margin.clone());
            self.versions.len()
        ];
        for task in self.tasks.iter_mut().rev() {
            for &output in &task.outputs {
                task.margin
                    .iter_mut()
                    .zip(&needed[output])
                    .for_each(|(own, &needed)| *own = needed.max(*own));
            }
            for (input, radius) in &task.inputs {
                for (axis, needed) in needed[*input].iter_mut().enumerate() {
                    *needed = (task.margin[axis] + radius[axis]).max(*needed);
                }
            }
        }
    }

    fn find_lifetimes(&mut self) {
        let mut readers = vec![Vec::new(); self.versions.len()];
        for (reader, task) in self.tasks.iter().enumerate() {
            task.inputs
                .iter()
                .for_each(|(input, radius)| readers[*input].push((reader, radius[0])));
        }
        let mut needless_stores = Vec::new();
        for writer in 0..self.tasks.len() {
            let Task { action, outputs, margin, .. } = &self.tasks[writer];
            let lead = margin[0] as isize;
            let fits_array =
                matches!(action, Action::Compute { .. }) && margin.iter().all(|&cells| cells == 0);
            for output in outputs.clone() {
                let version = &mut self.versions[output];
                if let [(reader, _)] = readers[output][..]
                    && let Action::Store { field } = self.tasks[reader].action
                    && fits_array
                {
                    version.direct = Some(field);
                    needless_stores.push(reader);
                    continue;
                }
                let tail = |&(reader, radius): &(usize, usize)| {
                    self.tasks[reader].margin[0] as isize - radius as isize
                };
                let tail = readers[output].iter().map(tail).min().unwrap_or(lead);
                let last = readers[output].last().map_or(writer, |&(reader, _)| reader);
                version.tail = tail;
                version.waiting = (lead - tail) as usize;
                version.radius =
                    readers[output].iter().map(|&(_, radius)| radius).max().unwrap_or(0);
                self.tasks[last].releases.push(output);
            }
        }
        let mut numbers = 0..;
        self.tasks.retain(|_| numbers.next().is_some_and(|task| !needless_stores.contains(&task)));
    }

    /// Each field that is loaded, with its margin.
    pub(super) fn loads(&self) -> impl Iterator<Item = (usize, &[usize])> {
        self.tasks.iter().map_while(|task| match task.action {
            Action::Load { field } => Some((field, &task.margin[..])),
            _ => None,
        })
    }

    /// The widest margin along each axis.
    pub(super) fn margin(&self, axes: usize) -> Vec<usize> {
        let widest = |axis: usize| self.tasks.iter().map(|task: &Task| task.margin[axis]).max();
        (0..axes).map(|axis| widest(axis).unwrap_or(0)).collect()
    }

    /// About how many planes wait for a later task.
    pub(super) fn waiting_planes(&self) -> usize {
        self.versions.iter().map(|version| version.waiting).sum()
    }
}
