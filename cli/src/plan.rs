//! The library's plan for a pattern.

use ndhalo::cuda::{DeviceHalo, Gpu};
use ndhalo::ndarray::ArrayViewMut3;
use ndhalo::{
    BoxHalo, Communicator, Decomposition, Fields, Group, HaloBounds, HaloImpl, Neighbour,
    Positions, Result, SpanHalo, UnstructuredHalo, ops,
};

use crate::field::Field;
use crate::grid::Grid;
use crate::measure::Contender;
use crate::pattern::{Direction, Face, Layout, Pattern};

/// The library as a contender.
pub trait Plan<S = Field>: Contender<S> {
    /// The route that the last call took to each neighbour.
    fn routes(&self) -> Vec<String>;
}

/// A plan for the host's memory.
pub trait HostPlan: Plan {
    /// **Collective.**
    fn to_device(&self, gpu: &Gpu) -> Result<DeviceHalo>;
}

/// **Collective.**
pub fn build(comm: &Communicator, pattern: &Pattern) -> Result<Box<dyn HostPlan>> {
    let Pattern { len, owned, halo, layout, direction } = pattern;
    let lists = |faces: &[Face]| -> Vec<_> {
        faces.iter().map(|face| (face.peer, face.cells.indices())).collect()
    };
    Ok(match *layout {
        Layout::Span { width } => {
            let global_len = (len - 2 * width) * comm.size();
            Box::new(Directed(
                SpanHalo::new(comm, global_len, HaloBounds::periodic(width))?,
                *direction,
            ))
        }
        Layout::Array(grid) => Box::new(Arrays::new(comm, grid, *direction, Calls::One)?),
        Layout::Blocks => {
            Box::new(Directed(HaloImpl::<Face>::from_groups(comm, *len, owned, halo)?, *direction))
        }
        Layout::Indices => Box::new(Directed(
            UnstructuredHalo::new(comm, *len, lists(owned), lists(halo))?,
            *direction,
        )),
    })
}

/// For a pattern of several fields, the library with a call for each. **Collective.**
pub fn separate_calls(
    comm: &Communicator,
    pattern: &Pattern,
) -> Result<Option<Box<dyn Contender>>> {
    Ok(match pattern.layout {
        Layout::Array(grid) if grid.fields > 1 => {
            Some(Box::new(Arrays::new(comm, grid, pattern.direction, Calls::Separate)?))
        }
        _ => None,
    })
}

impl Group for Face {
    fn peer(&self) -> usize {
        self.peer
    }

    fn positions(&self, out: &mut Positions) {
        match &self.block {
            Some(block) => out.push_box(block.start, &block.axes),
            None => out.push_indices(&self.cells.indices()),
        }
    }
}

struct Directed<G: Group>(HaloImpl<G>, Direction);

impl<G: Group> Contender for Directed<G> {
    fn name(&self) -> &'static str {
        "ndhalo"
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        match self.1 {
            Direction::Exchange => self.0.exchange(field.cells()),
            Direction::Reduce => self.0.reduce(field.cells(), ops::Plus),
        }
    }
}

impl<G: Group> Plan for Directed<G> {
    fn routes(&self) -> Vec<String> {
        routes_to(self.0.neighbours())
    }
}

impl<G: Group> HostPlan for Directed<G> {
    fn to_device(&self, gpu: &Gpu) -> Result<DeviceHalo> {
        self.0.to_device(gpu)
    }
}

pub fn routes_to(neighbours: impl Iterator<Item = Neighbour>) -> Vec<String> {
    neighbours.filter_map(|neighbour| neighbour.route).map(|route| route.to_string()).collect()
}

#[derive(Clone, Copy)]
enum Calls {
    One,
    Separate,
}

/// A box halo on `ndarray` views of the field.
struct Arrays {
    halo: BoxHalo,
    grid: Grid,
    direction: Direction,
    calls: Calls,
    /// Empty between calls, and kept so that no call allocates.
    views: Vec<ArrayViewMut3<'static, f64>>,
}

impl Arrays {
    fn new(comm: &Communicator, grid: Grid, direction: Direction, calls: Calls) -> Result<Self> {
        let shape = grid.ranks.map(|ranks| ranks * grid.side);
        let cubes = Decomposition::with_grid(comm, &shape, &grid.ranks)?;
        let halo = BoxHalo::over(&cubes, grid.widths.map(HaloBounds::periodic))?;
        Ok(Self { halo, grid, direction, calls, views: Vec::new() })
    }
}

#[inline(always)]
fn call(
    halo: &mut BoxHalo,
    direction: Direction,
    fields: impl Fields + Fields<ops::Plus>,
) -> Result<()> {
    match direction {
        Direction::Exchange => halo.exchange(fields),
        Direction::Reduce => halo.reduce(fields, ops::Plus),
    }
}

impl Contender for Arrays {
    fn name(&self) -> &'static str {
        match self.calls {
            Calls::One => "ndhalo",
            Calls::Separate => "separate",
        }
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        let Self { halo, grid, direction, calls, views } = self;
        let (shape, len) = (grid.local_shape(), grid.field_len());
        let mut arrays = (0..grid.fields).map(|index| {
            let first = field.pointer(index * len..(index + 1) * len);
            // SAFETY: `pointer` checked the cells, the views are disjoint, and none outlives this call.
            unsafe { ArrayViewMut3::from_shape_ptr(shape, first) }
        });
        match calls {
            Calls::One if grid.fields > 1 => {
                views.extend(arrays);
                let outcome = call(halo, *direction, &mut views[..]);
                views.clear();
                outcome
            }
            _ => arrays.try_for_each(|array| call(halo, *direction, array)),
        }
    }
}

impl Plan for Arrays {
    fn routes(&self) -> Vec<String> {
        routes_to(self.halo.neighbours())
    }
}

impl HostPlan for Arrays {
    fn to_device(&self, gpu: &Gpu) -> Result<DeviceHalo> {
        self.halo.to_device(gpu)
    }
}
