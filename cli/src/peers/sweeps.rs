//! A box exchange as three face exchanges, each carrying the ghosts of the axes before it.

use ndhalo::{Communicator, Result};

use super::packing::Buffers;
use super::point_to_point::Isend;
use super::{Messages, Traffic, World};
use crate::field::Field;
use crate::grid::Grid;
use crate::measure::Contender;
use crate::pattern::Pattern;

pub struct Sweeps(Vec<Isend>);

impl Sweeps {
    /// The slowest axis goes last, so that its faces are whole planes and need no packing.
    /// **Collective.**
    pub fn new(comm: &Communicator, world: &World, pattern: &Pattern, grid: Grid) -> Result<Self> {
        let sweep = |axis| {
            let (owned, halo) = grid.sweep_faces(comm.rank(), axis);
            let faces = Pattern { owned, halo, ..*pattern };
            let traffic = Traffic::new(&faces, comm.rank(), Messages::OneAFace);
            Ok(Isend::new(world, comm.agree(Buffers::new(&traffic))?))
        };
        (0..3).rev().map(sweep).collect::<Result<_>>().map(Self)
    }
}

impl Contender for Sweeps {
    fn name(&self) -> &'static str {
        "sweeps"
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        self.0.iter_mut().try_for_each(|axis| axis.exchange(field))
    }
}
