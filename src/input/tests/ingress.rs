//! Tests of a service's `ports` and `routes`, and of the settings that go with them.

use super::*;
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON, SYSTEM_STACK};
use crate::spec::{Name, Pins, Stack, ValidationContext, Workload, workload_differences};

const NAMED: &str = r#"{"containerDefinitions": [
  {"name": "sidecar", "image": "a", "portMappings": [{"containerPort": 53, "protocol": "udp", "name": "dns"}]},
  {"name": "app", "image": "a", "portMappings": [{"containerPort": 8080, "name": "web"}]}
]}"#;

fn read_stack(keys: &str) -> Result<Stack, Problems> {
    let text = format!("services:\n  web: {{task: web.json, {keys}}}\n");
    Ok(stack(folder(&[("longshore.yaml", text.as_bytes()), ("web.json", NAMED.as_bytes())]).path())?.value)
}

fn service(keys: &str) -> Workload {
    Workload::Service(read_stack(keys).unwrap().services["web"].clone())
}

fn read_config(toml: &str) -> Result<Config, Problems> {
    config(&folder(&[("c.toml", toml.as_bytes())]).path().join("c.toml"), Config::default())
}

#[test]
fn ports_and_routes_get_their_defaults_and_one_spelling() {
    let web = service(
        "ports: {http: {port: 80, to: web, listen: 8000.0}, \
         sql: {port: 5432, protocol: TCP, listen: 'localhost:5432'}}, \
         routes: [{host: Shop.Example.com., tls: ACME}, {host: a, path: /api/, tls: {certificate: c, key: k}}]",
    );
    let ports = json!({
        "http": {"port": 80, "to": 8080, "container": "app", "listen": "[::]:8000"},
        "sql": {"port": 5432, "protocol": "tcp", "listen": "127.0.0.1:5432"},
    });
    let routes = json!([
        {"host": "shop.example.com", "path": "/", "port": "http", "tls": "acme"},
        {"host": "a", "path": "/api", "port": "http", "tls": {"secrets": {"certificate": "c", "key": "k"}}},
    ]);
    assert_eq!((json!(web.ports()), json!(web.routes())), (ports, routes));
    let held: Vec<_> = Config::default().ingress.host_ports(&web).iter().map(ToString::to_string).collect();
    assert_eq!(held, ["8000/tcp", "127.0.0.1:5432/tcp", "80/tcp", "443/tcp"]);
}

#[test]
fn the_name_of_a_port_mapping_is_no_part_of_the_definition_and_belongs_to_one_task() {
    let unnamed = NAMED.replace(r#", "name": "web""#, "");
    assert_eq!(
        read_task("t.json", NAMED.as_bytes()).unwrap().value,
        read_task("t.json", unnamed.as_bytes()).unwrap().value
    );
    let text =
        format!("services:\n  a: {{task: {NAMED}}}\n  b: {{task: web.json, ports: {{p: {{port: 1, to: web}}}}}}");
    assert!(
        problems("s.yaml", &text.replace("\n  {", " {").replace("\n]", "]")).contains("b.ports.p.to: the task has no")
    );
}

#[test]
fn a_port_that_could_never_work_is_refused() {
    for (ports, expected) in [
        ("['80:80']", "ports: give each port a name"),
        ("{a: 80}", "ports.a: write its fields"),
        ("{a: {to: 80}}", "ports.a.port: this field is required"),
        ("{a: {port: 0}}", "from 1 to 65535"),
        ("{a: {port: 1, to: 70000.0}}", "from 1 to 65535"),
        ("{a: {port: 1, to: wbe}}", "ports.a.to: the task has no port mapping named \"wbe\"; did you mean \"web\"?"),
        ("{a: {port: 1, to: dns}}", "is for UDP"),
        ("{a: {port: 1}, b: {port: 1}}", "ports.b.port: ports.a has port 1 too"),
        ("{a: {port: 1, check: healthz}}", "ports.a.check: write a path"),
        ("{a: {port: 1, check: '/a b'}}", "ports.a.check: write a path"),
        ("{a: {port: 1, protocol: tcp, check: /}}", "ports.a.check: a tcp port has no requests"),
        ("{a: {port: 1, protocol: tcp, requestTimeout: 1s}}", "ports.a.requestTimeout: a tcp port has no requests"),
        ("{a: {port: 1, protocol: grpc, check: /}}", "ports.a.check: a gRPC server answers no GET"),
        ("{a: {port: 1, idleTimeout: 0}}", "ports.a.idleTimeout: this would end"),
        ("{a: {port: 1, listen: 'example.com:80'}}", "ports.a.listen: write ADDRESS:PORT"),
        ("{a: {port: 1, listen: 81}, b: {port: 2, listen: '127.0.0.1:81'}}", "ports.b.listen: this service listens"),
    ] {
        let found = read_stack(&format!("ports: {ports}")).unwrap_err().to_string();
        assert!(found.contains("line 2: services.web.ports") && found.contains(expected), "{found}");
    }
    let task = "{networkMode: none, containerDefinitions: [{name: a, image: a}]}";
    let found = problems("s.yaml", &format!("services: {{a: {{task: {task}, ports: {{a: {{port: 1}}}}}}}}"));
    assert!(found.contains("services.a.ports: nothing can reach"), "{found}");
}

#[test]
fn a_route_that_could_never_work_is_refused() {
    for (routes, expected) in [
        ("{host: '*.example.com'}", "wildcards are not supported"),
        ("{host: 'https://example.com'}", "without a scheme"),
        ("{host: ../key}", "is not a host name"),
        ("{host: a..b}", "is not a host name"),
        ("{host: bücher.example}", "xn--"),
        ("{host: 10.0.0.1, tls: acme}", "give the route a host name"),
        ("{host: a, path: api}", "start it with a slash"),
        ("{host: a, path: '/api/*'}", "prefix of whole segments"),
        ("{host: a, path: /a/../b}", "only dots"),
        ("{host: a, port: htp}", "no port named htp; name one of http, sql"),
        ("{host: a, port: sql}", "sql is a tcp port"),
        ("{host: a, tls: true}", "write acme, or"),
        ("{host: a, tls: {certificate: c}}", "tls.key: this field is required"),
        ("{host: a}, {host: A, path: /}", "routes[1]: this service has a route for a/ already"),
        ("{host: a, path: /b}, {host: a, path: /%62}", "routes[1]: this service has a route for a/%62 already"),
        ("{host: a, tls: acme}, {host: a, path: /b}", "routes[1].tls: this service has a route for a with a different"),
    ] {
        let keys = format!("ports: {{http: {{port: 1}}, sql: {{port: 2, protocol: tcp}}}}, routes: [{routes}]");
        let found = read_stack(&keys).unwrap_err().to_string();
        assert!(found.contains("line 2: services.web.routes[") && found.contains(expected), "{found}");
    }
    assert!(read_stack("routes: {host: a}").unwrap_err().to_string().contains("has no HTTP port"));
    let two = read_stack("ports: {a: {port: 1}, b: {port: 2}}, routes: {host: a}");
    assert!(two.unwrap_err().to_string().contains("name one of a, b"));
}

#[test]
fn a_copy_cannot_take_the_route_or_the_host_port_of_a_service_on_the_host() {
    let keys = "count: 0, ports: {http: {port: 80, listen: 8000}}, routes: {host: shop.example.com}";
    let (name, original) = ("live/web".to_owned().try_into().unwrap(), service(keys));
    let host = ValidationContext::Exactly([(&name, &original)].into(), [].into());
    let found = Stack::check(&[read_stack(keys).unwrap()], &host);
    let expected = [
        "service live/web listens on host port 8000/tcp already; change one of them",
        "service live/web has a route for shop.example.com/ already; change the host or the path",
    ];
    assert_eq!(found.iter().map(|problem| &problem.message).collect::<Vec<_>>(), expected);
    let beside = read_stack("ports: {http: {port: 80}}, routes: {host: shop.example.com, path: /new}").unwrap();
    assert_eq!(Stack::check(&[beside], &host), []);
}

#[test]
fn the_names_of_the_system_daemons_are_reserved() {
    for text in [
        format!("{{name: {SYSTEM_STACK}, services: {{a: {{task: web.json}}}}}}"),
        format!("daemons: {{{NETWORK_DAEMON}: {{task: web.json}}}}"),
        format!("services: {{{PROXY_DAEMON}: {{task: web.json}}}}"),
    ] {
        assert!(problems("s.yaml", &text).contains("kept for Longshore's own daemons"), "{text}");
    }
}

#[test]
fn routes_are_held_to_the_settings() {
    let (routed, listening) = (
        service("ports: {http: {port: 80}}, routes: {host: a, tls: acme}"),
        service("ports: {own: {port: 80, listen: '127.0.0.1:443'}}"),
    );
    let Config { acme, ingress, .. } = Config::default();
    assert!(acme.check(&routed)[0].to_string().contains("set acme.accept_terms = true"));
    assert_eq!(read_config("[acme]\naccept_terms = true").unwrap().acme.check(&routed), []);

    let names: [Name; 2] = ["routed", "listening"].map(|name| name.parse().unwrap());
    let all = [(&names[0], &routed), (&names[1], &listening)];
    assert_eq!(ingress.check(&listening, [all[1]]), []);
    assert_eq!(ingress.check(&listening, all)[0].field, "ports.own.listen");
    assert_eq!(ingress.check(&routed, all)[0].field, "routes");
}

#[test]
fn the_settings_take_ports_addresses_and_networks() {
    let toml = "[ingress]\nhttp = 8080\nhttps = \"127.0.0.1:8443\"\ntrusted_proxies = [\"10.1.2.3/8\", \"::1\"]";
    let ingress = read_config(toml).unwrap().ingress;
    let expected = json!(["[::]:8080", "127.0.0.1:8443", ["10.0.0.0/8", "::1/128"]]);
    assert_eq!(json!([ingress.http, ingress.https, ingress.trusted_proxies]), expected);
    for (toml, expected) in [
        ("[ingress]\ntrusted_proxies = [\"cdn\"]", "neither an address nor a network"),
        ("[acme]\ndirectory = \"http://localhost/dir\"", "https://"),
        ("[acme]\nemail = \"a@b, c@d\"", "one plain address"),
    ] {
        assert!(read_config(toml).unwrap_err().to_string().contains(expected), "{toml}");
    }
    assert_eq!(read_config("[ingress]\nhttp = 443").unwrap().check().unwrap().field, "ingress.https");
}

#[test]
fn a_diff_names_each_changed_port_and_route() {
    let old = service("ports: {http: {port: 80}}, routes: [{host: b}, {host: c}]");
    let new = service("ports: {http: {port: 80, hold: 5s}}, routes: [{host: a}, {host: b, tls: acme}, {host: c}]");
    let pins = Pins::default();
    let found = workload_differences(Some((&old, &pins)), (&new, &pins), false);
    let found: Value = found.into_iter().map(|difference| (difference.field, difference.to)).collect();
    assert_eq!(found, json!({"ports.http.hold": "5s", "routes.a/.port": "http", "routes.b/.tls": "acme"}));
}
