//! Index maps whose ghosts are periodic images, and the transforms of their fields.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use ndhalo::{
    Communicator, IndexMap, MAX_SEAMS, MeshField, PeriodicPair, RaggedField, Result, Transform, ops,
};

use crate::random::{self, for_each_case, share};

/// Adds its own power of ten, so that a value shows exactly which seams it has crossed.
struct Step(i64);

const STEPS: [Step; MAX_SEAMS] = [Step(1), Step(10), Step(100), Step(1000)];

impl Transform<i64> for Step {
    fn apply(&self, entry: &mut [i64]) {
        entry.iter_mut().for_each(|value| *value += self.0);
    }

    fn invert(&self, entry: &mut [i64]) {
        entry.iter_mut().for_each(|value| *value -= self.0);
    }
}

/// Entities with images across up to four seams, as at the corner of a periodic box.
struct Corners {
    map: IndexMap,
    /// Each id's entity, and the sum of the steps that lead to it.
    shown: BTreeMap<u64, (i64, i64)>,
    /// Those of each rank.
    ghosts: Vec<Vec<u64>>,
}

impl Corners {
    fn random(comm: &Communicator, rng: &mut Rng) -> Result<Self> {
        let (entities, copies) = (rng.usize(1..6), 1 << rng.usize(1..=MAX_SEAMS));
        let ids = random::ids(rng, entities * copies);
        let (mut shown, mut pairs) = (BTreeMap::new(), Vec::new());
        for (entity, ids) in ids.chunks(copies).enumerate() {
            // The bits of a copy's number are the seams that lead to it.
            for (copy, &image) in ids.iter().enumerate() {
                let mut seams = (0..MAX_SEAMS).filter(|seam| copy >> seam & 1 == 1).collect_vec();
                shown.insert(image, (entity as i64, seams.iter().map(|&at| STEPS[at].0).sum()));
                // Files list every way to a corner, or only some.
                rng.shuffle(&mut seams);
                seams.truncate(rng.usize(1..=MAX_SEAMS));
                let pair =
                    |seam: usize| PeriodicPair { image, source: ids[copy ^ 1 << seam], seam };
                pairs.extend(seams.into_iter().map(pair));
            }
        }
        let mut dealt = |items: &[u64]| {
            let owners = random::owners(rng, comm, items.len());
            (0..comm.size()).map(|rank| share(items, &owners, rank)).collect_vec()
        };
        let owned = dealt(&ids.iter().copied().step_by(copies).collect_vec());
        let ghosts = dealt(&[&ids[..], &ids].concat());
        let pairs = share(&pairs, &random::owners(rng, comm, pairs.len()), comm.rank());
        let map = IndexMap::periodic(comm, &owned[comm.rank()], &ghosts[comm.rank()], &pairs)?;
        Ok(Self { map, shown, ghosts })
    }

    /// An entity's value, as this id shows it.
    fn value(&self, id: &u64) -> i64 {
        100_000 * (self.shown[id].0 + 1) + self.shown[id].1
    }

    fn values(&self) -> Vec<i64> {
        self.map.ids().iter().map(|id| self.value(id)).collect()
    }

    /// How many ghosts show the same entity as this id.
    fn ghosts_of(&self, id: &u64) -> usize {
        self.ghosts.iter().flatten().filter(|ghost| self.shown[ghost].0 == self.shown[id].0).count()
    }
}

#[test]
fn exchanges_transform_and_reduces_invert() {
    for_each_case(8, &|comm, rng| {
        let corners = Corners::random(comm, rng)?;
        let (map, values, owned) = (&corners.map, corners.values(), corners.map.owned_len());
        let mut field = MeshField::zeros(map, 1)?;
        field.owned_mut().copy_from_slice(&values[..owned]);
        field.exchange()?;
        assert_eq!(field.local(), values.iter().map(|value| value - value % 100_000).collect_vec());

        field.set_transforms(STEPS)?;
        let total = |id| corners.value(id) * (1 + corners.ghosts_of(id) as i64);
        let totals = map.ids()[..owned].iter().map(total).collect_vec();
        for is_split in [false, true] {
            field.local_mut().fill(0);
            field.owned_mut().copy_from_slice(&values[..owned]);
            if is_split {
                field.exchange_begin()?.finalize()?
            } else {
                field.exchange()?
            }
            assert_eq!(field.local(), values);
            if is_split {
                field.reduce_begin(ops::Plus)?.finalize()?
            } else {
                field.reduce(ops::Plus)?
            }
            assert_eq!(field.local(), [&totals, &values[owned..]].concat());
        }

        field.local_mut().copy_from_slice(&values);
        field.combine(ops::Max)?;
        assert_eq!(field.local(), values);
        if let Some(whole) = field.gather(0)? {
            assert_eq!(whole, corners.shown.keys().map(|id| corners.value(id)).collect_vec());
        }
        Ok(())
    });
}

#[test]
fn items_are_transformed_on_the_way_out_and_back() {
    for_each_case(4, &|comm, rng| {
        let corners = Corners::random(comm, rng)?;
        let (map, values) = (&corners.map, corners.values());
        let mut field = RaggedField::new(map)?;
        field.set_transforms(STEPS)?;
        field
            .owned_mut()
            .iter_mut()
            .zip(&values)
            .for_each(|(list, &value)| list.extend([value; 2]));
        field.exchange()?;
        assert_eq!(field.local(), values.iter().map(|&value| vec![value; 2]).collect_vec());
        field.hand_over()?;
        for (id, list) in map.ids().iter().zip(field.owned()) {
            assert_eq!(*list, vec![corners.value(id); 2 * (1 + corners.ghosts_of(id))]);
        }
        Ok(())
    });
}
