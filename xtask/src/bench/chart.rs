//! Draws each row's ratios to Linux as SVG, on a logarithmic scale.

use super::peers::Peer;
use super::report::{Line, median};
use super::rounds::Contender;
use super::rows::System;

const WIDTH: f64 = 900.0;
/// The ends of the scale.
const LEFT: f64 = 215.0;
const RIGHT: f64 = 810.0;
const ROW: f64 = 24.0;
const GOAL: &str = r##"<path d="M0-9V9" stroke="#c22" stroke-width="2"/>"##;

/// The colour and the shape of a system's mark, and how far below the middle of a row it lies, so that none hides another.
fn style(system: System) -> (&'static str, &'static str, f64) {
    match system {
        System::Gvisor => ("#009e73", "M0-5L4.5 3.5H-4.5Z", -4.0),
        System::Gramine => ("#d98500", "M0-5L5 0L0 5L-5 0Z", 5.0),
        System::Bubblewrap => ("#8a8a8a", "M-3-3H3V3H-3Z", -6.0),
        _ => ("#0059b3", "M-5 0A5 5 0 1 0 5 0A5 5 0 1 0-5 0Z", 0.0),
    }
}

/// From one power of ten to another.
struct Scale(f64, f64);

impl Scale {
    /// It holds every one of the ratios, and reaches from 0.1 to 10 at least.
    fn around(ratios: impl Iterator<Item = f64>) -> Self {
        ratios
            .map(f64::log10)
            .fold(Self(-1.0, 1.0), |Self(low, high), it| Self(low.min(it.floor()), high.max(it.ceil())))
    }

    fn x(&self, ratio: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * ((ratio.log10() - self.0) / (self.1 - self.0)).clamp(0.0, 1.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        let steps: &[f64] = if self.1 - self.0 > 4.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let all = (-6..9).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power + 6) / 1e6));
        all.filter(|tick| (self.0 - 1e-9..self.1 + 1e-9).contains(&tick.log10()))
    }
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{:.1}\" text-anchor=\"{anchor}\">{words}</text>\n", y + 4.0)
}

fn place(x: f64, y: f64, shape: &str) -> String {
    format!("<g transform=\"translate({x:.1} {y:.1})\">{shape}</g>\n")
}

fn mark(system: System) -> String {
    let (colour, shape, _) = style(system);
    format!(r#"<path class="{}" d="{shape}" fill="{colour}"/>"#, system.name())
}

/// The rows whose goals are not against Linux are left out.
pub fn draw(machine: &str, lines: &[Line], peers: &[Peer]) -> String {
    let is_against_linux = |line: &&Line| line.goal.is_none_or(|(system, _)| system == System::Cloister);
    let lines: Vec<_> = lines.iter().filter(is_against_linux).collect();
    let installed = peers.iter().filter_map(|peer| Some((peer.system, peer.version.as_deref()?)));
    let systems: Vec<_> = [(System::Cloister, "")].into_iter().chain(installed).collect();
    let scale = Scale::around(lines.iter().flat_map(|line| systems.iter().filter_map(|each| line.ratio(each.0))));

    let mut body = text(12.0, 18.0, "start", &format!("Time over Linux's: left is faster. {machine}"));
    let mut y = 42.0;
    let keys = systems.iter().map(|(system, version)| (mark(*system), format!("{} {version}", system.name())));
    let rest = "Cloister's goal. A mark is the median, and its line spans the rounds. A system with no mark did not run the row.";
    for (shape, words) in keys.chain([(GOAL.into(), rest.into())]) {
        body += &(place(18.0, y, &shape) + &text(32.0, y, "start", &words));
        y += 18.0;
    }

    let top = y + 22.0;
    let bottom = top + ROW * lines.len() as f64;
    body += &text(WIDTH - 12.0, top - 10.0, "end", "Cloister");
    for tick in scale.ticks() {
        let (x, colour) = (scale.x(tick), if tick == 1.0 { "#222" } else { "#ddd" });
        body += &format!("<path d=\"M{x:.1} {top}V{bottom}\" stroke=\"{colour}\"/>\n");
        body += &[top - 10.0, bottom + 10.0].map(|y| text(x, y, "middle", &tick.to_string())).concat();
    }
    for (index, line) in lines.iter().enumerate() {
        let y = top + ROW * index as f64;
        if index % 2 == 0 {
            body += &format!("<rect y=\"{y}\" width=\"{WIDTH}\" height=\"{ROW}\" opacity=\"0.04\"/>\n");
        }
        body += &row(line, systems.iter().rev().map(|each| each.0), &scale, y + ROW / 2.0);
    }
    let height = bottom + 28.0;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n<title>Time over Linux's</title>\n\
         <rect width=\"{WIDTH}\" height=\"{height}\" fill=\"#fff\"/>\n{body}</svg>\n"
    )
}

fn row(line: &Line, systems: impl Iterator<Item = System>, scale: &Scale, y: f64) -> String {
    let ratio = line.ratio(System::Cloister).map_or("failed".into(), |ratio| format!("{ratio:.2}"));
    let mut svg = text(LEFT - 14.0, y, "end", line.name) + &text(WIDTH - 12.0, y, "end", &ratio);
    svg.extend(line.goal.map(|(_, goal)| place(scale.x(goal), y, GOAL)));
    for system in systems {
        let Some(ratios) = line.ratios(system, System::Linux) else { continue };
        let (colour, _, below) = style(system);
        let [low, high] = [f64::min, f64::max].map(|pick| scale.x(ratios.iter().copied().fold(f64::NAN, pick)));
        svg += &format!("<path d=\"M{low:.1} {}H{high:.1}\" stroke=\"{colour}\"/>", y + below);
        svg += &place(scale.x(median(&ratios)), y + below, &mark(system));
    }
    svg
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::rounds::Cell;

    #[test]
    fn the_scale_is_logarithmic_and_holds_every_ratio() {
        let scale = Scale::around([0.5, 86.0].into_iter());
        assert_eq!([0.1, 100.0].map(|ratio| scale.x(ratio)), [LEFT, RIGHT]);
        assert!((scale.x(1.0) - (LEFT + (RIGHT - LEFT) / 3.0)).abs() < 1e-9);
        let ticks: Vec<_> = scale.ticks().map(|tick| tick.to_string()).collect();
        assert_eq!(ticks.join(" "), "0.1 0.2 0.5 1 2 5 10 20 50 100");
    }

    #[test]
    fn a_mark_lies_at_its_ratio_and_a_failure_has_none() {
        let figures = [(System::Linux, Ok(vec![1.0])), (System::Cloister, Ok(vec![10.0])), (System::Gramine, Err(""))];
        let cells = figures.map(|(system, figures)| Cell { system, figures: figures.map_err(Into::into) }).into();
        let peer = Peer { system: System::Gramine, program: "", version: Some("<1 & 2>".into()) };
        let svg = draw("machine", &[Line { name: "call", goal: None, cells }], &[peer]);
        let document = roxmltree::Document::parse(&svg).unwrap();
        let places = |name| -> Vec<_> {
            let marks = document.descendants().filter(|node| node.attribute("class") == Some(name));
            marks.filter_map(|mark| mark.parent()?.attribute("transform")?.split(['(', ' ']).nth(1)).collect()
        };
        // The first of each is in the key.
        assert_eq!([places("Cloister"), places("Gramine")], [vec!["18.0", "810.0"], vec!["18.0"]]);
        assert!(document.descendants().any(|node| node.text() == Some("Gramine <1 & 2>")));
    }
}
