//! The rules for log drivers and for FireLens.

use super::Rules;
use crate::spec::{ContainerDefinition, RouterFile};

impl Rules<'_> {
    pub(super) fn logs(&mut self, at: &str, container: &ContainerDefinition) {
        if let Some(firelens) = &container.firelens {
            let at = format!("{at}.firelensConfiguration");
            if self.task.router().is_some_and(|first| first.name != container.name) {
                self.broken(&at, "a task has one log router; remove this from the others");
            }
            if let Some(RouterFile::Inside(path)) = &firelens.include
                && (!path.starts_with('/') || path.contains(char::is_control))
            {
                self.broken(
                    format!("{at}.options.config-file-value"),
                    "give an absolute path in the router's container",
                );
            }
        }
        let at = format!("{at}.logConfiguration");
        let mode = container.log_configuration.as_ref().and_then(|logs| logs.options.get("mode"));
        if container.routed_logs().is_some() {
            self.routed(&at, container);
        } else if mode.is_some_and(|mode| mode != "blocking" && mode != "non-blocking") {
            self.broken(format!("{at}.options.mode"), "write blocking or non-blocking");
        }
    }

    fn routed(&mut self, at: &str, container: &ContainerDefinition) {
        let router = self.task.router().filter(|router| router.name != container.name);
        let (Some(logs), Some(firelens)) = (container.routed_logs(), router.and_then(|it| it.firelens.as_ref())) else {
            let message = "awsfirelens needs another container as its router; give that one a firelensConfiguration";
            return self.broken(format!("{at}.logDriver"), message);
        };
        let plugin_key = firelens.router.plugin_key();
        let has_output = logs.output_options().next().is_some() || !logs.secret_options.is_empty();
        if has_output && !logs.options.keys().any(|key| key.eq_ignore_ascii_case(plugin_key)) {
            self.broken(format!("{at}.options"), format!("no option names the output plugin; add \"{plugin_key}\""));
        }
        // Each becomes one line of the router's configuration.
        let is_word =
            |key: &String| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
        let broken = logs
            .options
            .iter()
            .filter(|(key, value)| !is_word(key) || value.contains(['\n', '\r']))
            .map(|(key, _)| key);
        for key in broken.chain(logs.secret_options.keys().filter(|key| !is_word(key))) {
            self.broken(
                format!("{at}.options.{key}"),
                "an option is one word with one line as its value; put more in a config file",
            );
        }
    }
}
