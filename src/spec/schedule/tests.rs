use std::time::Duration;

use super::*;

fn time(text: &str) -> Timestamp {
    Timestamp(humantime::parse_rfc3339(&format!("{text}:00Z")).unwrap())
}

fn schedule(expression: &str, zone: &str) -> Schedule {
    Schedule { timezone: Some(zone.to_owned().into()), ..Schedule::new(expression) }
}

/// The first due times after `start`, in UTC and to the minute. Each is also found by a search backwards.
fn due_times(schedule: &Schedule, start: &str, count: usize) -> String {
    let timetable = schedule.timetable(time(start)).unwrap();
    let times: Vec<_> = std::iter::successors(timetable.first_after(time(start)), |last| timetable.first_after(*last))
        .take(count)
        .collect();
    for pair in times.windows(2) {
        assert_eq!(timetable.last_until(pair[1]), Some(pair[1]), "{schedule}");
        assert_eq!(timetable.last_until(Timestamp(pair[1].0 - Duration::from_millis(1))), Some(pair[0]), "{schedule}");
    }
    times.iter().map(|time| time.to_string()[5..16].to_owned()).collect::<Vec<_>>().join(" ")
}

/// 1 January 2030 is a Tuesday.
#[test]
fn each_form_gives_its_due_times() {
    for (expression, expected) in [
        ("30 2 * * *", "01-01T02:30 01-02T02:30 01-03T02:30"),
        ("*/20 * * * *", "01-01T00:20 01-01T00:40 01-01T01:00"),
        ("0  9 * feb mon-tue", "02-04T09:00 02-05T09:00 02-11T09:00"),
        ("0 0 * * 0", "01-06T00:00 01-13T00:00 01-20T00:00"),
        ("0 0 * * 7", "01-06T00:00 01-13T00:00 01-20T00:00"),
        // A day fits if either of the two day fields does.
        ("0 0 5 * FRI", "01-04T00:00 01-05T00:00 01-11T00:00"),
        ("@hourly", "01-01T01:00 01-01T02:00 01-01T03:00"),
        ("@Daily", "01-02T00:00 01-03T00:00 01-04T00:00"),
        ("@weekly", "01-06T00:00 01-13T00:00 01-20T00:00"),
        ("@monthly", "02-01T00:00 03-01T00:00 04-01T00:00"),
        ("@yearly", "01-01T00:00 01-01T00:00 01-01T00:00"),
        ("@every 1h30m", "01-01T01:37 01-01T03:07 01-01T04:37"),
        ("rate(1 minute)", "01-01T00:08 01-01T00:09 01-01T00:10"),
        ("rate(2 days)", "01-03T00:07 01-05T00:07 01-07T00:07"),
        ("cron(1/20 * * * ? *)", "01-01T00:21 01-01T00:41 01-01T01:01"),
        ("cron(0 8 ? * 1 *)", "01-06T08:00 01-13T08:00 01-20T08:00"),
        ("cron(0 8 ? * FRI-SUN *)", "01-04T08:00 01-05T08:00 01-06T08:00"),
        ("cron(0 8 ? * L *)", "01-05T08:00 01-12T08:00 01-19T08:00"),
        ("cron(0 8 ? * 6L *)", "01-25T08:00 02-22T08:00 03-29T08:00"),
        ("cron(0 8 ? * 3#2 *)", "01-08T08:00 02-12T08:00 03-12T08:00"),
        ("cron(0 8 L * ? *)", "01-31T08:00 02-28T08:00 03-31T08:00"),
        ("cron(0 8 3W * ? *)", "01-03T08:00 02-04T08:00 03-04T08:00"),
        ("cron(0 23-1 * * ? *)", "01-01T01:00 01-01T23:00 01-02T00:00"),
        ("cron(0 8 1 JUL ? 2029-2031)", "07-01T08:00 07-01T08:00"),
        ("cron(0 8 1 JUL ? 2020)", ""),
    ] {
        assert_eq!(due_times(&Schedule::new(expression), "2030-01-01T00:07", 3), expected, "{expression}");
    }
}

/// Berlin's clocks go from 02:00 to 03:00 on 31 March 2030, and from 03:00 to 02:00 on 27 October. Both are 01:00 UTC.
#[test]
fn a_time_of_day_is_due_once_on_both_days_on_which_daylight_saving_changes() {
    for (expression, start, expected) in [
        ("30 2 * * *", "2030-03-30T00:00", "03-30T01:30 03-31T01:00 04-01T00:30"),
        ("30 2 * * *", "2030-10-26T00:00", "10-26T00:30 10-27T00:30 10-28T01:30"),
        ("0,30 2,3 * * *", "2030-03-31T00:00", "03-31T01:00 03-31T01:30 04-01T00:00"),
        ("30 */2 * * *", "2030-10-26T22:00", "10-26T22:30 10-27T00:30 10-27T03:30"),
        ("cron(30 2 * * ? *)", "2030-10-27T00:45", "10-28T01:30 10-29T01:30 10-30T01:30"),
        // A job that runs in every hour keeps its pace.
        ("30 * * * *", "2030-03-31T00:00", "03-31T00:30 03-31T01:30 03-31T02:30"),
        ("30 * * * *", "2030-10-27T00:00", "10-27T00:30 10-27T01:30 10-27T02:30"),
    ] {
        assert_eq!(due_times(&schedule(expression, "Europe/Berlin"), start, 3), expected, "{expression} from {start}");
    }
    let nightly = schedule("30 2 * * *", "Europe/Berlin");
    let in_second_pass = time("2030-10-27T01:45");
    assert_eq!(nightly.timetable(in_second_pass).unwrap().last_until(in_second_pass), Some(time("2030-10-27T00:30")));
}

#[test]
fn a_wrong_expression_is_refused_with_what_is_wrong() {
    for (expression, words) in [
        ("61 * * * *", r#"the minute field "61" is not valid; use 0-59"#),
        ("0 24 * * *", r#"the hour field "24""#),
        ("0 0 0 * *", r#"the day-of-month field "0""#),
        ("0 0 * SMARCH *", r#"the month field "SMARCH""#),
        ("0 0 * * 8", r#"the day-of-week field "8" is not valid; use 0-7"#),
        ("*/0 * * * *", r#"the minute field "*/0""#),
        ("0 22-2 * * *", r#"the hour field "22-2""#),
        ("é * * * *", "the minute field"),
        ("0 0 30 2 *", "fits no date"),
        ("", "does not have the 5 fields"),
        ("0 0 12 * * *", "does not have the 5 fields"),
        ("@reboot", "is not known; use one of @hourly"),
        ("@every", "is not an interval"),
        ("@every 10", "is not an interval"),
        ("@every 0s", "from one second to one year"),
        ("@every 1500ms", "whole number of seconds"),
        ("@every 2y", "from one second to one year"),
        ("rate(0 minutes)", "from one second to one year"),
        ("rate(4000000000 days)", "from one second to one year"),
        ("rate(5 weeks)", "is not a rate"),
        ("rate(5 minutes", "closing parenthesis"),
        ("cron(0 12 * * ?)", "does not have the 6 fields"),
        ("cron(0 12 * * * *)", "write ? in the other field"),
        ("cron(0 12 ? * ? *)", "write ? in the other field"),
        ("cron(0 12 ? * 0 *)", r#"the day-of-week field "0" is not valid; use 1-7"#),
        ("cron(0 12 ? * 8 *)", r#"the day-of-week field "8""#),
        ("cron(0 25-2 * * ? *)", r#"the hour field "25-2""#),
        ("cron(0 12 * * ? soon)", r#"the year field "soon""#),
        ("cron(0 12 * * ? 30)", "fits no date"),
        ("cron(0 12 * * ? 2200)", "fits no date"),
        (&"1,".repeat(200), "keep this to 256 characters"),
    ] {
        let problems = Schedule::new(expression).check();
        assert!(
            problems.iter().any(|it| it.field == "schedule" && it.message.contains(words)),
            "{expression}: {problems:?}"
        );
    }
}

#[test]
fn an_unknown_zone_is_a_problem_and_is_still_read_from_the_store() {
    for (zone, words) in [
        ("Europe/Berlni", r#"did you mean "Europe/Berlin"?"#),
        ("../../etc/passwd", "IANA"),
        ("Etc/Unknown", "no time zone"),
    ] {
        let stored = serde_json::to_string(&schedule("@daily", zone)).unwrap();
        let problems = serde_json::from_str::<Schedule>(&stored).unwrap().check();
        assert!(problems[0].field == "timezone" && problems[0].message.contains(words), "{problems:?}");
    }
}

#[test]
fn the_executable_has_zones_for_a_host_that_has_none() {
    assert!(jiff::tz::TimeZoneDatabase::bundled().get("Europe/Berlin").is_ok());
}
