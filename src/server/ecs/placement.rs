//! Turns ECS's placement constraints and strategies into a fleet's placement. A host's labels are its attributes.

use serde::Deserialize;
use serde_json::Value;

use super::Ecs;
use super::error::{Result, unsupported};
use super::shapes::{Launch, PlacementConstraint};
use crate::spec::Placement;

pub const ZONE_ATTRIBUTE: &str = "ecs.availability-zone";

/// The label that a field such as `attribute:disk` stands for.
fn label_of(field: &str) -> Option<String> {
    let attribute = field.trim().strip_prefix("attribute:")?;
    Some(if attribute == ZONE_ATTRIBUTE { Placement::ZONE } else { attribute }.to_owned())
}

/// Reads an expression such as `attribute:disk == ssd and attribute:tier == front`.
fn labels_of(expression: &str) -> Option<Vec<(String, String)>> {
    let expression = expression.replace("&&", " and ").replace(" equals ", " == ");
    let is_word = |text: &str| !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || "()|!=*".contains(c));
    let label = |term: &str| {
        let (field, value) = term.split_once("==")?;
        Some((label_of(field)?, value.trim().to_owned())).filter(|(key, value)| is_word(key) && is_word(value))
    };
    expression.split(" and ").map(label).collect()
}

impl Ecs {
    /// On one host there is nothing to choose. `definition` is the task definition, which can have constraints too.
    pub fn placement_of(&self, launch: &Launch, definition: &Value) -> Result<Placement> {
        let mut placement = Placement::default();
        if !self.backend.is_fleet() {
            return Ok(placement);
        }
        let of_definition = Vec::<PlacementConstraint>::deserialize(&definition["placementConstraints"]);
        for constraint in launch.placement_constraints.iter().flatten().chain(&of_definition.unwrap_or_default()) {
            match (constraint.r#type.as_deref(), constraint.expression.as_deref().and_then(labels_of)) {
                (Some("distinctInstance"), _) => placement.max_per_host = Some(1),
                (_, Some(labels)) => placement.labels.extend(labels),
                _ => {
                    let why = "a fleet reads only terms like `attribute:disk == ssd`, joined by `and`";
                    return unsupported("this expression in placementConstraints", why);
                }
            }
        }
        let spread = launch.placement_strategy.iter().flatten().filter(|strategy| strategy.is_spread());
        placement.spread = spread.filter_map(|strategy| label_of(strategy.field.as_deref()?)).next();
        Ok(placement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equalities_of_attributes_become_labels() {
        let read = labels_of("attribute:disk==ssd && attribute:ecs.availability-zone equals a").unwrap();
        assert_eq!(read, [("disk", "ssd"), ("zone", "a")].map(|(key, value)| (key.to_owned(), value.to_owned())));
        for other in
            ["attribute:a != b", "attribute:a == b or attribute:c == d", "task:group == x", "attribute:a =~ t.*"]
        {
            assert_eq!(labels_of(other), None, "{other}");
        }
    }
}
