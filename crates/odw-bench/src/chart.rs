//! The side-by-side results as bars, in SVG.

use crate::relay::Entrant;

const PANEL_WIDTH: usize = 430;
const BAR_MAX: f64 = 220.0;
const ROW: usize = 24;

/// A title, how to read the figure, and its decimal places.
type Panel = (&'static str, fn(&Entrant) -> f64, usize);

const PANELS: [Panel; 4] = [
    ("Peak frames a second (more is better)", |entrant| entrant.peak.per_second, 0),
    ("CPU per frame, µs (less is better)", |entrant| entrant.cpu_us, 0),
    ("One conversation's p99, ms (less is better)", |entrant| entrant.alone.p99, 2),
    ("Memory per socket, KB (less is better)", |entrant| entrant.socket_kb, 1),
];

/// The first entrant is ours.
pub fn draw(entrants: &[Entrant]) -> String {
    let (height, mut shapes) = (ROW * (entrants.len() + 2), String::new());
    for (place, (title, read, places)) in PANELS.into_iter().enumerate() {
        let (x, top) = (16 + place % 2 * PANEL_WIDTH, 28 + place / 2 * height);
        let most = entrants.iter().map(read).fold(0.0, f64::max);
        shapes += &format!("<text x='{x}' y='{top}' font-weight='bold'>{title}</text>\n");
        for (row, entrant) in entrants.iter().enumerate() {
            let (y, value, name) = (top + ROW * (row + 1), read(entrant), entrant.name.replace(['<', '&'], " "));
            let (left, width) = (x + 110, (BAR_MAX * value / most).max(1.0));
            let fill = if row == 0 { "#0b6bcb" } else { "#9aa4af" };
            shapes += &format!(
                "<text x='{x}' y='{y}'>{name}</text><rect x='{left}' y='{}' width='{width:.1}' height='16' fill='{fill}'/>\
                 <text x='{:.1}' y='{y}'>{value:.places$}</text>\n",
                y - 13,
                left as f64 + width + 6.0
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n",
        2 * PANEL_WIDTH,
        2 * height + 8
    )
}
