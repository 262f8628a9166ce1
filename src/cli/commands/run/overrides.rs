//! Applies the flags of `run` that override the task's file.

use std::path::PathBuf;
use std::time::Duration;

use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::notes;
use crate::cli::variable;
use crate::input::env_file;
use crate::spec::{Interface, Name, Override, Publication, PullPolicy, TaskDefinition, duration};

#[derive(clap::Args)]
#[command(next_help_heading = "Overrides")]
pub struct Overrides {
    /// Set a variable; without a value, pass on the one that is set here
    #[arg(short, long = "env", value_name = "NAME[=VALUE]")]
    environment: Vec<String>,
    /// Read variables from a file, for those that the task does not set itself
    #[arg(long = "env-file", value_name = "FILE")]
    environment_files: Vec<PathBuf>,
    /// The container to change [default: all for variables, and the essential one for a command, -i and -t]
    #[arg(short, long, value_name = "NAME")]
    container: Option<Name>,
    /// Give a port of the task to the host
    #[arg(short, long, value_name = "[[ADDRESS:][HOST_PORT]:]PORT[/udp]")]
    publish: Vec<Publication>,
    /// Give a network interface of the host to an awsvpc task
    #[arg(long = "interface", value_name = "MAC[,ADDRESS/PREFIX]")]
    interfaces: Vec<Interface>,
    /// Stop the task after this long
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    max_runtime: Option<Duration>,
    /// When to pull the images: missing, always or never
    #[arg(long, value_name = "POLICY")]
    pull: Option<PullPolicy>,
    /// The command to run in place of the container's own
    #[arg(last = true)]
    command: Vec<String>,
}

impl Overrides {
    /// Changes the task, and gives its main container, which a command, `-i` and `-t` are for. `has_streams` says
    /// whether `-i` or `-t` was given.
    pub fn apply(&self, task: &mut TaskDefinition, has_streams: bool) -> Outcome<Option<Name>> {
        let mut change = Override::default();
        for text in &self.environment {
            let (name, value) = variable::name_and_value(text)?;
            change.environment.insert(name, value);
        }
        // As with `docker run`, the last file wins.
        for path in self.environment_files.iter().rev() {
            let file = env_file::beside(path)?;
            notes::warn(&file.notes);
            change.environment_files.push(file.value);
        }
        let main = self.main_container(task, has_streams)?;
        for container in &mut task.containers {
            container.pull_policy = self.pull.or(container.pull_policy);
            let command = if main.as_ref() == Some(&container.name) { self.command.clone() } else { Vec::new() };
            if self.container.as_ref().is_none_or(|chosen| *chosen == container.name) {
                Override { command, ..change.clone() }.apply(container);
            }
        }
        task.publish.clone_from(&self.publish);
        task.interfaces.clone_from(&self.interfaces);
        task.max_runtime = self.max_runtime.or(task.max_runtime).filter(|span| !span.is_zero());
        Ok(main)
    }

    /// Chooses the container that `--container` names, or else the only essential one that is not a log router.
    fn main_container(&self, task: &TaskDefinition, has_streams: bool) -> Outcome<Option<Name>> {
        let names = listed(task.containers.iter().map(|container| &container.name));
        let needs_main = has_streams || !self.command.is_empty();
        let changes_nothing = !needs_main && self.environment.is_empty() && self.environment_files.is_empty();
        let essential: Vec<_> =
            task.containers.iter().filter(|container| container.essential && container.firelens.is_none()).collect();
        let problem = match (&self.container, &essential[..]) {
            (Some(name), _) if !task.containers.iter().any(|container| container.name == *name) => {
                format!("--container: the task has no container {name}; choose among {names}")
            }
            (Some(_), _) if changes_nothing => {
                "--container: nothing is changed; add --env, --env-file or a command, or choose whose output to show with --attach".to_owned()
            }
            (Some(name), _) => return Ok(Some(name.clone())),
            (None, [only]) => return Ok(Some(only.name.clone())),
            (None, _) if !needs_main => return Ok(None),
            (None, _) => {
                let what = if self.command.is_empty() { "-i or -t" } else { "the command" };
                format!("it is not clear which container {what} is for; add --container with one of {names}")
            }
        };
        Err(Exit::BadInput.because(problem))
    }
}
