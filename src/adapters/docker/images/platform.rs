//! Tells whether an image is for the platform that a Compose service asks for.

use bollard::models::ImageInspect;

/// `platform` is `OS/ARCHITECTURE/VARIANT`, of which any part may be left out. A variant counts only if the image
/// states one too.
pub fn matches(platform: Option<&str>, image: &ImageInspect) -> bool {
    let stated = [&image.os, &image.architecture, &image.variant];
    let lacks_variant = image.variant.as_deref().unwrap_or_default().is_empty();
    platform.unwrap_or_default().to_lowercase().split_terminator('/').all(|part| {
        stated.iter().copied().flatten().any(|own| canonical(own) == canonical(part))
            || (lacks_variant && part.starts_with('v'))
    })
}

/// Docker takes the kernel's names of the processors as well as its own.
fn canonical(part: &str) -> &str {
    match part {
        "x86_64" | "x86-64" => "amd64",
        "aarch64" => "arm64",
        "armhf" | "armel" => "arm",
        "i386" => "386",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_matches_unless_a_part_that_both_state_differs() {
        let cases = [
            (None, "amd64", None, true),
            (Some("linux"), "arm64", None, true),
            (Some("linux/amd64"), "arm64", None, false),
            (Some("Linux/x86_64"), "amd64", None, true),
            (Some("aarch64"), "arm64", Some("v8"), true),
            (Some("linux/arm64/v8"), "arm64", None, true),
            (Some("linux/arm/v7"), "arm", Some("v6"), false),
        ];
        for (platform, architecture, variant, expected) in cases {
            let [os, architecture, variant] =
                [Some("linux"), Some(architecture), variant].map(|it| it.map(String::from));
            let image = ImageInspect { os, architecture, variant, ..ImageInspect::default() };
            assert_eq!(matches(platform, &image), expected, "{platform:?}");
        }
    }
}
