//! Nodes that several ranks hold and none owns yet, as in finite and spectral elements.

use bytemuck::{Pod, Zeroable};

use super::directory::Place;
use super::links::Links;
use super::rendezvous::{Inquiry, choose, home};
use crate::ops::Op;
use crate::{Communicator, Result, UnstructuredHalo, Values};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Holding {
    id: u64,
    place: Place,
}

/// Gives every id one owning copy, in buffers that stay in the program's own order.
///
/// ```
/// ndhalo::run(3, |comm| {
///     let ids = [100, comm.rank() as u64]; // all share node 100
///     let mut nodes = ndhalo::SharedNodes::new(comm, &ids)?;
///     let mut mass = [1.0, 1.0];
///     nodes.combine(&mut mass, ndhalo::ops::Plus)?;
///     assert_eq!((mass, nodes.global_len()), ([3.0, 1.0], 4));
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
#[derive(Debug)]
pub struct SharedNodes {
    halo: UnstructuredHalo,
    rank: usize,
    owners: Vec<Place>,
    numbers: Vec<u64>,
    global_len: u64,
}

impl SharedNodes {
    /// `ids` has one id for each local entry, and may repeat one. Each id goes to one of the ranks
    /// that hold it, spread evenly, and there to its first copy. **Collective.**
    pub fn new(comm: &Communicator, ids: &[u64]) -> Result<Self> {
        let rank = comm.rank();
        let holding = |(index, &id): (usize, &u64)| {
            (home(comm, &id), Holding { id, place: Place::new(rank, index) })
        };
        let inquiry = Inquiry::send(comm, ids.iter().enumerate().map(holding))?;
        let holdings = &inquiry.asked.items;
        let mut chosen = vec![Place::zeroed(); holdings.len()];
        for copies in inquiry.asked.sorted_by(|holding| holding.id).chunk_by(|a, b| a.0 == b.0) {
            let place = |copy: &(u64, usize)| holdings[copy.1].place;
            let owner = pick_owner(
                copies[0].0,
                copies
                    .chunk_by(|a, b| place(a).rank() == place(b).rank())
                    .map(|on_rank| place(&on_rank[0])),
            );
            copies.iter().for_each(|copy| chosen[copy.1] = owner);
        }
        let owners = inquiry.answer(&chosen)?;

        let copies = owners
            .iter()
            .copied()
            .enumerate()
            .filter(|&(index, owner)| owner != Place::new(rank, index));
        let halo = Links::new(comm, copies)?.plan(comm, ids.len())?;
        let mut nodes = Self { halo, rank, owners, numbers: vec![0; ids.len()], global_len: 0 };
        let owned: Vec<usize> = (0..ids.len()).filter(|&index| nodes.is_owned(index)).collect();
        let (before, total) = comm.offset_and_total(owned.len() as u64)?;
        owned.into_iter().zip(before..).for_each(|(index, number)| nodes.numbers[index] = number);
        nodes.global_len = total;
        nodes.halo.exchange(&mut nodes.numbers).map(|()| nodes)
    }

    /// Combines all copies of each node with `op`, and leaves the same bits in every one.
    /// **Collective** among neighbours.
    pub fn combine<V: Values + ?Sized>(
        &mut self,
        values: &mut V,
        op: impl Op<V::Element>,
    ) -> Result<()> {
        self.halo.reduce(values, op)?;
        self.halo.exchange(values)
    }

    /// The plan beneath: its ghosts are all copies but the owning ones.
    pub fn halo(&mut self) -> &mut UnstructuredHalo {
        &mut self.halo
    }

    /// Whether a local entry is its node's owning copy: the one to count in a dot product.
    pub fn is_owned(&self, local: usize) -> bool {
        self.owners[local] == Place::new(self.rank, local)
    }

    /// The rank that owns a local entry's node.
    pub fn owner(&self, local: usize) -> usize {
        self.owners[local].rank()
    }

    /// Each local entry's number among all nodes. They count from zero with no gaps, and each
    /// rank's own are consecutive.
    pub fn numbers(&self) -> &[u64] {
        &self.numbers
    }

    /// The number of distinct nodes.
    pub fn global_len(&self) -> u64 {
        self.global_len
    }
}

/// One of the `holders` of `id`. Always taking the lowest rank would load the low ranks more.
pub(super) fn pick_owner<H>(id: u64, mut holders: impl Iterator<Item = H> + Clone) -> H {
    // The id alone has already chosen the home, which would bias this choice.
    let choice = choose(&(id, "owner"), holders.clone().count());
    holders.nth(choice).expect("an id has a holder")
}
