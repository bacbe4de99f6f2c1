//! Halos from lists of indices.

use super::{Group, HaloImpl, Positions};
use crate::{Communicator, Result};

/// A peer and any local indices. They may repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexGroup {
    /// The rank at the other end.
    pub peer: usize,
    /// The positions, in the order that the peer lists its own.
    pub indices: Vec<usize>,
}

impl Group for IndexGroup {
    fn peer(&self) -> usize {
        self.peer
    }

    fn positions(&self, out: &mut Positions) {
        out.push_indices(&self.indices);
    }
}

/// The halo of an unstructured mesh or a sparse matrix.
pub type UnstructuredHalo = HaloImpl<IndexGroup>;

impl UnstructuredHalo {
    /// A plan for buffers of `len` entries, from lists of a rank and local indices. `owned` names
    /// the entries that each rank needs from this one, and `halo` the ghosts that each fills.
    /// Several lists for one rank are joined in order. **Collective.**
    ///
    /// ```
    /// ndhalo::run(2, |comm| {
    ///     let peer = 1 - comm.rank();
    ///     let mut halo = ndhalo::UnstructuredHalo::new(comm, 4, [(peer, [1, 0])], [(peer, [2, 3])])?;
    ///     let mut values = [10 * comm.rank(), 10 * comm.rank() + 1, 0, 0];
    ///     halo.exchange(&mut values)?;
    ///     assert_eq!(values[2..], [10 * peer + 1, 10 * peer]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn new(
        comm: &Communicator,
        len: usize,
        owned: impl IntoIterator<Item = (usize, impl AsRef<[usize]>)>,
        halo: impl IntoIterator<Item = (usize, impl AsRef<[usize]>)>,
    ) -> Result<Self> {
        Self::from_groups(comm, len, &groups(owned), &groups(halo))
    }
}

fn groups(lists: impl IntoIterator<Item = (usize, impl AsRef<[usize]>)>) -> Vec<IndexGroup> {
    lists
        .into_iter()
        .map(|(peer, indices)| IndexGroup { peer, indices: indices.as_ref().to_vec() })
        .collect()
}
