//! Names of things and of images. Both end up in Docker's URLs, so neither can hold anything but plain characters.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use container_image_dist_ref::ImgRef;
use serde::{Deserialize, Serialize};

/// The name of a stack, daemon, service, task family, container or volume.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a valid name; use 1 to 255 letters, digits, hyphens and underscores")]
pub struct InvalidName(String);

impl Name {
    fn allows(c: char) -> bool {
        c.is_ascii_alphanumeric() || c == '-' || c == '_'
    }

    /// The nearest valid name to `text`, such as a folder's.
    pub fn nearest(text: &str) -> Option<Name> {
        let plain: String = text.chars().map(|c| if Name::allows(c) { c } else { '-' }).collect();
        plain.trim_matches('-').parse().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Name, InvalidName> {
        let valid = (1..=255).contains(&text.len()) && text.chars().all(Name::allows);
        if valid { Ok(Name(text.into())) } else { Err(InvalidName(text.to_owned())) }
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Name, InvalidName> {
        text.parse()
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An image reference: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.
///
/// One that a user writes is held to Docker's grammar. A stored one need only be safe in a URL, so that every record opens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Image(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not an image reference; write [REGISTRY/]REPOSITORY[:TAG][@sha256:DIGEST], with the repository in lower case"
)]
pub struct InvalidImage(String);

impl Image {
    /// The image that the agent makes from its own executable.
    pub const BUILTIN: &str = "longshore/builtin";

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The reference without its tag and digest.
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

    /// `None` for Docker Hub.
    pub fn registry(&self) -> Option<&str> {
        let first = self.0.split_once('/').map(|(first, _)| first);
        first.filter(|first| {
            (first.contains(['.', ':']) || *first == "localhost") && !["docker.io", "index.docker.io"].contains(first)
        })
    }

    /// Whether Docker takes it for a reference.
    pub fn check(&self) -> Result<(), InvalidImage> {
        let whole = match self.0.split_once('/') {
            Some((registry, _)) if registry.contains(['.', ':']) || registry == "localhost" => self.to_string(),
            Some(_) => format!("docker.io/{self}"),
            None => format!("docker.io/library/{self}"),
        };
        // The grammar allows any algorithm, and Docker has these three.
        let is_known = |digest: &str| match digest.split_once(':') {
            Some((algorithm, sum)) => {
                [("sha256", 64), ("sha384", 96), ("sha512", 128)].contains(&(algorithm, sum.len()))
                    && sum.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
            }
            None => false,
        };
        let (named, digest) = self.0.split_once('@').map_or((self.as_str(), None), |(named, it)| (named, Some(it)));
        // The parser lets a tag have one character more than Docker does.
        let is_tag_short = named[self.repository().len()..].trim_start_matches(':').len() <= 128;
        let is_valid = ImgRef::new(&whole).is_ok() && is_tag_short && digest.is_none_or(is_known);
        if is_valid { Ok(()) } else { Err(InvalidImage(self.to_string())) }
    }

    /// Whether it names its content, so that no pull can change it.
    pub fn is_pinned(&self) -> bool {
        self.0.contains('@')
    }

    /// One spelling for all the references that mean the same, as Docker lists it.
    pub fn familiar(&self) -> String {
        let tagged = self.tagged();
        let on_hub = tagged.trim_start_matches("index.docker.io/").trim_start_matches("docker.io/");
        on_hub.strip_prefix("library/").filter(|name| !name.contains('/')).unwrap_or(on_hub).to_owned()
    }

    /// The reference with `:latest` spelled out: without a tag, Docker pulls every tag there is.
    pub fn tagged(&self) -> String {
        if self.repository() == self.as_str() { format!("{self}:latest") } else { self.to_string() }
    }
}

impl FromStr for Image {
    type Err = InvalidImage;

    fn from_str(text: &str) -> Result<Image, InvalidImage> {
        let image = Image::try_from(text.to_owned())?;
        image.check().map(|()| image)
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

    /// Each verdict is that of Docker 20.10.
    #[test]
    fn an_image_is_refused_if_docker_would_refuse_it() {
        let (long, sum) = (|length| "a".repeat(length), |algorithm, sum: String| format!("a@{algorithm}:{sum}"));
        let good = [long(237), format!("a:{}", long(128)), sum("sha512", long(128)), "a__b--c:_1".to_owned()];
        let bad = [long(238), format!("a:{}", long(129)), sum("md5", long(32)), sum("sha256", "A".repeat(64))];
        good.iter().for_each(|text| assert!(text.parse::<Image>().is_ok(), "{text}"));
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

    #[test]
    fn a_folder_lends_the_nearest_valid_name() {
        assert_eq!(Name::nearest(".my shop.v2").unwrap().as_str(), "my-shop-v2");
        assert_eq!(Name::nearest("…"), None);
    }
}
