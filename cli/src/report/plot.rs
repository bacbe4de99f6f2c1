//! Time and bandwidth against size, one row of panels for each family of cases.

use std::ops::Range;

use ndhalo::{Error, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::{Row, gigabytes_a_second, printable};

const PANEL: (u32, u32) = (560, 380);
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours and a grey, which colour-blind readers can tell apart. The first is the library's.
const COLOURS: [RGBColor; 9] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(230, 159, 0),
    RGBColor(240, 228, 66),
    RGBColor(153, 153, 153),
];

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// What a panel shows, from bytes and microseconds.
struct Quantity {
    label: &'static str,
    value: fn(usize, f64) -> Option<f64>,
}

const QUANTITIES: [Quantity; 2] = [
    Quantity {
        label: "time of an exchange (µs)",
        value: |bytes, time| (bytes > 0 && time > 0.0).then_some(time),
    },
    Quantity { label: "bandwidth of a rank (GB/s)", value: gigabytes_a_second },
];

/// The picture, as SVG.
pub fn plot(rows: &[Row]) -> Result<String> {
    let mut svg = String::new();
    draw(rows, &mut svg).map_err(|error| Error::other(format!("cannot draw the plot: {error}")))?;
    Ok(svg)
}

fn draw(rows: &[Row], svg: &mut String) -> Drawn {
    let families = distinct(rows.iter().map(|row| row.family.as_str()));
    let routes = distinct(rows.iter().flat_map(times).map(|(route, _)| route));
    let size = (PANEL.0 * QUANTITIES.len() as u32, PANEL.1 * families.len() as u32);
    let picture = SVGBackend::with_string(svg, size).into_drawing_area();
    picture.fill(&WHITE)?;
    for (family, strip) in families.iter().zip(picture.split_evenly((families.len(), 1))) {
        let mut members: Vec<_> = rows.iter().filter(|row| row.family == *family).collect();
        members.sort_by_key(|row| row.figures.bytes);
        let strip = strip.titled(&printable(family), (FONT, 22))?;
        for (quantity, panel) in QUANTITIES.iter().zip(strip.split_evenly((1, QUANTITIES.len()))) {
            draw_panel(&panel, quantity, &routes, &members)?;
        }
    }
    picture.present()
}

fn draw_panel(
    panel: &DrawingArea<SVGBackend, Shift>,
    quantity: &Quantity,
    routes: &[&str],
    rows: &[&Row],
) -> Drawn {
    let curve = |route: &&str| -> Vec<(f64, f64)> {
        let point = |row: &&Row| {
            let (_, time) = times(row).find(|(name, _)| name == route)?;
            Some((row.figures.bytes as f64, (quantity.value)(row.figures.bytes, time)?))
        };
        rows.iter().filter_map(point).collect()
    };
    let curves: Vec<_> = routes.iter().map(curve).collect();
    let (xs, ys): (Vec<_>, Vec<_>) = curves.iter().flatten().copied().unzip();
    let mut chart = ChartBuilder::on(panel)
        .margin(10)
        .margin_right(30)
        .x_label_area_size(45)
        .y_label_area_size(65)
        .build_cartesian_2d(decades(&xs).log_scale(), decades(&ys).log_scale())?;
    chart
        .configure_mesh()
        .x_desc("bytes that a rank sends")
        .y_desc(quantity.label)
        .x_label_formatter(&|&bytes| with_prefix(bytes))
        .y_label_formatter(&|&value| with_prefix(value))
        .label_style((FONT, 15))
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.12))
        .draw()?;
    for ((route, points), colour) in routes.iter().zip(curves).zip(COLOURS.iter().cycle()) {
        if !points.is_empty() {
            let style = colour.filled().stroke_width(2);
            chart
                .draw_series(LineSeries::new(points, style).point_size(3))?
                .label(*route)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 14))
        .background_style(WHITE.mix(0.7))
        .draw()
}

fn times(row: &Row) -> impl Iterator<Item = (&'static str, f64)> {
    [("ndhalo", row.figures.time)].into_iter().chain(row.figures.peers.iter().copied())
}

/// Each name once, in the order of first appearance.
fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

/// The whole powers of ten around `values`, a little widened so that rounding loses neither label.
fn decades(values: &[f64]) -> Range<f64> {
    let exponents = || values.iter().map(|value| value.log10().floor() as i32);
    let (low, high) = (exponents().min().unwrap_or(0), exponents().max().unwrap_or(0) + 1);
    0.99 * 10f64.powi(low)..1.01 * 10f64.powi(high)
}

fn with_prefix(value: f64) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, prefix) =
        prefixes.into_iter().find(|(unit, _)| value >= 0.999 * unit).unwrap_or((1.0, ""));
    // Single precision drops the noise in a tick's last digits.
    format!("{}{prefix}", (value / unit) as f32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::sample_row;

    #[test]
    fn a_file_name_stays_text() {
        let svg = plot(&[sample_row("graph <b>&\u{1b}.mtx", 80, 1.0, &[("isend", 2.0)])]).unwrap();
        assert!(svg.contains("graph &lt;b&gt;&amp;\\u{1b}.mtx"), "{svg}");
        assert_eq!(svg.matches("<circle").count(), 4);
    }

    #[test]
    fn what_a_log_axis_cannot_show_is_left_out() {
        let svg = plot(&[sample_row("a", 0, 1.0, &[]), sample_row("b", 8, -0.1, &[])]).unwrap();
        assert!(!svg.contains("<circle") && !svg.contains("NaN"));
    }
}
