//! What the driver refuses, on every rank and before any cell changes.

use std::ops::ControlFlow::{Break, Continue};

use ndhalo::ErrorKind::{CallOrder, InvalidArgument, Mismatch, Other, Panicked};
use ndhalo::ndarray::Ix2;
use ndhalo::{
    BoxBounds, Communicator, Decomposition, DistributedArray, Error, HaloBounds, Reach, Result,
    Scheme, Stencil, Tuning,
};

use crate::common::variant::SHARED;
use crate::common::{assert_error, for_each_job, on_rank_counts};

fn ones(comm: &Communicator, bounds: impl Into<BoxBounds>) -> Result<DistributedArray<f64, Ix2>> {
    let mut u = DistributedArray::over(&Decomposition::with_grid(comm, &[6, 6], &[2, 1])?, bounds)?;
    u.owned_mut().fill(1.0);
    Ok(u)
}

fn doubling(offset: &[isize]) -> Stencil<f64> {
    Stencil::new([(offset, 2.0)]).unwrap()
}

#[test]
fn a_stencil_must_fit_its_arrays() {
    on_rank_counts(&[2], &[SHARED], |comm| {
        let mut u = ones(comm, BoxBounds::new(HaloBounds::periodic(1)).star().depth(0, 1, 0))?;
        for (offset, phrases) in [
            (&[0, -2][..], &["field 0", "[2, 0] cells along axis 1", "wider halo"][..]),
            (&[1, 0], &["axis 0", "halo of [1, 0]"]),
            (&[isize::MIN, 0], &["axis 0", "wider halo"]),
            (&[-1, 1], &["corners", "star"]),
            (&[0, 0, 0], &["3 axes", "arrays have 2"]),
            (&[], &["0 axes"]),
        ] {
            assert_error(doubling(offset).apply(&mut u, 3), InvalidArgument, phrases);
        }
        let two_levels = Stencil::with_previous([([0, 0], 2.0)], [([0, 0], 1.0)])?;
        assert_error(two_levels.apply(&mut u, 3), InvalidArgument, &["1 arrays", "works on 2"]);
        let columns = Decomposition::with_grid(comm, &[6, 6], &[1, 2])?;
        let mut other = DistributedArray::over(&columns, HaloBounds::periodic(1))?;
        assert_error(
            two_levels.run(&mut [&mut u, &mut other], 3),
            InvalidArgument,
            &["field 1", "one decomposition"],
        );
        drop(u.exchange_begin()?);
        assert_error(doubling(&[-1, 0]).apply(&mut u, 8), CallOrder, &["in flight"]);
        u.exchange_finalize()?;
        assert_eq!(u.sum()?, 36.0);
        doubling(&[-1, 0]).apply(&mut u, 3)?;
        assert_eq!(u.sum()?, 8.0 * 36.0);
        Ok(())
    });
}

#[test]
fn tables_schemes_and_steps_are_checked() {
    assert_error(Stencil::new([([0], 1.0); 0]), InvalidArgument, &["no offsets"]);
    assert_error(Stencil::new(std::iter::repeat(([0], 1.0))), InvalidArgument, &["too many"]);
    assert_error(
        Stencil::new([(vec![0], 1.0), (vec![0, 1], 1.0)]),
        InvalidArgument,
        &["[0] and [0, 1]"],
    );
    on_rank_counts(&[2], &[SHARED], |comm| {
        let fields = &mut [&mut ones(comm, HaloBounds::periodic(1))?];
        let (empty, stencil) = (Scheme::<f64, 2>::new, || doubling(&[0, 1]));
        assert_error(empty().run(fields, 1), InvalidArgument, &["0 stages"]);
        assert_error(empty().swap(0, 0).run(fields, 1), InvalidArgument, &["[0, 0]", "each once"]);
        assert_error(empty().swap(0, usize::MAX).run(fields, 1), InvalidArgument, &["works on"]);
        assert_error(
            stencil().run_every(fields, 4, 0, |_, _| Ok(Continue(()))),
            InvalidArgument,
            &["`every` is 0"],
        );
        assert_error(
            stencil().run(fields, std::ops::Range { start: 4, end: 2 }),
            InvalidArgument,
            &["backwards"],
        );
        for (tuning, phrase) in [
            (Tuning { depth: Some(65), ..Tuning::default() }, "`depth` is 65"),
            (Tuning { tile: Some(vec![4, 0]), ..Tuning::default() }, "`tile` is [4, 0]"),
        ] {
            assert_error(stencil().tuned(tuning).run(fields, 4), InvalidArgument, &[phrase]);
        }
        assert_eq!(fields[0].sum()?, 36.0);
        Ok(())
    });
}

#[test]
fn ranks_must_agree() {
    on_rank_counts(&[2], &[SHARED], |comm| {
        let (fields, rank) = (&mut [&mut ones(comm, HaloBounds::periodic(1))?], comm.rank());
        assert_error(doubling(&[0, 1]).run(fields, 1 + rank), Mismatch, &["its steps"]);
        assert_error(
            Stencil::new([([0, 1], rank as f64)])?.run(fields, 1),
            Mismatch,
            &["the stencil"],
        );
        assert_eq!(fields[0].sum()?, 36.0);
        let ends_on_one =
            doubling(&[0, 1]).run_every(fields, 4, 1, |_, _| Ok([Break(()), Continue(())][rank]));
        assert_error(ends_on_one, Mismatch, &["callback ends the run"]);
        let fails_on_one = |_, _: &mut [&mut _]| {
            if rank == 1 { Err(Error::other("disk full")) } else { Ok(Continue(())) }
        };
        assert_error(
            doubling(&[0, 1]).run_every(fields, 4, 1, fails_on_one),
            Other,
            &["rank 1", "disk full"],
        );
        Ok(())
    });
}

#[test]
fn a_closure_that_reads_past_its_reach_panics() {
    for_each_job(2, &[SHARED], |job| {
        for offset in [[2, 0], [0, -2], [1, 1], [isize::MIN, 0], [0, isize::MAX]] {
            let outcome = job.run(|comm| {
                let scheme = Scheme::sweep(Reach::star(1), |u, point| {
                    u[if point.index == [4, 4] { offset } else { [0, 0] }]
                });
                scheme.run(&mut [&mut ones(comm, HaloBounds::periodic(2))?], 5)
            });
            assert_error(outcome, Panicked, &["past its reach"]);
        }
    });
}
