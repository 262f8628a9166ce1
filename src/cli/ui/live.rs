//! Shows the host for `up`: as the dashboard on a terminal, and otherwise as lines.
//!
//! Write errors are ignored, because Ctrl-C also ends the program that the output is piped to, and the drain must go
//! on.

use std::io::{self, Write};
use std::sync::Arc;

use super::changes::ChangeReporter;
use super::dashboard::{Dashboard, Key};
use super::printer::Label;
use super::{dashboard, output};
use crate::client::Client;
use crate::model::Snapshot;
use crate::model::api_v1::LogLine;

pub struct View {
    dashboard: Option<Dashboard>,
    reporter: ChangeReporter,
}

impl View {
    pub fn new(client: &Client) -> View {
        View { dashboard: Dashboard::open(client), reporter: ChangeReporter::default() }
    }

    /// Shows a message from Longshore itself.
    pub fn event(&mut self, text: &str) {
        match &mut self.dashboard {
            Some(dashboard) => dashboard.event(text),
            None => output::eprint(text),
        }
    }

    /// Shows a line of a container's output.
    pub fn output(&mut self, line: &LogLine) {
        match &mut self.dashboard {
            Some(dashboard) => dashboard.output(line),
            None => {
                let _ = writeln!(io::stdout(), "{}{}", Label::Everything.of(line), dashboard::safe_text(line));
            }
        }
    }

    /// Shows what has changed. `hint` tells the dashboard's user what Ctrl-C does.
    pub fn update(&mut self, snapshot: &Arc<Snapshot>, hint: &'static str) {
        for line in self.reporter.update(&snapshot.host, snapshot.tasks.iter().map(AsRef::as_ref)) {
            self.event(&line);
        }
        if let Some(dashboard) = &mut self.dashboard {
            dashboard.update(snapshot.clone(), hint);
        }
    }

    /// Whether a later update could show a line, even with the same snapshot.
    pub fn has_deferred_line(&self) -> bool {
        self.reporter.has_deferred_line()
    }

    /// Runs the dashboard until the user presses Ctrl-C, which is a key there and sends no signal.
    pub async fn interrupted(&mut self) {
        match &mut self.dashboard {
            Some(dashboard) => while !matches!(dashboard.run_until_key().await, Key::Interrupt) {},
            None => std::future::pending().await,
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Some(dashboard) = self.dashboard.take() {
            let _ = output::print_lines(dashboard.close());
        }
    }
}
