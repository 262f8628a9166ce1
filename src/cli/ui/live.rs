//! The view of `up`: the dashboard on a terminal, and otherwise lines.
//!
//! It ignores errors in writing. Ctrl-C also ends whatever the output is piped to, and the drain must go on.

use std::io::{self, Write};
use std::sync::Arc;

use super::dashboard::{Dashboard, Key};
use super::narrator::Narrator;
use super::printer::Label;
use super::{dashboard, output};
use crate::client::Client;
use crate::model::Snapshot;
use crate::model::api_v1::LogLine;

pub struct View {
    dashboard: Option<Dashboard>,
    narrator: Narrator,
}

impl View {
    pub fn new(client: &Client) -> View {
        View { dashboard: Dashboard::open(client), narrator: Narrator::default() }
    }

    pub fn event(&mut self, text: &str) {
        match &mut self.dashboard {
            Some(dashboard) => dashboard.event(text),
            None => output::tell(text),
        }
    }

    pub fn output(&mut self, line: &LogLine) {
        match &mut self.dashboard {
            Some(dashboard) => dashboard.output(line),
            None => drop(writeln!(io::stdout(), "{}{}", Label::Everything.of(line), dashboard::shown(line))),
        }
    }

    pub fn update(&mut self, snapshot: &Arc<Snapshot>, hint: &'static str) {
        self.narrator
            .news(&snapshot.host, snapshot.tasks.iter().map(AsRef::as_ref))
            .iter()
            .for_each(|news| self.event(news));
        self.dashboard.iter_mut().for_each(|dashboard| dashboard.update(snapshot.clone(), hint));
    }

    /// Whether another update would be told of, even if nothing changed.
    pub fn has_more_to_say(&self) -> bool {
        self.narrator.has_more_to_say()
    }

    /// In the dashboard, Ctrl-C is a key and sends no signal.
    pub async fn interrupted(&mut self) {
        match &mut self.dashboard {
            Some(dashboard) => while !matches!(dashboard.attend().await, Key::Interrupt) {},
            None => std::future::pending().await,
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.dashboard.take().into_iter().flat_map(Dashboard::close).for_each(|line| drop(output::print(line)));
    }
}
