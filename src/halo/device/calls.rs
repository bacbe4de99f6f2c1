//! One call: check, pack in one launch, trade messages, unpack in one launch.

use bytemuck::Zeroable;

use super::abi::{self, ALIGNMENT, Kind, Launch, MAX_FIELDS, Op, THREADS, UNROLL};
use super::element::Element;
use super::part::Stage;
use super::{DeviceHalo, DeviceView};
use crate::Result;
use crate::cuda::Gpu;
use crate::error::ensure;
use crate::halo::{Direction, Phase};
use crate::ops::OpKind;

/// More blocks for one field would gain nothing, and a launch's must be counted in 31 bits.
const MOST_BLOCKS: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub direction: Direction,
    pub phase: Phase,
    /// `None` in an exchange, and at the beginning of a reduce.
    pub op: Option<OpKind>,
}

/// An array that has been checked against the plan.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub layout: usize,
    pub part: usize,
    /// The address of position zero.
    pub cells: u64,
    pub entry_bytes: usize,
    /// Identifies the element type and the values an entry.
    pub signature: u64,
    pub element: Element,
    pub op: Op,
    /// Its offset in the table of walls.
    pub walls: Option<usize>,
}

impl DeviceHalo {
    pub(super) fn call(&mut self, views: &[DeviceView<'_>], call: Call) -> Result<()> {
        if self.traffic.gives_pointers() {
            // MPI may copy a message in any later call of this thread, in the context that is current.
            self.gpu.context.adopt_thread()?;
        }
        let _current = self.gpu.context.enter()?;
        let carries = call.phase == Phase::Whole && self.ends_are_apart;
        self.list(views, call).map_err(|error| self.engine().refuse(error))?;
        self.check_order(call).map_err(|error| error.on_rank(self.outline.rank))?;
        self.prepare(views, call, carries).map_err(|error| self.engine().refuse(error))?;
        // From here on neighbours depend on the call. If it ends badly, so does the job.
        self.run(views, call, carries).map_err(|error| self.engine().runtime.fail(error))
    }

    fn check_order(&mut self, call: Call) -> Result<()> {
        let sizes = self.fields.iter().map(|field| field.entry_bytes);
        if call.phase != Phase::Finalize {
            self.traffic.carrier.engine.check_idle()?;
            self.begun.clear();
            self.begun.extend(sizes);
            return Ok(());
        }
        self.traffic.carrier.check_finalize(&self.fields, call.direction)?;
        ensure!(
            sizes.eq(self.begun.iter().copied()),
            InvalidArgument,
            "`fields` are other than those that the call began with; pass the same"
        );
        Ok(())
    }

    /// Does all that can fail for want of memory.
    fn prepare(&mut self, views: &[DeviceView<'_>], call: Call, carries: bool) -> Result<()> {
        let Call { direction, phase, .. } = call;
        for field in &self.fields {
            for packs in [true, false] {
                self.parts[field.part].prepare(
                    &self.gpu,
                    &self.outline,
                    Stage { direction, packs, carries },
                )?;
            }
        }
        if !self.boxes.is_empty() && direction == Direction::Exchange && phase != Phase::Begin {
            self.walls.prepare(&self.gpu, &self.boxes, views, &mut self.fields)?;
        }
        if phase == Phase::Finalize {
            return Ok(());
        }
        if self.has_messages(carries) {
            let bytes = self.fields.len() * self.outline.ranks.len() * size_of::<u64>();
            for packs in [true, false] {
                for mirror in
                    &mut self.address_mirrors[Stage { direction, packs, carries }.number()]
                {
                    mirror.reserve(&self.gpu, bytes)?;
                }
            }
        }
        self.traffic.reserve(&self.fields, call, carries)
    }

    fn has_walls(&self) -> bool {
        self.fields.iter().any(|field| field.walls.is_some())
    }

    fn has_messages(&self, carries: bool) -> bool {
        !(carries && self.outline.ranks.iter().all(|&rank| rank == self.outline.rank))
    }

    fn run(&mut self, views: &[DeviceView<'_>], call: Call, carries: bool) -> Result<()> {
        let (gpu, Call { direction, phase, .. }) = (views[0].gpu, call);
        let observed = self.engine().runtime.observers().map(|_| self.engine().runtime.clone());
        let _visit = observed.as_ref().and_then(|runtime| runtime.visit());
        let has_messages = self.has_messages(carries);
        // The last call, which may have been on another stream, used the same buffers and tables.
        let reuses_memory = has_messages || self.has_walls();
        if reuses_memory {
            self.last_use.hold_back(gpu)?;
        }
        views[1..].iter().try_for_each(|view| gpu.wait_for(view.gpu))?;

        self.addresses.clear();
        if has_messages && phase != Phase::Finalize {
            self.traffic.open(&self.fields, direction, &mut self.addresses)?;
            self.launch(gpu, Stage { direction, packs: true, carries })?;
            self.traffic.send(gpu, call)?;
        }
        // SAFETY: the call that began has reserved the staging, and waited for the GPU.
        unsafe { self.traffic.carrier.run(&self.fields, call) }?;
        if phase != Phase::Begin {
            if has_messages {
                self.traffic.receive(gpu, &self.fields, call, &mut self.addresses)?;
            }
            self.launch(gpu, Stage { direction, packs: false, carries })?;
        }

        if reuses_memory {
            self.last_use.record(gpu)?;
        }
        views[1..].iter().try_for_each(|view| view.gpu.wait_for(gpu))
    }

    fn launch(&mut self, gpu: &Gpu, stage: Stage) -> Result<()> {
        let mut addresses = 0;
        if !self.addresses.is_empty() {
            let mirror = &mut self.address_mirrors[stage.number()][self.traffic.half()];
            addresses = mirror.update(gpu, bytemuck::cast_slice(&self.addresses))?;
        }
        let mut wall_table = 0;
        if !stage.packs && self.has_walls() {
            wall_table = self.walls.upload(gpu)?;
        }
        for fields in self.fields.chunks(MAX_FIELDS) {
            let table = |field: &Listed| self.parts[field.part].table(stage);
            let only_moves = |field: &Listed| {
                table(field).only_moves
                    && (stage.packs || (field.op == Op::Copy && field.walls.is_none()))
            };
            let only_copies = fields.iter().all(only_moves);
            let (mut launch, mut blocks) =
                (Launch { count: fields.len() as u64, ..Launch::zeroed() }, 0);
            for (field, described) in fields.iter().zip(&mut launch.fields) {
                let table = table(field);
                let (kind, unit_bytes) = match field.element.kind {
                    kind if kind != Kind::Opaque && !only_moves(field) => {
                        (kind, field.element.bytes)
                    }
                    _ => (
                        Kind::Opaque,
                        1 << (field.cells as usize | field.entry_bytes | ALIGNMENT)
                            .trailing_zeros(),
                    ),
                };
                let slices = ((field.entry_bytes / unit_bytes) as u32)
                    .saturating_mul(if only_copies { 1 } else { UNROLL });
                *described = abi::Field {
                    cells: field.cells,
                    work: table.work.address,
                    jobs: table.jobs.address,
                    messages: addresses,
                    walls: field
                        .walls
                        .filter(|_| !stage.packs)
                        .map_or(0, |offset| wall_table + offset as u64),
                    pairs: table.pairs,
                    first_block: blocks,
                    slices: slices.min(MOST_BLOCKS / table.tiles.max(1)).clamp(1, THREADS),
                    entry_bytes: field.entry_bytes as u32,
                    unit_bytes: unit_bytes as u8,
                    kind: kind as u8,
                    op: if stage.packs { Op::Copy } else { field.op } as u8,
                    unused: 0,
                };
                blocks += table.tiles * described.slices;
                addresses += (self.outline.ranks.len() * size_of::<u64>()) as u64;
            }
            let kernel = if only_copies { self.copy } else { self.combine };
            // SAFETY: the tables name only positions of the layouts that the arrays were checked
            // against, and entries of messages that have room for them.
            unsafe { kernel.launch(gpu, blocks, THREADS, &launch) }?;
        }
        Ok(())
    }
}
