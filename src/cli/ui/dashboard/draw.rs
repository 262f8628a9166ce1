//! Lays the view out.

use std::time::{Duration, SystemTime};

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, LineGauge, Paragraph, Row, Table, Wrap};

use super::Model;
use crate::base::clock::{Roughly, Timestamp};
use crate::base::text::listed;
use crate::cli::ui::output::plain;
use crate::cli::ui::summary;
use crate::model::{DrainState, Health, HostStatus, Kind, State, TaskStatus};

pub(super) fn all(frame: &mut Frame<'_>, model: &mut Model) {
    let Some(snapshot) = model.snapshot.clone() else { return };
    let (host, now, height) = (&snapshot.host, Timestamp(SystemTime::now()), frame.area().height);
    let rows = model.rows();
    let chosen = rows.iter().find(|row| Some(&row.id) == model.selected.as_ref()).map(|row| (*row).clone());
    let reason = chosen.as_ref().map(|task| plain(summary::why_and_how_long(task, now))).unwrap_or_default();
    let alerts = alerts(host);
    let heights = [
        1 + alerts.len(),
        usize::from(host.drain.is_some()),
        (rows.len() + 4).min(usize::from(height) * 3 / 5),
        reason.len().div_ceil(frame.area().width.max(1).into()).min(4),
    ];
    let [head, drain, tasks, why] = heights.map(|height| Length(height as u16));
    let [head, drain, tasks, why, output, foot] =
        Layout::vertical([head, drain, tasks, why, Fill(1), Length(1)]).areas(frame.area());

    frame.render_widget(Paragraph::new([vec![title(host)], alerts].concat()), head);
    progress(frame, drain, host, model.drain_size, now);
    table(frame, tasks, model, now);
    frame.render_widget(Paragraph::new(reason).yellow().wrap(Wrap { trim: true }), why);
    pane(frame, output, model, chosen.as_ref());
    frame.render_widget(Line::from_iter([model.hint.bold(), "  ↑↓ one task's output  Esc all".dim()]), foot);
}

fn title(host: &HostStatus) -> Line<'static> {
    let HostStatus { capacity, reserved, .. } = host;
    let state = match &host.drain {
        Some(drain) => drain.state.to_string().yellow(),
        None if host.docker_error.is_some() || host.store_error.is_some() => summary::host_state(host).red(),
        None => summary::host_state(host).green(),
    };
    let room =
        format!("  reserved: {} of {}, {} of {}", reserved.cpu.0, capacity.cpu, reserved.memory.0, capacity.memory);
    Line::from_iter(["Longshore ".bold(), format!("{}  ", host.host_id).dim(), state.bold(), room.dim()])
}

fn alerts(host: &HostStatus) -> Vec<Line<'static>> {
    let docker = host.docker_error.iter().map(|error| format!("Docker cannot be reached: {error}"));
    let store = host.store_error.iter().map(|error| format!("The store: {error}"));
    let rollbacks = host
        .workloads
        .iter()
        .filter_map(|it| Some(format!("{} was rolled back: {}", it.name, it.rollback.as_ref()?.reason)));
    docker.chain(store).chain(rollbacks).take(4).map(|alert| Line::from(plain(alert)).red()).collect()
}

fn progress(frame: &mut Frame<'_>, area: Rect, host: &HostStatus, size: usize, now: Timestamp) {
    let Some(drain) = &host.drain else { return };
    let (done, left) =
        (size - drain.remaining.len(), Roughly(Duration::from_secs(drain.deadline.since(now).as_secs())));
    let words = match drain.state {
        DrainState::Draining => format!("deadline in {left}; yet to stop: {}", listed(&drain.remaining)),
        DrainState::Drained | DrainState::Stuck => summary::host_state(host),
    };
    let [bar, rest] = Layout::horizontal([Length(36), Fill(1)]).spacing(1).areas(area);
    let gauge = LineGauge::default().filled_symbol("█").unfilled_symbol("░").filled_style(Color::Yellow);
    let ratio = if size == 0 { 1.0 } else { done as f64 / size as f64 };
    frame.render_widget(gauge.label(format!("Drain {done}/{size}")).ratio(ratio), bar);
    frame.render_widget(Line::from(plain(words)), rest);
}

fn table(frame: &mut Frame<'_>, area: Rect, model: &mut Model, now: Timestamp) {
    let tasks = model.rows();
    let name_width = tasks.iter().map(|task| task.name.as_str().len()).max().unwrap_or_default().clamp(7, 24);
    let header = |first| {
        let titles = [first, "ID", "STATE", "HEALTH", "RESTARTS", "CPU", "MEMORY", "AGE", "WHY"];
        [Row::new([""]), Row::new(titles).bold().cyan()]
    };
    let (daemons, others) = tasks.split_at(tasks.partition_point(|task| task.kind == Kind::Daemon));
    let rows = |tasks: &[&TaskStatus]| tasks.iter().map(|task| row(task, model, now)).collect::<Vec<_>>();
    let rows = [header("DAEMONS").into(), rows(daemons), header("TASKS").into(), rows(others)].concat();
    let at = tasks.iter().position(|task| Some(&task.id) == model.selected.as_ref());
    let at = at.map(|at| at + if at < daemons.len() { 2 } else { 4 });
    let widths = [name_width as u16, 6, 8, 9, 8, 6, 10, 7].map(Length).into_iter().chain([Fill(1)]);
    model.table.select(at);
    let table = Table::new(rows, widths).row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut model.table);
}

fn row(task: &TaskStatus, model: &Model, now: Timestamp) -> Row<'static> {
    let (state, color) = match task.state {
        State::Running if task.ready => ("ready".to_owned(), Color::Green),
        State::Stopped if task.exit_code == Some(0) => ("done".to_owned(), Color::DarkGray),
        State::Stopped if task.stop_reason.as_ref().is_some_and(|why| !why.code.is_failure()) => {
            (task.state.to_string(), Color::DarkGray)
        }
        State::Stopped | State::Unknown => (task.state.to_string(), Color::Red),
        state => (state.to_string(), Color::Yellow),
    };
    let health = task.health.map_or(Span::default(), |health| match health {
        Health::Healthy => health.to_string().green(),
        Health::Unknown => health.to_string().yellow(),
        Health::Unhealthy => health.to_string().red(),
    });
    let load = model.loads.get(&task.id).filter(|_| !matches!(task.state, State::Pending | State::Stopped));
    let [cpu, memory] = load.copied().unwrap_or_default().columns();
    let restarts = if task.restarts > 0 { task.restarts.to_string().yellow() } else { "0".into() };
    let cells = [
        task.name.to_string().bold(),
        format!("{:.6}", task.id).dim(),
        state.fg(color),
        health,
        restarts,
        cpu.into(),
        memory.into(),
        summary::age(task, now).into(),
        plain(summary::why_and_how_long(task, now)).into(),
    ];
    Row::new(cells.map(Cell::from))
}

fn pane(frame: &mut Frame<'_>, area: Rect, model: &Model, chosen: Option<&TaskStatus>) {
    let title = chosen.map_or("─ Output ".to_owned(), |task| format!("─ Output of {} {:.6} ", task.name, task.id));
    let lines = model.lines.iter().rev().filter(|line| chosen.is_none_or(|task| line.task.as_ref() == Some(&task.id)));
    let styled = |line: &super::Line| match line.task {
        Some(_) => Line::from_iter([line.label.clone().dim(), line.text.clone().into()]),
        None => Line::from(line.text.clone()).bold(),
    };
    let mut lines: Vec<_> = lines.take(usize::from(area.height).saturating_sub(1)).map(styled).collect();
    lines.reverse();
    frame.render_widget(Paragraph::new(lines).block(Block::new().borders(Borders::TOP).title(title)), area);
}
