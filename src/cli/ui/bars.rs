//! A bar on the terminal for each image that is being pulled. Without a terminal it draws nothing.

use std::collections::BTreeMap;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::output;
use crate::model::TaskStatus;

const TEMPLATE: &str = "{wide_msg} [{bar:24}] {bytes:>10} of {total_bytes:<10}";

#[derive(Default)]
pub struct Bars {
    screen: MultiProgress,
    /// By what the tasks say that they wait for, which names the image.
    bars: BTreeMap<String, ProgressBar>,
}

impl Bars {
    pub fn show<'a>(&mut self, tasks: impl Iterator<Item = &'a TaskStatus>) {
        let waits = tasks.filter_map(|task| task.waiting.as_ref());
        let pulls: BTreeMap<_, _> = waits.filter_map(|waiting| Some((&waiting.message, waiting.progress?))).collect();
        self.bars.retain(|message, _| pulls.contains_key(message));
        for (message, transfer) in pulls {
            let bar = self.bars.entry(message.clone()).or_insert_with(|| {
                let style = ProgressStyle::with_template(TEMPLATE).expect("a valid template").progress_chars("=> ");
                let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
                self.screen.add(bar.with_message(output::plain(message)))
            });
            bar.set_length(transfer.total);
            bar.set_position(transfer.done);
        }
    }

    /// A line of progress, above the bars.
    pub fn tell(&self, line: impl std::fmt::Display) {
        self.screen.suspend(|| output::tell(line));
    }
}
