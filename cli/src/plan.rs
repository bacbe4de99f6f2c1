//! The library's plan for a pattern.

use ndhalo::{
    Communicator, Group, HaloBounds, HaloImpl, Positions, Result, SpanHalo, UnstructuredHalo, ops,
};

use crate::field::Field;
use crate::measure::Contender;
use crate::pattern::{Direction, Face, Layout, Pattern};

/// The library as a contender.
pub trait Plan: Contender {
    /// The route that the last call took to each neighbour.
    fn routes(&self) -> Vec<String>;
}

/// **Collective.**
pub fn build(comm: &Communicator, pattern: &Pattern) -> Result<Box<dyn Plan>> {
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
        Layout::Blocks => {
            Box::new(Directed(HaloImpl::<Face>::from_groups(comm, *len, owned, halo)?, *direction))
        }
        Layout::Indices => Box::new(Directed(
            UnstructuredHalo::new(comm, *len, lists(owned), lists(halo))?,
            *direction,
        )),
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
        let routes = self.0.neighbours().filter_map(|neighbour| neighbour.route);
        routes.map(|route| route.to_string()).collect()
    }
}
