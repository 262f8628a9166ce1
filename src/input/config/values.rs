//! Reads the kinds of value that several settings share.

use std::fmt::Display;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use crate::input::field::Field;
use crate::spec::{DURATION_MAX, Size, duration};

const PERIOD_MIN: Duration = Duration::from_millis(100);

/// Reads a list or a single item. An empty list gives `Some`, so that a layer can clear the setting.
pub fn list<'a, T>(field: &Field<'a>, read_item: impl Fn(&Field<'a>) -> Option<T>) -> Option<Vec<T>> {
    let items = field.one_or_more(read_item);
    if field.is_list() || !items.is_empty() { Some(items) } else { None }
}

/// Reads a path, and makes it absolute. A relative one starts from the file's folder.
pub fn path(field: &Field<'_>) -> Option<PathBuf> {
    let path = field.resolve_path(&field.trimmed_text()?);
    Some(std::path::absolute(&path).unwrap_or(path))
}

/// Reads a program and its arguments. An empty list gives `Some`, so that a layer can clear the setting.
pub fn command(field: &Field<'_>) -> Option<Vec<String>> {
    let mut words = field.list(Field::text);
    // A program that is given with a folder is found from the file's folder, like any other path in the file.
    if let Some(program) = words.first_mut()
        && program.contains('/')
    {
        *program = field.resolve_path(program).to_string_lossy().into_owned();
    }
    field.is_list().then_some(words)
}

pub fn size_or_zero(text: &str) -> Result<Size, String> {
    if text == "0" { Ok(Size(0)) } else { text.parse() }
}

pub fn socket_address(field: &Field<'_>) -> Option<SocketAddr> {
    field.parse_with(|text| match text.replacen("localhost:", "127.0.0.1:", 1).parse::<SocketAddr>() {
        Ok(address) if address.port() != 0 => Ok(address),
        _ => Err("write ADDRESS:PORT, as in \"127.0.0.1:9000\""),
    })
}

/// Reads `ADDRESS:PORT`, or a port alone, which stands for every address.
pub fn listen_address(field: &Field<'_>) -> Option<SocketAddr> {
    field.parse_with(|text| {
        let address = match text.trim_end_matches(".0").parse::<u16>() {
            Ok(port) => Some(SocketAddr::from((Ipv6Addr::UNSPECIFIED, port))),
            Err(_) => text.replacen("localhost:", "127.0.0.1:", 1).parse().ok(),
        };
        let fix = "write ADDRESS:PORT, as in \"127.0.0.1:8080\", or a port alone for every address";
        address.filter(|address| address.port() != 0).ok_or(fix)
    })
}

/// Reads a network in CIDR notation, or a single address.
pub fn network(field: &Field<'_>) -> Option<IpNet> {
    field.parse_with(|text| match (text.parse::<IpNet>(), text.parse::<IpAddr>()) {
        (Ok(network), _) => Ok(network.trunc()),
        (_, Ok(address)) => Ok(IpNet::from(address)),
        _ => Err(format!("{text:?} is neither an address nor a network; write one, as in \"10.0.0.0/8\"")),
    })
}

pub fn https_url(field: &Field<'_>) -> Option<String> {
    field.parse_with(|text| match text.parse::<hyper::Uri>() {
        Ok(url) if url.scheme_str() == Some("https") && url.host().is_some() => Ok(text.to_owned()),
        _ => Err("write a URL that starts with https://"),
    })
}

pub fn email_address(field: &Field<'_>) -> Option<String> {
    let is_plain = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_graphic() && !"@,?<>:".contains(c));
    field.parse_with(|text| match text.split_once('@') {
        Some((user, domain)) if is_plain(user) && is_plain(domain) => Ok(text.to_owned()),
        _ => Err("write one plain address, as in \"ops@example.com\""),
    })
}

/// Reads a role, or the start of several with `*` after it.
pub fn role_pattern(field: &Field<'_>) -> Option<String> {
    field.parse_with(|text| match text.strip_suffix('*').unwrap_or(text).contains('*') {
        true => Err("only the last character may be *; list each role, or the start that several share"),
        false => Ok(text.to_owned()),
    })
}

pub fn ip_address(field: &Field<'_>) -> Option<IpAddr> {
    field.parse_with(|text| {
        text.parse().map_err(|_| "write an IP address without a port, as in \"127.0.0.1\" or \"0.0.0.0\"")
    })
}

/// Reads an amount with `parse`. A number other than 0 must have a unit, because it could mean any of several.
pub fn with_unit<T, E: Display>(
    field: &Field<'_>,
    example: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Option<T> {
    field.parse_with(|text| match text.parse::<f64>() {
        Ok(number) if number != 0.0 => Err(format!("{text} has no unit; add one, as in \"{example}\"")),
        _ => parse(text).map_err(|error| error.to_string()),
    })
}

/// Reads a timeout or an interval.
pub fn period(field: &Field<'_>) -> Option<Duration> {
    let period = with_unit(field, "30s", duration)?;
    if !(PERIOD_MIN..=DURATION_MAX).contains(&period) {
        return field.reject("write between 100ms and a year");
    }
    Some(period)
}
