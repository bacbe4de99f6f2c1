//! Callbacks, and the driver's own choices on arrays that need several tiles.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ndhalo::ndarray::{Ix1, Ix3, s};
use ndhalo::{Boundary, BoxBounds, DistributedArray, HaloBounds, Reach, Scheme, Side, Steps};

use crate::common::on_rank_counts;
use crate::common::variant::{POOLED, SHARED};

fn shift_right() -> Scheme<'static, usize, 1> {
    Scheme::sweep(Reach::of([[-1]]), |u, _| u[[-1]])
}

#[test]
fn a_callback_sees_each_kth_step_and_the_last_and_may_change_the_walls() {
    let shift = shift_right();
    on_rank_counts(&[3], &[SHARED], |comm| {
        let bounds = BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::Constant);
        let mut u = DistributedArray::<usize, Ix1>::zeros(comm, 10, bounds)?;
        let mut seen = Vec::new();
        let next =
            shift.run_every(&mut [&mut u], Steps::with_progress(10..18), 3, |step, fields| {
                seen.push((step, fields[0].sum()?));
                fields[0].walls_mut().set(0, Side::Prev, step);
                Ok(Continue(()))
            })?;
        assert_eq!((next, seen), (18, vec![(13, 0), (16, 39), (18, 71)]));
        assert!(u.gather(0)?.is_none_or(|u| u.to_vec() == [16, 16, 13, 13, 13, 0, 0, 0, 0, 0]));
        Ok(())
    });
}

#[test]
fn a_callback_can_end_the_run() {
    on_rank_counts(&[2], &[SHARED], |comm| {
        let mut u = DistributedArray::<usize, Ix1>::zeros(comm, 50, HaloBounds::periodic(1))?;
        u.set([0], 1)?;
        let next = shift_right().run_every(&mut [&mut u], usize::MAX, 4, |_, fields| {
            Ok(if fields[0].get([12])? == Some(1) { Break(()) } else { Continue(()) })
        })?;
        assert_eq!(next, 12);
        Ok(())
    });
}

#[test]
fn a_block_of_many_tiles_moves_diagonally() {
    let (shape, steps) = ([40, 250, 300], 9);
    let number =
        move |cell: [usize; 3]| ((cell[0] * shape[1] + cell[1]) * shape[2] + cell[2]) as u32;
    let shift = Scheme::<u32, 3>::sweep(Reach::cube(1), |u, _| u[[1, -1, 1]]);
    on_rank_counts(&[2], &[POOLED], |comm| {
        let mut u = DistributedArray::<u32, Ix3>::zeros(comm, shape, HaloBounds::periodic(1))?;
        let first = [0, 1, 2].map(|axis| u.owned_ranges()[axis].start);
        for ((z, y, x), cell) in u.owned_mut().indexed_iter_mut() {
            *cell = number([first[0] + z, first[1] + y, first[2] + x]);
        }
        shift.run(&mut [&mut u], steps)?;
        let moved = [steps, shape[1] - steps, steps];
        for ((z, y, x), &cell) in u.owned().slice(s![.., .., ..;3]).indexed_iter() {
            let own = [z, y, 3 * x];
            assert_eq!(
                cell,
                number([0, 1, 2].map(|axis| (first[axis] + own[axis] + moved[axis]) % shape[axis]))
            );
        }
        Ok(())
    });
}

#[test]
fn many_stages_on_small_blocks_are_not_computed_in_deep_margins() {
    let (side, stages) = (8, 60);
    on_rank_counts(&[2], &[SHARED], |comm| {
        let calls = AtomicUsize::new(0);
        let mut scheme = Scheme::<usize, 3>::new();
        for _ in 0..stages {
            scheme = scheme.stage([(0, Reach::star(1))], [0], |[u], _| {
                calls.fetch_add(1, Relaxed);
                [u[[0, 0, -1]] + 1]
            });
        }
        let mut u =
            DistributedArray::<usize, Ix3>::zeros(comm, [side; 3], HaloBounds::periodic(1))?;
        scheme.run(&mut [&mut u], 2)?;
        assert!(u.owned().iter().all(|&cell| cell == 2 * stages));
        assert!(calls.load(Relaxed) <= 2 * (2 * stages * u.owned().len()), "{calls:?} calls");
        Ok(())
    });
}
