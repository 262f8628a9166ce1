//! Draws the dashboard's model.

use std::time::SystemTime;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, LineGauge, Paragraph, Row, Table, Wrap};

use super::{Model, OutputLine};
use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::cli::ui::output::escape;
use crate::cli::ui::summary;
use crate::model::{DrainState, Health, HostStatus, Kind, State, TaskStatus};

/// The daemons and the other tasks each have a blank row and a row of titles above them.
const SECTION_HEADER_ROWS: usize = 2;

/// Draws the whole screen, once there is a snapshot.
pub(super) fn draw(frame: &mut Frame<'_>, model: &mut Model) {
    let Some(snapshot) = model.snapshot.clone() else { return };
    let host = &snapshot.host;
    let now = Timestamp(SystemTime::now());
    let rows = model.rows();
    let selected = rows.iter().find(|row| Some(&row.id) == model.selected.as_ref()).map(|row| (*row).clone());
    let reason = selected.as_ref().map(|task| escape(summary::why_with_progress(task, now))).unwrap_or_default();
    let alerts = alerts(host);
    let screen = frame.area();
    let height = |lines: usize| Length(lines as u16);
    let [header_area, drain_area, table_area, reason_area, output_area, footer_area] = Layout::vertical([
        height(1 + alerts.len()),
        height(usize::from(host.drain.is_some())),
        height((rows.len() + 2 * SECTION_HEADER_ROWS).min(usize::from(screen.height) * 3 / 5)),
        height(reason.len().div_ceil(screen.width.max(1).into()).min(4)),
        Fill(1),
        height(1),
    ])
    .areas(screen);

    frame.render_widget(Paragraph::new([vec![title(host)], alerts].concat()), header_area);
    draw_drain(frame, drain_area, host, model.drain_size, now);
    draw_table(frame, table_area, model, now);
    frame.render_widget(Paragraph::new(reason).yellow().wrap(Wrap { trim: true }), reason_area);
    draw_output(frame, output_area, model, selected.as_ref());
    frame.render_widget(Line::from_iter([model.hint.bold(), "  ↑↓ one task's output  Esc all".dim()]), footer_area);
}

fn title(host: &HostStatus) -> Line<'static> {
    let HostStatus { capacity, reserved, .. } = host;
    let state = match &host.drain {
        Some(drain) => drain.state.to_string().yellow(),
        None if host.docker_error.is_some() || host.store_error.is_some() => summary::host_state(host).red(),
        None => summary::host_state(host).green(),
    };
    let reservations =
        format!("  reserved: {} of {}, {} of {}", reserved.cpu.0, capacity.cpu, reserved.memory.0, capacity.memory);
    Line::from_iter(["Longshore ".bold(), format!("{}  ", host.host_id).dim(), state.bold(), reservations.dim()])
}

fn alerts(host: &HostStatus) -> Vec<Line<'static>> {
    let docker = host.docker_error.iter().map(|error| format!("Docker cannot be reached: {error}"));
    let store = host.store_error.iter().map(|error| format!("The store: {error}"));
    let rollbacks = host.workloads.iter().filter_map(|workload| {
        Some(format!("{} was rolled back: {}", workload.name, workload.rollback.as_ref()?.reason))
    });
    docker.chain(store).chain(rollbacks).take(4).map(|alert| Line::from(escape(alert)).red()).collect()
}

fn draw_drain(frame: &mut Frame<'_>, area: Rect, host: &HostStatus, size: usize, now: Timestamp) {
    let Some(drain) = &host.drain else { return };
    let done = size - drain.remaining.len();
    let left = summary::in_seconds(drain.deadline.since(now));
    let text = match drain.state {
        DrainState::Draining => format!("deadline in {left}; yet to stop: {}", listed(&drain.remaining)),
        DrainState::Drained | DrainState::Stuck => summary::host_state(host),
    };
    let [bar, rest] = Layout::horizontal([Length(36), Fill(1)]).spacing(1).areas(area);
    let gauge = LineGauge::default().filled_symbol("█").unfilled_symbol("░").filled_style(Color::Yellow);
    let ratio = if size == 0 { 1.0 } else { done as f64 / size as f64 };
    frame.render_widget(gauge.label(format!("Drain {done}/{size}")).ratio(ratio), bar);
    frame.render_widget(Line::from(escape(text)), rest);
}

fn draw_table(frame: &mut Frame<'_>, area: Rect, model: &mut Model, now: Timestamp) {
    let tasks = model.rows();
    let name_width = tasks.iter().map(|task| task.name.as_str().len()).max().unwrap_or_default().clamp(7, 24);
    let header = |first| {
        let titles = [first, "ID", "STATE", "HEALTH", "RESTARTS", "CPU", "MEMORY", "AGE", "WHY"];
        [Row::new([""]), Row::new(titles).bold().cyan()]
    };
    let (daemons, others) = tasks.split_at(tasks.partition_point(|task| task.kind == Kind::Daemon));
    let rows = |tasks: &[&TaskStatus]| tasks.iter().map(|task| row(task, model, now)).collect::<Vec<_>>();
    let rows = [header("DAEMONS").into(), rows(daemons), header("TASKS").into(), rows(others)].concat();
    let selected_row = tasks.iter().position(|task| Some(&task.id) == model.selected.as_ref()).map(|index| {
        let headers_above = if index < daemons.len() { 1 } else { 2 };
        index + headers_above * SECTION_HEADER_ROWS
    });
    let widths = [name_width as u16, 6, 8, 9, 8, 6, 10, 7].map(Length).into_iter().chain([Fill(1)]);
    model.table.select(selected_row);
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
    let health = match task.health {
        Some(health @ Health::Healthy) => health.to_string().green(),
        Some(health @ Health::Unknown) => health.to_string().yellow(),
        Some(health @ Health::Unhealthy) => health.to_string().red(),
        None => Span::default(),
    };
    let load = match task.state {
        State::Pending | State::Stopped => None,
        _ => model.loads.get(&task.id).copied(),
    };
    let [cpu, memory] = load.unwrap_or_default().columns();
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
        escape(summary::why_with_progress(task, now)).into(),
    ];
    Row::new(cells.map(Cell::from))
}

fn draw_output(frame: &mut Frame<'_>, area: Rect, model: &Model, selected: Option<&TaskStatus>) {
    let title = selected.map_or("─ Output ".to_owned(), |task| format!("─ Output of {} {:.6} ", task.name, task.id));
    let lines =
        model.lines.iter().rev().filter(|line| selected.is_none_or(|task| line.task.as_ref() == Some(&task.id)));
    let styled = |line: &OutputLine| match line.task {
        Some(_) => Line::from_iter([line.label.clone().dim(), line.text.clone().into()]),
        None => Line::from(line.text.clone()).bold(),
    };
    let mut lines: Vec<_> = lines.take(usize::from(area.height).saturating_sub(1)).map(styled).collect();
    lines.reverse();
    frame.render_widget(Paragraph::new(lines).block(Block::new().borders(Borders::TOP).title(title)), area);
}
