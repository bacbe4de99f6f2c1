//! Who owns what.

use ndhalo::ndarray::Dimension;
use ndhalo::{Decomposition, ops};

use crate::common::variant::SHARED;
use crate::common::{RANK_COUNTS, count, on_rank_counts, on_ranks};
use crate::random::{self, each_seed};
use crate::values::owners;

#[test]
fn the_owner_of_a_cell_is_the_rank_that_holds_it() {
    on_rank_counts(RANK_COUNTS, &[SHARED], |comm| {
        each_seed(comm, count(25, 500), |rng| {
            let cells = random::decomposition(comm, &random::shape(rng), rng)?;
            let owners = owners(&cells)?;
            assert!(cells.process_grid().is_none() || owners.iter().all(Option::is_some));
            let questions = owners.indexed_iter().cycle().skip(comm.rank()).step_by(7).take(12);
            for (cell, &owner) in questions {
                assert_eq!(cells.owner(cell.slice())?, owner, "{cell:?} in {cells:?}");
            }
            Ok(())
        })
    });
}

#[test]
fn a_staggered_field_adds_its_last_layer_to_the_last_owners() {
    on_rank_counts(RANK_COUNTS, &[SHARED], |comm| {
        each_seed(comm, count(25, 500), |rng| {
            let cells = random::decomposition(comm, &random::shape(rng), rng)?;
            let (axis, of_cells) = (rng.usize(..cells.shape().len()), owners(&cells)?);
            let of_faces = owners(&cells.staggered(axis)?)?;
            assert_eq!(of_faces.shape()[axis], cells.shape()[axis] + 1);
            for (mut face, &owner) in of_faces.indexed_iter() {
                face[axis] = face[axis].min(cells.shape()[axis] - 1);
                assert_eq!(owner, of_cells[face]);
            }
            Ok(())
        })
    });
}

#[test]
fn the_chosen_grid_cuts_the_least_surface() {
    on_ranks(12, |comm| {
        for (shape, grid) in [
            (&[1200, 10][..], &[12, 1][..]),
            (&[30, 40], &[3, 4]),
            (&[20, 30, 20], &[2, 3, 2]),
            (&[1, 12, 1], &[1, 12, 1]),
        ] {
            let cells = Decomposition::new(comm, shape)?;
            assert_eq!(cells.process_grid().as_deref(), Some(grid));
            let own: usize = cells.owned_ranges().iter().map(|cells| cells.len()).product();
            assert_eq!(12 * comm.all_reduce(own, ops::Max)?, shape.iter().product::<usize>());
        }
        Ok(())
    });
}

#[test]
fn given_blocks_go_to_the_ranks_in_row_major_order() {
    on_ranks(6, |comm| {
        let (row, column) = (comm.rank() / 3, comm.rank() % 3);
        let cells = Decomposition::with_blocks(comm, &[&[1, 4][..], &[2, 0, 3]])?;
        let expected = [[0..1, 1..5][row].clone(), [0..2, 2..2, 2..5][column].clone()];
        assert_eq!((cells.shape(), cells.owned_ranges()), (&[5, 5][..], &expected[..]));
        let cells = Decomposition::with_grid(comm, &[5, 5], &[2, 3])?;
        let expected = [[0..3, 3..5][row].clone(), [0..2, 2..4, 4..5][column].clone()];
        assert_eq!(cells.owned_ranges(), expected);
        Ok(())
    });
}
