//! Each message is described by an indexed datatype, so that MPI does the packing.

use mpi::datatype::UserDatatype;
use mpi::ffi;
use mpi::raw::AsRaw;
use mpi::traits::Equivalence;
use ndhalo::Result;

use super::wrap::Wraps;
use super::{Address, Messages, Traffic, World, int, null_requests};
use crate::field::Field;
use crate::measure::Contender;
use crate::pattern::Face;

pub struct Datatypes {
    world: World,
    len: usize,
    wraps: Wraps,
    receives: Vec<(Address, UserDatatype)>,
    sends: Vec<(Address, UserDatatype)>,
    requests: Vec<ffi::MPI_Request>,
}

impl Datatypes {
    pub fn new(world: &World, traffic: &Traffic) -> Self {
        let Traffic { wraps, remote, messages } = traffic;
        let [receives, sends] =
            [remote.received(), remote.sent()].map(|faces| describe(faces, *messages));
        let requests = null_requests(receives.len() + sends.len());
        Self {
            world: world.clone(),
            len: remote.len,
            wraps: wraps.clone(),
            receives,
            sends,
            requests,
        }
    }
}

fn describe(faces: &[Face], messages: Messages) -> Vec<(Address, UserDatatype)> {
    let described = messages.of(faces).into_iter().map(|(address, faces)| {
        let runs = faces.iter().flat_map(|face| face.cells.runs());
        let runs = runs.map(|run| (int(run.len as usize), int(run.start as usize)));
        let (lengths, starts): (Vec<_>, Vec<_>) = runs.unzip();
        (address, UserDatatype::indexed(&lengths, &starts, &f64::equivalent_datatype()))
    });
    described.collect()
}

impl Contender for Datatypes {
    fn name(&self) -> &'static str {
        "datatype"
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        let (array, comm) = (field.pointer(0..self.len).cast(), self.world.as_raw());
        let (receiving, sending) = self.requests.split_at_mut(self.receives.len());
        // SAFETY: the datatypes lie within the pattern's length, which `pointer` checked, and
        // every request completes here.
        unsafe {
            for ((from, datatype), request) in self.receives.iter().zip(receiving) {
                ffi::MPI_Irecv(array, 1, datatype.as_raw(), from.peer, from.tag, comm, request);
            }
            for ((to, datatype), request) in self.sends.iter().zip(sending) {
                ffi::MPI_Isend(array, 1, datatype.as_raw(), to.peer, to.tag, comm, request);
            }
            self.wraps.copy(field);
            ffi::MPI_Waitall(
                int(self.requests.len()),
                self.requests.as_mut_ptr(),
                ffi::RSMPI_STATUSES_IGNORE,
            );
        }
        Ok(())
    }
}
