//! Files as tools write them and people paste them, and files that are too much.

use super::*;

#[test]
fn each_tools_shape_reads_like_the_clean_file() {
    let (clean, value) =
        (task_from("web.json", TASK.as_bytes()).unwrap().value, serde_json::from_str::<Value>(TASK).unwrap());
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
        assert_eq!(task_from("web", shape.as_bytes()).expect(&shape).value, clean, "{shape}");
    }
}

#[test]
fn what_a_template_left_unfilled_is_named_with_its_place() {
    let cases = [
        ("\"shop:1.4\"", "\"<IMAGE>\"", "line 6: containerDefinitions[0].image: <IMAGE> is a placeholder"),
        (
            "\"shop:1.4\"",
            "{\"Ref\": \"Image\"}",
            "line 6: containerDefinitions[0].image: Ref Image is for CloudFormation",
        ),
        ("512", "${memory}", "line 7: this is not valid JSON: unexpected token; ${memory} is a placeholder"),
        ("512", "\"{{ memory }}\"", "line 7: containerDefinitions[0].memory: {{ memory }} is a placeholder"),
        ("\"app\"", "“app”", "curly quotes"),
    ];
    for (filled, unfilled, expected) in cases {
        let found = problems("t.json", &TASK.replace(filled, unfilled));
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn what_pasting_from_a_page_leaves_is_named() {
    assert!(problems("s.yaml", "name:\u{A0}a\nservices:\n  a: b").contains("replace the no-break spaces"));
    assert!(problems("c.toml", "```toml\n[logs]\n```").contains("remove the lines with ```"));
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let bomb: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    let cases = [
        ("t.json", " ".repeat(5 << 20), "over the limit of 4 MiB"),
        ("t.json", "[".repeat(100_000), "levels of nesting"),
        ("t.yaml", "[".repeat(100_000), "levels of nesting"),
        ("t.yaml", format!("a0: &a0 x\n{bomb}"), "counting each use of an alias"),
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
fn an_environment_file_reads_as_in_ecs_and_no_remark_quotes_it() {
    let (variables, remarks) =
        env_file::variables("# note\r\nA=1=2\r\n\r\nexport B=\"canary\"\rcanary\n  C=\nD=1 # canary");
    let expected = [("A", "1=2"), ("B", "\"canary\""), ("C", ""), ("D", "1 # canary")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    assert_eq!(
        (variables, remarks.iter().map(|it| it.line).collect()),
        (expected.into(), vec![Some(4), Some(5), Some(7)])
    );
    assert!(!format!("{remarks:?}").contains("canary"));
}
