//! Fields gathered, scattered and saved in the order of their ids.

use fastrand::Rng;
use itertools::Itertools;
use ndhalo::ndarray::Array2;
use ndhalo::{Communicator, IndexMap, MeshField, Result};

use crate::oracle::joined;
use crate::random::{self, for_each_case, share};

/// Zeros on a random partition of the ids.
fn zeros(comm: &Communicator, rng: &mut Rng, ids: &[u64]) -> Result<MeshField<u64>> {
    let owned = share(ids, &random::owners(rng, comm, ids.len()), comm.rank());
    let ghosts = random::picks(rng, ids, comm.size(), 5);
    MeshField::zeros(&IndexMap::new(comm, &owned, &ghosts[comm.rank()])?, 2)
}

fn values<'a>(ids: impl IntoIterator<Item = &'a u64>) -> Vec<u64> {
    ids.into_iter().flat_map(|&id| [id, !id]).collect()
}

fn owned_values(field: &MeshField<u64>) -> Vec<u64> {
    values(&field.map().ids()[..field.map().owned_len()])
}

#[test]
fn scatter_gather_and_moves_keep_each_value_with_its_id() {
    for_each_case(5, &|comm, rng| {
        let len = rng.usize(..50);
        let ids = random::ids(rng, len);
        let whole = values(ids.iter().sorted());
        let [from, to] = [0; 2].map(|_| rng.usize(..comm.size()));
        let mut field = zeros(comm, rng, &ids)?;
        field.scatter((comm.rank() == from).then_some(&whole), from)?;
        assert_eq!(field.owned(), owned_values(&field));
        assert_eq!(field.gather(to)?, (comm.rank() == to).then_some(whole));

        let mut other = zeros(comm, rng, &ids)?;
        assert_eq!(field.moved_to(other.map())?.local(), values(other.map().ids()));
        other.set_from_array(&field.to_array()?)?;
        assert_eq!(other.owned(), owned_values(&other));
        Ok(())
    });
}

#[test]
fn a_file_is_in_the_order_of_the_ids_and_loads_on_other_rank_counts() {
    for_each_case(2, &|comm, rng| {
        let folder = (comm.rank() == 0).then(tempfile::tempdir).transpose()?;
        let name = folder.iter().flat_map(|own| own.path().as_os_str().as_encoded_bytes());
        let name = joined(comm, &name.copied().collect_vec())?;
        let path = format!("{}/field.npy", String::from_utf8_lossy(&name));

        let len = rng.usize(..50);
        let ids = random::ids(rng, len);
        let mut field = zeros(comm, rng, &ids)?;
        let owned = owned_values(&field);
        field.owned_mut().copy_from_slice(&owned);
        field.write_npy(&path)?;
        let saved: Array2<u64> = ndarray_npy::read_npy(&path).expect("the file is a .npy");
        assert_eq!(saved.dim(), (len, 2));
        assert_eq!(saved.into_iter().collect_vec(), values(ids.iter().sorted()));

        let fewer = comm.split(usize::from(comm.rank() < rng.usize(..comm.size())), 0)?;
        let mut loaded = zeros(&fewer, rng, &ids)?;
        loaded.read_npy(&path)?;
        assert_eq!(loaded.owned(), owned_values(&loaded));
        // The folder must outlast every rank's read.
        comm.barrier()
    });
}
