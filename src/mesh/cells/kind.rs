//! The shapes of cells, and their facets.

use bytemuck::Contiguous;

/// A facet has at most this many corners.
pub(super) const MAX_FACET_CORNERS: usize = 4;

/// The shape of a cell. Its corners come first in its node list, in the order that Gmsh and VTK
/// share; the nodes of a higher order may follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Contiguous)]
#[non_exhaustive]
#[repr(u32)]
pub enum CellKind {
    /// Two corners.
    Line,
    /// Three corners.
    Triangle,
    /// Four corners, in turn.
    Quadrilateral,
    /// Any number of corners from three, in turn, and no other nodes.
    Polygon,
    /// Four corners.
    Tetrahedron,
    /// The base's four corners in turn, then the tip.
    Pyramid,
    /// A triangle's corners, then those opposite each.
    Prism,
    /// A face's four corners in turn, then those opposite each.
    Hexahedron,
}

impl CellKind {
    /// The corners of a cell with so many nodes.
    pub fn corners(self, nodes: usize) -> usize {
        match self {
            Self::Line => 2,
            Self::Triangle => 3,
            Self::Quadrilateral | Self::Tetrahedron => 4,
            Self::Polygon => nodes.max(3),
            Self::Pyramid => 5,
            Self::Prism => 6,
            Self::Hexahedron => 8,
        }
    }

    /// The corners of each facet, as positions in the node list of a cell with so many nodes.
    pub fn facets(
        self,
        nodes: usize,
    ) -> impl Iterator<Item = impl ExactSizeIterator<Item = usize> + Clone> {
        let table: &[&[usize]] = match self {
            Self::Line => &[&[0], &[1]],
            Self::Triangle | Self::Quadrilateral | Self::Polygon => &[],
            Self::Tetrahedron => &[&[0, 2, 1], &[0, 1, 3], &[0, 3, 2], &[1, 2, 3]],
            Self::Pyramid => &[&[0, 3, 2, 1], &[0, 1, 4], &[1, 2, 4], &[2, 3, 4], &[3, 0, 4]],
            Self::Prism => &[&[0, 2, 1], &[3, 4, 5], &[0, 1, 4, 3], &[1, 2, 5, 4], &[2, 0, 3, 5]],
            Self::Hexahedron => &[
                &[0, 3, 2, 1],
                &[4, 5, 6, 7],
                &[0, 1, 5, 4],
                &[1, 2, 6, 5],
                &[2, 3, 7, 6],
                &[3, 0, 4, 7],
            ],
        };
        let corners = self.corners(nodes);
        // A flat cell's facets are its edges.
        (0..if table.is_empty() { corners } else { table.len() }).map(move |facet| {
            let listed = table.get(facet);
            (0..listed.map_or(2, |listed| listed.len()))
                .map(move |at| listed.map_or((facet + at) % corners, |listed| listed[at]))
        })
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::CellKind::*;

    #[test]
    fn facets_close_each_solid_with_one_orientation() {
        for kind in [Tetrahedron, Pyramid, Prism, Hexahedron] {
            let edges = kind
                .facets(0)
                .flat_map(Itertools::circular_tuple_windows::<(usize, usize)>)
                .collect_vec();
            assert!(
                edges.iter().all_unique() && edges.iter().all(|&(a, b)| edges.contains(&(b, a)))
            );
            assert_eq!(
                kind.corners(0) + kind.facets(0).count(),
                edges.len() / 2 + 2,
                "Euler's formula"
            );
        }
    }
}
