//! Decides which containers of a task are shown, and which one gets the input and the terminal.

use std::io::{self, IsTerminal};

use rustix::fs::FileType;

use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::printer::{Label, Style};
use crate::cli::ui::{output, terminal};
use crate::spec::{ContainerDefinition, Name, TaskDefinition};

#[derive(clap::Args)]
pub struct Flags {
    /// Pass standard input on, as happens anyway for a container that is `interactive`
    #[arg(short, long, conflicts_with = "detach")]
    pub interactive: bool,
    /// Give the container a terminal
    #[arg(short, long, conflicts_with_all = ["detach", "json"])]
    pub tty: bool,
    /// Show only this container's output, and so without a prefix
    #[arg(long, value_name = "NAME", conflicts_with = "detach")]
    attach: Option<Name>,
}

/// How the streams of an attached `run` are connected.
pub struct Plan {
    /// The containers whose output is printed.
    pub(super) shown: Vec<ContainerDefinition>,
    pub(super) style: Style,
    /// The container that gets standard input.
    pub(super) input: Option<Name>,
    /// The container that has the user's terminal.
    pub(super) terminal: Option<Name>,
}

impl Plan {
    /// Makes the plan, and changes the task as the flags say. `main` is the container that the flags are for.
    pub fn new(flags: &Flags, main: Option<&Name>, json: bool, task: &mut TaskDefinition) -> Outcome<Plan> {
        if let Some(name) = &flags.attach
            && !task.containers.iter().any(|container| container.name == *name)
        {
            let names = listed(task.containers.iter().map(|container| &container.name));
            return Err(
                Exit::BadInput.because(format!("--attach: the task has no container {name}; choose among {names}"))
            );
        }
        if flags.interactive && flags.tty {
            terminal::require()?;
        }
        for container in task.containers.iter_mut().filter(|container| Some(&container.name) == main) {
            container.linux.has_stdin |= flags.interactive;
            container.linux.has_terminal |= flags.tty;
        }
        let readers = task.containers.iter_mut().filter(|container| container.linux.has_stdin);
        let mut input = None;
        let mut terminal = if flags.tty { main.cloned() } else { None };
        // Of the containers that read input, the main one is preferred, and then an essential one.
        if let Some(reader) = readers.min_by_key(|container| (Some(&container.name) != main, !container.essential)) {
            input = Some(reader.name.clone());
            if reader.linux.has_terminal && io::stdin().is_terminal() && !json {
                terminal.get_or_insert(reader.name.clone());
            } else if reader.linux.has_terminal && terminal == input {
                terminal::require()?;
            } else if reader.linux.has_terminal && is_input_data() {
                // A terminal would echo the data, and take some of its bytes for keys.
                reader.linux.has_terminal = false;
                output::eprint(format!("standard input is not a terminal, so {} gets no pseudoTerminal", reader.name));
            }
        }
        let only = flags.attach.as_ref().or(terminal.as_ref());
        if let Some(only) = only
            && let Some(other) = input.iter().chain(&terminal).find(|name| *name != only)
        {
            let problem = format!("only {only} would be attached, but the input or the terminal is for {other}");
            return Err(Exit::BadInput.because(format!("{problem}; name the same container with --container and -i")));
        }
        let shown: Vec<_> = task
            .containers
            .iter()
            .filter(|container| only.is_none_or(|only| *only == container.name))
            .cloned()
            .collect();
        let label = if shown.len() > 1 { Label::Container } else { Label::None };
        Ok(Plan {
            shown,
            style: Style { label, json, timestamps: false, is_trusted: terminal.is_some() },
            input,
            terminal,
        })
    }

    /// The names of the containers to attach to.
    pub fn containers(&self) -> Vec<Name> {
        self.shown.iter().map(|container| container.name.clone()).collect()
    }
}

/// Whether standard input is a pipe, a socket or a file, rather than a terminal or `/dev/null`.
fn is_input_data() -> bool {
    rustix::fs::fstat(io::stdin()).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) != FileType::CharacterDevice)
}
