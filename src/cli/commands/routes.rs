//! `routes`: lists the services' ports, with their targets, routes and certificates, and then what is wrong with them.

use std::net::SocketAddr;

use crate::cli::failure::Outcome;
use crate::cli::ui::output::{self, or_empty};
use crate::client::Client;
use crate::model::api_v1::RoutesResponse;
use crate::model::{CertificateStatus, PortStatus};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { json }: Args, client: &Client) -> Outcome {
    let response = client.routes().await?;
    if json {
        output::print_json(&response)?;
    } else if response.ports.is_empty() {
        output::print("No service has `ports`.")?;
    } else {
        output::print_lines(lines(&response))?;
    }
    Ok(())
}

fn lines(RoutesResponse { ports, certificates }: &RoutesResponse) -> Vec<String> {
    let (mut addresses, mut targets, mut routes, mut problems) = (vec![], vec![], vec![], vec![]);
    for port in ports {
        let (service, name) = (service_name(port, ports), port.name.to_string());
        let address = port.address.map_or(format!(":{}", port.port), |ip| SocketAddr::new(ip, port.port).to_string());
        addresses.push([service.clone(), name.clone(), port.protocol.to_string(), address, or_empty(port.listen)]);
        for target in &port.targets {
            let (task, address, state) =
                (target.task.to_string(), target.address.to_string(), target.state.to_string());
            targets.push([service.clone(), name.clone(), task, address, state, or_empty(target.detail.as_ref())]);
        }
        for route in &port.routes {
            let has_certificate = certificates.iter().any(|it| it.host == route.host && it.expires.is_some());
            let scheme = if has_certificate { "https" } else { "http" };
            routes.push([format!("{scheme}://{}{}", route.host, route.path), service.clone(), name.clone()]);
        }
        problems.extend(port.problems.iter().map(|problem| format!("Port {name} of {service} {problem}.")));
    }
    routes.sort();
    for CertificateStatus { host, error, .. } in certificates {
        problems.extend(error.iter().map(|error| format!("Certificate of {host}: {error}.")));
    }
    let mut sections = vec![
        output::table(["SERVICE", "PORT", "PROTOCOL", "ADDRESS", "LISTEN"], addresses),
        output::table(["SERVICE", "PORT", "TASK", "TARGET", "STATE", "DETAIL"], targets),
        output::table(["ROUTE", "SERVICE", "PORT"], routes),
        output::table(["CERTIFICATE", "SOURCE", "EXPIRES", "NEXT ATTEMPT"], certificates.iter().map(certificate_row)),
    ];
    sections.retain(|table| table.len() > 1);
    if !problems.is_empty() {
        sections.push(problems);
    }
    sections.join(&String::new())
}

/// Gives the service's name, with its stack if another stack has a service of that name in the list.
fn service_name(port: &PortStatus, all: &[PortStatus]) -> String {
    let is_ambiguous = all.iter().any(|other| other.service == port.service && other.stack != port.stack);
    if is_ambiguous { port.service.in_stack(&port.stack).to_string() } else { port.service.to_string() }
}

fn certificate_row(certificate: &CertificateStatus) -> [String; 4] {
    let expires = certificate.expires.map_or("missing".to_owned(), |time| time.to_string());
    [certificate.host.clone(), certificate.source.to_string(), expires, or_empty(certificate.next_attempt)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::golden;

    #[test]
    fn the_tables_are_followed_by_the_problems() {
        let response =
            serde_json::from_str(golden::read("api/responses/routes.jsonl").lines().next().unwrap()).unwrap();
        expect_test::expect![[r#"
            SERVICE  PORT  PROTOCOL  ADDRESS            LISTEN
            web      http  http      172.18.255.252:80  127.0.0.1:8480
            db       sql   tcp       :5432

            SERVICE  PORT  TASK          TARGET           STATE    DETAIL
            web      http  0e7a55d2c918  172.18.0.3:8080  serving
            web      http  f3982bc4d601  172.18.0.4:8080  failing  GET /healthz answers 503

            ROUTE                     SERVICE  PORT
            http://b.example.com/api  web      http
            https://a.example.com/    web      http

            CERTIFICATE    SOURCE   EXPIRES               NEXT ATTEMPT
            a.example.com  acme     2027-03-30T02:00:00Z  2027-02-28T02:00:00Z
            b.example.com  secrets  missing

            Port http of web has task f3982bc4d601 failing the proxy's check: GET /healthz answers 503.
            Certificate of b.example.com: cannot read the secret b.key.
        "#]]
        .assert_eq(&(lines(&response).join("\n") + "\n"));
    }
}
