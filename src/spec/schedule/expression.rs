//! Tells the forms of a schedule's expression apart, and reads those that are intervals.

use std::str::FromStr;
use std::time::Duration;

use croner::Cron;

use super::cron::{self, Dialect};
use crate::base::text::listed;

const NICKNAMES: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * SUN"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];
const INTERVAL_MAX: Duration = Duration::from_secs(366 * 24 * 3600);

/// What a job's `schedule` means.
#[derive(Clone, Debug)]
pub enum Expression {
    /// Times of the day and days of the calendar.
    Cron(Box<Cron>),
    /// A whole number of seconds from each due time to the next.
    Interval(Duration),
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(text: &str) -> Result<Expression, String> {
        let text = text.trim();
        let (fields, dialect) = if let Some(span) = after_keyword(text, "@every") {
            return interval(every(span.trim())?);
        } else if let Some(rest) = after_keyword(text, "rate(") {
            return interval(rate(before_parenthesis(rest)?)?);
        } else if let Some(rest) = after_keyword(text, "cron(") {
            (before_parenthesis(rest)?, Dialect::EventBridge)
        } else if text.starts_with('@') {
            (fields_of_nickname(text)?, Dialect::Classic)
        } else {
            (text, Dialect::Classic)
        };
        Ok(Expression::Cron(Box::new(cron::parse(fields, dialect)?)))
    }
}

fn after_keyword<'a>(text: &'a str, keyword: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(keyword.len())?;
    start.eq_ignore_ascii_case(keyword).then_some(rest)
}

fn before_parenthesis(text: &str) -> Result<&str, &'static str> {
    text.strip_suffix(')').ok_or("it does not end with a closing parenthesis; add one")
}

fn fields_of_nickname(text: &str) -> Result<&'static str, String> {
    match NICKNAMES.iter().find(|(nickname, _)| nickname.eq_ignore_ascii_case(text)) {
        Some((_, fields)) => Ok(fields),
        None => {
            let known = listed(NICKNAMES.map(|(nickname, _)| nickname));
            Err(format!("{text:?} is not known; use one of {known}, or an interval as in \"@every 10m\""))
        }
    }
}

fn every(span: &str) -> Result<Duration, String> {
    humantime::parse_duration(span)
        .map_err(|_| format!("{span:?} is not an interval; write a number with a unit, as in \"@every 10m\""))
}

fn rate(text: &str) -> Result<Duration, String> {
    if let [count, unit] = text.split_whitespace().collect::<Vec<_>>()[..]
        && let Ok(count) = count.parse::<u32>()
    {
        match unit.to_ascii_lowercase().as_str() {
            "minute" | "minutes" => return Ok(Duration::from_secs(60) * count),
            "hour" | "hours" => return Ok(Duration::from_secs(3600) * count),
            "day" | "days" => return Ok(Duration::from_secs(24 * 3600) * count),
            _ => {}
        }
    }
    Err(format!("{text:?} is not a rate; write a whole number of minutes, hours or days, as in \"rate(5 minutes)\""))
}

fn interval(span: Duration) -> Result<Expression, String> {
    if span.is_zero() || span.subsec_nanos() != 0 || span > INTERVAL_MAX {
        return Err("the interval must be a whole number of seconds, from one second to one year".to_owned());
    }
    Ok(Expression::Interval(span))
}
