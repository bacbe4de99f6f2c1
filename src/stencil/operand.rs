//! A field as the driver sees it: without its element type and dimension, so that the driver is
//! compiled once.

use bytemuck::Pod;
use ndarray::Dimension;

use super::survey::Survey;
use super::walls::{Filler, WallValues};
use crate::{BoxHalo, DistributedArray, Result};

pub(super) trait Operand {
    fn halo(&self) -> &BoxHalo;

    fn cell_bytes(&self) -> usize;

    /// The local cells, with the ghosts.
    fn cells(&mut self) -> *mut [u8];

    fn exchange(&mut self) -> Result<()>;

    fn exchange_begin(&mut self) -> Result<()>;

    fn exchange_finalize(&mut self) -> Result<()>;

    /// Checks that the wall values suit the boundaries.
    fn check_walls(&self) -> Result<()>;

    /// Enters this rank's wall values. The field is read to `widths`, and maybe at `corners`.
    fn survey(&self, widths: &[[usize; 2]], corners: bool, survey: &mut Survey);

    /// The `number`th field's walls, with the ranks' common values for the open sides.
    fn filler(&self, number: usize, survey: &Survey) -> Box<dyn Filler>;
}

impl<T: Pod + Send + Sync, D: Dimension> Operand for DistributedArray<T, D> {
    fn halo(&self) -> &BoxHalo {
        self.halo()
    }

    fn cell_bytes(&self) -> usize {
        size_of::<T>()
    }

    fn cells(&mut self) -> *mut [u8] {
        let mut local = self.local_mut();
        std::ptr::slice_from_raw_parts_mut(local.as_mut_ptr().cast(), local.len() * size_of::<T>())
    }

    fn exchange(&mut self) -> Result<()> {
        self.exchange()
    }

    fn exchange_begin(&mut self) -> Result<()> {
        self.exchange_begin().map(drop)
    }

    fn exchange_finalize(&mut self) -> Result<()> {
        self.exchange_finalize()
    }

    fn check_walls(&self) -> Result<()> {
        self.halo().layout().check_walls(Some(self.walls()))
    }

    fn survey(&self, widths: &[[usize; 2]], corners: bool, survey: &mut Survey) {
        let local = self.local().to_slice().expect("a container is contiguous");
        survey.enter(
            self.halo().layout(),
            bytemuck::cast_slice(local),
            self.walls(),
            widths,
            corners,
        );
    }

    fn filler(&self, number: usize, survey: &Survey) -> Box<dyn Filler> {
        Box::new(WallValues::new(self.halo().layout(), self.walls(), number, survey))
    }
}
