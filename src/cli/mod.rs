//! Parses the command line, and runs the subcommand that it names. Data goes to stdout, and progress to stderr.

mod commands;
mod failure;
mod help;
mod log;
mod remote;
mod settings;
#[cfg(test)]
mod testing;
mod ui;
mod variable;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::commands::{
    agent, apply, check, csi, describe, doctor, drain, events, exec, fleet, history, host, init, logs, ps, reload,
    restart, resume, rollback, routes, run, scale, secret, shutdown, status, stop, store, token, top, trace, up,
    volume, wait, web_ui, why,
};
use self::failure::{Exit, Failure, Outcome};
use self::remote::Location;
use self::ui::output;
use crate::builtin::Program;
use crate::client::serve_tunnel;

/// Runs ECS task definitions and Compose files, and the daemons they lean on, on Docker
#[derive(Parser)]
#[command(name = "longshore", version)]
struct Cli {
    #[command(flatten)]
    location: Location,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent in the foreground; stopping it leaves the containers running
    Agent(agent::Args),
    /// Run an agent, apply stacks and show them live; Ctrl-C drains
    Up(up::Args),
    /// Write the quick start's stack to a folder
    Init(init::Args),
    /// Check this host, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Check task definitions, stacks and Compose files, without an agent
    Check(check::Args),
    /// Make the host run what the stacks say, and wait until it does
    Apply(Scoped<apply::Args>),
    /// Apply the agent's stacks directory, and wait until the host runs it
    Reload(reload::Args),
    /// List the releases of a stack, or show what one changed
    History(Scoped<history::Args>),
    /// Bring back an earlier release of a stack, with its images and files
    Rollback(Scoped<rollback::Args>),
    /// Set how many tasks services have
    Scale(Scoped<scale::Args>),
    /// Run a task once, show its output and exit with its code
    Run(Box<run::Args>),
    /// List tasks and daemons
    Ps(Scoped<ps::Args>),
    /// Show the host: its capacity, its drain, and each daemon and service
    Status(Scoped<status::Args>),
    /// Show the services' addresses, targets, routes and certificates
    Routes(routes::Args),
    /// Show daemons and tasks live, with their usage and their output
    Top(Scoped<top::Args>),
    /// Open a dashboard in the browser
    Ui(web_ui::Args),
    /// Say why something waits, restarts, has stopped or holds up a drain
    Why(Scoped<why::Args>),
    /// Show all that is known of something, with its timeline
    Describe(describe::Args),
    /// Show what has happened on the host
    Events(Scoped<events::Args>),
    /// Show the output of containers
    Logs(Scoped<logs::Args>),
    /// Run a command in a running container, and exit with its code
    Exec(Scoped<exec::Args>),
    /// Replace the tasks of a service, daemon or stack, or run a job again
    Restart(restart::Args),
    /// Wait until a task has ended, or until a service, daemon or stack is ready
    Wait(Scoped<wait::Args>),
    /// Stop a task; or a service, daemon or stack until it is restarted or applied
    Stop(stop::Args),
    /// Stop a task, service, daemon or stack, and forget it
    #[command(alias = "rm")]
    Remove(Scoped<stop::Args>),
    /// Stop every task and then every daemon, and take no work until `resume`
    Drain(drain::Args),
    /// Drain a host that is going down, with or without an agent; it takes work again at its next boot
    Shutdown(shutdown::Args),
    /// End a drain
    Resume(resume::Args),
    /// List CSI volumes, or act on one
    Volume(volume::Args),
    /// Ask about a CSI driver
    #[command(subcommand)]
    Csi(csi::Command),
    /// Make a fleet of several hosts, join one, back it up or recover it
    #[command(subcommand)]
    Fleet(fleet::Command),
    /// List, label, drain, fence or remove the hosts of a fleet
    #[command(subcommand)]
    Host(host::Command),
    /// Set, list or remove the secrets of a fleet
    #[command(subcommand)]
    Secret(secret::Command),
    /// Create, list or revoke the tokens with which clients use the network listener
    #[command(subcommand)]
    Token(token::Command),
    /// Show the recent messages between the agent's actors
    Trace(trace::Args),
    /// Export or repair the store
    #[command(subcommand)]
    Store(store::Command),
    /// Print the completions for a shell
    Completion {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
    /// Write the manual pages to a folder
    #[command(hide = true)]
    Manual { dir: PathBuf },
    /// The host's end of `--host ssh://`
    #[command(hide = true)]
    Tunnel,
    /// The programs of the built-in image
    #[command(subcommand, hide = true)]
    Builtin(Program),
}

// The arguments of a command that works on one host or on a fleet.
#[derive(clap::Args)]
struct Scoped<A: clap::Args> {
    #[command(flatten)]
    args: A,
    /// Act on the whole fleet; this works on a manager
    #[arg(long)]
    fleet: bool,
}

/// A built-in program stays in memory for as long as its container runs, so it is spared the parser of every command.
fn parse_arguments() -> Cli {
    #[derive(Parser)]
    #[command(bin_name = "longshore builtin")]
    struct Builtin {
        #[command(subcommand)]
        program: Program,
    }

    if std::env::args_os().nth(1).is_some_and(|word| word == "builtin") {
        return Cli {
            location: Location::default(),
            command: Command::Builtin(Builtin::parse_from(std::env::args_os().skip(1)).program),
        };
    }
    let mut matches = help::grouped(Cli::command()).get_matches();
    Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit())
}

/// Runs the command that the process's arguments name, and gives its exit code.
pub fn main() -> ExitCode {
    let Cli { location, command } = parse_arguments();
    // The command runs on this thread and the agent's actors on the other, so a stalled terminal cannot block them.
    let outcome = match tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(dispatch(command, &location));
            // No state is saved at exit, so there is no task to wait for.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(error.into()),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    for message in &failure.messages {
        output::eprint(format!("error: {message}"));
    }
    failure.exit.code().into()
}

async fn dispatch(command: Command, location: &Location) -> Outcome {
    let client = || location.client();
    let scoped = |is_for_fleet| Outcome::Ok(if is_for_fleet { client()?.for_fleet() } else { client()? });
    match command {
        Command::Agent(args) => agent::run(args, &location.on_this_machine("agent")?).await,
        Command::Up(args) => up::run(args, &location.on_this_machine("up")?).await,
        Command::Doctor(args) => doctor::run(args, &location.on_this_machine("doctor")?).await,
        Command::Store(command) => store::run(command, &location.on_this_machine("store")?).await,
        Command::Tunnel => Ok(serve_tunnel(location.state_dir().path()).await?),
        Command::Builtin(program) => program.run().await.map_err(|error| Exit::Failed.because(error)),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "longshore", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Manual { dir } => Ok(clap_mangen::generate_to(Cli::command(), dir)?),
        Command::Check(args) => check::run(&args, &location.state_dir()),
        Command::Init(args) => init::run(&args, &client()?).await,
        Command::Reload(args) => reload::run(args, &client()?).await,
        Command::Shutdown(args) => shutdown::run(args, &location.state_dir(), &client()?).await,
        Command::Apply(Scoped { args, fleet }) => apply::run(args, &scoped(fleet)?).await,
        Command::History(Scoped { args, fleet }) => history::run(args, &scoped(fleet)?).await,
        Command::Rollback(Scoped { args, fleet }) => rollback::run(args, &scoped(fleet)?).await,
        Command::Scale(Scoped { args, fleet }) => scale::run(args, &scoped(fleet)?).await,
        Command::Run(args) => run::run(*args, location).await,
        Command::Ps(Scoped { args, fleet }) => ps::run(args, &scoped(fleet)?).await,
        Command::Status(Scoped { args, fleet }) => status::run(args, &scoped(fleet)?).await,
        Command::Routes(args) => routes::run(args, &client()?).await,
        Command::Top(Scoped { args, fleet }) => top::run(args, &scoped(fleet)?).await,
        Command::Ui(args) => web_ui::run(args, client()?).await,
        Command::Why(Scoped { args, fleet }) => why::run(args, &scoped(fleet)?).await,
        Command::Describe(args) => describe::run(args, &client()?).await,
        Command::Events(Scoped { args, fleet }) => events::run(args, &scoped(fleet)?).await,
        Command::Exec(Scoped { args, fleet }) => exec::run(args, &scoped(fleet).map_err(Failure::of_own)?).await,
        Command::Restart(args) => restart::run(args, &client()?).await,
        Command::Wait(Scoped { args, fleet }) => wait::run(args, &scoped(fleet)?).await,
        Command::Logs(Scoped { args, fleet }) => logs::run(args, &scoped(fleet)?).await,
        Command::Stop(args) => stop::run(args, stop::Action::Stop, &client()?).await,
        Command::Remove(Scoped { args, fleet }) => stop::run(args, stop::Action::Remove, &scoped(fleet)?).await,
        Command::Fleet(command) => fleet::run(command, &scoped(true)?).await,
        Command::Host(command) => host::run(command, &scoped(true)?).await,
        Command::Secret(command) => secret::run(command, &scoped(true)?).await,
        Command::Token(command) => token::run(command, &client()?).await,
        Command::Drain(args) => drain::run(args, &client()?).await,
        Command::Resume(args) => resume::run(args, &client()?).await,
        Command::Volume(args) => volume::run(args, &client()?).await,
        Command::Csi(command) => csi::run(command, &client()?).await,
        Command::Trace(args) => trace::run(args, &client()?).await,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use clap::{Command, CommandFactory};

    /// Every command and subcommand that `--help` shows.
    fn commands() -> Vec<Command> {
        let mut all = vec![super::Cli::command()];
        let mut next = 0;
        while let Some(command) = all.get(next).cloned() {
            all.extend(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
            next += 1;
        }
        all
    }

    #[test]
    fn no_two_flags_clash() {
        super::Cli::command().debug_assert();
    }

    #[test]
    fn each_argument_has_help() {
        let mut silent = Vec::new();
        for command in commands() {
            let arguments = command.get_arguments().filter(|argument| argument.get_help().is_none());
            silent.extend(arguments.map(|argument| format!("{} {}", command.get_name(), argument.get_id())));
        }
        assert_eq!(silent, Vec::<String>::new());
    }

    #[test]
    fn commands_of_one_name_have_the_same_aliases_and_flags_of_one_name_the_same_letter() {
        let (mut aliases, mut letters) = (BTreeMap::new(), BTreeMap::new());
        for command in commands() {
            let own: Vec<_> = command.get_all_aliases().map(str::to_owned).collect();
            assert_eq!(*aliases.entry(command.get_name().to_owned()).or_insert(own.clone()), own, "{command}");
            for argument in command.get_arguments() {
                // `--name` of a host is not the name of a Compose project, for which `-p` stands.
                let Some(long) = argument.get_long().filter(|long| *long != "name") else { continue };
                let letter = *letters.entry(long.to_owned()).or_insert(argument.get_short());
                assert_eq!(letter, argument.get_short(), "{command} --{long}");
            }
        }
    }
}
