//! The peers: what users write or call today in place of the library.

mod datatype;
mod neighbor;
mod packing;
#[cfg(feature = "petsc")]
mod petsc;
mod point_to_point;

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
use crate::field::Field;
use crate::measure::Contender;
use crate::pattern::{Direction, Face, Pattern};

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

    let buffers = || comm.agree(packing::Buffers::new(pattern));
    let mut peers: Vec<Box<dyn Contender>> = vec![
        Box::new(Isend::new(&world, buffers()?)),
        Box::new(Persistent::new(&world, buffers()?, field)),
    ];
    // A receive can only overwrite its target.
    if pattern.direction == Direction::Exchange {
        peers.push(Box::new(Datatypes::new(&world, pattern)));
    }
    peers.push(Box::new(Neighbor::new(&world, buffers()?)));
    #[cfg(feature = "petsc")]
    peers.push(Box::new(petsc::StarForest::new(comm, &world, pattern)?));
    Ok(peers)
}

/// The peers' own duplicate of the job's communicator.
type World = Rc<SimpleCommunicator>;

/// Whom a face's message is for, and its tag: the face's place among those of the same peer.
#[derive(Clone, Copy)]
struct Address {
    peer: c_int,
    tag: c_int,
}

fn addresses(faces: &[Face]) -> impl Iterator<Item = (Address, &Face)> {
    faces.iter().enumerate().map(|(index, face)| {
        let tag = faces[..index].iter().filter(|earlier| earlier.peer == face.peer).count();
        (Address { peer: int(face.peer), tag: int(tag) }, face)
    })
}

fn int(number: usize) -> c_int {
    c_int::try_from(number).expect("the limit on cells keeps every count within an int")
}

fn null_requests(count: usize) -> Vec<ffi::MPI_Request> {
    // SAFETY: the constant is never written.
    vec![unsafe { ffi::RSMPI_REQUEST_NULL }; count]
}
