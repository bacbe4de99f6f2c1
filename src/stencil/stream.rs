//! Runs a round on one tile, plane by plane.

use std::ops::Range;
use std::ptr::null_mut;

use super::cells::{CACHE_LINE, End, Patch, Place};
use super::round::{Action, Round, Task, Version};
use super::stage::{Block, Kernel, Output};
use super::tile::{Plan, Site, Tile, Work};
use super::walls::{Filler, Fills, Layer};
use crate::halo::vectorized;
use crate::{Buffer, Result};

/// What all tiles of a round share.
pub(super) struct Context<'a> {
    pub site: &'a Site,
    pub kernels: &'a [Box<dyn Kernel + 'a>],
    /// For each field, in a round whose tiles fill ghosts.
    pub fillers: &'a [Box<dyn Filler>],
    /// For each field, whether each of its walls has one value all along.
    pub uniform: Vec<bool>,
    pub arrays: Vec<*mut u8>,
    pub shells: Vec<*mut u8>,
    pub aside: *mut u8,
    pub first_step: usize,
}

// SAFETY: these are only addresses; the plan keeps tiles that run at once off each other's cells.
unsafe impl Sync for Context<'_> {}

impl Context<'_> {
    /// The address of an end's first cell, `planes` planes on.
    #[inline(always)]
    fn address(&self, end: &End, planes: isize, plane: *mut u8) -> *mut u8 {
        let base = match end.place {
            Place::Plane => plane,
            Place::Array(field) => self.arrays[field],
            Place::Shell(field) => self.shells[field],
            Place::Aside => self.aside,
        };
        base.wrapping_offset((end.first + planes * end.plane) * self.site.cell_bytes as isize)
    }

    /// Copies a patch's part of some `planes`. For ends in [`Place::Plane`], `addresses` gives the
    /// plane to read and the one to write.
    ///
    /// # Safety
    ///
    /// The patch is of the plan for these buffers, and it is the patch's turn.
    #[inline]
    pub(super) unsafe fn copy(
        &self,
        patch: &Patch,
        planes: &Range<isize>,
        addresses: impl Fn(isize) -> [*mut u8; 2],
    ) {
        let size = self.site.cell_bytes as isize;
        for at in planes.start.max(patch.planes.start)..planes.end.min(patch.planes.end) {
            let (planes, [from, to]) = (at - patch.planes.start, addresses(at));
            let (from, to) =
                (self.address(&patch.from, planes, from), self.address(&patch.to, planes, to));
            let strides = [patch.from.row * size, patch.to.row * size];
            // SAFETY: by this function's contract.
            unsafe { copy_rows(from, to, strides, patch.rows, patch.len * size as usize) };
        }
    }

    /// A plane's global index.
    #[inline(always)]
    fn plane_index(&self, at: isize) -> usize {
        let len = self.site.shape[0] as isize;
        (if (0..len).contains(&at) { at } else { at.rem_euclid(len) }) as usize
    }

    /// The first cell of a plane of a field's array.
    fn array_plane(&self, field: usize, at: isize) -> *mut u8 {
        let array = &self.site.arrays[field];
        self.arrays[field].wrapping_offset(
            (at - array.cells[0].start) * array.strides[0] * self.site.cell_bytes as isize,
        )
    }
}

vectorized! {
    /// The C library's copy is slow to start, and on some processors slow between unequal alignments.
    ///
    /// # Safety
    ///
    /// Both ends hold the rows, and are apart.
    unsafe fn copy_rows(from: *const u8, to: *mut u8, strides: [isize; 2], rows: usize, bytes: usize) {
        for row in 0..rows as isize {
            // SAFETY: by this function's contract.
            unsafe {
                let (from, to) = (from.offset(row * strides[0]), to.offset(row * strides[1]));
                let Some(last) = bytes.checked_sub(CACHE_LINE) else {
                    from.copy_to_nonoverlapping(to, bytes);
                    continue;
                };
                for line in 0..bytes.div_ceil(CACHE_LINE) {
                    let start = last.min(line * CACHE_LINE);
                    from.add(start).copy_to_nonoverlapping(to.add(start), CACHE_LINE);
                }
            }
        }
    }
}

/// The planes of one version, by their coordinate modulo a power of two. The table is there twice,
/// so that any plane has its neighbours on both sides.
#[derive(Default)]
struct Ring {
    addresses: Vec<*mut u8>,
    held: Vec<usize>,
}

const NO_PLANE: usize = usize::MAX;

impl Ring {
    #[inline(always)]
    fn slot(&self, at: isize) -> usize {
        at as usize & (self.held.len() - 1)
    }

    #[inline(always)]
    fn around(&self, at: isize, radius: usize) -> *const *mut u8 {
        self.addresses.as_ptr().wrapping_add(self.slot(at - radius as isize) + radius)
    }

    #[inline(always)]
    fn plane(&self, at: isize) -> *mut u8 {
        self.addresses[self.slot(at)]
    }

    #[inline(always)]
    fn set(&mut self, at: isize, address: *mut u8) {
        let slot = self.slot(at);
        (self.addresses[slot], self.addresses[slot + self.held.len()]) = (address, address);
    }
}

/// One thread's planes.
#[derive(Default)]
pub(super) struct Stream {
    memory: Buffer<u8>,
    plane_bytes: usize,
    /// The latest to be released is the next to be taken, being still in cache.
    vacant: Vec<usize>,
    /// For each plane, the field whose constant ghosts it holds.
    constants: Vec<Option<usize>>,
    rings: Vec<Ring>,
    inputs: Vec<*const *mut u8>,
    outputs: Vec<Output>,
}

// SAFETY: its addresses are of its own memory, or are followed only in the call that stored them.
unsafe impl Send for Stream {}

/// The most planes that a version holds. Ghost planes are filled up to two radii early.
fn capacity(version: &Version, site: &Site) -> usize {
    version.waiting + site.batch + 2 * version.radius
}

fn planes(round: &Round, site: &Site) -> usize {
    round.versions.iter().map(|version| capacity(version, site)).sum()
}

impl Stream {
    /// Makes room for any tile of the plan. Only the planes that are taken take memory.
    pub(super) fn reserve(&mut self, plan: &Plan, site: &Site) -> Result<()> {
        let cells = plan.tiles.iter().map(|tile| tile.plane_cells).max().unwrap_or(0);
        let bytes = cells.saturating_mul(site.cell_bytes).saturating_mul(planes(&plan.round, site));
        if self.memory.len() < bytes {
            self.memory = Buffer::zeroed(bytes)?;
        }
        Ok(())
    }

    fn reset(&mut self, round: &Round, tile: &Tile, site: &Site) {
        let (planes, plane_bytes) = (planes(round, site), tile.plane_cells * site.cell_bytes);
        assert!(
            planes * plane_bytes <= self.memory.len() && plane_bytes.is_multiple_of(CACHE_LINE)
        );
        self.plane_bytes = plane_bytes;
        self.vacant.clear();
        self.vacant.extend((0..planes).rev());
        self.constants.clear();
        self.constants.resize(planes, None);
        self.rings.resize_with(round.versions.len().max(self.rings.len()), Ring::default);
        for (ring, version) in self.rings.iter_mut().zip(&round.versions) {
            let slots = capacity(version, site).next_power_of_two();
            ring.held.clear();
            ring.held.resize(slots, NO_PLANE);
            ring.addresses.resize(2 * slots, null_mut());
        }
    }

    /// Gives a version planes at these coordinates.
    #[inline(always)]
    fn take(&mut self, version: usize, planes: Range<isize>) {
        let (ring, memory) = (&mut self.rings[version], self.memory.as_raw().cast::<u8>());
        let left = self.vacant.len() - planes.len();
        for (at, &plane) in planes.zip(self.vacant[left..].iter().rev()) {
            let slot = ring.slot(at);
            debug_assert_eq!(ring.held[slot], NO_PLANE);
            ring.held[slot] = plane;
            ring.set(at, memory.wrapping_add(plane * self.plane_bytes));
        }
        self.vacant.truncate(left);
    }

    #[inline(always)]
    fn release(&mut self, version: usize, planes: Range<isize>) {
        let ring = &mut self.rings[version];
        for at in planes {
            let slot = ring.slot(at);
            let plane = std::mem::replace(&mut ring.held[slot], NO_PLANE);
            if plane != NO_PLANE {
                self.vacant.push(plane);
            }
        }
    }

    /// Runs the round on a tile, and calls `between` after each batch.
    ///
    /// # Safety
    ///
    /// The tile is of a plan for this round and the context's buffers, room is reserved for that
    /// plan, and it is the tile's turn.
    pub(super) unsafe fn run(
        &mut self,
        round: &Round,
        tile: &Tile,
        context: &Context<'_>,
        between: &mut dyn FnMut(),
    ) {
        self.reset(round, tile, context.site);
        let first = |(task, work): (&Task, &Work)| work.planes.start - task.margin[0] as isize;
        let first = round.tasks.iter().zip(&tile.work).map(first).min().unwrap_or(tile.planes.end);
        let batch = context.site.batch as isize;
        // `front` is the first of the planes that are being stored.
        for front in (first..tile.planes.end).step_by(batch as usize) {
            for (task, work) in round.tasks.iter().zip(&tile.work) {
                let start = front + task.margin[0] as isize;
                let planes = start.max(work.planes.start)..(start + batch).min(work.planes.end);
                if !planes.is_empty() {
                    // SAFETY: the tasks before it have made the planes that it reads.
                    unsafe { self.perform(round, tile, (task, work), planes, context) };
                }
                for &version in &task.releases {
                    let tail = front + round.versions[version].tail;
                    self.release(version, tail..tail + batch);
                }
            }
            between();
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the task's inputs hold what is around these `planes`.
    #[inline]
    unsafe fn perform(
        &mut self,
        round: &Round,
        tile: &Tile,
        (task, work): (&Task, &Work),
        planes: Range<isize>,
        context: &Context<'_>,
    ) {
        for &output in &task.outputs {
            match round.versions[output].direct {
                Some(field) => planes
                    .clone()
                    .for_each(|at| self.rings[output].set(at, context.array_plane(field, at))),
                None => self.take(output, planes.clone()),
            }
        }

        if let Action::Compute { kernel, step } = task.action {
            self.inputs.clear();
            for (input, radius) in &task.inputs {
                self.inputs.push(self.rings[*input].around(planes.start, radius[0]));
            }
            for rows in &work.rows {
                self.outputs.clear();
                for (&output, &(at, row_stride)) in task.outputs.iter().zip(&rows.outputs) {
                    self.outputs.push(Output {
                        planes: self.rings[output].around(planes.start, 0),
                        at,
                        row_stride,
                    });
                }
                let block = Block {
                    inputs: &self.inputs,
                    outputs: &self.outputs,
                    at: rows.at,
                    strides: &tile.strides,
                    plane: context.plane_index(planes.start),
                    index: &rows.index,
                    period: context.site.shape[0],
                    planes: planes.len(),
                    rows: rows.rows,
                    len: rows.len,
                    step: context.first_step + step,
                };
                // SAFETY: the inputs' margins hold the reach, and the outputs are fresh planes, or
                // cells of this tile that have been loaded.
                unsafe { context.kernels[kernel].run(&block) };
            }
        } else {
            let rings = [task.inputs.first().map(|(input, _)| input), task.outputs.first()]
                .map(|version| version.map(|&version| &self.rings[version]));
            let addresses = |at| rings.map(|ring| ring.map_or(null_mut(), |ring| ring.plane(at)));
            // SAFETY: by this function's contract.
            work.patches
                .iter()
                .for_each(|patch| unsafe { context.copy(patch, &planes, addresses) });
        }
        for (&output, fills) in task.outputs.iter().zip(&work.fills) {
            if let Some(fills) = fills {
                // SAFETY: the planes have just been made.
                unsafe { self.fill_ghosts(output, fills, &planes, context) };
            }
        }
    }

    /// Fills the ghosts in new planes, and the ghost planes that show them.
    ///
    /// # Safety
    ///
    /// The fills are those of this version on the tile that is running, and it holds the planes.
    #[inline(always)]
    unsafe fn fill_ghosts(
        &mut self,
        version: usize,
        fills: &Fills,
        planes: &Range<isize>,
        context: &Context<'_>,
    ) {
        let (filler, ghosts) = (&context.fillers[fills.field], &context.site.ghosts[fills.field]);
        let lasting = fills.lasting.as_ref().filter(|_| context.uniform[fills.field]);
        let (sheets, constants) =
            (lasting.unwrap_or(&fills.in_plane), lasting.map(|_| fills.field));
        let fill_within = |stream: &mut Self, planes: Range<isize>, shows: Option<isize>| {
            let ring = &stream.rings[version];
            for at in planes {
                let held =
                    std::mem::replace(&mut stream.constants[ring.held[ring.slot(at)]], constants);
                if constants.is_none() || held != constants {
                    let (cell, plane) = (context.plane_index(shows.unwrap_or(at)), ring.plane(at));
                    // SAFETY: the plane is this thread's.
                    sheets.iter().for_each(|sheet| unsafe {
                        filler.fill(sheet, ghosts, cell, plane, plane)
                    });
                }
            }
        };
        fill_within(self, planes.clone(), None);
        for sheet in fills.planes.iter().filter(|sheet| planes.contains(&sheet.layer.shows)) {
            let Layer { at, shows, .. } = sheet.layer;
            self.take(version, at..at + 1);
            let ring = &self.rings[version];
            // SAFETY: both planes are this thread's.
            unsafe {
                filler.fill(sheet, ghosts, shows as usize, ring.plane(shows), ring.plane(at))
            };
            fill_within(self, at..at + 1, Some(shows));
        }
    }
}
