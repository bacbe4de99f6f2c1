//! A refused call names the rank, the argument and the remedy, changes no data, and leaves the
//! job usable.

use ndhalo::ErrorKind::{CallOrder, InvalidArgument, Mismatch};
use ndhalo::{
    Communicator, Entries, HaloBounds, HaloImpl, Result, SpanGroup, SpanHalo, UnstructuredHalo, ops,
};

use crate::common::ring::Ring;
use crate::common::{assert_error, on_ranks};

/// Runs `test` on three ranks, and checks that they can still exchange afterwards.
fn refuses(test: impl Fn(&Communicator) -> Result<()> + Sync) {
    on_ranks(3, |comm| {
        test(comm)?;
        Ring::new(comm, 2)?.check_round(0)
    });
}

/// `bad` on rank 1, and `good` on the others.
fn spoil<T>(comm: &Communicator, good: T, bad: T) -> T {
    if comm.rank() == 1 { bad } else { good }
}

fn own_rank(comm: &Communicator) -> String {
    format!("rank {}:", comm.rank())
}

#[test]
fn an_index_out_of_range() {
    refuses(|comm| {
        let good = [(comm.rank(), [0])];
        for index in [4, usize::MAX] {
            let bad = spoil(comm, good, [(1, [index])]);
            let phrases = |list| ["rank 1:", list, "outside the 4", "use indices below `len`"];
            let halo = UnstructuredHalo::new(comm, 4, bad, good);
            assert_error(halo, InvalidArgument, &phrases("`owned`"));
            let halo = UnstructuredHalo::new(comm, 4, good, bad);
            assert_error(halo, InvalidArgument, &phrases("`halo`"));
        }
        Ok(())
    });
}

#[test]
fn a_span_out_of_range_or_backwards() {
    refuses(|comm| {
        let group = |(start, end)| [SpanGroup { peer: comm.rank(), span: start..end }];
        for (span, remedy) in
            [((3, 5), "below `len`"), ((3, 1), "swap"), ((0, usize::MAX), "overflow")]
        {
            let owned = group(spoil(comm, (0, 2), span));
            let halo = HaloImpl::from_groups(comm, 4, &owned, &group((2, 4)));
            assert_error(halo, InvalidArgument, &["rank 1:", "`owned`", remedy]);
        }
        Ok(())
    });
}

#[test]
fn a_rank_out_of_range() {
    refuses(|comm| {
        let rank = spoil(comm, 0, 3);
        let phrases = |argument| ["rank 1:", argument, "is rank 3", "use a rank below"];
        let lists = [(rank, [0; 0])];
        let halo = UnstructuredHalo::new(comm, 1, lists, lists);
        assert_error(halo, InvalidArgument, &phrases("a peer in `owned`"));

        let mut data = [comm.rank()];
        assert_error(comm.broadcast(&mut data, rank), InvalidArgument, &phrases("`root`"));
        assert_error(comm.gather(&data, rank), InvalidArgument, &phrases("`root`"));
        assert_eq!(data, [comm.rank()]);

        let received = comm.sparse_exchange([(rank, data)]);
        assert_error(received, InvalidArgument, &phrases("a destination"));
        assert_eq!(comm.sparse_exchange([(comm.rank(), data)])?.len(), 1, "a stale message");

        if comm.rank() == 1 {
            assert_error(comm.send(&data, rank, 0), InvalidArgument, &phrases("`to`"));
            assert_error(comm.receive::<u8>(rank, 0), InvalidArgument, &phrases("`from`"));
        }
        Ok(())
    });
}

#[test]
fn a_buffer_of_the_wrong_length() {
    refuses(|comm| {
        let mut ring = Ring::new(comm, 2)?;
        let phrases = [&own_rank(comm), "`values`", "pass a buffer of length 8"];
        for len in [0, 7, 9] {
            let mut wrong = vec![5u64; len];
            assert_error(ring.halo.exchange(&mut wrong), InvalidArgument, &phrases);
            assert_error(ring.halo.reduce(&mut wrong, ops::Plus), InvalidArgument, &phrases);
            assert_error(ring.halo.exchange_begin(&wrong), InvalidArgument, &phrases);
            assert_error(ring.halo.reduce_begin(&wrong), InvalidArgument, &phrases);

            let mut values = ring.field(len);
            ring.halo.exchange_begin(&values)?;
            assert_error(ring.halo.exchange_finalize(&mut wrong), InvalidArgument, &phrases);
            ring.halo.exchange_finalize(&mut values)?;
            ring.assert_exchanged(&values, len);
            assert_eq!(wrong, vec![5; len]);
        }
        Ok(())
    });
}

#[test]
fn entries_of_no_size_or_too_many_values() {
    refuses(|comm| {
        let (mut ring, rank) = (Ring::new(comm, 2)?, own_rank(comm));
        let mut values = ring.field(0);
        for (per_entry, remedy) in [
            (0, "use at least one value"),
            (3, "pass a buffer of length 24"),
            (usize::MAX / 8 + 2, "use fewer"),
            (usize::MAX, "use fewer"),
        ] {
            let outcome = ring.halo.exchange(&mut Entries::new(&mut values, per_entry));
            assert_error(outcome, InvalidArgument, &[&rank, "values", remedy]);
        }
        let outcome = ring.halo.exchange(&mut [(); 8]);
        assert_error(outcome, InvalidArgument, &[&rank, "`values`", "a type with a size"]);
        assert_eq!(values, ring.field(0));
        ring.check_round(1)
    });
}

#[test]
fn lengths_that_overflow() {
    refuses(|comm| {
        let halo = SpanHalo::new(comm, usize::MAX, HaloBounds::open(1));
        assert_error(halo, InvalidArgument, &["rank 0:", "`global_len`", "overflow"]);
        let halo = SpanHalo::from_groups(comm, spoil(comm, 1, usize::MAX), &[], &[]);
        assert_error(halo, InvalidArgument, &["rank 1:", "`len`", "overflow"]);
        let part = comm.split(spoil(comm, 0, usize::MAX), 0);
        assert_error(part, InvalidArgument, &["rank 1:", "`color`", "use values that fit"]);
        Ok(())
    });
}

#[test]
fn halo_widths_that_overflow() {
    refuses(|comm| {
        for (prev, next) in [(usize::MAX, 0), (0, usize::MAX), (usize::MAX, usize::MAX)] {
            for periodic in [false, true] {
                let halo = SpanHalo::new(comm, 9, HaloBounds { prev, next, periodic });
                assert_error(halo, InvalidArgument, &["rank 0:", "`bounds`"]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_second_begin() {
    refuses(|comm| {
        let mut ring = Ring::new(comm, 2)?;
        let (mut values, mut other) = (ring.field(0), ring.field(1));
        ring.halo.exchange_begin(&values)?;
        let phrases = [&own_rank(comm), "`exchange_begin`", "call `exchange_finalize` first"];
        assert_error(ring.halo.exchange_begin(&other), CallOrder, &phrases);
        assert_error(ring.halo.reduce_begin(&other), CallOrder, &phrases);
        assert_error(ring.halo.exchange(&mut other), CallOrder, &phrases);
        assert_eq!(other, ring.field(1));
        ring.halo.exchange_finalize(&mut values)?;
        ring.assert_exchanged(&values, 0);
        Ok(())
    });
}

#[test]
fn a_finalize_that_fits_no_begin() {
    refuses(|comm| {
        let (mut ring, rank) = (Ring::new(comm, 2)?, own_rank(comm));
        let mut values = ring.field(0);
        let outcome = ring.halo.exchange_finalize(&mut values);
        assert_error(outcome, CallOrder, &[&rank, "call `exchange_begin` first"]);

        ring.halo.exchange_begin(&values)?;
        let outcome = ring.halo.reduce_finalize(&mut values, ops::Plus);
        assert_error(outcome, CallOrder, &[&rank, "`reduce_finalize`", "call `exchange_finalize`"]);
        let mut floats = [0.5; 8];
        let outcome = ring.halo.exchange_finalize(&mut floats);
        assert_error(outcome, InvalidArgument, &[&rank, "`values`", "pass the same"]);
        assert_eq!((&values, floats), (&ring.field(0), [0.5; 8]));

        ring.halo.exchange_finalize(&mut values)?;
        ring.assert_exchanged(&values, 0);
        Ok(())
    });
}

#[test]
fn ranks_that_disagree_about_a_plan() {
    refuses(|comm| {
        let phrases = |argument| ["ranks ", "1", argument, "pass the same"];
        let halo = SpanHalo::new(comm, spoil(comm, 9, 10), HaloBounds::open(1));
        assert_error(halo, Mismatch, &phrases("`global_len`"));
        let halo =
            SpanHalo::new(comm, 9, HaloBounds { prev: 1, next: 1, periodic: comm.rank() == 1 });
        assert_error(halo, Mismatch, &phrases("`bounds`"));

        let owned = (comm.rank() == 1).then_some((2, [0, 1]));
        let ghosts = (comm.rank() == 2).then_some((1, [0]));
        let phrases = ["`owned` on rank 1 lists 2", "`halo` on rank 2 lists 1", "equally long"];
        assert_error(UnstructuredHalo::new(comm, 2, owned, ghosts), Mismatch, &phrases);
        Ok(())
    });
}
