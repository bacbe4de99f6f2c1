//! Random whole meshes. Their nodes lie on an integer lattice, so that geometry alone tells which
//! cells touch, and the oracle needs neither ids nor periodic pairs.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use itertools::{Itertools, iproduct};
use ndhalo::{CellKind, Communicator, Isometry, MeshPart};

use crate::random;

pub type Point = [i64; 3];

/// A block's side, which leaves room for a centre and for midpoints.
const SIDE: i64 = 4;

/// A sector's angle for each step along x.
const RADIANS_A_STEP: f64 = 0.05;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Box,
    /// Periodic along random axes.
    PeriodicBox,
    /// x is the angle, and y the radius.
    Sector,
    /// The points with y = 0 lie on the axis.
    SectorWithAxis,
}

pub struct Cell {
    pub id: u64,
    pub kind: CellKind,
    pub corners: usize,
    pub points: Vec<Point>,
}

pub struct Lattice {
    pub shape: Shape,
    pub dimensions: usize,
    extent: Point,
    /// The axis of each seam.
    pub periodic: Vec<usize>,
    pub cells: Vec<Cell>,
    pub node_ids: BTreeMap<Point, u64>,
    /// By the sorted ids of their corners.
    pub facet_tags: BTreeMap<Vec<u64>, BTreeSet<i64>>,
}

/// The tag of a node or a cell.
pub fn tag(id: u64) -> i64 {
    !id.rotate_left(7) as i64
}

impl Lattice {
    pub fn random(rng: &mut Rng, shape: Shape) -> Self {
        let is_sector = matches!(shape, Shape::Sector | Shape::SectorWithAxis);
        let dimensions = rng.usize(1 + usize::from(is_sector)..=3);
        let longest = [12, 5, 3][dimensions - 1];
        let blocks = [0, 1, 2].map(|axis| if axis < dimensions { rng.i64(1..=longest) } else { 1 });
        let is_periodic = |&axis: &usize| match shape {
            Shape::Box => false,
            Shape::PeriodicBox => rng.u8(..4) > 0,
            _ => axis == 0 || axis == 2 && rng.bool(),
        };
        let mut lattice = Self {
            shape,
            dimensions,
            extent: blocks.map(|blocks| SIDE * blocks),
            periodic: (0..dimensions).filter(is_periodic).collect(),
            cells: Vec::new(),
            node_ids: BTreeMap::new(),
            facet_tags: BTreeMap::new(),
        };
        for (x, y) in iproduct!(0..blocks[0], 0..blocks[1]) {
            let has_diagonal = rng.bool();
            for z in 0..blocks[2] {
                lattice.fill_block(rng, [x, y, z].map(|at| SIDE * at), has_diagonal);
            }
        }
        if rng.bool() {
            lattice.raise_order();
        }
        lattice.name_everything(rng);
        lattice
    }

    /// All blocks of a column have the diagonal or none has, so that their faces match.
    fn fill_block(&mut self, rng: &mut Rng, [x, y, z]: Point, has_diagonal: bool) {
        use CellKind::*;
        let square = |z| [[x, y, z], [x + SIDE, y, z], [x + SIDE, y + SIDE, z], [x, y + SIDE, z]];
        let centre =
            [x + SIDE / 2, y + SIDE / 2, if self.dimensions == 3 { z + SIDE / 2 } else { 0 }];
        let points = [&square(z)[..], &square(z + SIDE), &[centre]].concat();
        let walls: [(_, &[usize]); 4] = [
            (Pyramid, &[0, 1, 5, 4, 8]),
            (Pyramid, &[1, 2, 6, 5, 8]),
            (Pyramid, &[2, 3, 7, 6, 8]),
            (Pyramid, &[3, 0, 4, 7, 8]),
        ];
        let lids: [(_, &[usize]); 2] = [(Pyramid, &[0, 1, 2, 3, 8]), (Pyramid, &[4, 5, 6, 7, 8])];
        let split_lids: [(_, &[usize]); 4] = [
            (Tetrahedron, &[0, 1, 2, 8]),
            (Tetrahedron, &[0, 2, 3, 8]),
            (Tetrahedron, &[4, 5, 6, 8]),
            (Tetrahedron, &[4, 6, 7, 8]),
        ];
        let is_on_axis = self.is_on_axis([x, y, z]);
        let cells: Vec<(_, &[usize])> = match (self.dimensions, has_diagonal, rng.bool()) {
            (1, ..) => vec![(Line, &[0, 1])],
            (2, ..) if is_on_axis => vec![(Triangle, &[0, 2, 3])],
            (2, false, false) => vec![(Quadrilateral, &[0, 1, 2, 3])],
            (2, false, true) => vec![(Polygon, &[0, 8, 1, 2, 3]), (Triangle, &[0, 1, 8])],
            (2, true, _) => vec![(Triangle, &[0, 1, 2]), (Triangle, &[2, 3, 0])],
            _ if is_on_axis => vec![(Prism, &[0, 2, 3, 4, 6, 7])],
            (_, false, false) => vec![(Hexahedron, &[0, 1, 2, 3, 4, 5, 6, 7])],
            (_, false, true) => [&walls[..], &lids].concat(),
            (_, true, false) => vec![(Prism, &[0, 1, 2, 4, 5, 6]), (Prism, &[0, 2, 3, 4, 6, 7])],
            (_, true, true) => [walls, split_lids].concat(),
        };
        for (kind, corners) in cells {
            let points = corners.iter().map(|&at| self.collapsed(points[at])).collect();
            self.cells.push(Cell { id: 0, kind, corners: corners.len(), points });
        }
    }

    fn raise_order(&mut self) {
        for cell in self.cells.iter_mut().filter(|cell| cell.kind != CellKind::Polygon) {
            let middle = |ends: &[Point]| [0, 1, 2].map(|i| ends[0][i].midpoint(ends[1][i]));
            cell.points.extend(cell.points.windows(2).map(middle).collect_vec());
        }
    }

    fn name_everything(&mut self, rng: &mut Rng) {
        let loose = (0..rng.i64(0..3)).map(|n| [1, 99 + n, 0]);
        let used = self.cells.iter().flat_map(|cell| cell.points.iter().copied());
        let mut points: BTreeSet<_> = used.chain(loose).map(|point| self.entity(point)).collect();
        for seam in 0..self.periodic.len() {
            let images = points.iter().filter_map(|&point| self.image(point, seam)).collect_vec();
            points.extend(images);
        }
        self.node_ids = points.iter().copied().zip(random::ids(rng, points.len())).collect();
        for (number, id) in random::ids(rng, self.cells.len()).into_iter().enumerate() {
            self.cells[number].id = id;
            for facet in self.facets(&self.cells[number]) {
                if rng.u8(..5) == 0 {
                    self.facet_tags.entry(facet).or_default().insert(rng.i64(-2..3));
                }
            }
        }
    }

    /// The sorted ids of each facet's corners.
    pub fn facets(&self, cell: &Cell) -> Vec<Vec<u64>> {
        let id = |corner: usize| self.node_ids[&cell.points[corner]];
        cell.kind.facets(cell.points.len()).map(|facet| facet.map(id).sorted().collect()).collect()
    }

    pub fn is_on_axis(&self, point: Point) -> bool {
        self.shape == Shape::SectorWithAxis && point[1] == 0
    }

    /// One point for all angles on the axis.
    pub fn collapsed(&self, point: Point) -> Point {
        if self.is_on_axis(point) { [0, 0, point[2]] } else { point }
    }

    /// The point of which this one is a periodic image, or else itself.
    pub fn entity(&self, mut point: Point) -> Point {
        self.periodic.iter().for_each(|&i| point[i] = point[i].rem_euclid(self.extent[i]));
        self.collapsed(point)
    }

    /// A point after crossing each seam so often.
    pub fn moved(&self, mut point: Point, crossings: &[i16]) -> Point {
        for (&axis, &count) in self.periodic.iter().zip(crossings) {
            point[axis] += i64::from(count) * self.extent[axis];
        }
        point
    }

    /// The partner of a point on a seam's source side.
    fn image(&self, mut point: Point, seam: usize) -> Option<Point> {
        let axis = self.periodic[seam];
        let source = std::mem::replace(&mut point[axis], self.extent[axis]);
        (source == 0).then(|| self.collapsed(point))
    }

    pub fn position(&self, point: Point) -> [f64; 3] {
        let [x, y, z] = point.map(|part| part as f64);
        let (sin, cos) = (x * RADIANS_A_STEP).sin_cos();
        match self.shape {
            Shape::Box | Shape::PeriodicBox => [x, y, z],
            Shape::Sector => [(y + 1.0) * cos, (y + 1.0) * sin, z],
            Shape::SectorWithAxis => [y * cos, y * sin, z],
        }
    }

    fn transform(&self, axis: usize) -> Isometry {
        let length = self.extent[axis] as f64;
        if axis == 0 && self.shape != Shape::PeriodicBox {
            Isometry::rotation([0.0, 0.0, 1.0], length * RADIANS_A_STEP, [0.0; 3])
        } else {
            Isometry::shift([0, 1, 2].map(|own| if own == axis { length } else { 0.0 }))
        }
    }

    /// This rank's cells, with nodes, tags and pairs that one or two random ranks list.
    pub fn part(&self, rng: &mut Rng, comm: &Communicator, owners: &[usize]) -> MeshPart {
        let mut part = MeshPart::new();
        let mut is_ours = || [0; 2].map(|_| rng.usize(..comm.size())).contains(&comm.rank());
        for cell in random::share(&self.cells.iter().collect_vec(), owners, comm.rank()) {
            let nodes = cell.points.iter().map(|point| self.node_ids[point]).collect_vec();
            part.add_cell(cell.id, cell.kind, &nodes, tag(cell.id));
        }
        for (&point, &id) in self.node_ids.iter().filter(|_| is_ours()) {
            part.add_node(id, self.position(point), tag(id));
        }
        for (corners, tags) in self.facet_tags.iter().filter(|_| is_ours()) {
            let corners = corners.iter().rev().copied().collect_vec();
            tags.iter().for_each(|&tag| _ = part.tag_facet(&corners, tag));
        }
        for (seam, &axis) in self.periodic.iter().enumerate() {
            let pair = |(&point, &id)| Some((self.node_ids[&self.image(point, seam)?], id));
            let pairs = self.node_ids.iter().filter_map(pair).filter(|_| is_ours());
            part.add_seam(self.transform(axis), pairs);
        }
        part
    }
}
