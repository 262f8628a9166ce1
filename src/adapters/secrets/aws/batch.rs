//! Groups references into as few calls to AWS as possible.

use crate::spec::{AwsService, SecretRef};

/// The most parameters that SSM's `GetParameters` accepts.
const PARAMETERS_MAX: usize = 10;

/// What one call reads: up to ten SSM parameters, or one secret, or one object. A batch is never empty.
pub struct Batch<'a> {
    pub service: AwsService,
    pub references: Vec<&'a SecretRef>,
}

impl<'a> Batch<'a> {
    /// Divides `references` into batches. A plain name is read from `default_service`.
    pub fn group(references: &[&'a SecretRef], default_service: AwsService) -> Vec<Batch<'a>> {
        let mut batches: Vec<Batch<'a>> = Vec::new();
        for &reference in references {
            let locator = reference.locator();
            // Only Secrets Manager has JSON keys, version stages and version ids.
            let has_selector = locator.json_key.or(locator.version_stage).or(locator.version_id).is_some();
            let service = match locator.service {
                Some(service) => service,
                None if has_selector => AwsService::SecretsManager,
                None => default_service,
            };
            match batches.iter_mut().find(|batch| batch.accepts(service, reference)) {
                Some(batch) => batch.references.push(reference),
                None => batches.push(Batch { service, references: vec![reference] }),
            }
        }
        batches
    }

    /// The region that the references name, if they are ARNs.
    pub fn region(&self) -> Option<&'a str> {
        self.references[0].locator().region
    }

    /// Whether this batch's call can also read `reference`. SSM's response identifies a parameter by its name alone, so
    /// two versions of one parameter need two calls.
    fn accepts(&self, service: AwsService, reference: &SecretRef) -> bool {
        let locator = reference.locator();
        self.service == AwsService::Ssm
            && service == AwsService::Ssm
            && self.references.len() < PARAMETERS_MAX
            && self.region() == locator.region
            && self.references.iter().all(|other| parameter_name(other.locator().id) != parameter_name(locator.id))
    }
}

/// Reduces a parameter's name or ARN to the name, without a version or label. The leading slash is removed too, because
/// an ARN does not show whether the name has one.
pub fn parameter_name(id: &str) -> &str {
    let name = id.strip_prefix("arn:").and_then(|arn| arn.split_once(":parameter/")).map_or(id, |(_, name)| name);
    name.split(':').next().unwrap_or_default().trim_start_matches('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch_sizes(references: &[&str]) -> Vec<(AwsService, usize)> {
        let references: Vec<SecretRef> = references.iter().map(|text| text.parse().unwrap()).collect();
        let batches = Batch::group(&Vec::from_iter(&references), AwsService::Ssm);
        batches.iter().map(|batch| (batch.service, batch.references.len())).collect()
    }

    #[test]
    fn only_distinct_parameters_of_one_region_share_a_call() {
        use AwsService::{SecretsManager, Ssm};
        let eleven = ["/a", "/b", "/c", "/d", "/e", "/f", "/g", "/h", "/i", "/j", "/k"];
        assert_eq!(batch_sizes(&eleven), [(Ssm, 10), (Ssm, 1)]);
        assert_eq!(batch_sizes(&["/a:1", "/a:2", "/b"]), [(Ssm, 2), (Ssm, 1)]);
        assert_eq!(batch_sizes(&["/a", "arn:aws:ssm:eu-west-1:1:parameter/b"]), [(Ssm, 1), (Ssm, 1)]);
        assert_eq!(batch_sizes(&["/a", "b:key::", "c:key::"]), [(Ssm, 1), (SecretsManager, 1), (SecretsManager, 1)]);
    }
}
