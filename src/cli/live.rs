//! The view of `up`: events and output scroll by, above a table that stays at the foot of a terminal.
//!
//! It ignores errors in writing. Ctrl-C also ends whatever the output is piped to, and the drain must go on.

use std::io::{self, Write};

use console::{Term, style, truncate_str};

use super::logs::Label;
use super::progress::Narrator;
use super::{output, ps};
use crate::api::LogLine;
use crate::protocol::{Kind, Snapshot, State};

pub struct View {
    /// `None` if the output is not a terminal.
    terminal: Option<Term>,
    narrator: Narrator,
    footer: Vec<String>,
    /// How many lines of the footer are on the screen.
    drawn: usize,
}

impl View {
    pub fn new() -> View {
        let terminal = Some(Term::buffered_stdout()).filter(|term| term.is_term() && !console::is_dumb());
        View { terminal, narrator: Narrator::default(), footer: Vec::new(), drawn: 0 }
    }

    pub fn event(&mut self, text: &str) {
        match self.terminal {
            Some(_) => self.draw(Some(&style(output::plain(text)).bold().to_string())),
            None => output::tell(text),
        }
    }

    pub fn output(&mut self, line: &LogLine) {
        let text = line.error.as_ref().map_or_else(|| line.text.clone(), |error| format!("cannot be read: {error}"));
        let line = format!("{}{}", style(Label::Everything.of(line)).dim(), output::plain_output(&text));
        match self.terminal {
            Some(_) => self.draw(Some(&line)),
            None => drop(writeln!(io::stdout(), "{line}")),
        }
    }

    pub fn update(&mut self, snapshot: &Snapshot, hint: &str) {
        let shown = snapshot.tasks.iter().filter(|task| task.kind == Kind::Daemon || task.state != State::Stopped);
        self.footer = [String::new(), hint.to_owned()].into_iter().chain(output::table(ps::rows(shown))).collect();
        self.narrator.news(snapshot.tasks.iter()).iter().for_each(|news| self.event(news));
        self.draw(None);
    }

    fn draw(&mut self, above: Option<&str>) {
        let Some(terminal) = &self.terminal else { return };
        let (height, width) = terminal.size();
        let footer = &self.footer[..self.footer.len().min(usize::from(height) / 2)];
        let draw = || {
            // The terminal may have echoed a ^C where the cursor stands.
            terminal.clear_line()?;
            terminal.clear_last_lines(self.drawn)?;
            above.iter().try_for_each(|line| terminal.write_line(line))?;
            footer.iter().try_for_each(|line| terminal.write_line(&truncate_str(line, width.into(), "…")))?;
            terminal.flush()
        };
        let _: io::Result<()> = draw();
        self.drawn = footer.len();
    }
}

/// Leaves only what has scrolled by.
impl Drop for View {
    fn drop(&mut self) {
        self.footer.clear();
        self.draw(None);
    }
}
