//! `top`, `up`, `exec -it` and `run -it`, in a real terminal.

use std::process::Command;

use crate::kit::*;

tests![
    top_shows_usage_output_and_a_drain,
    up_shares_the_view_and_leaves_its_last_lines,
    exec_has_a_terminal_that_is_resized,
    run_lends_its_terminal_only_when_asked,
];

/// A tmux server of the test's own, with one command in it.
pub struct Terminal<'a> {
    host: &'a Host,
    /// A server that is told to end keeps its socket for a moment, so the next one has another.
    socket: String,
}

impl Terminal<'_> {
    pub fn running<'a>(host: &'a Host, args: &str) -> Terminal<'a> {
        let script =
            format!("trap : INT; '{}' {args}; echo \"ended with $?\"; sleep 600", env!("CARGO_BIN_EXE_longshore"));
        let terminal = Terminal { host, socket: format!("tmux-{}.sock", fastrand::u32(..)) };
        terminal.tmux(&["new-session", "-d", "-x", "150", "-y", "30", &script]);
        terminal
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S", &self.socket]).args(args).current_dir(self.host.path(""));
        tmux.env("LONGSHORE_STATE_DIR", self.host.path("state"));
        String::from_utf8(tmux.env("SHELL", "/bin/sh").envs(&self.host.environment).output().unwrap().stdout).unwrap()
    }

    #[track_caller]
    pub fn shows(&self, words: &str) -> String {
        eventually(&format!("the screen shows {words:?}"), || Some(self.screen()).filter(|it| it.contains(words)))
    }

    /// Sets the width, and waits until the shell in the terminal has learnt of it.
    #[track_caller]
    pub fn resize(&self, width: &str) {
        self.tmux(&["resize-window", "-x", width]);
        until("the size is passed on", || {
            self.tmux(&["send-keys", "stty size", "Enter"]);
            self.screen().contains(&format!("30 {width}"))
        });
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.screen());
        }
        self.tmux(&["kill-server"]);
    }
}

fn top_shows_usage_output_and_a_drain() {
    let (host, proxy) = Host::behind_proxy();
    let web = sh("main", &format!(r"printf '\033]2;owned\007from web\n'; {IGNORES_SIGTERM}"))
        .with(json!({"stopTimeout": 600}));
    host.apply(&json!({"daemons": {"logs": runs(sh("main", &format!("echo from logs; {IDLE}")))}, "services": {"web": runs(web)}}));
    assert_eq!(proxy.count("/stats"), 0, "nobody has looked yet");

    let terminal = Terminal::running(&host, "top");
    terminal.shows("from web");
    let screen = terminal.shows("%");
    let places = ["DAEMONS", "\nlogs ", "TASKS", "\nweb ", "Output"].map(|words| screen.find(words));
    assert!(places[0].is_some() && places.is_sorted() && screen.contains("iB"), "{screen}");
    assert!(!terminal.tmux(&["display", "-p", "#{pane_title}"]).contains("owned"));
    terminal.tmux(&["send-keys", "Down"]);
    let screen = terminal.shows("Output of logs");
    assert!(screen.contains("from logs") && !screen.contains("from web"), "{screen}");

    host.ok(&["drain", "--detach"]);
    terminal.shows("Drain 0/2");
    terminal.shows("stops after web");
    terminal.tmux(&["send-keys", "q"]);
    assert!(!terminal.shows("ended with 0").contains("DAEMONS"));
    assert!(host.ok(&["top", "--json"]).json()[1]["memoryBytes"].as_u64() > Some(0));
}

fn up_shares_the_view_and_leaves_its_last_lines() {
    let host = Host::new();
    host.copy_example("quickstart", "/run/longshore-quickstart");
    let terminal = Terminal::running(&host, "up .");
    assert!(terminal.shows("received from web: tick 1").contains("DAEMONS"));
    terminal.tmux(&["send-keys", "C-c"]);
    let screen = terminal.shows("ended with 0");
    assert!(screen.contains("received from web: this is the last line") && screen.contains("Drained."), "{screen}");
}

fn run_lends_its_terminal_only_when_asked() {
    let host = Host::started();
    host.write("job.json", task([sh("main", r"printf '\033]2;owned\007name? '; read name; echo hello $name")]));
    let terminal = Terminal::running(&host, "run -i job.json");
    terminal.shows("name?");
    terminal.tmux(&["send-keys", "world", "Enter"]);
    assert!(terminal.shows("ended with 0").contains("hello world"));
    assert!(!terminal.tmux(&["display", "-p", "#{pane_title}"]).contains("owned"));
    drop(terminal);

    let other = Host::started();
    other.write("job.json", task([sh("main", "exit 1")]));
    let terminal = Terminal::running(&other, "run -it job.json -- sh");
    terminal.shows("#");
    terminal.resize("150");
    terminal.resize("99");
    // Ctrl-C is the container's, and Docker's usual keys for detaching are only keys.
    terminal.tmux(&[
        "send-keys",
        "C-p",
        "C-q",
        "C-u",
        "trap 'exit 7' INT; echo $((6 * 7))nd; while :; do sleep 0.1; done",
        "Enter",
    ]);
    terminal.shows("42nd");
    terminal.tmux(&["send-keys", "C-c"]);
    terminal.shows("ended with 7");
}

fn exec_has_a_terminal_that_is_resized() {
    let mut host = Host::started();
    host.apply(&json!({"services": {"web": idle()}}));
    let terminal = Terminal::running(&host, "exec -it web sh");
    terminal.resize("150");
    terminal.resize("99");
    terminal.tmux(&["send-keys", "exit 7", "Enter"]);
    terminal.shows("ended with 7");
    drop(terminal);

    host.environment.insert("B", "2".to_owned());
    let piped = host.call(&["exec", "-e", "A=1", "-e", "B", "web", "sh", "-c", "echo $A$B; echo bad >&2; exit 3"]);
    let piped = piped.exits(3);
    assert_eq!([piped.stdout, piped.stderr], ["12\n", "bad\n"]);
    host.call(&["exec", "-c", "other", "web", "ls"]).exits(125).says("choose among [main]");
    host.launcher = ["sh", "-c", "seq 300000 | \"$0\" \"$@\""].map(String::from).into();
    assert_eq!(host.ok(&["exec", "-i", "web", "--", "tail", "-n", "1"]).stdout, "300000\n");
}
