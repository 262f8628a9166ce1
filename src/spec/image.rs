//! Image references. They end up in the URLs of Docker's API, so they can hold only plain characters.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use container_image_dist_ref::ImgRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An image reference: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.
///
/// A reference that a user writes is parsed by `FromStr`, and must follow Docker's grammar. A stored one is parsed by
/// `TryFrom<String>`, and need only be safe in a URL, so that every stored record can be loaded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Image(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not an image reference; write [REGISTRY/]REPOSITORY[:TAG][@sha256:DIGEST], with the repository in lower case"
)]
pub struct InvalidImage(String);

impl Image {
    /// The image that the agent builds from its own executable.
    pub const BUILTIN: &str = "longshore/builtin";

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the reference without its tag and digest.
    pub fn repository(&self) -> &str {
        let named = self.0.split('@').next().unwrap_or_default();
        match named.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => repository,
            _ => named,
        }
    }

    /// Whether this is the built-in image, under any tag. That name is never looked up in a registry.
    pub fn is_builtin(&self) -> bool {
        self.repository().trim_start_matches("docker.io/") == Image::BUILTIN
    }

    /// Returns the registry's host, or `None` for Docker Hub.
    pub fn registry(&self) -> Option<&str> {
        let (first, _) = self.0.split_once('/')?;
        if is_registry_host(first) && !["docker.io", "index.docker.io"].contains(&first) { Some(first) } else { None }
    }

    /// Fails if Docker would reject this reference.
    pub fn check(&self) -> Result<(), InvalidImage> {
        let qualified = match self.0.split_once('/') {
            Some((first, _)) if is_registry_host(first) => self.to_string(),
            Some(_) => format!("docker.io/{self}"),
            None => format!("docker.io/library/{self}"),
        };
        let (named, digest) = match self.0.split_once('@') {
            Some((named, digest)) => (named, Some(digest)),
            None => (self.as_str(), None),
        };
        // The parser lets a tag have one character more than Docker does.
        let is_tag_short = named[self.repository().len()..].trim_start_matches(':').len() <= 128;
        let is_valid = ImgRef::new(&qualified).is_ok() && is_tag_short && digest.is_none_or(is_supported_digest);
        if is_valid { Ok(()) } else { Err(InvalidImage(self.to_string())) }
    }

    /// Whether the reference has a digest, so that no pull can change what it means.
    pub fn is_pinned(&self) -> bool {
        self.0.contains('@')
    }

    /// Returns the reference as Docker lists it. All the references that mean the same image give the same text.
    pub fn familiar(&self) -> String {
        let tagged = self.tagged();
        let without_hub = tagged.trim_start_matches("index.docker.io/").trim_start_matches("docker.io/");
        match without_hub.strip_prefix("library/") {
            Some(official) if !official.contains('/') => official.to_owned(),
            _ => without_hub.to_owned(),
        }
    }

    /// Whether the two references name the same repository, however each is spelled and whatever their tags are.
    pub fn has_same_repository(&self, other: &Image) -> bool {
        let repository = |image: &Image| Some(image.familiar().parse::<Image>().ok()?.repository().to_owned());
        repository(self) == repository(other)
    }

    /// Returns the reference with `:latest` added if it has no tag or digest. Without one, Docker pulls every tag.
    pub fn tagged(&self) -> String {
        if self.repository() == self.as_str() { format!("{self}:latest") } else { self.to_string() }
    }
}

/// Whether Docker takes the part of a reference before its first `/` for a registry, and not for a user of Docker Hub.
fn is_registry_host(first_part: &str) -> bool {
    first_part.contains(['.', ':']) || first_part == "localhost"
}

/// Whether Docker accepts this `ALGORITHM:HEX`. The grammar allows any algorithm, but Docker has only three.
fn is_supported_digest(digest: &str) -> bool {
    let Some((algorithm, sum)) = digest.split_once(':') else { return false };
    [("sha256", 64), ("sha384", 96), ("sha512", 128)].contains(&(algorithm, sum.len()))
        && sum.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
}

impl FromStr for Image {
    type Err = InvalidImage;

    fn from_str(text: &str) -> Result<Image, InvalidImage> {
        let image = Image::try_from(text.to_owned())?;
        image.check()?;
        Ok(image)
    }
}

impl TryFrom<String> for Image {
    type Error = InvalidImage;

    fn try_from(text: String) -> Result<Image, InvalidImage> {
        let image = Image(text.as_str().into());
        let plain = text.len() <= 512 && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c));
        let parts_start_well = text.split('/').all(|part| part.starts_with(|c: char| c.is_alphanumeric() || c == '['));
        let repository = image.repository();
        let path = match repository.split_once('/') {
            Some((registry, path)) if registry.contains(['.', ':']) => path,
            _ => repository,
        };
        let path_is_valid = !path.contains(|c: char| c.is_ascii_uppercase() || ":[]".contains(c));
        let valid = plain && parts_start_well && path_is_valid && !text.ends_with([':', '@']);
        if valid { Ok(image) } else { Err(InvalidImage(text)) }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_without_a_tag_means_latest() {
        let tagged = |text: &str| text.parse::<Image>().unwrap().tagged();
        assert_eq!(tagged("nginx"), "nginx:latest");
        assert_eq!(tagged("127.0.0.1:5000/shop/web"), "127.0.0.1:5000/shop/web:latest");
        assert_eq!(tagged("shop:V1.4"), "shop:V1.4");
        let pinned = format!("[::1]:5000/shop@sha256:{}", "0a".repeat(32));
        assert_eq!(tagged(&pinned), pinned);
    }

    /// The expected results are those of Docker 20.10.
    #[test]
    fn an_image_is_refused_if_docker_would_refuse_it() {
        let long = |length| "a".repeat(length);
        let sum = |algorithm, sum: String| format!("a@{algorithm}:{sum}");
        let good = [long(237), format!("a:{}", long(128)), sum("sha512", long(128)), "a__b--c:_1".to_owned()];
        let bad = [long(238), format!("a:{}", long(129)), sum("md5", long(32)), sum("sha256", "A".repeat(64))];
        for text in &good {
            assert!(text.parse::<Image>().is_ok(), "{text}");
        }
        for text in bad.iter().map(String::as_str).chain(["Foo/bar", "x.io:port/a", "a:.1", "a___b", "a..b"]) {
            assert!(text.parse::<Image>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_stored_image_opens_although_docker_would_refuse_it() {
        for text in ["ACCOUNT_ID.dkr.ecr.REGION.amazonaws.com/shop:1", "shop-:1", "shop@sha256:0abc"] {
            assert!(text.parse::<Image>().is_err(), "{text}");
            assert_eq!(serde_json::from_value::<Image>(text.into()).unwrap().as_str(), text);
        }
    }

    #[test]
    fn an_image_cannot_be_a_placeholder_or_leave_its_url() {
        for text in ["", "<IMAGE>", "${IMAGE}", "a b", "../containers/x", "a/../b", "a?all=1", "Shop", "shop:", "a//b"]
        {
            assert!(text.parse::<Image>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn the_built_in_image_is_known_under_any_tag() {
        let builtin = |text: &str| text.parse::<Image>().unwrap().is_builtin();
        assert!(builtin("longshore/builtin") && builtin("docker.io/longshore/builtin:1"));
        assert!(!builtin("example.com/longshore/builtin"));
    }
}
