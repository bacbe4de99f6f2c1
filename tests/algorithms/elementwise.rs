//! Fill, map, zip, copy, get and set.

use ndhalo::ndarray::{Array, Dimension, IntoDimension, Ix3, IxDyn, Zip};
use ndhalo::{DistributedArray, ErrorKind, HaloBounds, Result};

use crate::cases::{Case, for_cases, random_boxes, small};
use crate::common::assert_error;

fn writes_match<D: Dimension>(case: &mut Case<D>) -> Result<()> {
    let (mut x, mut xs) = case.draw(small)?;
    let (y, ys) = case.draw(|rng| rng.u8(..))?;
    let (z, zs) = case.draw(small)?;

    xs.map_in_place(|x| 3 * x + 1);
    x.mapv_inplace(|x| 3 * x + 1);
    case.assert_holds(&xs, &x);

    xs.zip_with(&ys, |x, y| x - i64::from(y))?;
    x.zip_mut_with(&y, |x, &y| *x -= i64::from(y));
    case.assert_holds(&xs, &x);

    xs.zip_with_two(&ys, &zs, |x, y, z| x + i64::from(y) * z)?;
    Zip::from(&mut x).and(&y).and(&z).for_each(|x, &y, z| *x += i64::from(y) * z);
    case.assert_holds(&xs, &x);

    xs.map_from(&ys, |y| -i64::from(y))?;
    case.assert_holds(&xs, &y.mapv(|y| -i64::from(y)));

    xs.copy_from(&zs)?;
    case.assert_holds(&xs, &z);

    let label = |index: D::Pattern| {
        index.into_dimension().slice().iter().fold(0, |label, &at| label << 16 | at as i64)
    };
    xs.fill_with(label);
    case.assert_holds(&xs, &Array::from_shape_fn(x.raw_dim(), label));

    xs.fill(7);
    case.assert_holds(&xs, &Array::from_elem(x.raw_dim(), 7));
    Ok(())
}

#[test]
fn writes_match_ndarray_with_static_axes() {
    for_cases::<Ix3>(2000, writes_match);
}

#[test]
fn writes_match_ndarray_with_dynamic_axes() {
    for_cases::<IxDyn>(500, writes_match);
}

#[test]
fn a_copy_crosses_decompositions_and_spares_cells_in_the_holes_of_its_source() {
    for_cases::<IxDyn>(500, |case| {
        let (whole, source) = case.draw(small)?;
        let comm = source.comm();
        let same_boxes =
            ndhalo::Decomposition::from_boxes(comm, source.shape(), source.owned_ranges())?;
        for boxes in [same_boxes, random_boxes(comm, source.shape(), &mut case.rng)?] {
            let mut target = DistributedArray::<_, IxDyn>::over(&boxes, HaloBounds::open(1))?;
            target.fill(99);
            target.copy_from(&source)?;
            for (local, &cell) in target.local().indexed_iter() {
                let expected = |at| if case.is_owned(&at) { whole[at] } else { 99 };
                assert_eq!(cell, target.global_index(local).map_or(0, expected));
            }
        }
        Ok(())
    });
}

#[test]
fn get_and_set_reach_any_cell_and_notice_holes() {
    for_cases::<IxDyn>(200, |case| {
        let (mut whole, mut array) = case.draw(small)?;
        let indices = ndhalo::ndarray::indices(whole.raw_dim()).into_iter();
        for index in case.rng.choose_multiple(indices, 4) {
            let is_owned = case.is_owned(&index);
            assert_eq!(array.get(index.clone())?, is_owned.then(|| whole[&index]));
            let outcome = array.set(index.clone(), 1234);
            if is_owned {
                outcome?;
                whole[index] = 1234;
            } else {
                assert_error(outcome, ErrorKind::InvalidArgument, &["`index`", "in a hole"]);
            }
        }
        case.assert_holds(&array, &whole);
        Ok(())
    });
}
