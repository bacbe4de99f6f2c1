//! METIS graph files: a header `n m [fmt [ncon]]`, then one line of neighbours for each vertex.

use super::Graph;
use super::lines::{Line, ParseError, content_lines, ends_early};

struct Header {
    vertices: usize,
    edges: usize,
    /// How many numbers come before a vertex's neighbours: its size and its weights.
    vertex_numbers: usize,
    edge_weights: bool,
}

impl Header {
    fn parse(mut line: Line) -> Result<Self, ParseError> {
        let vertices = line.read_count("vertices")?;
        let edges = line.read_count("edges")?;
        let mut format = 0;
        if line.has_more() {
            format = line.read_with("fmt, up to three digits that are 0 or 1", |word| {
                u8::from_str_radix(word, 2).ok().filter(|&flags| flags <= 0b111)
            })?;
        }
        let [sizes, vertex_weights, edge_weights] =
            [0b100, 0b010, 0b001].map(|flag| format & flag != 0);
        let constraints = if line.has_more() { line.read_count("vertex weights")? } else { 0 };
        if constraints > 0 && !vertex_weights {
            return Err(line
                .error("ncon is given, but fmt has no vertex weights; set its middle digit to 1"));
        }
        line.finish()?;
        let vertex_numbers = usize::from(sizes) + constraints.max(usize::from(vertex_weights));
        Ok(Self { vertices, edges, vertex_numbers, edge_weights })
    }
}

/// Memory grows with the lines that are read, never with what the header claims.
pub fn parse(text: &str) -> Result<Graph, ParseError> {
    let mut lines = content_lines(text);
    let first = lines.find(Line::has_more);
    let first = first.ok_or_else(|| ends_early(text, "without a METIS or Matrix Market header"))?;
    let header_line = first.number;
    let header = Header::parse(first)?;
    let vertices = header.vertices;

    let mut arcs = Vec::new();
    let mut line_of_vertex = Vec::new();
    for vertex in 0..vertices {
        let mut line = lines.next().ok_or_else(|| {
            ends_early(
                text,
                format!("after {vertex} of the {vertices} vertices that line {header_line} claims"),
            )
        })?;
        line_of_vertex.push(line.number);
        for _ in 0..header.vertex_numbers {
            line.read::<u64>("a vertex's size or weight")?;
        }
        while line.has_more() {
            arcs.push([vertex as u32, line.read_vertex(vertices)?]);
            if header.edge_weights {
                line.read::<u64>("an edge weight")?;
            }
        }
    }
    if let Some(line) = lines.find(Line::has_more) {
        return Err(line.error(format!(
            "more vertices than the {vertices} that line {header_line} claims (a blank line is a vertex too)"
        )));
    }

    let listed = arcs.len();
    let loops = arcs.iter().filter(|[from, to]| from == to).count();
    let graph = Graph::new(vertices, arcs);
    let one_way = |&&[from, to]: &&[u32; 2]| graph.arcs.binary_search(&[to, from]).is_err();
    if let Some(arc) = graph.arcs.iter().find(one_way) {
        let [from, to] = arc.map(|vertex| vertex + 1);
        let [from_line, line] = arc.map(|vertex| line_of_vertex[vertex as usize]);
        let problem = format!(
            "vertex {to} does not list vertex {from}, which lists it on line {from_line}; \
             each edge belongs on both lines"
        );
        return Err(ParseError { line, problem });
    }
    // Writers that leave loops or repeats in a file differ on whether its header counts them.
    let edges = graph.edges();
    if ![edges, edges + loops, listed / 2].contains(&header.edges) {
        let problem =
            format!("the header claims {} edges, but the file holds {edges}", header.edges);
        return Err(ParseError { line: header_line, problem });
    }
    Ok(graph)
}
