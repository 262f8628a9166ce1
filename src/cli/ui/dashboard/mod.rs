//! The live view of `top` and `up`: the whole terminal, with daemons above tasks and their output below.

mod draw;
pub mod usage;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use futures::StreamExt;
use futures::stream::BoxStream;
use ratatui::DefaultTerminal;
use ratatui::widgets::TableState;
use tokio::time::{Instant, sleep_until};

use self::usage::Load;
use super::output;
use super::printer::Label;
use crate::client::Client;
use crate::model::api_v1::LogLine;
use crate::model::{Kind, Snapshot, State, TaskId, TaskStatus};

const LINES_KEPT: usize = 2_000;
/// It is drawn at most so often, and at least so often: ages and deadlines change by themselves.
const QUICKEST: Duration = Duration::from_millis(50);
const SLOWEST: Duration = Duration::from_secs(1);

pub enum Key {
    Quit,
    Interrupt,
}

/// All its text is plain already.
struct Line {
    /// An event has none.
    task: Option<TaskId>,
    label: String,
    text: String,
}

#[derive(Default)]
struct Model {
    snapshot: Option<Arc<Snapshot>>,
    loads: BTreeMap<TaskId, Load>,
    lines: VecDeque<Line>,
    selected: Option<TaskId>,
    table: TableState,
    hint: &'static str,
    /// How much the drain under way had to stop.
    drain_size: usize,
}

impl Model {
    /// Daemons first. A daemon or a job that has stopped still shows.
    fn rows(&self) -> Vec<&TaskStatus> {
        let tasks = || self.snapshot.iter().flat_map(|snapshot| &snapshot.tasks);
        let last_jobs: BTreeMap<_, _> =
            tasks().filter(|it| it.kind == Kind::Job).map(|it| (&it.name, &it.id)).collect();
        let stays = |task: &TaskStatus| task.kind == Kind::Daemon || last_jobs.get(&task.name) == Some(&&task.id);
        tasks().filter(|task| task.state != State::Stopped || stays(task)).map(AsRef::as_ref).collect()
    }

    fn select(&mut self, step: isize) {
        let rows = self.rows();
        let at = rows.iter().position(|row| Some(&row.id) == self.selected.as_ref());
        let next = at.map_or(Some(0), |at| at.checked_add_signed(step).map(|next| next.min(rows.len() - 1)));
        self.selected = next.and_then(|next| rows.get(next)).map(|row| row.id.clone());
    }
}

pub struct Dashboard {
    terminal: DefaultTerminal,
    keys: EventStream,
    loads: BoxStream<'static, BTreeMap<TaskId, Load>>,
    model: Model,
    drawn_at: Instant,
    is_stale: bool,
}

impl Dashboard {
    /// `None` without a terminal to draw on and to take keys from.
    pub fn open(client: &Client) -> Option<Dashboard> {
        let is_in_front = rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|it| it == rustix::process::getpgrp());
        let terminal =
            (is_in_front && io::stdout().is_terminal() && !console::is_dumb()).then(ratatui::try_init)?.ok()?;
        let (keys, loads, drawn_at) = (EventStream::new(), usage::samples(client.clone()).boxed(), Instant::now());
        Some(Dashboard { terminal, keys, loads, model: Model::default(), drawn_at, is_stale: true })
    }

    pub fn update(&mut self, snapshot: Arc<Snapshot>, hint: &'static str) {
        let model = &mut self.model;
        model.drain_size = snapshot.host.drain.as_ref().map_or(0, |drain| drain.remaining.len().max(model.drain_size));
        (model.snapshot, model.hint, self.is_stale) = (Some(snapshot), hint, true);
    }

    pub fn event(&mut self, text: &str) {
        self.add(Line { task: None, label: String::new(), text: output::plain(text) });
    }

    pub fn output(&mut self, line: &LogLine) {
        let text = format!("{:.1000}", shown(line).replace('\t', "    "));
        self.add(Line { task: Some(line.task.clone()), label: Label::Everything.of(line), text });
    }

    fn add(&mut self, line: Line) {
        if self.model.lines.len() >= LINES_KEPT {
            self.model.lines.pop_front();
        }
        self.model.lines.push_back(line);
        self.is_stale = true;
    }

    /// Draws, and takes keys, until one is for the caller. It may be dropped and called again at any time.
    pub async fn attend(&mut self) -> Key {
        loop {
            tokio::select! {
                () = sleep_until(self.drawn_at + if self.is_stale { QUICKEST } else { SLOWEST }) => {
                    // A terminal that has gone must not end a drain.
                    let _ = self.terminal.draw(|frame| draw::all(frame, &mut self.model));
                    (self.drawn_at, self.is_stale) = (Instant::now(), false);
                }
                Some(loads) = self.loads.next() => (self.model.loads, self.is_stale) = (loads, true),
                Some(Ok(event)) = self.keys.next() => {
                    self.is_stale = true;
                    if let Event::Key(key) = event && let Some(key) = self.pressed(key) {
                        return key;
                    }
                }
            }
        }
    }

    fn pressed(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Option<Key> {
        match code {
            KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => return Some(Key::Interrupt),
            KeyCode::Char('q') => return Some(Key::Quit),
            KeyCode::Up | KeyCode::Char('k') => self.model.select(-1),
            KeyCode::Down | KeyCode::Char('j') => self.model.select(1),
            KeyCode::PageUp => self.model.select(-10),
            KeyCode::PageDown => self.model.select(10),
            KeyCode::Esc => self.model.selected = None,
            _ => {}
        }
        None
    }

    /// Gives the terminal back, and the last screenful of lines, which would go with it.
    pub fn close(self) -> Vec<String> {
        let height = self.terminal.size().map_or(0, |size| size.height.into());
        let lines = self.model.lines.range(self.model.lines.len().saturating_sub(height)..);
        lines.map(|line| format!("{}{}", line.label, line.text)).collect()
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

/// A line of a container's output, as a terminal may be shown it.
pub fn shown(line: &LogLine) -> String {
    output::plain_output(
        &line.error.as_ref().map_or_else(|| line.text.to_string(), |it| format!("cannot be read: {it}")),
    )
}
