//! Small index lists of the kinds that have broken other halo libraries.

use ndhalo::{Communicator, ErrorKind, Result, UnstructuredHalo, ops};

use crate::common::{assert_error, on_ranks};

const NO_LISTS: [(usize, [usize; 0]); 0] = [];

/// Rank 0's slot 2, listed twice, feeds rank 1's slots 8 and 9. Rank 1's slots 1, 3 and 5 feed
/// rank 0's slots 7, 8 and 9. `changes` lists, for each rank, the slots that `call` must change.
fn assert_changes(
    call: impl Fn(&mut UnstructuredHalo, &mut [usize]) -> Result<()> + Sync,
    changes: [&[(usize, usize)]; 2],
) {
    on_ranks(2, |comm| {
        let (rank, peer) = (comm.rank(), 1 - comm.rank());
        let owned: &[usize] = [&[2, 2][..], &[1, 3, 5]][rank];
        let ghosts: &[usize] = [&[7, 8, 9][..], &[8, 9]][rank];
        let mut halo = UnstructuredHalo::new(comm, 10, [(peer, owned)], [(peer, ghosts)])?;
        let mut values: Vec<usize> = (0..10).map(|slot| 100 * (rank + 1) + slot).collect();
        let mut expected = values.clone();
        changes[rank].iter().for_each(|&(slot, value)| expected[slot] = value);
        call(&mut halo, &mut values)?;
        assert_eq!(values, expected);
        Ok(())
    });
}

#[test]
fn exchange_copies_a_repeated_slot() {
    let changes = [&[(7, 201), (8, 203), (9, 205)][..], &[(8, 102), (9, 102)]];
    assert_changes(|halo, values| halo.exchange(values), changes);
}

#[test]
fn reduce_plus_counts_each_repeat() {
    let changes = [&[(2, 519)][..], &[(1, 308), (3, 311), (5, 314)]];
    assert_changes(|halo, values| halo.reduce(values, ops::Plus), changes);
}

#[test]
fn reduce_max_keeps_the_largest_repeat() {
    assert_changes(|halo, values| halo.reduce(values, ops::Max), [&[(2, 209)], &[]]);
}

#[test]
fn reduce_min_keeps_smaller_owners() {
    let changes = [&[][..], &[(1, 107), (3, 108), (5, 109)]];
    assert_changes(|halo, values| halo.reduce(values, ops::Min), changes);
}

#[test]
fn an_unexpected_destination_is_an_error_on_every_rank() {
    on_ranks(3, |comm| {
        let owned = (comm.rank() == 0).then_some((2, [0]));
        let halo = UnstructuredHalo::new(comm, 1, owned, NO_LISTS);
        assert_error(halo, ErrorKind::Mismatch, &["`owned` on rank 0", "`halo` on rank 2", "make"]);
        comm.barrier()
    });
}

#[test]
fn a_slot_can_be_both_sent_and_received() {
    on_ranks(2, |comm| {
        let (rank, peer) = (comm.rank(), 1 - comm.rank());
        let mut halo = UnstructuredHalo::new(comm, 1, [(peer, [0])], [(peer, [0])])?;
        let (mut swapped, mut summed) = ([rank + 1], [rank + 1]);
        halo.exchange(&mut swapped)?;
        halo.reduce(&mut summed, ops::Plus)?;
        assert_eq!((swapped, summed), ([peer + 1], [3]));
        Ok(())
    });
}

#[test]
fn an_empty_list_moves_nothing() {
    on_ranks(2, |comm| {
        let empty = [(1 - comm.rank(), [0; 0])];
        let mut halo = UnstructuredHalo::new(comm, 2, empty, empty)?;
        let mut values = [comm.rank(); 2];
        halo.exchange(&mut values)?;
        halo.reduce(&mut values, ops::Plus)?;
        assert_eq!((values, halo.neighbours().count()), ([comm.rank(); 2], 0));
        Ok(())
    });
}

/// Along each edge, the first `len` slots of one rank fill a block of ghosts on the other.
fn assert_edges_deliver(comm: &Communicator, edges: &[(usize, usize)], len: usize) -> Result<()> {
    let block = |number: usize| number * len..(number + 1) * len;
    let targets = edges.iter().filter(|edge| edge.0 == comm.rank()).map(|edge| edge.1);
    let sources = edges.iter().filter(|edge| edge.1 == comm.rank()).map(|edge| edge.0);
    let owned = targets.map(|target| (target, Vec::from_iter(block(0))));
    let ghosts = sources.clone().zip(1..).map(|(source, at)| (source, Vec::from_iter(block(at))));
    let expected: Vec<usize> = [comm.rank()].into_iter().chain(sources).flat_map(block).collect();

    let mut values = expected.clone();
    values[len..].fill(usize::MAX);
    UnstructuredHalo::new(comm, values.len(), owned, ghosts)?.exchange(&mut values)?;
    assert!(values == expected, "wrong ghosts among {len} from each source");
    Ok(())
}

#[test]
fn what_works_small_does_not_hang_large() {
    on_ranks(4, |comm| {
        let edges = [(0, 1), (0, 2), (1, 3), (3, 1)];
        [10, 1_000_000].into_iter().try_for_each(|len| assert_edges_deliver(comm, &edges, len))
    });
}

#[test]
fn more_ghosts_than_mpi_has_tags() {
    on_ranks(2, |comm| assert_edges_deliver(comm, &[(0, 1)], 40_000));
}
