//! Tests with files as tools write them and as people paste them, and with files that are over the limits.

use super::*;

#[test]
fn each_tools_shape_reads_like_the_clean_file() {
    let clean = read_task("web.json", TASK.as_bytes()).unwrap().value;
    let value: Value = serde_json::from_str(TASK).unwrap();
    let described = format!("{:#}", json!({"taskDefinition": value, "tags": []}));
    let template = "Resources:\n  Web:\n    Type: AWS::ECS::TaskDefinition\n    Properties:\n      Family: web\n      \
        TaskRoleArn: !GetAtt Role.Arn\n      ContainerDefinitions:\n      - {Name: app, Image: 'shop:1.4', Memory: 0.5GB, \
        PortMappings: [{ContainerPort: 80}], Environment: [{Name: VERSION, Value: 1.10}]}\n";
    let shapes = [
        format!("$ aws ecs describe-task-definition \\\n  --task-definition web\n{described}\n$ "),
        format!("PS C:\\> type web.json\n{TASK}"),
        described,
        value["containerDefinitions"].to_string(),
        value["containerDefinitions"][0].to_string(),
        template.to_owned(),
    ];
    for shape in shapes {
        assert_eq!(read_task("web", shape.as_bytes()).expect(&shape).value, clean, "{shape}");
    }
}

#[test]
fn a_placeholder_is_reported_with_its_line_and_field() {
    let cases = [
        ("\"shop:1.4\"", "\"<IMAGE>\"", "line 6: containerDefinitions[0].image: <IMAGE> is a placeholder"),
        (
            "\"shop:1.4\"",
            "{\"Ref\": \"Image\"}",
            "line 6: containerDefinitions[0].image: Ref Image is for CloudFormation",
        ),
        ("512", "${memory}", "line 7: containerDefinitions[0].memory: ${memory} is a placeholder"),
        ("\"app\"", "\"%NAME%\"", "line 5: containerDefinitions[0].name: %NAME% is a placeholder"),
        ("shop:1.4", "REPLACE_ME", "line 6: containerDefinitions[0].image: REPLACE_ME is a placeholder"),
        ("shop:1.4", "ACCOUNT_ID.dkr.ecr.REGION.amazonaws.com/shop:1", "ACCOUNT_ID looks like a placeholder, and"),
        ("512", "\"{{ memory }}\"", "line 7: containerDefinitions[0].memory: {{ memory }} is a placeholder"),
        ("\"app\"", "“app”", "curly quotes"),
    ];
    for (value, placeholder, expected) in cases {
        let found = problems("t.json", &TASK.replace(value, placeholder));
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn every_placeholder_is_named_in_one_go_with_or_without_quotes() {
    let json =
        TASK.replace("512", "${memory}").replace("80", "%PORT%").replace("\"1.10\"", "${v}").replace("1.4", "${tag}");
    let yaml = "containerDefinitions:\n- name: a # {{ not }}\n  image: {{ repo }}:{{ tag }}\n  user: $USER\n  command: [${word}]\n";
    let cases = [
        ("t.json", json.as_str(), &["6 ${tag}", "7 ${memory}", "8 %PORT%", "9 ${v}"][..]),
        ("t.json", "{\n${one},\n\"a\\\"${not}\": ${two}\n}", &["2 ${one}", "3 ${two}"]),
        ("t.yaml", yaml, &["3 {{ repo }}", "3 {{ tag }}", "5 ${word}"]),
    ];
    for (name, content, expected) in cases {
        let found = problems(name, content);
        let is_reported = |(reported, expected): (&str, &&str)| {
            let (line, placeholder) = expected.split_once(' ').unwrap();
            reported.contains(&format!("line {line}:")) && reported.contains(&format!("{placeholder} is a placeholder"))
        };
        assert!(found.lines().count() == expected.len() && found.lines().zip(expected).all(is_reported), "{found}");
    }
}

#[test]
fn capitals_get_a_warning_only_where_aws_never_has_them() {
    let warnings = |image: &str, from: &str| {
        let task = with_containers(&[json!({"image": image, "secrets": [{"name": "A", "valueFrom": from}]})]);
        let notes = read_task("t.json", task.as_bytes()).unwrap().notes;
        notes.iter().map(|note| note.about.message.split(' ').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        warnings("1.dkr.ecr.REGION.amazonaws.com/a", "arn:aws:ssm:r:ACCOUNT_ID:parameter/a"),
        ["REGION", "ACCOUNT_ID"]
    );
    assert_eq!(warnings("shop:RELEASE", "arn:aws:ssm:eu-west-1:1:parameter/DB_PASSWORD"), [""; 0]);
}

const TEMPLATE: &str = "\
Parameters:
  Tag: {Type: String, Default: '1.4'}
  Memory: {Type: Number, Default: 512}
  Words: {Type: CommaDelimitedList, Default: 'a, b'}
  Stored: {Type: 'AWS::SSM::Parameter::Value<String>', Default: shop}
Resources:
  Web:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Family: !Join ['', [w, eb]]
      ContainerDefinitions:
      - Name: !Sub ['${Own}p', {Own: ap}]
        Image: !Sub 'shop:${Tag}'
        Memory: !Ref Memory
        User: !Ref AWS::NoValue
        PortMappings: [{ContainerPort: 80}, !Ref 'AWS::NoValue']
        Environment: [{Name: VERSION, Value: 1.10}]
  Job:
    Type: AWS::ECS::TaskDefinition
    Properties:
      ContainerDefinitions: [{Name: a, Image: a, EntryPoint: [!Sub '${!HOME}'], Command: !Ref Words}]
  Open:
    Type: AWS::ECS::TaskDefinition
    Properties:
      ContainerDefinitions: [{Name: !Sub '${AWS::StackName}', Image: !Ref Stored}]
";

#[test]
fn a_template_gives_the_task_that_is_named_with_the_defaults_of_its_parameters() {
    let dir = folder(&[("t.yaml", TEMPLATE.as_bytes()), ("s.yaml", b"name: s\njobs:\n  job: {task: t.yaml#Job}\n")]);
    let web = task(&dir.path().join("t.yaml#Web")).unwrap();
    assert_eq!(web.value, read_task("web.json", TASK.as_bytes()).unwrap().value);
    assert!(matches!(&web.notes[..], [note] if note.about.message == "the Default is used for Memory, Tag"));
    let job = &stack(&dir.path().join("s.yaml")).unwrap().value.jobs["job"].task.containers[0];
    assert_eq!([job.entry_point.join("|"), job.command.join("|")], ["${HOME}", "a|b"]);

    let cases = [
        ("t.yaml", "(Web, Job, Open); name one, as in t.yaml#Web"),
        ("t.yaml#Weeb", "no task definition Weeb; did you mean \"Web\"?"),
        ("t.yaml#Open", "line 25: containerDefinitions[0].name: Fn::Sub is for CloudFormation"),
        ("t.yaml#Open", "image: Ref Stored is for CloudFormation"),
        ("s.yaml#Web", "this is a stack"),
    ];
    for (name, expected) in cases {
        let found = definition(&dir.path().join(name)).unwrap_err().to_string();
        assert!(found.contains(expected), "{found}");
    }
    let oversized = TEMPLATE.replace("'1.4'", &"1".repeat(100_000)).replace("${Tag}", &"${Tag}".repeat(1_000));
    let dir = folder(&[("t.yaml", oversized.as_bytes())]);
    assert!(task(&dir.path().join("t.yaml#Web")).unwrap_err().to_string().contains("too large"));
}

#[test]
fn a_stack_may_have_extensions_and_empty_documents() {
    let read = |yaml: &str| {
        let dir = folder(&[("s.yaml", yaml.as_bytes()), ("web.json", TASK.as_bytes())]);
        stack(&dir.path().join("s.yaml")).expect(yaml).value.services
    };
    let clean = "name: s\nservices:\n  a: {task: web.json, count: 2}\n";
    let anchored = "name: s\nx-common: &common {task: web.json}\nservices:\n  a: {<<: *common, count: 2}\n";
    for yaml in [anchored, &format!("{clean}---"), &format!("---\n{clean}---\n# the end\n"), &format!("{clean}...\n")] {
        assert_eq!(read(yaml), read(clean), "{yaml}");
    }
    assert!(problems("s.yaml", &format!("{clean}---\n{clean}")).contains("line 5: a second YAML document"));
    assert!(problems("s.yaml", &clean.replace("count", "x-count")).contains("unknown field"));
}

#[test]
fn debris_from_a_web_page_is_pointed_out() {
    assert!(problems("s.yaml", "name:\u{A0}a\nservices:\n  a: b").contains("replace the no-break spaces"));
    assert!(problems("c.toml", "```toml\n[logs]\n```").contains("remove the lines with ```"));
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let nested_aliases: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    let cases = [
        ("t.json", " ".repeat(5 << 20), "over the limit of 4 MiB"),
        ("t.json", "[".repeat(100_000), "levels of nesting"),
        ("t.yaml", "[".repeat(100_000), "levels of nesting"),
        ("t.yaml", format!("a0: &a0 x\n{nested_aliases}"), "counting each use of an alias"),
        ("t.json", json!(vec![0; 200_000]).to_string(), "100000 values"),
        ("t.json", with_containers(&[json!({"command": vec!["a"; 5_001]})]), "over the limit of 5000 items"),
        ("t.json", with_containers(&vec![json!({}); 101]), "between 1 and 100 containers"),
        ("t.json", with_containers(&vec![json!({"a": 1}); 500]), "there are more problems"),
        ("t.toml", format!("a = {}", "[".repeat(100_000)), "not valid TOML"),
    ];
    for (name, content, expected) in cases {
        let found = problems(name, &content);
        assert!(found.contains(expected), "{expected}: {found:.500}");
    }
}

#[test]
fn an_environment_file_reads_as_in_ecs_and_no_warning_quotes_it() {
    let (variables, warnings) =
        env_file::variables("# note\r\nA=1=2\r\n\r\nexport B=\"canary\"\rcanary\n  C=\nD=1 # canary");
    let expected = [("A", "1=2"), ("B", "\"canary\""), ("C", ""), ("D", "1 # canary")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    assert_eq!(
        (variables, warnings.iter().map(|warning| warning.line).collect()),
        (expected.into(), vec![Some(4), Some(5), Some(7)])
    );
    assert!(!format!("{warnings:?}").contains("canary"));
}
