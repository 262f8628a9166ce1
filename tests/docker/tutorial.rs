//! Types the commands of `docs/tutorial.md` into Bash, and checks the output that the page shows.
//!
//! Each `sh` block of the page is a step, and a `text` block after it holds lines that the step must print. The test
//! departs from the page in three ways only: it has its own folder, it has its own port, and it imitates the reboot.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use rustix::process::{Pid, Signal};

use crate::kit::*;

tests![every_command_works_and_prints_what_the_page_shows];

const PAGE: &str = include_str!("../../docs/tutorial.md");
const FOLDER: &str = "~/longshore-tutorial";
const PORT: &str = "8480";
const REBOOT: &str = "sudo reboot\n";
/// On the page, this character stands for any text within a line.
const ELLIPSIS: char = '…';

fn every_command_works_and_prints_what_the_page_shows() {
    let mut host = Host::new();
    let folder = host.path("").display().to_string();
    let port = http::free_port().to_string();
    let mut shell = Shell::open(&host);

    for step in steps() {
        if step.commands == REBOOT {
            drop(shell);
            host.power_off();
            shell = Shell::open(&host);
            continue;
        }
        assert!(!step.commands.contains("sudo") && !step.commands.contains("reboot"), "unsafe: {}", step.commands);
        let printed = shell.run(&step.commands.replace(PORT, &port).replace(FOLDER, &folder));
        // The last step deletes the folder, and `Host` needs it to clean up after a failure.
        fs::create_dir_all(&folder).unwrap();
        if let Some(line) = first_missing_line(step.output, &printed) {
            panic!("the page shows {line:?} for\n{}\nbut that printed\n{printed}", step.commands);
        }
    }

    assert!(!host.path("state").exists());
    assert!(host.containers().is_empty() && host.owned(&["network", "ls"]).is_empty());
}

struct Step {
    commands: &'static str,
    output: &'static str,
}

fn steps() -> Vec<Step> {
    let mut steps = Vec::new();
    for block in PAGE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step { commands, output: "" }),
            ("text", output) => {
                let step = steps.last_mut().unwrap();
                assert!(step.output.is_empty(), "two blocks of output follow\n{}", step.commands);
                step.output = output;
            }
            (language, _) => panic!("a block of {language:?} would not be checked"),
        }
    }
    steps
}

/// Looks for the shown lines among the printed ones, in order. Other lines may come between them.
fn first_missing_line<'a>(shown: &'a str, printed: &str) -> Option<&'a str> {
    let mut printed = printed.lines().map(normalised);
    shown.lines().find(|line| {
        let pattern = normalised(line);
        let is_placeholder = pattern.chars().all(|character| character == ELLIPSIS);
        !is_placeholder && !printed.any(|line| fits(&pattern, &line))
    })
}

/// Hides what differs from one run to the next: ids, and the widths of columns.
fn normalised(line: &str) -> String {
    let is_id = |word: &str| word.len() == 12 && word.chars().all(|character| character.is_ascii_hexdigit());
    line.split_whitespace().map(|word| if is_id(word) { "ID" } else { word }).collect::<Vec<_>>().join(" ")
}

fn fits(pattern: &str, line: &str) -> bool {
    let Some((start, rest_of_pattern)) = pattern.split_once(ELLIPSIS) else { return pattern == line };
    let Some(rest) = line.strip_prefix(start) else { return false };
    (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|end| fits(rest_of_pattern, end))
}

/// The reader's shell. It exits at the first command that fails. Dropping it kills the agent that it has started.
struct Shell {
    bash: Child,
    /// The shell's home, with the files of the current step. It outlasts the folder that the tutorial deletes.
    home: tempfile::TempDir,
}

impl Shell {
    fn open(host: &Host) -> Shell {
        let home = tempfile::tempdir().unwrap();
        let programs = Path::new(env!("CARGO_BIN_EXE_longshore")).parent().unwrap();
        let mut command = Command::new("bash");
        command.arg("-e").current_dir(&home).stdin(Stdio::piped()).process_group(0);
        // The reader's own settings, logins and proxies have no part in the test.
        command.env_clear().env("HOME", home.path()).envs(&host.environment);
        command.env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
        command.envs(env::vars().filter(|(name, _)| name == "DOCKER_HOST"));
        Shell { bash: command.spawn().unwrap(), home }
    }

    /// Returns what the commands have printed to stdout and stderr together.
    fn run(&mut self, commands: &str) -> String {
        let home = self.home.path();
        fs::write(home.join("step"), commands).unwrap();
        let input = self.bash.stdin.as_mut().unwrap();
        writeln!(input, "source ~/step < /dev/null > ~/output 2>&1; touch ~/done").unwrap();
        let printed = || fs::read_to_string(home.join("output")).unwrap();
        until(&format!("this step is done:\n{commands}"), || {
            assert!(self.bash.try_wait().unwrap().is_none(), "this step has failed:\n{commands}\n{}", printed());
            home.join("done").exists()
        });
        fs::remove_file(home.join("done")).unwrap();
        printed()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // The group is empty already if the shell has exited and has left no agent.
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.bash), Signal::KILL);
        let _ = self.bash.wait();
    }
}
