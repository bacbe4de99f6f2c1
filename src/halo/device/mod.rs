//! Plans for arrays in GPU memory.
//!
//! | File | Its job |
//! |---|---|
//! | `listing`, `calls` | Check a call, and run it |
//! | `part`, `table`, `walls` | Turn positions and boundaries into work for `kernels.cu` |
//! | `traffic`, `routes` | Place the messages, and choose how each travels |
//! | `outbox`, `pointers`, `carrier` | The direct routes, the transport's, and the host's |

mod abi;
mod calls;
mod carrier;
mod element;
mod listing;
mod outbox;
mod part;
mod pointers;
mod routes;
mod table;
mod traffic;
mod view;
mod walls;

use std::sync::Arc;

use self::calls::{Call, Listed};
pub use self::element::{Arithmetic, DeviceOp};
pub(crate) use self::part::{Behind, Strip};
use self::part::{Outline, Part, Stage};
use self::traffic::Traffic;
pub use self::view::{DeviceFields, DeviceView};
use self::walls::WallTable;
use super::boxes::{BoxLayout, Strides};
use super::engine::Engine;
use super::{Direction, Group, HaloImpl, Neighbour, Phase};
use crate::cuda::{Event, Gpu, Kernel, Mirror};
use crate::{Communicator, Result};

/// A span, index or box halo for arrays in GPU memory, from a host plan's `to_device`. It follows
/// the rules of [`HaloImpl`], and gives the same bits.
///
/// A call is ordered on its arrays' streams: it comes after their work so far, and before their
/// later work. It returns once it is queued. Arrays of one call must not overlap. Dropping a plan
/// waits for the GPU, but for no other rank.
///
/// ```no_run
/// use ndhalo::cuda::{DeviceBuffer, Gpu};
/// use ndhalo::{BoxHalo, HaloBounds};
///
/// ndhalo::run(4, |comm| {
///     let gpu = Gpu::of(comm)?;
///     let mut halo = BoxHalo::new(comm, &[8, 8], HaloBounds::periodic(1))?.to_device(&gpu)?;
///     let mut density = DeviceBuffer::from_host(&gpu, &[1.0; 36])?;
///     let mut flags = DeviceBuffer::<u8>::zeroed(&gpu, 36)?;
///     halo.exchange([density.shaped(&[6, 6])?, flags.shaped(&[6, 6])?])
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub struct DeviceHalo {
    /// On a stream of the plan's own, so that uploading a table does not queue behind the program's work.
    gpu: Gpu,
    copy: Kernel,
    combine: Kernel,
    outline: Outline,
    /// Whether no position is both owned and a ghost.
    ends_are_apart: bool,
    /// Empty for a span or index halo.
    boxes: Vec<Arc<BoxLayout>>,
    /// One for each layout as a contiguous array, then those for other strides met since.
    parts: Vec<Part>,
    traffic: Traffic,
    last_use: Event,
    /// The size of each field's entries when the latest call began.
    begun: Vec<usize>,
    /// Of the call under way, and kept so that no call allocates.
    fields: Vec<Listed>,
    addresses: Vec<u64>,
    /// For each half of the outbox too, so that a call that repeats uploads nothing.
    address_mirrors: [[Mirror; 2]; Stage::COUNT],
    walls: WallTable,
}

impl<G: Group> HaloImpl<G> {
    /// The same plan for arrays in `gpu`'s memory. **Collective.**
    pub fn to_device(&self, gpu: &Gpu) -> Result<DeviceHalo> {
        let strips = |end: usize| {
            let strip = |peer: &super::engine::Peer| Strip {
                peer: Some(peer.expected.peer),
                selection: peer.lanes[0][end].selection.clone(),
                behind: Behind::default(),
            };
            self.engine.peers.iter().map(strip).collect()
        };
        let part = (Strides::contiguous(&[self.local_len()], false), [0, 1].map(strips));
        DeviceHalo::build(&self.comm, gpu, &self.engine, Vec::new(), Ok(vec![part]))
    }
}

impl DeviceHalo {
    /// `host` has checked the layouts across the ranks. Collective.
    pub(super) fn build(
        comm: &Communicator,
        gpu: &Gpu,
        host: &Engine,
        boxes: Vec<Arc<BoxLayout>>,
        layouts: Result<Vec<(Strides, [Vec<Strip>; 2])>>,
    ) -> Result<Self> {
        let ranks = host.neighbours().map(|neighbour| neighbour.rank).collect();
        let outline = Outline { ranks, rank: comm.rank(), repeats: host.repeats };
        let upload = || {
            let gpu = Gpu::new(gpu.ordinal())?;
            let [copy, combine] = ["ndhalo_copy", "ndhalo_combine"]
                .map(|name| Kernel::compile(&gpu, abi::SOURCE, name));
            let part =
                |(layout, (memory, strips))| Part::new(&gpu, &outline, layout, memory, strips);
            let parts = layouts?.into_iter().enumerate().map(part).collect::<Result<Vec<_>>>()?;
            Ok((copy?, combine?, parts, Event::new(gpu.context, false)?, gpu))
        };
        let ((copy, combine, parts, last_use, gpu), id) =
            comm.agree_on("the plan that they take to the GPU", &host.id, upload())?;
        let entries = parts.iter().map(Part::entries).collect();
        Ok(Self {
            traffic: Traffic::new(comm, id, gpu.clone(), &outline, entries)?,
            gpu,
            copy,
            combine,
            outline,
            ends_are_apart: host.ends_are_apart,
            boxes,
            parts,
            last_use,
            begun: Vec::new(),
            fields: Vec::new(),
            addresses: Vec::new(),
            address_mirrors: Default::default(),
            walls: WallTable::default(),
        })
    }

    /// Fills the ghosts from their owners and from the boundaries.
    pub fn exchange<'a>(&mut self, fields: impl DeviceFields<'a>) -> Result<()> {
        self.call_on(fields, Direction::Exchange, Phase::Whole, None)
    }

    /// Combines ghosts into their owners: `owner = op(owner, ghost)`. Integers wrap round.
    pub fn reduce<'a>(&mut self, fields: impl DeviceFields<'a>, op: impl DeviceOp) -> Result<()> {
        self.call_on(fields, Direction::Reduce, Phase::Whole, Some(&op))
    }

    /// Sends the owned entries as the streams' work so far leaves them. It never waits for another
    /// rank; where a message goes through the host or MPI, it waits until that is packed.
    pub fn exchange_begin<'a>(&mut self, fields: impl DeviceFields<'a>) -> Result<()> {
        self.call_on(fields, Direction::Exchange, Phase::Begin, None)
    }

    /// Waits until the neighbours have begun, and queues the filling of the ghosts.
    pub fn exchange_finalize<'a>(&mut self, fields: impl DeviceFields<'a>) -> Result<()> {
        self.call_on(fields, Direction::Exchange, Phase::Finalize, None)
    }

    /// Sends the ghosts, as [`exchange_begin`](Self::exchange_begin) does the owned entries.
    pub fn reduce_begin<'a>(&mut self, fields: impl DeviceFields<'a>) -> Result<()> {
        self.call_on(fields, Direction::Reduce, Phase::Begin, None)
    }

    /// Waits until the neighbours have begun, and queues the combining of their ghosts.
    pub fn reduce_finalize<'a>(
        &mut self,
        fields: impl DeviceFields<'a>,
        op: impl DeviceOp,
    ) -> Result<()> {
        self.call_on(fields, Direction::Reduce, Phase::Finalize, Some(&op))
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all neighbours have begun it.
    pub fn progress(&mut self) -> Result<bool> {
        let _current = self.gpu.context.enter()?;
        self.traffic.carrier.engine.progress()
    }

    /// The number of the GPU that the plan is for.
    pub fn ordinal(&self) -> usize {
        self.gpu.ordinal()
    }

    /// The ranks that this one exchanges with, in order. Their routes are fixed from the start.
    pub fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.traffic.neighbours(&self.outline.ranks)
    }

    /// The bytes of indices and message buffers that the plan holds, on the GPU and the host.
    pub fn memory_bytes(&self) -> usize {
        let mirrors = self.address_mirrors.iter().flatten().chain([&self.walls.mirror]);
        self.parts.iter().map(Part::memory_bytes).chain(mirrors.map(Mirror::bytes)).sum::<usize>()
            + self.traffic.memory_bytes()
    }

    fn call_on<'a>(
        &mut self,
        fields: impl DeviceFields<'a>,
        direction: Direction,
        phase: Phase,
        op: Option<&dyn DeviceOp>,
    ) -> Result<()> {
        self.call(
            fields.into_views().as_ref(),
            Call { direction, phase, op: op.map(DeviceOp::op_kind) },
        )
    }

    fn engine(&self) -> &Engine {
        &self.traffic.carrier.engine
    }
}

impl std::fmt::Debug for DeviceHalo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let neighbours: Vec<_> = self.neighbours().collect();
        f.debug_struct("DeviceHalo")
            .field("gpu", &self.ordinal())
            .field("neighbours", &neighbours)
            .finish()
    }
}
