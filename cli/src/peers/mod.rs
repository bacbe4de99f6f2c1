//! The peers: what users write or call today in place of the library.

mod datatype;
mod neighbor;
mod packing;
#[cfg(feature = "petsc")]
mod petsc;
mod point_to_point;
mod sweeps;
mod wrap;

use std::ffi::c_int;
use std::rc::Rc;

use mpi::ffi;
use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;
use ndhalo::{Communicator, Result};

use self::datatype::Datatypes;
use self::neighbor::Neighbor;
#[cfg(feature = "petsc")]
pub use self::petsc::finalize as finalize_petsc;
use self::point_to_point::{Isend, Persistent};
use self::sweeps::Sweeps;
use self::wrap::Wraps;
use crate::field::Field;
use crate::measure::Contender;
use crate::pattern::{Direction, Face, Layout, Pattern};

/// Every peer that can move `pattern` on `field`; none on threads. **Collective.**
pub fn all(
    comm: &Communicator,
    pattern: &Pattern,
    field: &Field,
) -> Result<Vec<Box<dyn Contender>>> {
    if !ndhalo::launched_by_mpi() {
        return Ok(Vec::new());
    }
    let world = Rc::new(comm.raw_mpi()?);
    // MPI then aborts on an error, so no peer has to check a return code.
    // SAFETY: the communicator is live and is ours alone.
    unsafe { ffi::MPI_Comm_set_errhandler(world.as_raw(), ffi::RSMPI_ERRORS_ARE_FATAL) };

    let whole_box = match pattern.layout {
        Layout::Array(grid) if !grid.widths.contains(&0) => Some(grid),
        _ => None,
    };
    let messages = if whole_box.is_some() { Messages::OneAPeer } else { Messages::OneAFace };
    let traffic = Traffic::new(pattern, comm.rank(), messages);
    let buffers = || comm.agree(packing::Buffers::new(&traffic));
    let mut peers: Vec<Box<dyn Contender>> = vec![
        Box::new(Isend::new(&world, buffers()?)),
        Box::new(Persistent::new(&world, buffers()?, field)),
    ];
    // A receive can only overwrite its target.
    if pattern.direction == Direction::Exchange {
        peers.push(Box::new(Datatypes::new(&world, &traffic)));
    }
    peers.push(Box::new(Neighbor::new(&world, buffers()?)));
    #[cfg(feature = "petsc")]
    peers.push(Box::new(petsc::StarForest::new(comm, &world, pattern)?));
    // Backwards, sweeps would add into ghosts, and a DMDA needs a second array.
    if let (Some(grid), Direction::Exchange) = (whole_box, pattern.direction) {
        peers.push(Box::new(Sweeps::new(comm, &world, pattern, grid)?));
        #[cfg(feature = "petsc")]
        peers.push(Box::new(petsc::Dmda::new(&world, grid, field)));
    }
    Ok(peers)
}

/// The peers' own duplicate of the job's communicator.
type World = Rc<SimpleCommunicator>;

/// Whom a message is for, and its tag: its place among those of the same peer.
#[derive(Clone, Copy)]
struct Address {
    peer: c_int,
    tag: c_int,
}

#[derive(Clone, Copy)]
enum Messages {
    OneAFace,
    OneAPeer,
}

impl Messages {
    /// The messages that carry `faces`, with each peer's adjacent.
    fn of(self, faces: &[Face]) -> Vec<(Address, Vec<&Face>)> {
        let mut faces: Vec<_> = faces.iter().collect();
        faces.sort_by_key(|face| face.peer);
        let each = match self {
            Self::OneAFace => 1,
            Self::OneAPeer => usize::MAX,
        };
        (faces.chunk_by(|a, b| a.peer == b.peer))
            .flat_map(|of_peer| of_peer.chunks(each).enumerate())
            .map(|(tag, faces)| {
                (Address { peer: int(faces[0].peer), tag: int(tag) }, faces.to_vec())
            })
            .collect()
    }
}

/// A pattern as the hand-written routes move it.
struct Traffic {
    wraps: Wraps,
    /// The faces that go through MPI.
    remote: Pattern,
    messages: Messages,
}

impl Traffic {
    fn new(pattern: &Pattern, rank: usize, messages: Messages) -> Self {
        let (wraps, remote) = Wraps::split(pattern, rank);
        Self { wraps, remote, messages }
    }
}

fn int(number: usize) -> c_int {
    c_int::try_from(number).expect("the limit on cells keeps every count within an int")
}

fn null_requests(count: usize) -> Vec<ffi::MPI_Request> {
    // SAFETY: the constant is never written.
    vec![unsafe { ffi::RSMPI_REQUEST_NULL }; count]
}
