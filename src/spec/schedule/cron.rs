//! Hands the fields of a cron expression to `croner`, and says which field is wrong if it refuses them.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use itertools::Itertools;
use jiff::civil;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Five fields, as in a crontab. Sunday is 0 or 7.
    Classic,
    /// Six fields, of which the last is the year. Sunday is 1, and one of the two days is `?`.
    EventBridge,
}

const HOUR: usize = 1;
const DAY_OF_MONTH: usize = 2;
const DAY_OF_WEEK: usize = 4;
const LAST_YEAR: i16 = 2199;

impl Dialect {
    /// The name of each field, with the values that it takes.
    fn fields(self) -> Vec<(&'static str, &'static str)> {
        let mut fields =
            vec![("minute", "0-59"), ("hour", "0-23"), ("day-of-month", "1-31"), ("month", "1-12 or JAN-DEC")];
        match self {
            Dialect::Classic => fields.push(("day-of-week", "0-7 or SUN-SAT")),
            Dialect::EventBridge => fields.extend([("day-of-week", "1-7 or SUN-SAT"), ("year", "1970-2199")]),
        }
        fields
    }
}

pub fn parse(text: &str, dialect: Dialect) -> Result<Cron, String> {
    let fields: Vec<_> = text.split_whitespace().collect();
    if fields.len() != dialect.fields().len() {
        let names = dialect.fields().iter().map(|(name, _)| name).join(", ");
        let fix = match dialect {
            Dialect::Classic => r#"as in "30 2 * * *", or use "@daily", "@every 10m", "cron(...)" or "rate(...)""#,
            Dialect::EventBridge => r#"as in "cron(30 2 * * ? *)""#,
        };
        return Err(format!("{text:?} does not have the {} fields {names}; write it {fix}", dialect.fields().len()));
    }
    let cron = parse_fields(&fields, dialect).ok_or_else(|| explain_refusal(&fields, dialect))?;
    if dialect == Dialect::EventBridge && (fields[DAY_OF_MONTH] == "?") == (fields[DAY_OF_WEEK] == "?") {
        return Err("cron(...) takes either a day-of-month or a day-of-week; write ? in the other field".to_owned());
    }
    let first = cron.find_next_occurrence(&civil::date(1970, 1, 1).at(0, 0, 0, 0), true);
    if !first.is_ok_and(|first| first.year() <= LAST_YEAR) {
        return Err(format!("{text:?} fits no date from 1970 to {LAST_YEAR}; correct the day, the month or the year"));
    }
    Ok(cron)
}

fn parse_fields(fields: &[&str], dialect: Dialect) -> Option<Cron> {
    // A job that runs in every hour keeps its pace through a change of daylight saving. Any other runs once for a time
    // of day that is repeated or left out.
    let rule = if fields[HOUR] == "*" { FixedTimeRule::NoWildcard } else { FixedTimeRule::All };
    let parser = CronParser::builder()
        .sloppy_ranges(true)
        .alternative_weekdays(dialect == Dialect::EventBridge)
        .fixed_time_rule(rule)
        .build();
    let fields = match dialect {
        Dialect::Classic => fields.join(" "),
        Dialect::EventBridge => from_event_bridge(fields).join(" "),
    };
    // The parser's first field is the second.
    parser.parse(&format!("0 {fields}")).ok()
}

/// Names the first field that is refused even when all the others are `*`.
fn explain_refusal(fields: &[&str], dialect: Dialect) -> String {
    for (index, (name, values)) in dialect.fields().into_iter().enumerate() {
        let mut alone = vec!["*"; fields.len()];
        alone[index] = fields[index];
        if parse_fields(&alone, dialect).is_none() {
            let field = fields[index];
            return format!("the {name} field {field:?} is not valid; use {values}, alone or in a list, range or step");
        }
    }
    format!("the fields {:?} do not go together; simplify them", fields.join(" "))
}

/// Rewrites the two things that EventBridge takes and `croner` does not: a range that wraps around, such as the hours
/// `20-2`, and `L` alone for the last day of the week.
fn from_event_bridge(fields: &[&str]) -> Vec<String> {
    let mut rewritten: Vec<_> = fields.iter().map(|field| (*field).to_owned()).collect();
    for (field, (lowest, highest)) in rewritten.iter_mut().zip([(0, 59), (0, 23), (1, 31), (1, 12)]) {
        let parts = field.split(',').map(|part| wrapping_range(part, lowest, highest).unwrap_or(part.to_owned()));
        *field = parts.collect::<Vec<_>>().join(",");
    }
    if fields[DAY_OF_WEEK].eq_ignore_ascii_case("L") {
        rewritten[DAY_OF_WEEK] = "SAT".to_owned();
    }
    rewritten
}

/// Lists the values of `FROM-TO` or `FROM-TO/STEP`, if that range wraps around.
fn wrapping_range(part: &str, lowest: u8, highest: u8) -> Option<String> {
    let (range, step) = part.split_once('/').unwrap_or((part, "1"));
    let (from, to) = range.split_once('-')?;
    let (from, to, step): (u8, u8, usize) = (from.parse().ok()?, to.parse().ok()?, step.parse().ok()?);
    let wraps = lowest <= to && to < from && from <= highest && step > 0;
    wraps.then(|| (from..=highest).chain(lowest..=to).step_by(step).join(","))
}
