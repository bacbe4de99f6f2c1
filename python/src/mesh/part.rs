//! A mesh as a reader delivers it.

use itertools::izip;
use ndhalo::CellKind;
use pyo3::prelude::*;

use super::Isometry;
use crate::arguments::{
    Given, check_len, instance, integer_lists, integer_rows, integers, named, points,
};
use crate::gil::Exclusive;

pub(super) const KINDS: [(&str, CellKind); 8] = [
    ("line", CellKind::Line),
    ("triangle", CellKind::Triangle),
    ("quadrilateral", CellKind::Quadrilateral),
    ("polygon", CellKind::Polygon),
    ("tetrahedron", CellKind::Tetrahedron),
    ("pyramid", CellKind::Pyramid),
    ("prism", CellKind::Prism),
    ("hexahedron", CellKind::Hexahedron),
];

/// Some of a mesh's nodes, cells and tagged facets, by global id. Any rank may hold any of them:
/// one rank the whole mesh, or each a slice of the file. A rank owns the cells that it adds.
///
/// `tags` is always one integer for all, or one for each.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct MeshPart(pub(super) Exclusive<Contents>);

#[derive(Default)]
pub(super) struct Contents {
    pub part: ndhalo::MeshPart,
    nodes: usize,
    cells: usize,
}

fn tags_for(given: Given<'_, '_>, len: usize, things: &str) -> PyResult<Vec<i64>> {
    let Some(given) = given else { return Ok(vec![0; len]) };
    if given.len().is_err() {
        return Ok(integers(&[given].into_pyobject(given.py())?, "`tags`")?.repeat(len));
    }
    let tags = integers(given, "`tags`")?;
    check_len(tags.len(), "`tags`", len, things).map(|()| tags)
}

impl MeshPart {
    fn change(&self, py: Python<'_>, change: impl FnOnce(&mut Contents) + Send) -> PyResult<()> {
        self.0.call(py, |contents| {
            change(contents);
            Ok(())
        })
    }
}

#[pymethods]
impl MeshPart {
    #[new]
    fn new() -> Self {
        Self(Exclusive::new(Contents::default()))
    }

    /// Adds nodes, with a row of one to three coordinates each. Several ranks may add the same
    /// one, alike.
    #[pyo3(signature = (ids, positions, tags=None), text_signature = "($self, ids, positions, tags=0)")]
    fn add_nodes(
        &self,
        ids: &Bound<'_, PyAny>,
        positions: &Bound<'_, PyAny>,
        tags: Given<'_, '_>,
    ) -> PyResult<()> {
        let (py, ids, positions) =
            (ids.py(), integers(ids, "`ids`")?, points(positions, "`positions`")?);
        check_len(positions.len(), "`positions`", ids.len(), "ids")?;
        let tags = tags_for(tags, ids.len(), "ids")?;
        self.change(py, |own| {
            own.nodes += ids.len();
            izip!(ids, positions, tags)
                .for_each(|(id, at, tag)| _ = own.part.add_node(id, at, tag));
        })
    }

    /// Adds cells of one kind, each with the ids of its nodes: its corners in Gmsh's order, and then
    /// any of a higher order.
    ///
    /// `kind` is "line", "triangle", "quadrilateral", "polygon", "tetrahedron", "pyramid", "prism"
    /// or "hexahedron".
    #[pyo3(signature = (ids, kind, nodes, tags=None), text_signature = "($self, ids, kind, nodes, tags=0)")]
    fn add_cells(
        &self,
        ids: &Bound<'_, PyAny>,
        kind: &Bound<'_, PyAny>,
        nodes: &Bound<'_, PyAny>,
        tags: Given<'_, '_>,
    ) -> PyResult<()> {
        let (py, kind) = (ids.py(), named(kind, "`kind`", &KINDS)?);
        let (ids, nodes) = (integers(ids, "`ids`")?, integer_lists(nodes, "`nodes`")?);
        check_len(nodes.len(), "`nodes`", ids.len(), "ids")?;
        let tags = tags_for(tags, ids.len(), "ids")?;
        self.change(py, |own| {
            own.cells += ids.len();
            for (id, nodes, tag) in izip!(ids, nodes.iter(), tags) {
                own.part.add_cell(id, kind, nodes, tag);
            }
        })
    }

    /// Tags facets, each given by the ids of its corners in any order, on the cells at both sides.
    fn tag_facets(&self, corners: &Bound<'_, PyAny>, tags: &Bound<'_, PyAny>) -> PyResult<()> {
        let facets = integer_lists(corners, "`corners`")?;
        let tags = tags_for(Some(tags), facets.len(), "facets")?;
        self.change(corners.py(), |own| {
            facets.iter().zip(tags).for_each(|(corners, tag)| _ = own.part.tag_facet(corners, tag));
        })
    }

    /// Adds a periodic seam: pairs `(image, source)` of node ids, where `transform` takes each
    /// source to its image. Ranks that add any seams add them all, in the same order.
    fn add_seam(&self, transform: &Bound<'_, PyAny>, pairs: &Bound<'_, PyAny>) -> PyResult<()> {
        let isometry = instance::<Isometry>(transform, "`transform`")?.get().0;
        let pairs = integer_rows::<u64, 2>(pairs, "`pairs`")?;
        self.change(transform.py(), |own| {
            _ = own.part.add_seam(isometry, pairs.into_iter().map(Into::into))
        })
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        self.0.call(py, |own| {
            Ok(format!("<MeshPart of {} nodes and {} cells>", own.nodes, own.cells))
        })
    }
}
