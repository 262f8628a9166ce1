//! The medians as bars, with a panel for each piece of work.

use crate::figures::{Figures, Work, digits};

const PANELS: [Work; 6] = [Work::Up, Work::Drain, Work::OneOff, Work::Recovery, Work::Memory, Work::IdleCpu];
const PANEL_WIDTH: usize = 420;
const LINE: usize = 19;
const NAMES: f64 = 135.0;
const LONGEST_BAR: f64 = 220.0;

pub fn draw(figures: &Figures) -> String {
    let (mut panels, mut top) = (String::new(), LINE / 2);
    for pair in PANELS.chunks(2) {
        for (column, work) in pair.iter().enumerate() {
            let (left, panel) = (LINE + column * PANEL_WIDTH, panel(figures, *work));
            panels += &format!("<g transform=\"translate({left} {top})\">\n{panel}</g>\n");
        }
        top += (pair.iter().map(|work| figures.of(*work).count()).max().unwrap_or(0) + 2) * LINE;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {} {top}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{panels}</svg>\n",
        2 * PANEL_WIDTH + LINE
    )
}

fn panel(figures: &Figures, work: Work) -> String {
    let longest = figures.of(work).map(|(_, spread)| spread.median).fold(f64::MIN_POSITIVE, f64::max);
    let bars = figures.of(work).enumerate().map(|(row, (name, spread))| {
        let (y, length) = ((row + 2) * LINE, (spread.median / longest * LONGEST_BAR).max(1.0));
        let colour = if name.starts_with("Longshore") { "#0b6bcb" } else { "#b4bcc6" };
        format!(
            "<text y=\"{y}\">{name}</text><rect x=\"{NAMES}\" y=\"{}\" width=\"{length:.1}\" height=\"13\" \
             fill=\"{colour}\"/><text x=\"{:.1}\" y=\"{y}\">{}</text>\n",
            y - 11,
            NAMES + length + 6.0,
            digits(spread.median)
        )
    });
    format!("<text y=\"{LINE}\" font-weight=\"bold\">{work}</text>\n{}", bars.collect::<String>())
}
