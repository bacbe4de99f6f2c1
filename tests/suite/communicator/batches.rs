//! Operations that are queued, and carried out together.

use ndhalo::{Communicator, Result};

use super::{compose, composed, neighbours, on_every_count, values_of};

#[test]
fn give_what_the_single_calls_give() {
    on_every_count(&[everything_in_one, many_small_sums, messages_alone_need_no_other_rank]);
}

fn everything_in_one(comm: &Communicator) -> Result<()> {
    let (rank, size, (next, before)) = (comm.rank(), comm.size(), neighbours(comm));
    for len in [0, 1, 128, 129, 2_049] {
        let (own, root) = (values_of(rank, len), len % size);
        let all: Vec<_> = (0..size).map(|rank| values_of(rank, len)).collect();
        // Their sizes differ, so that they lie unaligned when joined.
        let (mut least, mut sum, mut most) = (9 - rank as u8, rank as f64 + 0.5, -(rank as i16));
        let [mut reduced, mut copy, mut gathered, mut everywhere, mut received, mut placed] =
            [(); 6].map(|()| own.clone());
        let batch = comm.batch().receive(&mut received, before, 0).min(&mut least).sum(&mut sum);
        let batch = batch.gather(&own, &mut gathered, root).receive_into(&mut placed, next, 1);
        let batch = batch.max(&mut most).all_reduce(&mut reduced, compose).send(&own, next, 0);
        let batch = batch.broadcast(&mut copy, root).all_gather(&own, &mut everywhere);
        batch.send(&own, before, 1).execute()?;

        assert_eq!((least, sum, most), (10 - size as u8, (size * size) as f64 / 2.0, 0));
        assert!(reduced == composed(&all) && copy == all[root] && everywhere == all.concat());
        assert!(gathered == if rank == root { all.concat() } else { Vec::new() });
        assert!(received == all[before] && placed == all[next]);
    }
    Ok(())
}

fn many_small_sums(comm: &Communicator) -> Result<()> {
    for count in [0, 1, 16, 17, 300] {
        let mut sums = Vec::from_iter(0..count);
        sums.iter_mut().fold(comm.batch(), |batch, sum| batch.sum(sum)).execute()?;
        assert!(sums.into_iter().eq((0..count).map(|own: usize| own * comm.size())));
    }
    Ok(())
}

fn messages_alone_need_no_other_rank(comm: &Communicator) -> Result<()> {
    if let Some(peer) = [comm.size().min(2) - 1, 0].get(comm.rank()).copied() {
        let (own, mut theirs) = (values_of(comm.rank(), 20_000), Vec::<u64>::new());
        comm.batch().receive(&mut theirs, peer, 0).send(&own, peer, 0).execute()?;
        assert!(theirs == values_of(peer, 20_000));
    }
    Ok(())
}
