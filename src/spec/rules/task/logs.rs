//! The rules for log drivers and for FireLens.

use super::Validator;
use crate::spec::{ContainerDefinition, Firelens, LogConfiguration, RouterFile};

impl Validator<'_> {
    pub(super) fn check_logs(&mut self, at: &str, container: &ContainerDefinition) {
        if let Some(firelens) = &container.firelens {
            self.check_router(&format!("{at}.firelensConfiguration"), container, firelens);
        }
        if let Some(logs) = container.routed_logs() {
            self.check_routed_logs(&format!("{at}.logConfiguration"), container, logs);
        } else if let Some(logs) = &container.log_configuration
            && logs.options.get("mode").is_some_and(|mode| mode != "blocking" && mode != "non-blocking")
        {
            self.report(format!("{at}.logConfiguration.options.mode"), "write blocking or non-blocking");
        }
    }

    fn check_router(&mut self, at: &str, container: &ContainerDefinition, firelens: &Firelens) {
        if self.task.router().is_some_and(|first| first.name != container.name) {
            self.report(at, "a task has one log router; remove this from the others");
        }
        if let Some(RouterFile::Inside(path)) = &firelens.include
            && (!path.starts_with('/') || path.contains(char::is_control))
        {
            self.report(format!("{at}.options.config-file-value"), "give an absolute path in the router's container");
        }
    }

    fn check_routed_logs(&mut self, at: &str, container: &ContainerDefinition, logs: &LogConfiguration) {
        let router = self.task.router().filter(|router| router.name != container.name);
        let Some(ContainerDefinition { firelens: Some(firelens), .. }) = router else {
            let message = "awsfirelens needs another container as its router; give that one a firelensConfiguration";
            self.report(format!("{at}.logDriver"), message);
            return;
        };
        let plugin_key = firelens.router.plugin_key();
        let has_output = logs.output_options().next().is_some() || !logs.secret_options.is_empty();
        if has_output && !logs.options.keys().any(|key| key.eq_ignore_ascii_case(plugin_key)) {
            self.report(format!("{at}.options"), format!("no option names the output plugin; add \"{plugin_key}\""));
        }

        // Each option becomes one line of the router's configuration, and must not be able to add another.
        let is_word =
            |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
        let message = "an option is one word with one line as its value; put more in a config file";
        for (key, value) in &logs.options {
            if !is_word(key) || value.contains(['\n', '\r']) {
                self.report(format!("{at}.options.{key}"), message);
            }
        }
        for key in logs.secret_options.keys() {
            if !is_word(key) {
                self.report(format!("{at}.options.{key}"), message);
            }
        }
    }
}
