//! The measurements, and the tables that are made of them.

use std::collections::BTreeMap;
use std::fmt;

use strum::VariantArray;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, VariantArray)]
pub enum Work {
    #[strum(to_string = "All tasks up, s")]
    Up,
    #[strum(to_string = "A one-off, to its exit code, s")]
    OneOff,
    #[strum(to_string = "Drain of the tasks and a daemon, s")]
    Drain,
    #[strum(to_string = "The drain's command returns, s")]
    DrainCommand,
    #[strum(to_string = "Last task's exit to the daemon's signal, s")]
    Margin,
    #[strum(to_string = "A killed daemon runs again, s")]
    Revival,
    #[strum(to_string = "Agent killed, to a true answer, s")]
    Recovery,
    #[strum(to_string = "Memory, MiB")]
    Memory,
    #[strum(to_string = "Memory of its own daemons, MiB")]
    DaemonMemory,
    #[strum(to_string = "Idle CPU, s/min")]
    IdleCpu,
    #[strum(to_string = "Idle writes, bytes/min")]
    IdleWrites,
    #[strum(to_string = "Listing the tasks, s")]
    Listing,
}

#[derive(Default)]
pub struct Figures {
    /// In the order in which they ran.
    contenders: Vec<String>,
    samples: BTreeMap<(Work, usize), Vec<f64>>,
}

impl Figures {
    pub fn add(&mut self, contender: &str, work: Work, value: f64) {
        if !self.contenders.iter().any(|known| known == contender) {
            self.contenders.push(contender.to_owned());
        }
        let index = self.contenders.iter().position(|known| known == contender).unwrap();
        self.samples.entry((work, index)).or_default().push(value);
    }

    pub fn of(&self, work: Work) -> impl Iterator<Item = (&str, Spread)> + Clone {
        let all = self.samples.range((work, 0)..(work, usize::MAX));
        all.map(|((_, index), samples)| (self.contenders[*index].as_str(), Spread::of(samples)))
    }

    /// The best median among the contenders whose names begin so.
    fn best(&self, work: Work, family: &str) -> Option<f64> {
        self.of(work).filter(|(name, _)| name.starts_with(family)).map(|(_, it)| it.median).min_by(f64::total_cmp)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cell =
            |work, contender: &str| self.of(work).find(|(name, _)| *name == contender).map(|it| it.1.to_string());
        let medians = Work::VARIANTS.iter().map(|work| {
            let cells = self.contenders.iter().map(|contender| cell(*work, contender).unwrap_or_default());
            [work.to_string()].into_iter().chain(cells).collect()
        });
        let head = ["Median (range)"].into_iter().chain(self.contenders.iter().map(String::as_str));
        writeln!(f, "{}", table(&head.collect::<Vec<_>>(), medians))?;

        let others = ["Docker", "Nomad", "Compose", "Swarm"];
        let ratio = |work, other| Some(digits(self.best(work, "Longshore")? / self.best(work, other)?));
        let ratios = Work::VARIANTS
            .iter()
            .filter(|work| !matches!(work, Work::Margin | Work::DaemonMemory | Work::IdleWrites))
            .map(|work| {
                [work.to_string()]
                    .into_iter()
                    .chain(others.map(|other| ratio(*work, other).unwrap_or_default()))
                    .collect()
            });
        write!(f, "{}", table(&[&["Longshore's best ÷ the best of"], &others[..]].concat(), ratios))
    }
}

#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(samples: &[f64]) -> Spread {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        Spread { median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), least: sorted[0], most: sorted[last] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(digits);
        if least == most { write!(f, "{median}") } else { write!(f, "{median} ({least}–{most})") }
    }
}

/// With two significant digits, and one more from 1 up.
pub fn digits(value: f64) -> String {
    let magnitude = if value == 0.0 { 2.0 } else { value.abs().log10().floor() };
    let places = if magnitude < 0.0 { 1.0 - magnitude } else { 2.0 - magnitude };
    format!("{value:.*}", places.clamp(0.0, 4.0) as usize)
}

/// In Markdown.
pub fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: String = rows.into_iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(head.len()))
}
