//! Decompositions, and the halos of arrays.

mod bounds;
mod decomposition;
mod fields;
mod halo;
mod layout;
mod redistribution;
mod walls;

pub(crate) use self::bounds::{Boxes, Options, Recipe, span_bounds};
pub(crate) use self::decomposition::{Decomposition, decomposition_of};
pub(crate) use self::halo::{BoxHalo, each_walls, exchange_in_flight, flattened};
pub(crate) use self::layout::{BoxLayout, Region};
pub(crate) use self::redistribution::Redistribution;
pub(crate) use self::walls::WallValues;
