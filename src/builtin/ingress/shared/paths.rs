//! Compares a request's path with those of the routes.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// Returns the form in which paths are compared, which has no escapes and no empty segments. An escaped slash does not
/// divide segments.
///
/// Returns nothing if an application could take some part of the path for `.` or `..`. Such a path would match one
/// route and name a file under another, and browsers never send one.
pub fn normalize(path: &str) -> Option<Cow<'_, [u8]>> {
    let bytes = path.as_bytes();
    let is_special = |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.'] | [_, b'%' | b'\\']);
    if !bytes.windows(2).any(is_special) {
        return Some(Cow::Borrowed(bytes));
    }
    let mut normal = Vec::with_capacity(bytes.len());
    for segment in path.split('/').filter(|segment| !segment.is_empty()) {
        let segment = Cow::from(percent_decode_str(segment));
        for part in segment.split(|byte| matches!(byte, b'/' | b'\\')) {
            // Java's servers ignore what follows a semicolon.
            if matches!(part, [b'.'] | [b'.', b'.'] | [b'.', b';', ..] | [b'.', b'.', b';', ..]) {
                return None;
            }
        }
        normal.push(b'/');
        for &byte in segment.iter() {
            match byte {
                b'/' => normal.extend_from_slice(b"%2F"),
                _ => normal.push(byte),
            }
        }
    }
    Some(Cow::Owned(normal))
}

/// Returns a route's path in normal form, without a final slash.
pub fn prefix(path: &str) -> Vec<u8> {
    let path = path.trim_end_matches('/');
    normalize(path).map_or_else(|| path.into(), Cow::into_owned)
}

/// Returns whether a normal path begins with all the segments of a prefix.
pub fn is_under(path: &[u8], prefix: &[u8]) -> bool {
    prefix.is_empty() || matches!(path.strip_prefix(prefix), Some([] | [b'/', ..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_matches_whole_segments_however_they_are_spelt() {
        let matches = |path| is_under(&normalize(path).unwrap(), &prefix("/api/v1"));
        for path in ["/api/v1", "/api/v1/", "/api/v1/x", "//api//v1", "/%61pi/v1/.hidden", "/api/v1/a%2Fb"] {
            assert!(matches(path), "{path}");
        }
        for path in ["/", "/api", "/api/v10", "/API/v1", "/api%2Fv1", "/x/api/v1"] {
            assert!(!matches(path), "{path}");
        }
    }

    #[test]
    fn no_spelling_of_a_dot_segment_has_a_normal_form() {
        for path in ["/..", "/a/../b", "/a/./b", "/a/%2e%2E/b", "/a/..%2fb", "/a/..;x/b", "/a\\..\\b", "/a%5c..%5cb"] {
            assert_eq!(normalize(path), None, "{path}");
        }
        assert!(normalize("/a/.../..b/c..").is_some());
    }
}
