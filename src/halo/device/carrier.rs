//! The host plan under a GPU plan. Its messages hold a staged neighbour's values, and a notice for
//! any other. So the engine checks every call, and ends every wait, as it does on the host.

use bytemuck::{Pod, Zeroable};

use super::abi::ALIGNMENT;
use super::calls::Listed;
use super::outbox::Edition;
use super::routes::Way;
use crate::cuda::{Context, Pinned};
use crate::halo::engine::Engine;
use crate::halo::kernels::{Copying, Kernel};
use crate::halo::memory::Field;
use crate::halo::plan::Layout;
use crate::halo::{Direction, SpanGroup};
use crate::ops::OpKind;
use crate::{Communicator, Result};

/// Tells a neighbour of a message in GPU memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Notice {
    pub outbox: Edition,
    /// In this call's half of the outbox.
    pub offset: u64,
    pub bytes: u64,
    /// Whether the sender stays in the call until it ends.
    pub is_blocking: u64,
}

pub(super) struct Carrier {
    pub engine: Engine,
    /// Those sent and those received, for each neighbour.
    pub notices: [Vec<Notice>; 2],
    /// What is sent and what is received: field by field, and in each neighbour by neighbour.
    pub staging: [Pinned; 2],
    /// For each layout and end, the entries of all staged neighbours.
    staged: Vec<[usize; 2]>,
    fields: Vec<Field<'static>>,
}

// SAFETY: the fields' addresses are followed only within the call that stored them.
unsafe impl Send for Carrier {}

impl Carrier {
    /// `entries` has each layout's for each neighbour and end. Collective.
    pub(super) fn new(
        comm: &Communicator,
        context: &'static Context,
        ranks: &[usize],
        ways: &[Way],
        entries: &[Vec<[usize; 2]>],
    ) -> Result<Self> {
        let (mut layouts, mut staged) = (Vec::new(), Vec::new());
        for entries in entries {
            let (mut lens, mut ends) = ([0; 2], [Vec::new(), Vec::new()]);
            for (number, &peer) in
                ranks.iter().enumerate().filter(|&(number, _)| matches!(ways[number], Way::Staged))
            {
                for end in 0..2 {
                    ends[end].push(SpanGroup {
                        peer,
                        span: lens[end]..lens[end] + entries[number][end],
                    });
                    lens[end] += entries[number][end];
                }
            }
            layouts.push(Layout::between(comm, lens, [&ends[0], &ends[1]]));
            staged.push(lens);
        }
        let notified = (0..ranks.len())
            .filter(|&number| matches!(ways[number], Way::Direct(_) | Way::Pointers { .. }));
        let notices = Vec::from_iter(
            notified.map(|number| SpanGroup { peer: ranks[number], span: number..number + 1 }),
        );
        layouts.push(Layout::between(comm, [ranks.len(); 2], [&notices; 2]));
        Ok(Self {
            engine: Engine::build(comm, layouts.into_iter().collect())?,
            notices: [(); 2].map(|()| vec![Notice::zeroed(); ranks.len()]),
            staging: [(); 2].map(|()| Pinned::empty(context)),
            staged,
            fields: Vec::new(),
        })
    }

    /// The bytes of staging that a field takes at an end.
    pub(super) fn staged_bytes(&self, field: &Listed, end: usize) -> usize {
        (self.staged[field.layout][end] * field.entry_bytes).next_multiple_of(ALIGNMENT)
    }

    /// Lists a call's fields for the engine.
    fn list(&mut self, fields: &[Listed], direction: Direction, op: Option<OpKind>) {
        // The op is there to be compared with the neighbours'. The GPU applies it.
        let op = op.map(|kind| (kind, &Copying as &dyn Kernel));
        let [mut source, mut target] = self.staging.each_ref().map(|staging| staging.start);
        self.fields.clear();
        for field @ &Listed { layout: part, entry_bytes, signature, element, .. } in fields {
            self.fields.push(Field {
                source,
                target,
                entry_bytes,
                part,
                signature,
                element: element.name,
                op,
            });
            source = source.wrapping_add(self.staged_bytes(field, direction.source()));
            target = target.wrapping_add(self.staged_bytes(field, direction.target()));
        }
        let [source, target] = self.notices.each_mut().map(|notices| notices.as_mut_ptr().cast());
        let (entry_bytes, part) = (size_of::<Notice>(), self.staged.len());
        self.fields.push(Field {
            source,
            target,
            entry_bytes,
            part,
            signature: 0,
            element: "",
            op,
        });
    }

    pub(super) fn check_finalize(&mut self, fields: &[Listed], direction: Direction) -> Result<()> {
        self.list(fields, direction, None);
        self.engine.runtime.check()?;
        self.engine.check_finalize(direction, &self.fields)
    }

    /// Runs the engine's part of a call.
    ///
    /// # Safety
    ///
    /// The staging has room for the fields, and the GPU is not using it.
    pub(super) unsafe fn run(&mut self, fields: &[Listed], call: super::calls::Call) -> Result<()> {
        self.list(fields, call.direction, call.op);
        // SAFETY: by this function's contract; each field has a part of the staging to itself.
        unsafe { call.phase.run(&mut self.engine, call.direction, &self.fields) }
    }
}
