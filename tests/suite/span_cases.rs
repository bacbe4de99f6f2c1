//! Small spans of the kinds that have broken other halo libraries.

use ndhalo::{HaloBounds, SpanHalo, ops};

use crate::common::on_ranks;

const UNTOUCHED: i32 = -1;

/// Reads `low ghosts | owned | high ghosts`, where `.` is a ghost that stays as it was.
fn parse(picture: &str) -> [Vec<i32>; 3] {
    let cell = |text: &str| if text == "." { UNTOUCHED } else { text.parse().unwrap() };
    let parts = picture.split('|').map(|part| part.split_whitespace().map(cell).collect());
    parts.collect::<Vec<_>>().try_into().unwrap()
}

/// Wipes the ghosts of each rank's picture, and checks that an exchange restores them.
fn assert_exchange_gives(global_len: usize, bounds: HaloBounds, pictures: &[&str]) {
    on_ranks(pictures.len(), |comm| {
        let mut halo = SpanHalo::new(comm, global_len, bounds)?;
        let [low, owned, high] = parse(pictures[comm.rank()]);
        let wiped =
            [&vec![UNTOUCHED; low.len()][..], &owned, &vec![UNTOUCHED; high.len()]].concat();
        let expected = [low, owned, high].concat();

        let (mut blocking, mut split) = (wiped.clone(), wiped);
        halo.exchange(&mut blocking)?;
        halo.exchange_begin(&split)?;
        halo.exchange_finalize(&mut split)?;
        assert_eq!((&blocking, &split), (&expected, &expected));
        Ok(())
    });
}

#[test]
fn both_neighbours_are_one_rank() {
    assert_exchange_gives(8, HaloBounds::periodic(1), &["7 | 0 1 2 3 | 4", "3 | 4 5 6 7 | 0"]);
}

#[test]
fn the_neighbour_is_oneself() {
    assert_exchange_gives(1, HaloBounds::periodic(2), &["7 7 | 7 | 7 7"]);
}

#[test]
fn an_uneven_split() {
    let pictures = ["9 | 0 1 2 | 3", "2 | 3 4 5 | 6", "5 | 6 7 | 8", "7 | 8 9 | 0"];
    assert_exchange_gives(10, HaloBounds::periodic(1), &pictures);
}

#[test]
fn unequal_widths() {
    let pictures = [". | 0 1 2 | 3 4", "2 | 3 4 5 | 6 7", "5 | 6 7 8 | . ."];
    assert_exchange_gives(9, HaloBounds { prev: 1, next: 2, periodic: false }, &pictures);
}

#[test]
fn a_halo_wider_than_a_block() {
    let pictures = [
        ". . . . | 0 1 | 2 3 4 5",
        ". . 0 1 | 2 3 | 4 5 6 7",
        "0 1 2 3 | 4 5 | 6 7 8 9",
        "2 3 4 5 | 6 7 | 8 9 . .",
        "4 5 6 7 | 8 9 | . . . .",
    ];
    assert_exchange_gives(10, HaloBounds::open(4), &pictures);
}

#[test]
fn a_rank_owns_nothing() {
    let pictures =
        [". | 0 | 1", "0 | 1 | 2", "1 | 2 | 3", "2 | 3 | 4", "3 | 4 | 5", "4 | 5 | .", ". | | ."];
    assert_exchange_gives(6, HaloBounds::open(1), &pictures);
}

#[test]
fn reduce_adds_contiguous_ghosts_and_keeps_them() {
    on_ranks(2, |comm| {
        let mut values = [1; 5];
        SpanHalo::new(comm, 6, HaloBounds::periodic(1))?.reduce(&mut values, ops::Plus)?;
        assert_eq!(values, [1, 2, 1, 2, 1]);
        Ok(())
    });
}

#[test]
fn ghosts_are_a_copy() {
    on_ranks(2, |comm| {
        let mut halo = SpanHalo::new(comm, 4, HaloBounds::periodic(1))?;
        let mut values = [0, 7, 7, 0];
        halo.exchange(&mut values)?;
        values[1..3].fill(13);
        comm.barrier()?;
        assert_eq!(values, [7, 13, 13, 7]);
        halo.exchange(&mut values)?;
        assert_eq!(values, [13; 4]);
        Ok(())
    });
}
