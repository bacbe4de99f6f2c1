//! PETSc's star forest and DMDA, through the shim in `petsc.c`.

use std::ffi::c_void;

use mpi::ffi;
use mpi::raw::AsRaw;
use ndhalo::{Communicator, Result};

use super::World;
use crate::field::Field;
use crate::grid::Grid;
use crate::measure::Contender;
use crate::pattern::{Arrival, Direction, Pattern, arrivals};

unsafe extern "C" {
    fn ndhalo_forest_create(
        comm: ffi::MPI_Comm,
        cells: usize,
        ghosts: usize,
        arrivals: *const Arrival,
    ) -> *mut c_void;
    fn ndhalo_forest_move(forest: *mut c_void, array: *mut f64, reduce: bool);
    fn ndhalo_forest_destroy(forest: *mut c_void);
    fn ndhalo_dmda_create(
        comm: ffi::MPI_Comm,
        side: usize,
        width: usize,
        ranks: &[usize; 3],
        array: *mut f64,
    ) -> *mut c_void;
    fn ndhalo_dmda_exchange(dmda: *mut c_void);
    fn ndhalo_dmda_destroy(dmda: *mut c_void);
    fn ndhalo_petsc_finalize();
}

pub struct StarForest {
    forest: *mut c_void,
    len: usize,
    direction: Direction,
    _world: World,
}

impl StarForest {
    /// Starts PETSc on first use. **Collective.**
    pub fn new(comm: &Communicator, world: &World, pattern: &Pattern) -> Result<Self> {
        let ghosts = arrivals(comm, &pattern.owned, &pattern.halo)?;
        // SAFETY: the communicator is live, and the shim copies the ghosts.
        let forest = unsafe {
            ndhalo_forest_create(world.as_raw(), pattern.len, ghosts.len(), ghosts.as_ptr())
        };
        Ok(Self { forest, len: pattern.len, direction: pattern.direction, _world: world.clone() })
    }
}

impl Contender for StarForest {
    fn name(&self) -> &'static str {
        "petscsf"
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        let reduce = self.direction == Direction::Reduce;
        // SAFETY: the forest lies within the range that `pointer` checks, and the call blocks.
        unsafe { ndhalo_forest_move(self.forest, field.pointer(0..self.len), reduce) };
        Ok(())
    }
}

impl Drop for StarForest {
    fn drop(&mut self) {
        // SAFETY: `new` made the forest, and nothing is in flight on it.
        unsafe { ndhalo_forest_destroy(self.forest) };
    }
}

/// A DMDA with a box stencil, whose local vector is one field's memory.
pub struct Dmda {
    dmda: *mut c_void,
    field_base: *mut f64,
    _world: World,
}

impl Dmda {
    /// Starts PETSc on first use. **Collective.**
    pub fn new(world: &World, grid: Grid, field: &Field) -> Self {
        let Grid { side, widths: [width, ..], ranks, .. } = grid;
        let field_base = field.pointer(0..(side + 2 * width).pow(3));
        // SAFETY: the communicator is live, and `pointer` checked the length. The array is used only
        // within `exchange`, which holds this same field.
        let dmda = unsafe { ndhalo_dmda_create(world.as_raw(), side, width, &ranks, field_base) };
        Self { dmda, field_base, _world: world.clone() }
    }
}

impl Contender for Dmda {
    fn name(&self) -> &'static str {
        "dmda"
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        assert_eq!(field.pointer(0..0), self.field_base, "not the vector's field");
        // SAFETY: the vector's field is borrowed, and the call blocks.
        unsafe { ndhalo_dmda_exchange(self.dmda) };
        Ok(())
    }
}

impl Drop for Dmda {
    fn drop(&mut self) {
        // SAFETY: `new` made the DMDA, and nothing is in flight on it.
        unsafe { ndhalo_dmda_destroy(self.dmda) };
    }
}

/// Ends PETSc if it was started; MPI must end after it. **Collective.**
pub fn finalize() {
    // SAFETY: forests and DMDAs live only within `ndhalo::run`, which has returned.
    unsafe { ndhalo_petsc_finalize() };
}
