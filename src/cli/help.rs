//! The list of commands in `--help`, grouped by what a user wants to do. clap itself has only one list.

use clap::Command;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Get started", &["up", "init", "check", "doctor", "agent", "completion"]),
    ("Deploy", &["apply", "reload", "scale", "restart", "rollback", "history", "wait", "stop", "remove"]),
    ("Run something once", &["run", "exec"]),
    (
        "See what happens, and why",
        &["ui", "top", "ps", "status", "why", "describe", "logs", "events", "routes", "trace"],
    ),
    ("Look after a host", &["drain", "resume", "shutdown", "token", "store"]),
    ("Keep data", &["volume", "csi"]),
    ("Run several hosts", &["fleet", "host", "secret"]),
];

pub fn grouped(command: Command) -> Command {
    let (heading, literal) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut list = String::new();
    for (title, names) in GROUPS {
        list += &format!("{heading}{title}:{heading:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about).cloned().unwrap_or_default();
            list += &format!("  {literal}{name:<12}{literal:#}{about}\n");
        }
        list += "\n";
    }
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}"
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use itertools::Itertools;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn each_command_is_in_one_group() {
        let command = Cli::command();
        let visible = command.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name);
        let grouped = GROUPS.iter().flat_map(|(_, names)| names.iter().copied());
        assert_eq!(visible.sorted().collect_vec(), grouped.sorted().collect_vec());
    }
}
