//! What a rank keeps for a scheme on some arrays, and how it runs one round.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::ptr::null_mut;

use itertools::Itertools;

use super::cells::{Cells, Place, View, lifted};
use super::crew::together;
use super::operand::Operand;
use super::round::{Program, Round};
use super::stage::Kernel;
use super::stream::{Context, Stream};
use super::tile::{Ends, Plan, Site};
use super::tiling::Tiling;
use super::tuning::{Problem, Tiles, Tuning};
use super::walls::{Filler, Ghosts};
use crate::halo::boxes::BoxLayout;
use crate::halo::boxes::shell::{Shells, Wish};
use crate::{Buffer, Communicator, Result, ops};

/// A workspace forgets its plans when it has this many, and a round of each stage besides.
const MAX_PLANS: usize = 4;

/// The ghosts of some fields, in buffers of the driver's.
struct DeepGhosts {
    fields: Vec<usize>,
    shells: Shells,
}

pub(super) struct Workspace {
    comm: Communicator,
    program: Program,
    /// The steps of a round, or `None` if a round is one stage on the arrays' own ghosts.
    pub depth: Option<usize>,
    overlaps: bool,
    site: Site,
    tiling: Tiling,
    /// Those of the fields that change, and those of the coefficients.
    deep: [Option<DeepGhosts>; 2],
    /// For each field, whether its ghosts are those of its present cells.
    fresh: Vec<bool>,
    plans: HashMap<Range<usize>, Plan>,
    aside: Buffer<u8>,
    streams: Vec<Stream>,
}

impl Workspace {
    /// Rounds take up to `most_steps`, if `periodic` tells that of each axis. Collective.
    pub(super) fn new(
        program: Program,
        fields: &[&mut dyn Operand],
        tuning: &Tuning,
        periodic: Option<&[bool]>,
        most_steps: usize,
    ) -> Result<Self> {
        let layouts = fields.iter().map(|field| field.halo().layout()).collect_vec();
        let (decomposition, cell_bytes) = (&layouts[0].decomposition, fields[0].cell_bytes());
        let comm = decomposition.comm().clone();
        let shape = lifted(1, decomposition.shape().iter().copied());
        let block: Cells = lifted(
            0..1,
            decomposition
                .owned_ranges()
                .iter()
                .map(|cells| cells.start as isize..cells.end as isize),
        );
        let added = shape.len() - program.axes;
        let wraps = lifted(
            false,
            (0..program.axes).map(|axis| periodic.is_some_and(|periodic| periodic[axis])),
        );

        let is_far = |rank| !comm.runtime().node().holds(comm.job_rank(rank));
        let far = fields
            .iter()
            .any(|field| field.halo().neighbours().any(|neighbour| is_far(neighbour.rank)));
        let problem = Problem {
            program: &program,
            shape: &shape,
            block: &block,
            wraps: &wraps,
            cell_bytes,
            far,
            threads: comm.runtime().node().pool().threads(),
            tuning,
        };
        let depth = match periodic {
            Some(_) => Some(comm.all_reduce(problem.best_depth(most_steps), ops::Min)?),
            None => None,
        };
        let depth = depth.filter(|&depth| depth * program.stages.len() > 1);
        let rounds = match depth {
            Some(depth) => (1..=depth).map(|steps| 0..steps * program.stages.len()).collect_vec(),
            None => (0..program.stages.len()).map(|stage| stage..stage + 1).collect(),
        };
        let mut margins = vec![vec![0; shape.len()]; fields.len()];
        for stages in rounds {
            for (field, margin) in Round::new(&program, stages).loads() {
                margins[field]
                    .iter_mut()
                    .zip(margin)
                    .for_each(|(most, &own)| *most = own.max(*most));
            }
        }

        // Where ghosts come from elsewhere. In a deep round, a tile fills those at a wall itself.
        let overlaps = tuning.overlap.unwrap_or(far);
        let rims = (0..shape.len()).map(|axis| {
            let margin = margins.iter().map(|margin| margin[axis]).max().unwrap_or(0);
            let at_wall = [block[axis].start == 0, block[axis].end == shape[axis] as isize];
            at_wall
                .map(|at_wall| if depth.is_some() && at_wall && !wraps[axis] { 0 } else { margin })
        });
        let mut rims = rims.collect_vec();
        let Tiles { counts, threads, batch } = problem.best_tiles(depth.unwrap_or(0));
        let spans = |axis: usize| {
            depth.is_some() && axis > 0 && counts[axis] == 1 && block[axis].len() == shape[axis]
        };
        (0..shape.len()).filter(|&axis| spans(axis)).for_each(|axis| rims[axis] = [0; 2]);
        let tiling = Tiling::new(&block, &counts, overlaps.then_some(&rims), threads);
        let filled = (0..shape.len())
            .map(|axis| depth.is_some() && (!wraps[axis] || spans(axis)))
            .collect_vec();

        let arrays = layouts
            .iter()
            .enumerate()
            .map(|(field, layout)| array_view(field, layout))
            .collect_vec();
        let mut around = vec![Vec::new(); fields.len()];
        let mut deep = [None, None];
        if depth.is_some() {
            for (kind, deep) in deep.iter_mut().enumerate() {
                let is_wanted = |&field: &usize| {
                    program.writes(field) == (kind == 0)
                        && margins[field].iter().any(|&cells| cells > 0)
                };
                let wish = |&field: &usize| {
                    let along = |axis: usize| (margins[field][axis], wraps[axis] && !filled[axis]);
                    Wish { layout: layouts[field], axes: (added..shape.len()).map(along).collect() }
                };
                let fields = (0..fields.len()).filter(is_wanted).collect_vec();
                if !fields.is_empty() {
                    let shells =
                        Shells::new(&comm, &fields.iter().map(wish).collect_vec(), cell_bytes)?;
                    for (&field, pieces) in fields.iter().zip(&shells.pieces) {
                        around[field].extend(pieces.iter().map(|piece| {
                            View::contiguous(
                                Place::Shell(field),
                                lifted(0..1, piece.cells.clone()),
                                piece.start,
                            )
                        }));
                    }
                    *deep = Some(DeepGhosts { fields, shells });
                }
            }
        } else {
            around = arrays.iter().map(|array| own_ghosts(array, &block)).collect();
        }
        let ghosts = |(field, layout): (usize, &&BoxLayout)| {
            Ghosts::new(layout, &program.reach_of(field).0, &filled[added..])
        };
        let site = Site {
            ends: filled
                .iter()
                .map(|&filled| if filled { Ends::Filled } else { Ends::Loaded })
                .collect(),
            ghosts: layouts.iter().enumerate().map(ghosts).collect(),
            shape,
            cell_bytes,
            batch,
            arrays,
            around,
        };
        Ok(Self {
            streams: (0..threads).map(|_| Stream::default()).collect(),
            fresh: vec![false; fields.len()],
            plans: HashMap::new(),
            aside: Buffer::default(),
            comm,
            program,
            depth,
            overlaps,
            site,
            tiling,
            deep,
        })
    }

    pub(super) fn threads(&self) -> usize {
        self.streams.len()
    }

    /// Gets ready for rounds of these stages, on fields that may have changed since the last.
    pub(super) fn prepare(&mut self, rounds: &[Range<usize>]) -> Result<()> {
        self.fresh.fill(false);
        if self.plans.len() > MAX_PLANS + self.program.stages.len() {
            self.plans.clear();
        }
        for stages in rounds {
            let Entry::Vacant(vacancy) = self.plans.entry(stages.clone()) else { continue };
            let plan =
                Plan::new(Round::new(&self.program, stages.clone()), &self.tiling, &self.site);
            let aside_bytes = plan.aside_cells.saturating_mul(self.site.cell_bytes);
            if self.aside.len() < aside_bytes {
                self.aside = Buffer::zeroed(aside_bytes)?;
            }
            self.streams.iter_mut().try_for_each(|stream| stream.reserve(&plan, &self.site))?;
            vacancy.insert(plan);
        }
        Ok(())
    }

    /// Runs a round that was prepared. Collective among neighbours.
    ///
    /// # Safety
    ///
    /// The fields have the layouts that the workspace was built for, and the kernels and fillers
    /// are those of its program, for their element type.
    pub(super) unsafe fn run(
        &mut self,
        stages: &Range<usize>,
        first_step: usize,
        fields: &mut [&mut dyn Operand],
        kernels: &[Box<dyn Kernel + '_>],
        fillers: &[Box<dyn Filler>],
    ) -> Result<()> {
        let has_margin = |(_, margin): &(usize, &[usize])| margin.iter().any(|&cells| cells > 0);
        let loads = self.plans[stages].round.loads().filter(has_margin);
        let stale = loads.map(|(field, _)| field).filter(|&field| !self.fresh[field]).collect_vec();
        // SAFETY: by this function's contract, throughout.
        unsafe {
            self.fetch_ghosts(
                &stale,
                fields,
                if self.overlaps { Fetch::Begin } else { Fetch::Whole },
            )?;
            self.run_tiles(stages, first_step, 0, fields, kernels, fillers);
            if self.overlaps {
                self.fetch_ghosts(&stale, fields, Fetch::Finalize)?;
            }
            self.run_tiles(stages, first_step, 1, fields, kernels, fillers);
        }
        stale.iter().for_each(|&field| self.fresh[field] = true);
        self.plans[stages].round.changes.iter().for_each(|&field| self.fresh[field] = false);
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn fetch_ghosts(
        &mut self,
        stale: &[usize],
        fields: &mut [&mut dyn Operand],
        fetch: Fetch,
    ) -> Result<()> {
        if self.depth.is_none() {
            return stale.iter().try_for_each(|&field| match fetch {
                Fetch::Whole => fields[field].exchange(),
                Fetch::Begin => fields[field].exchange_begin(),
                Fetch::Finalize => fields[field].exchange_finalize(),
            });
        }
        for deep in self
            .deep
            .iter_mut()
            .flatten()
            .filter(|deep| deep.fields.iter().any(|field| stale.contains(field)))
        {
            let arrays = deep.fields.iter().map(|&field| fields[field].cells()).collect_vec();
            // SAFETY: these are the arrays of the shells' wishes, and no tile is running.
            unsafe {
                match fetch {
                    Fetch::Whole => deep.shells.exchange(&arrays),
                    Fetch::Begin => deep.shells.begin(&arrays),
                    Fetch::Finalize => deep.shells.finalize(&arrays),
                }?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run). Phase 0 comes before phase 1, and the ghosts are here by then.
    unsafe fn run_tiles(
        &mut self,
        stages: &Range<usize>,
        first_step: usize,
        phase: usize,
        fields: &mut [&mut dyn Operand],
        kernels: &[Box<dyn Kernel + '_>],
        fillers: &[Box<dyn Filler>],
    ) {
        let Self { comm, site, tiling, streams, .. } = self;
        let (plan, mut shells) = (&self.plans[stages], vec![null_mut(); fields.len()]);
        for DeepGhosts { fields, shells: own } in self.deep.iter().flatten() {
            fields
                .iter()
                .zip(&own.buffers)
                .for_each(|(&field, buffer)| shells[field] = buffer.as_raw().cast());
        }
        let arrays = fields.iter_mut().map(|field| field.cells().cast()).collect();
        let context = &Context {
            site,
            kernels,
            fillers,
            uniform: fillers.iter().map(|filler| filler.is_uniform()).collect(),
            arrays,
            shells,
            aside: self.aside.as_raw().cast(),
            first_step,
        };
        let pool = comm.runtime().node().pool();
        if phase == 0 && !plan.snapshots.is_empty() {
            let threads = streams.len();
            let take = |share: usize| {
                for patch in &plan.snapshots {
                    let cut = |share: usize| {
                        patch.planes.start + (patch.planes.len() * share / threads) as isize
                    };
                    // SAFETY: each plane of each has its own part of the buffer, and no tile is running.
                    unsafe {
                        context.copy(patch, &(cut(share)..cut(share + 1)), |_| [null_mut(); 2])
                    };
                }
            };
            together(pool, (1..threads).map(|share| move || take(share)), || take(0));
        }
        if tiling.turns.iter().all(|turn| turn.phase != phase) {
            return;
        }
        let run_thread = |thread: usize, stream: &mut Stream, between: &mut dyn FnMut()| {
            for (tile, turn) in plan.tiles.iter().zip(&tiling.turns) {
                if (turn.phase, turn.thread) == (phase, thread) {
                    // SAFETY: the plan was prepared, and this is the order that it was made for.
                    unsafe { stream.run(&plan.round, tile, context, between) };
                }
            }
        };
        // Only this thread may call the transport, whose large messages move only when it does.
        let mut keep_moving = || {
            if phase == 0 {
                comm.runtime().poll();
            }
        };
        let (own, others) = streams.split_first_mut().expect("there is a thread");
        let others = others
            .iter_mut()
            .zip(1..)
            .map(|(stream, thread)| move || run_thread(thread, stream, &mut || {}));
        together(pool, others, || run_thread(0, own, &mut keep_moving));
    }
}

#[derive(Clone, Copy)]
enum Fetch {
    Whole,
    Begin,
    Finalize,
}

fn array_view(field: usize, layout: &BoxLayout) -> View {
    let along = |(axis, owned): (usize, &Range<usize>)| {
        let start = owned.start as isize - layout.owned_in_local(axis).start as isize;
        start..start + layout.local_shape[axis] as isize
    };
    let cells = layout.decomposition.owned_ranges().iter().enumerate().map(along);
    View::contiguous(Place::Array(field), lifted(0..1, cells), 0)
}

/// An array's ghosts, as a slab for each side of each axis.
fn own_ghosts(array: &View, block: &[Range<isize>]) -> Vec<View> {
    let (mut rest, mut slabs) = (array.clone(), Vec::new());
    for (axis, owned) in block.iter().enumerate() {
        for slab in [array.cells[axis].start..owned.start, owned.end..array.cells[axis].end] {
            rest.cells[axis] = slab;
            slabs.push(rest.clone());
        }
        rest.cells[axis] = owned.clone();
    }
    slabs
}
