//! Draws a progress bar for each image that is being pulled. Without a terminal, nothing is drawn.

use std::collections::BTreeMap;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::output;
use crate::model::TaskStatus;

const TEMPLATE: &str = "{wide_msg} [{bar:24}] {bytes:>10} of {total_bytes:<10}";

#[derive(Default)]
pub struct PullBars {
    screen: MultiProgress,
    /// The key is the tasks' waiting message, which names the image.
    bars: BTreeMap<String, ProgressBar>,
}

impl PullBars {
    /// Shows the pulls that these tasks wait for, and clears the bars of all others.
    pub fn show<'a>(&mut self, tasks: impl Iterator<Item = &'a TaskStatus>) {
        let waits = tasks.filter_map(|task| task.waiting.as_ref());
        let pulls: BTreeMap<_, _> = waits.filter_map(|waiting| Some((&waiting.message, waiting.progress?))).collect();
        self.bars.retain(|message, _| pulls.contains_key(message));
        for (message, transfer) in pulls {
            let bar = self.bars.entry(message.clone()).or_insert_with(|| {
                let style = ProgressStyle::with_template(TEMPLATE).expect("a valid template").progress_chars("=> ");
                let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
                self.screen.add(bar.with_message(output::escape(message)))
            });
            bar.set_length(transfer.total);
            bar.set_position(transfer.done);
        }
    }

    /// Prints a line of progress above the bars.
    pub fn eprint(&self, line: impl std::fmt::Display) {
        self.screen.suspend(|| output::eprint(line));
    }
}
