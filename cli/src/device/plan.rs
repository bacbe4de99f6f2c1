//! The library's plan for a pattern on a GPU.

use ndhalo::cuda::{DeviceHalo, DeviceView, Gpu};
use ndhalo::{Communicator, Result, ops};

use super::DeviceField;
use crate::measure::Contender;
use crate::pattern::{Direction, Layout, Pattern};
use crate::plan::{self, Plan};

pub struct OnDevice {
    halo: DeviceHalo,
    direction: Direction,
    /// Of each field. They follow each other in memory.
    shape: Vec<usize>,
    fields: usize,
    separate_calls: bool,
}

impl OnDevice {
    /// **Collective.**
    pub fn new(
        comm: &Communicator,
        gpu: &Gpu,
        pattern: &Pattern,
        separate_calls: bool,
    ) -> Result<Self> {
        let shape = match pattern.layout {
            Layout::Array(grid) => grid.local_shape().to_vec(),
            _ => vec![pattern.len],
        };
        let halo = plan::build(comm, pattern)?.to_device(gpu)?;
        Ok(Self {
            halo,
            direction: pattern.direction,
            shape,
            fields: pattern.fields(),
            separate_calls,
        })
    }
}

impl Contender<DeviceField> for OnDevice {
    fn name(&self) -> &'static str {
        if self.separate_calls { "separate" } else { "ndhalo" }
    }

    fn exchange(&mut self, field: &mut DeviceField) -> Result<()> {
        let len: usize = self.shape.iter().product();
        assert!(len * self.fields <= field.cells.len());
        let view = |number: usize| {
            let first = field.cells.address() + (number * len * size_of::<f64>()) as u64;
            // SAFETY: the cells are within the buffer, which waits for the GPU when it is dropped.
            unsafe { DeviceView::from_raw::<f64>(field.gpu(), first, &self.shape, None) }
        };
        let mut views = (0..self.fields).map(view).collect::<Result<Vec<_>>>()?;
        views.chunks_mut(if self.separate_calls { 1 } else { self.fields }).try_for_each(|views| {
            match self.direction {
                Direction::Exchange => self.halo.exchange(views),
                Direction::Reduce => self.halo.reduce(views, ops::Plus),
            }
        })
    }
}

impl Plan<DeviceField> for OnDevice {
    fn routes(&self) -> Vec<String> {
        plan::routes_to(self.halo.neighbours())
    }
}
