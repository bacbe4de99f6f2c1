//! Box halos on a program's own Cartesian communicator.

use mpi::topology::CartesianCommunicator;

use super::{Boundary, BoxBounds, BoxHalo, Decomposition};
use crate::error::ensure;
use crate::{Communicator, Result};

impl BoxHalo {
    /// A plan for a global `shape`, divided evenly over the grid of `cartesian`. Axes that are
    /// periodic there are periodic here, whatever `bounds` says; no other may be. **Collective.**
    pub fn from_cartesian(
        cartesian: &CartesianCommunicator,
        shape: &[usize],
        bounds: impl Into<BoxBounds>,
    ) -> Result<Self> {
        let comm = Communicator::from_mpi(cartesian)?;
        let topology = cartesian.get_layout();
        let grid: Vec<usize> = topology.dims.iter().map(|&count| count as usize).collect();
        let decomposition = Decomposition::with_grid(&comm, shape, &grid)?;
        let periodic_axes = (0..grid.len()).filter(|&axis| topology.periods[axis]);
        let bounds = periodic_axes
            .fold(bounds.into(), |bounds, axis| bounds.boundary(axis, Boundary::Periodic));
        comm.agree(bounds.resolve(shape).and_then(|axes| {
            axes.iter().zip(&topology.periods).enumerate().try_for_each(|(axis, (bounds, &periodic))| {
                ensure!(
                    periodic || bounds.boundary[0] != Boundary::Periodic,
                    InvalidArgument,
                    "axis {axis} is periodic in `bounds` but not in `cartesian`; make them agree"
                );
                Ok(())
            })
        }))?;
        Self::over(&decomposition, bounds)
    }
}
