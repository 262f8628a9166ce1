//! The expected values are those of Compose 5. `tests/docker/compose/` compares the two on a real Docker.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::interpolate::expand;
use super::*;
use crate::spec::{Workload, workload_differences};

/// A folder `My Shop` with these files in it.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        for (name, text) in files {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), text).unwrap();
        }
        folder
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("My Shop")
    }

    fn read(&self, options: &Options) -> Result<Read<Stack>, String> {
        let without_folder =
            |problems: Problems| problems.to_string().replace(&format!("{}/", shown(&self.path())), "");
        folder(&self.path(), options).map_err(without_folder)
    }

    /// The stack as JSON, with `.` for the folder.
    fn json(&self) -> Value {
        let stack = self.read(&Options::default()).unwrap().value;
        json!(Stack { file: None, source: None, ..stack })
            .to_string()
            .replace(&shown(&self.path()), ".")
            .parse()
            .unwrap()
    }

    fn container(&self, service: &str) -> Value {
        self.json()["services"][service]["task"]["containerDefinitions"][0].take()
    }
}

fn project(text: &str) -> Folder {
    Folder::with(&[("compose.yaml", text)])
}

#[test]
fn every_form_of_a_variable_is_filled_in() {
    let lookup = |name: &str| [("SET", "x"), ("EMPTY", "")].iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    for (template, expected) in [
        ("$SET-${SET}y $UNSET.", "x-xy ."),
        ("${EMPTY:-a} ${EMPTY-a} ${UNSET-a} ${SET:-a}", "a  a x"),
        ("${EMPTY:+a} ${EMPTY+a} ${UNSET+a} ${SET:+a}", " a  a"),
        ("${EMPTY?a}${SET:?a}", "x"),
        ("${UNSET:-${EMPTY:-$SET}z} ${UNSET:-{a}} ${UNSET:-a}b}", "xz {a} ab}"),
        ("$$SET a$ $1 ${UNSET:-$$b}$", "$SET a$ $1 $b$"),
    ] {
        assert_eq!(expand(template, &lookup).unwrap().text, expected, "{template}");
    }
    let too_deep = "${U:-".repeat(100) + &"}".repeat(100);
    for template in ["${}", "${SET", "${1}", "${SET/a/b}", "${SET:}", "${EMPTY:?}", "${UNSET?why}", &too_deep] {
        assert!(expand(template, &lookup).is_err(), "{template}");
    }
}

#[test]
fn an_env_file_has_quotes_comments_and_variables() {
    let text =
        "# c\nexport A = one # two\nB='$A \\n'\nC=\"$A\\n\\\"\\$A\" # c\nD: a#b\nE=\"x\ny\"\nOUTER\nNONE\nF=$OUTER";
    let mut found = Variables::new();
    let outer = |name: &str| (name == "OUTER").then(|| "o".to_owned());
    dotenv::parse(text, dotenv::Format::Dotenv, &outer, &mut found).unwrap();
    let expected =
        json!({"A": "one", "B": "$A \\n", "C": "one\n\"$A", "D": "a#b", "E": "x\ny", "OUTER": "o", "F": "o"});
    assert_eq!(json!(found), expected);

    let problem = dotenv::parse("A=\"1\n2\"\nB='hunter2\n", dotenv::Format::Dotenv, &outer, &mut found).unwrap_err();
    assert_eq!((problem.line, problem.message.contains("hunter2")), (Some(3), false));
}

#[test]
fn a_command_is_split_as_compose_does() {
    let split = |text| words::split(text).map(|(words, is_cut)| (words.join("|"), is_cut));
    assert_eq!(
        split(r#"sh -c "a \"b\" && c" '\n' #d "" $(e f)"#),
        Ok((r#"sh|-c|a "b" && c|\n|#d||$(e f)"#.into(), false))
    );
    assert_eq!(split("echo a 2>b"), Ok(("echo|a".into(), true)));
    assert!(split("echo 'a").is_err());
}

#[test]
fn a_number_without_quotes_is_spelled_as_compose_spells_it() {
    let folder =
        project("services: {a: {image: a, environment: {A: 0123, B: '0123', C: 1.10, D: True, E: yes, F: 1e6}}}");
    let expected = json!({"A": "83", "B": "0123", "C": "1.1", "D": "true", "E": "yes", "F": "1e+06"});
    assert_eq!(folder.container("a")["environment"], expected);
}

#[test]
fn an_override_merges_by_the_kind_of_each_key() {
    let base = "
x-common: &common {image: a, user: one}
services:
  a:
    <<: *common
    command: [one]
    environment: [A=1, B=1]
    ports: ['80:80']
    volumes: [./one:/data, ./kept:/kept]
    cap_add: [one]
    dns: 10.0.0.1
    logging: {driver: local, options: {max-size: 1m}}
";
    let over = "
services:
  a:
    user: !reset
    command: two
    environment: {B: 2}
    ports: ['80:80', '81:81']
    volumes: [{type: bind, source: two, target: /data/}]
    cap_add: !override [two]
    dns: [10.0.0.2]
    logging: {driver: none}
";
    let folder = Folder::with(&[("docker-compose.yml", base), ("docker-compose.override.yml", over)]);
    let (a, task) = (folder.container("a"), folder.json()["services"]["a"]["task"].take());
    assert_eq!(
        [&a["user"], &a["command"], &a["environment"]],
        [&json!(null), &json!(["two"]), &json!({"A": "1", "B": "2"})]
    );
    assert_eq!(
        [&a["linux"]["addCapabilities"], &a["network"]["dnsServers"]],
        [&json!(["TWO"]), &json!(["10.0.0.1", "10.0.0.2"])]
    );
    assert_eq!(a["logConfiguration"], json!({"logDriver": "none", "options": {}}));
    assert_eq!(task["publish"].as_array().unwrap().len(), 2);
    assert_eq!([0, 1].map(|index| &task["volumes"][index]["source"]["path"]), ["./two", "./kept"]);
}

#[test]
fn what_is_included_or_extended_keeps_its_own_folder() {
    let folder = Folder::with(&[
        ("compose.yaml", "include: [db/compose.yaml]\nservices: {web: {extends: {file: lib/base.yaml, service: b}}}"),
        (".env", "OUTER=outer"),
        ("db/compose.yaml", "name: other\nservices: {db: {image: db, volumes: ['./$INNER:/$OUTER']}}"),
        ("db/.env", "INNER=inner\nOUTER=hidden"),
        ("lib/base.yaml", "services: {a: {image: a, env_file: a.env}, b: {extends: a, environment: [B=b]}}"),
        ("lib/a.env", "A=$OUTER\nB=a"),
    ]);
    assert_eq!(folder.json()["name"], "myshop");
    assert_eq!(folder.container("web")["environment"], json!({"A": "outer", "B": "b"}));
    assert_eq!(folder.json()["services"]["db"]["task"]["volumes"][0]["source"]["path"], "./db/inner");
    assert_eq!(folder.container("db")["mountPoints"][0]["containerPath"], "/outer");
}

#[test]
fn the_name_of_the_project_names_its_volumes() {
    let text = "services: {a: {image: a, volumes: ['my.data:/data']}}\nvolumes: {my.data: }";
    let named = format!("name: ${{N:-File}}\n{text}");
    let flag = Options { name: "flag".parse().ok(), ..Options::default() };
    for (text, env, options, expected) in [
        (text, "", &Options::default(), "myshop_my.data"),
        (&named, "", &Options::default(), "file_my.data"),
        (&named, "COMPOSE_PROJECT_NAME=env", &Options::default(), "env_my.data"),
        (&named, "COMPOSE_PROJECT_NAME=env", &flag, "flag_my.data"),
    ] {
        let stack = Folder::with(&[("compose.yml", text), (".env", env)]).read(options).unwrap().value;
        assert_eq!(stack.services["a"].task.volumes[0].name.as_str(), expected);
        assert_eq!(serde_json::from_value::<Stack>(json!(stack)).unwrap(), stack);
    }
}

#[test]
fn profiles_and_conditions_decide_what_runs_and_as_what() {
    let folder = project(
        "services:
  web: {image: a, depends_on: {migrate: {condition: service_completed_successfully}, debug: {condition: service_started, required: false}}}
  migrate: {image: a}
  debug: {image: a, profiles: [debug]}
  logs: {image: a, x-longshore: {daemon: true}}
  backup: {image: a, x-longshore: {schedule: '@daily'}}",
    );
    let fields = |profiles: &[&str]| {
        let options = Options { profiles: profiles.iter().map(|it| (*it).to_owned()).collect(), ..Options::default() };
        let stack = folder.read(&options).unwrap().value;
        stack
            .workloads()
            .map(|(name, it)| format!("{}{}", it.field(name), it.needs().len()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(fields(&[]), "daemons.logs0 services.web1 jobs.backup0 jobs.migrate0");
    assert_eq!(fields(&["debug"]), "daemons.logs0 services.debug0 services.web2 jobs.backup0 jobs.migrate0");
}

#[test]
fn an_error_names_the_file_and_the_line_that_it_comes_from() {
    let base = "include: [more.yaml]\nservices:\n  a:\n    image: a\n";
    for (over, more, expected) in [
        (
            "services:\n  a:\n    port: [80]",
            "",
            "compose.override.yaml, line 3: services.a.port: unknown field; did you mean",
        ),
        (
            "",
            "services:\n  b:\n    image: b\n    ports: [$PW]",
            r#"more.yaml, line 4: services.b.ports[0]: the value of "$PW" is"#,
        ),
        (
            "",
            "services:\n  b:\n    image: ${TAG:?}",
            "more.yaml, line 3: services.b.image: the variable TAG is required",
        ),
        (
            "services:\n  a:\n    volumes: [x:/x]",
            "",
            "compose.override.yaml, line 3: services.a.volumes[0]: the top-level",
        ),
        (
            "services:\n  a:\n    depends_on: [a]",
            "",
            "compose.override.yaml, line 3: services.a.depends_on: the order forms",
        ),
        (
            "services:\n  a:\n    extends: a",
            "",
            "compose.override.yaml, line 3: services.a.extends: this leads back to",
        ),
        ("", "include: [more.yaml]", "more.yaml, line 1: include: this leads back to more.yaml"),
        (
            "services:\n  a:\n    pre_stop: [{command: x}]",
            "",
            "compose.override.yaml, line 3: services.a.pre_stop: Longshore",
        ),
    ] {
        let files =
            [("compose.yaml", base), ("compose.override.yaml", over), ("more.yaml", more), (".env", "PW=hunter2")];
        let error = Folder::with(&files).read(&Options::default()).unwrap_err();
        assert!(error.starts_with(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_limits_hold_for_the_project_as_a_whole() {
    let level =
        |next: usize| format!("include: [{next}.yaml, {next}.yaml, {next}.yaml]\nx-filler: [{}]", "0,".repeat(999));
    let names: Vec<_> = (1..=20)
        .map(|index| {
            (format!("{index}.yaml"), if index < 20 { level(index + 1) } else { level(0).replace("include", "x-end") })
        })
        .collect();
    let (first, doubling) = (level(1), "A=aaaaaaaa\n".to_owned() + &"A=$A$A\n".repeat(60));
    let nested: Vec<_> =
        names.iter().map(|(name, text)| (&**name, &**text)).chain([("compose.yaml", &*first)]).collect();
    for files in [&nested[..], &[("compose.yaml", "services: {a: {image: a}}"), (".env", &doubling)]] {
        let error = Folder::with(files).read(&Options::default()).unwrap_err();
        assert!(error.contains("over the limit"), "{error}");
    }
}

#[test]
fn the_traces_of_an_editor_change_nothing() {
    let files = [
        ("compose.yaml", "services:\n  a:\n    image: $IMAGE\n    command: |\n      a\n      b\n"),
        (".env", "IMAGE=a\nB=b\n"),
    ];
    let saved = files.map(|(name, text)| (name, format!("\u{FEFF}{}", text.replace('\n', "\r\n"))));
    assert_eq!(
        Folder::with(&saved.each_ref().map(|(name, text)| (*name, &**text))).json(),
        Folder::with(&files).json()
    );
}

#[test]
fn the_value_of_a_variable_is_hidden_wherever_it_can_be_a_secret() {
    let text = "services:
  a: {image: a, command: 'a $PW', entrypoint: [$PW], labels: [a.b=$PW], healthcheck: {test: a $PW}, secrets: [s], environment: [PW]}
secrets: {s: {environment: PW}}";
    let mut stack =
        Folder::with(&[("compose.yaml", text), (".env", "PW=hunter2")]).read(&Options::default()).unwrap().value;
    let spec = Workload::Service(stack.services.remove("a").unwrap());
    let diff = |shows| json!(workload_differences(None, (&spec, &Default::default()), shows)).to_string();
    assert_eq!([true, false].map(|shows| diff(shows).matches("hunter2").count()), [6, 0]);

    let (mut shown, mut task) = (json!(spec), (**spec.task()).clone());
    crate::model::hide_values(&mut shown);
    let values = task.take_private_values();
    assert!(!json!([shown, task]).to_string().contains("hunter2"));
    assert!(task.put_back_private_values(&values) && task == **spec.task());
}

#[test]
fn the_memory_under_deploy_outranks_one_that_is_not_whole_mib() {
    let text = "services: {web: {image: a, mem_limit: 1000000001, deploy: {resources: {limits: {memory: 512m}}}}}";
    let container = project(text).container("web").to_string();
    assert!(container.contains(r#""memory":512"#) && !container.contains("1000000001"), "{container}");
}

#[test]
fn a_secret_can_have_its_name_inside_external() {
    let text = "{services: {web: {image: a, secrets: [db]}}, secrets: {db: {external: {name: prod-db}}}}";
    let container = project(text).container("web").to_string();
    assert!(container.contains("prod-db"), "{container}");
}

#[test]
fn a_variable_may_be_named_as_a_function_of_cloudformation_is() {
    let container = project("services: {web: {image: a, environment: {Ref: trunk}}}").container("web").to_string();
    assert!(container.contains("trunk"), "{container}");
}
