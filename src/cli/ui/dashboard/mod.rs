//! Runs the full-screen view of `top` and `up`, which has daemons above tasks, and their output below.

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

const MIN_REDRAW_INTERVAL: Duration = Duration::from_millis(50);
/// The view is redrawn this often even without an update, because ages and deadlines change with time.
const MAX_REDRAW_INTERVAL: Duration = Duration::from_secs(1);

/// A key that the dashboard leaves to its caller: `q` or Ctrl-C.
pub enum Key {
    Quit,
    Interrupt,
}

/// A line of the output pane. Its text is already safe for a terminal.
struct OutputLine {
    /// The task that wrote the line, or `None` for a message from Longshore itself.
    task: Option<TaskId>,
    label: String,
    text: String,
}

/// Everything that is drawn.
#[derive(Default)]
struct Model {
    snapshot: Option<Arc<Snapshot>>,
    loads: BTreeMap<TaskId, Load>,
    lines: VecDeque<OutputLine>,
    selected: Option<TaskId>,
    table: TableState,
    hint: &'static str,
    /// The most things that the present drain has had left to stop, which is the length of its progress bar.
    drain_size: usize,
}

impl Model {
    /// The tasks in the table, daemons first. Stopped tasks are hidden, except daemons and the last run of each job.
    fn rows(&self) -> Vec<&TaskStatus> {
        let tasks = || self.snapshot.iter().flat_map(|snapshot| &snapshot.tasks);
        let last_jobs: BTreeMap<_, _> =
            tasks().filter(|task| task.kind == Kind::Job).map(|task| (&task.name, &task.id)).collect();
        let stays = |task: &TaskStatus| task.kind == Kind::Daemon || last_jobs.get(&task.name) == Some(&&task.id);
        tasks().filter(|task| task.state != State::Stopped || stays(task)).map(AsRef::as_ref).collect()
    }

    /// Moves the selection by `step` rows. Moving above the first row clears it.
    fn move_selection(&mut self, step: isize) {
        let rows = self.rows();
        let next = match rows.iter().position(|row| Some(&row.id) == self.selected.as_ref()) {
            Some(index) => index.checked_add_signed(step).map(|next| next.min(rows.len() - 1)),
            None => Some(0),
        };
        self.selected = next.and_then(|next| rows.get(next)).map(|row| row.id.clone());
    }
}

/// Owns the terminal until it is closed or dropped.
pub struct Dashboard {
    terminal: DefaultTerminal,
    keys: EventStream,
    loads: BoxStream<'static, BTreeMap<TaskId, Load>>,
    model: Model,
    drawn_at: Instant,
    is_stale: bool,
}

impl Dashboard {
    /// Takes over the terminal. Gives `None` if there is no terminal to draw on and to read keys from.
    pub fn open(client: &Client) -> Option<Dashboard> {
        let is_foreground =
            rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp());
        if !is_foreground || !io::stdout().is_terminal() || console::is_dumb() {
            return None;
        }
        Some(Dashboard {
            terminal: ratatui::try_init().ok()?,
            keys: EventStream::new(),
            loads: usage::samples(client.clone()).boxed(),
            model: Model::default(),
            drawn_at: Instant::now(),
            is_stale: true,
        })
    }

    /// Shows a new snapshot, with `hint` in the footer.
    pub fn update(&mut self, snapshot: Arc<Snapshot>, hint: &'static str) {
        let model = &mut self.model;
        model.drain_size = snapshot.host.drain.as_ref().map_or(0, |drain| drain.remaining.len().max(model.drain_size));
        model.snapshot = Some(snapshot);
        model.hint = hint;
        self.is_stale = true;
    }

    /// Adds a message from Longshore itself to the output pane.
    pub fn event(&mut self, text: &str) {
        self.add(OutputLine { task: None, label: String::new(), text: output::escape(text) });
    }

    /// Adds a line of a container's output to the output pane.
    pub fn output(&mut self, line: &LogLine) {
        let text = format!("{:.1000}", safe_text(line).replace('\t', "    "));
        self.add(OutputLine { task: Some(line.task.clone()), label: Label::Everything.of(line), text });
    }

    fn add(&mut self, line: OutputLine) {
        if self.model.lines.len() >= LINES_KEPT {
            self.model.lines.pop_front();
        }
        self.model.lines.push_back(line);
        self.is_stale = true;
    }

    /// Draws and handles keys until one is for the caller. The future is safe to cancel.
    pub async fn run_until_key(&mut self) -> Key {
        loop {
            let interval = if self.is_stale { MIN_REDRAW_INTERVAL } else { MAX_REDRAW_INTERVAL };
            tokio::select! {
                () = sleep_until(self.drawn_at + interval) => {
                    // An error is ignored, because a terminal that has closed must not end a drain.
                    let _ = self.terminal.draw(|frame| draw::draw(frame, &mut self.model));
                    self.drawn_at = Instant::now();
                    self.is_stale = false;
                }
                Some(loads) = self.loads.next() => {
                    self.model.loads = loads;
                    self.is_stale = true;
                }
                Some(Ok(event)) = self.keys.next() => {
                    self.is_stale = true;
                    if let Event::Key(key) = event && let Some(key) = self.handle_key(key) {
                        return key;
                    }
                }
            }
        }
    }

    fn handle_key(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Option<Key> {
        match code {
            KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => return Some(Key::Interrupt),
            KeyCode::Char('q') => return Some(Key::Quit),
            KeyCode::Up | KeyCode::Char('k') => self.model.move_selection(-1),
            KeyCode::Down | KeyCode::Char('j') => self.model.move_selection(1),
            KeyCode::PageUp => self.model.move_selection(-10),
            KeyCode::PageDown => self.model.move_selection(10),
            KeyCode::Esc => self.model.selected = None,
            _ => {}
        }
        None
    }

    /// Restores the terminal, and gives the last screenful of output, which would otherwise vanish with the view.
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

/// The text of a log line or of its error, made safe for a terminal.
pub fn safe_text(line: &LogLine) -> String {
    match &line.error {
        Some(error) => output::sanitize_log_line(&format!("cannot be read: {error}")),
        None => output::sanitize_log_line(&line.text),
    }
}
