//! The agent's `[roles]` settings, which say where the credentials of task roles come from and which roles there are.

use std::time::Duration;

use strum::{Display, VariantArray};

use super::{Problem, TaskDefinition};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolesConfig {
    /// Without a source, a task's role has no effect.
    pub source: Option<RoleSource>,
    /// The program that prints credentials, with its first arguments.
    pub command: Vec<String>,
    /// The roles that tasks may have. An entry that ends in `*` stands for every role that begins like it.
    pub allow: Vec<String>,
    /// How long the credentials from STS last.
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum RoleSource {
    Sts,
    Command,
}

impl Default for RolesConfig {
    fn default() -> RolesConfig {
        RolesConfig { source: None, command: Vec::new(), allow: Vec::new(), duration: Duration::from_secs(3_600) }
    }
}

impl RolesConfig {
    /// A role becomes an argument of the command, so one that looks like a flag is never allowed.
    pub fn allows(&self, role: &str) -> bool {
        let fits = |entry: &String| entry.strip_suffix('*').map_or(entry == role, |start| role.starts_with(start));
        !role.starts_with('-') && self.allow.iter().any(fits)
    }

    /// Objects if the host gives roles, and the task's is not among them.
    pub fn check_task(&self, task: &TaskDefinition) -> Option<Problem> {
        let role = task.role.as_ref().filter(|role| self.source.is_some() && !self.allows(role))?;
        let message =
            format!("this host does not give the role {role:?}; add it to the setting roles.allow, or remove it");
        Some(Problem::new("taskRoleArn", message))
    }

    /// Checks the settings against each other.
    pub fn check(&self) -> Option<Problem> {
        let (field, message) = match self.source {
            Some(RoleSource::Command) if self.command.is_empty() => ("roles.source", "set roles.command too"),
            None | Some(RoleSource::Sts) if !self.command.is_empty() => {
                ("roles.command", "nothing would run this; set source = \"command\", or remove it")
            }
            Some(_) if self.allow.is_empty() => ("roles.source", "list the roles that tasks may have in roles.allow"),
            None if !self.allow.is_empty() => ("roles.allow", "no task gets a role without a source; set roles.source"),
            Some(RoleSource::Command) if self.duration != RolesConfig::default().duration => {
                ("roles.duration", "the command decides how long its credentials last; remove this")
            }
            _ => return None,
        };
        Some(Problem::new(field, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_allowed_by_its_name_or_by_a_prefix() {
        let config = RolesConfig { allow: ["role/db", "role/shop-*"].map(str::to_owned).into(), ..Default::default() };
        for (role, is_allowed) in
            [("role/db", true), ("role/db2", false), ("role/shop-web", true), ("role/shop", false)]
        {
            assert_eq!(config.allows(role), is_allowed, "{role}");
        }
        assert!(!RolesConfig { allow: vec!["*".to_owned()], ..config }.allows("--help"));
    }
}
