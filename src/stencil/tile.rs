//! Works out every address of a round, tile by tile, so that running it is only loops.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;

use super::cells::{
    CACHE_LINE, Cells, Patch, Place, View, common, count, row_axis, starts, widened,
};
use super::round::{Action, Round, Task};
use super::tiling::{Tiling, Turn};
use super::walls::{Fills, Ghosts};

/// What lies past an axis's ends, for the tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ends {
    /// Ghosts that are loaded like any cell. Their indices wrap round.
    Loaded,
    /// Ghosts that a tile fills from its own cells: walls, or the wrap of an axis that it spans.
    Filled,
}

/// Where the fields lie.
pub(super) struct Site {
    /// The global shape.
    pub shape: Vec<usize>,
    pub ends: Vec<Ends>,
    pub cell_bytes: usize,
    /// The planes that a task takes at a time.
    pub batch: usize,
    /// For each field, its array, with the ghosts.
    pub arrays: Vec<View>,
    /// For each field, the cells around the rank's block.
    pub around: Vec<Vec<View>>,
    /// For each field, the ghosts that tiles fill.
    pub ghosts: Vec<Ghosts>,
}

/// Rows of a task whose global indices are consecutive.
pub(super) struct Rows {
    /// The first cell's position in a plane, and its global index but for the first axis.
    pub at: isize,
    pub index: Vec<usize>,
    pub rows: usize,
    pub len: usize,
    /// For each output, the first cell's position in a plane, and the stride between rows.
    pub outputs: Vec<(isize, isize)>,
}

/// One task on one tile.
pub(super) struct Work {
    pub planes: Range<isize>,
    pub rows: Vec<Rows>,
    pub patches: Vec<Patch>,
    /// For each output, how its ghosts are filled.
    pub fills: Vec<Option<Fills>>,
}

pub(super) struct Tile {
    pub planes: Range<isize>,
    /// The layout of its planes, and the cells that one takes.
    pub strides: Vec<isize>,
    pub plane_cells: usize,
    /// For each task of the round.
    pub work: Vec<Work>,
}

/// A round, with all its addresses.
pub(super) struct Plan {
    pub round: Round,
    pub tiles: Vec<Tile>,
    /// What is set aside before any tile runs.
    pub snapshots: Vec<Patch>,
    pub aside_cells: usize,
}

impl Plan {
    pub(super) fn new(round: Round, tiling: &Tiling, site: &Site) -> Self {
        let planes = (0..tiling.turns.len())
            .map(|tile| site.plane(&tiling.cells(tile), &round))
            .collect_vec();
        let tile = |(number, (plane, plane_cells)): (usize, &(View, usize))| {
            let cells = tiling.cells(number);
            let work =
                round.tasks.iter().map(|task| site.work(&round, task, &cells, plane)).collect();
            Tile {
                planes: cells[0].clone(),
                strides: plane.strides.clone(),
                plane_cells: *plane_cells,
                work,
            }
        };
        let tiles = planes.iter().enumerate().map(tile).collect();
        let mut plan = Self { round, tiles, snapshots: Vec::new(), aside_cells: 0 };
        for task in 0..plan.round.loads().count() {
            plan.route_owned_cells(task, tiling, site, &planes);
        }
        plan
    }

    /// Gives a load of each tile the rank's own cells, as they were when the round began.
    fn route_owned_cells(
        &mut self,
        task: usize,
        tiling: &Tiling,
        site: &Site,
        planes: &[(View, usize)],
    ) {
        let (field, margin) = self.round.loads().nth(task).expect("the loads come first");
        let (array, changes) = (&site.arrays[field], self.round.changes.contains(&field));
        let order = tiling.in_order().collect_vec();
        // For each tile, those that come later and want its cells.
        let mut wishes = vec![Vec::new(); order.len()];
        for &tile in &order {
            let wanted = widened(&tiling.cells(tile), margin);
            for owner in tiling.meeting(&wanted) {
                let cells = common(&wanted, &tiling.cells(owner)).expect("the tile meets them");
                let (ours, theirs) = (tiling.turns[tile], tiling.turns[owner]);
                let is_concurrent = ours.phase == theirs.phase && ours.thread != theirs.thread;
                let source = if changes && is_concurrent {
                    let aside = View::contiguous(Place::Aside, cells.clone(), self.aside_cells);
                    self.aside_cells += count(&cells);
                    self.snapshots.extend(Patch::between(array, &aside, &cells));
                    aside
                } else if changes && (theirs.phase, owner) < (ours.phase, tile) {
                    wishes[owner].push((tile, cells));
                    continue;
                } else {
                    array.clone()
                };
                self.tiles[tile].work[task].patches.extend(Patch::between(
                    &source,
                    &planes[tile].0,
                    &cells,
                ));
            }
        }

        // A tile reads each plane of what it was left before it sets that plane aside for the next,
        // so both can use one buffer, which then stays in cache.
        let mut vacant: HashMap<_, Vec<usize>> = HashMap::new();
        let mut received = vec![Vec::<View>::new(); order.len()];
        for &tile in &order {
            let Turn { phase, thread } = tiling.turns[tile];
            let kind = |cells: &Cells| (phase, thread, cells[0].clone(), count(cells));
            let patches = &mut self.tiles[tile].work[task].patches;
            for aside in std::mem::take(&mut received[tile]) {
                patches.extend(Patch::between(&aside, &planes[tile].0, &aside.cells));
                let first = aside.cells.iter().map(|cells| cells.start).collect_vec();
                vacant.entry(kind(&aside.cells)).or_default().push(aside.position(&first) as usize);
            }
            for (reader, cells) in std::mem::take(&mut wishes[tile]) {
                let start = vacant.get_mut(&kind(&cells)).and_then(Vec::pop).unwrap_or_else(|| {
                    self.aside_cells += count(&cells);
                    self.aside_cells - count(&cells)
                });
                let aside = View::contiguous(Place::Aside, cells, start);
                patches.extend(Patch::between(array, &aside, &aside.cells));
                received[reader].push(aside);
            }
        }
    }
}

impl Site {
    /// The cells of a tile with a margin, but for ghosts that are filled.
    fn region(&self, tile: &[Range<isize>], margin: &[usize]) -> Cells {
        let mut cells = widened(tile, margin);
        for (axis, cells) in cells.iter_mut().enumerate() {
            if self.ends[axis] == Ends::Filled {
                *cells = cells.start.max(0)..cells.end.min(self.shape[axis] as isize);
            }
        }
        cells
    }

    /// The layout of a tile's planes, and the cells that one takes. The tile's rows begin on cache
    /// lines, and rows and planes are an odd number of lines apart, to spread over the cache's sets.
    fn plane(&self, tile: &[Range<isize>], round: &Round) -> (View, usize) {
        let last = tile.len() - 1;
        let filled =
            |axis| self.ghosts.iter().map(|ghosts: &Ghosts| ghosts.radius(axis)).max().unwrap_or(0);
        let cells = widened(
            &self.region(tile, &round.margin(tile.len())),
            &(0..=last).map(filled).collect_vec(),
        );
        let line = CACHE_LINE >> self.cell_bytes.trailing_zeros().min(CACHE_LINE.ilog2());
        let padded = |cells: usize| (cells.div_ceil(line) | 1) * line;

        let before = (tile[last].start - cells[last].start) as usize;
        let start = before.next_multiple_of(line) - before;
        let (mut strides, mut size) = (vec![0; tile.len()], padded(cells[last].len()));
        strides[last] = 1;
        for axis in (1..last).rev() {
            strides[axis] = size as isize;
            size = padded(size * cells[axis].len());
        }
        (View::strided(Place::Plane, cells, strides, start), size + 2 * line)
    }

    fn work(&self, round: &Round, task: &Task, tile: &[Range<isize>], plane: &View) -> Work {
        let cells = self.region(tile, &task.margin);
        let (rows, patches) = match task.action {
            Action::Load { field } => {
                let around = self.around[field].iter();
                (
                    Vec::new(),
                    around.flat_map(|around| Patch::between(around, plane, &cells)).collect(),
                )
            }
            Action::Compute { .. } => {
                let target = |&output: &usize| {
                    round.versions[output].direct.map_or(plane, |field| &self.arrays[field])
                };
                (
                    self.rows(&cells, plane, &task.outputs.iter().map(target).collect_vec()),
                    Vec::new(),
                )
            }
            Action::Copy => (Vec::new(), Patch::between(plane, plane, &cells)),
            Action::Store { field } => {
                (Vec::new(), Patch::between(plane, &self.arrays[field], &cells))
            }
        };

        let widest = self.region(tile, &round.margin(tile.len()));
        let fills = |&output: &usize| {
            let (field, radius) =
                (round.versions[output].walls?, round.versions[output].radius as isize);
            // A version has room for no more ghost planes than its own readers reach.
            let mut wanted = widened(tile, &task.margin);
            wanted[0] =
                wanted[0].start.max(-radius)..wanted[0].end.min(self.shape[0] as isize + radius);
            Fills::new(field, &self.ghosts[field], &wanted, &cells, &widest, plane)
        };
        Work {
            planes: cells[0].clone(),
            rows,
            patches,
            fills: task.outputs.iter().map(fills).collect(),
        }
    }

    fn rows(&self, cells: &[Range<isize>], plane: &View, outputs: &[&View]) -> Vec<Rows> {
        let (last, rows) = (cells.len() - 1, row_axis(cells.len()));

        let unwrapped = |(axis, cells): (usize, &Range<isize>)| {
            let len = self.shape[axis] as isize;
            let laps = cells.start.div_euclid(len)..=(cells.end - 1).div_euclid(len);
            let lap = |lap: isize| cells.start.max(lap * len)..cells.end.min((lap + 1) * len);
            if axis == 0 { vec![cells.clone()] } else { laps.map(lap).collect() }
        };
        let mut all = Vec::new();
        for part in cells.iter().enumerate().map(unwrapped).multi_cartesian_product() {
            all.extend(starts(&part, &[0, rows.unwrap_or(0), last]).map(|first| {
                Rows {
                    at: plane.position(&first),
                    index: first
                        .iter()
                        .zip(&self.shape)
                        .map(|(at, &len)| at.rem_euclid(len as isize) as usize)
                        .collect(),
                    rows: rows.map_or(1, |axis| part[axis].len()),
                    len: part[last].len(),
                    outputs: outputs.iter().map(|view| view.within_plane(&first)).collect(),
                }
            }));
        }
        all
    }
}
