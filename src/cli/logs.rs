//! `logs`: the output of containers, each line to the stream that it was written to.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::{Stream as Lines, TryStreamExt};

use super::failure::{Exit, Outcome};
use super::output;
use crate::api::{Client, ClientError, LogLine, LogQuery};
use crate::clock::Timestamp;
use crate::protocol::{State, TaskStatus};
use crate::runtime::Stream;
use crate::spec::{Name, duration};

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job, task family, stack, or the start of a task id [default: everything that runs]
    target: Option<String>,
    /// Go on with new output, also from the containers that replace these
    #[arg(short, long)]
    follow: bool,
    /// Only the last so many lines of each container
    #[arg(short = 'n', long, value_name = "LINES")]
    tail: Option<u32>,
    /// Only since so long ago, as in 10m, or since a time, as in 2030-01-31T08:00:00Z; also from runs that have ended
    #[arg(long, value_parser = moment, value_name = "WHEN")]
    since: Option<Timestamp>,
    /// The last run that has ended, as after a crash
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// Only the container of this name
    #[arg(short, long)]
    container: Option<Name>,
    /// Print each line as a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { target, follow, tail, since, previous, container, json }: Args, client: &Client) -> Outcome {
    let label = label(target.as_deref(), container.is_some(), since.is_some(), &client.tasks(true).await?);
    let mut printer = Printer::new(label, json);
    printer.print_all(client.logs(LogQuery { target, container, tail, follow, since, previous }).await?).await?;
    if printer.missed_some { Err(Exit::Failed.silently()) } else { Ok(()) }
}

/// A time, or how long ago.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = duration(text).ok().map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    let zoned = || text.parse::<jiff::Timestamp>().ok().and_then(|at| at.try_into().ok());
    let at = ago.or_else(zoned).or_else(|| humantime::parse_rfc3339_weak(text).ok());
    at.map(|at| Timestamp(at.max(UNIX_EPOCH)))
        .ok_or("write how long ago, as in 10m, or a time, as in 2030-01-31T08:00:00Z")
}

/// What stands before each line.
#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    None,
    Container,
    Everything,
}

impl Label {
    pub fn of(self, line: &LogLine) -> String {
        match self {
            Label::None => String::new(),
            Label::Container => format!("{} | ", line.container),
            Label::Everything => format!("{} {:.6} {} | ", line.name, line.task, line.container),
        }
    }
}

/// The least that tells the target's containers apart.
fn label(target: Option<&str>, one_container: bool, has_ended_runs: bool, tasks: &[TaskStatus]) -> Label {
    let is_meant =
        |task: &&TaskStatus| target.is_some_and(|t| task.name.as_str() == t || task.id.as_str().starts_with(t));
    let meant: Vec<_> = tasks.iter().filter(is_meant).collect();
    let at_once = meant.iter().filter(|task| has_ended_runs || task.state != State::Stopped).count();
    let names: BTreeSet<_> = meant.iter().map(|task| &task.name).collect();
    if names.len() != 1 || at_once > 1 {
        Label::Everything
    } else if one_container || meant.iter().all(|task| task.containers.len() == 1) {
        Label::None
    } else {
        Label::Container
    }
}

pub struct Printer {
    label: Label,
    json: bool,
    missed_some: bool,
}

impl Printer {
    pub fn new(label: Label, json: bool) -> Printer {
        Printer { label, json, missed_some: false }
    }

    pub async fn print_all(&mut self, mut lines: impl Lines<Item = Result<LogLine, ClientError>> + Unpin) -> Outcome {
        while let Some(line) = lines.try_next().await? {
            match (&line.error, line.stream) {
                (Some(error), _) => {
                    self.missed_some = true;
                    output::tell(format!("cannot read the output of {} in {}: {error}", line.container, line.name));
                }
                _ if self.json => writeln!(io::stdout(), "{}", serde_json::to_string(&line).map_err(io::Error::from)?)?,
                (None, Stream::Stdout) => self.print(io::stdout(), &line)?,
                (None, Stream::Stderr) => self.print(io::stderr(), &line)?,
            }
        }
        Ok(io::stdout().flush()?)
    }

    /// A pipe gets the text as it is. A terminal gets nothing that could steer it.
    fn print(&self, mut out: impl Write + IsTerminal, line: &LogLine) -> io::Result<()> {
        let text = line.text.strip_suffix('\n');
        let end = if text.is_some() || self.label != Label::None { "\n" } else { "" };
        let text = text.unwrap_or(&line.text);
        let text = if out.is_terminal() { &output::plain_output(text) } else { text };
        out.write_all(format!("{}{text}{end}", self.label.of(line)).as_bytes())
    }
}
