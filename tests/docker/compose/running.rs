//! What Longshore does with a Compose project once it runs.

use super::Site;
use crate::kit::docker::{docker, try_docker};
use crate::kit::registry::Registry;
use crate::kit::*;

tests![
    an_exit_is_final_until_a_resume_and_an_unhealthy_service_is_restarted,
    networks_isolate_and_a_name_resolves_before_its_service_is_healthy,
    an_image_is_built_and_its_volume_outlasts_every_container,
    an_image_that_the_host_has_for_another_platform_is_pulled,
    files_outside_volumes_outlast_restarts_until_the_definition_changes,
    a_service_that_starts_first_keeps_its_files_at_a_restart,
    a_service_that_joins_another_is_restarted_with_it,
    a_service_with_ports_is_reached_through_the_ingress,
];

fn an_exit_is_final_until_a_resume_and_an_unhealthy_service_is_restarted() {
    let Site { host, project } = &Site::new(
        "services:
  once: {image: IMAGE, command: 'true', entrypoint: [sh, -c]}
  sick:
    image: IMAGE
    init: true
    command: sleep 999
    configs: [{source: inline, mode: 0440, uid: '7'}]
    tmpfs: /run
    healthcheck: {test: test ! -e /run/sick, interval: 200ms, retries: 1}
configs: {inline: {content: hello}}",
    );
    host.ok(&["apply", "app"]);
    assert_eq!(
        project.exec("sick", "cat /inline; ls -ln /inline").unwrap().split(' ').take(3).collect::<Vec<_>>(),
        ["hello-r--r-----", "1", "7"]
    );
    project.exec("sick", ": >/run/sick").unwrap();
    host.events.times(2, "start", "sick");
    host.ok(&["wait", "sick"]);
    assert_eq!(host.events.count("start", "once"), 1);

    host.ok(&["drain"]);
    host.ok(&["resume"]);
    host.events.times(2, "start", "once");
}

fn networks_isolate_and_a_name_resolves_before_its_service_is_healthy() {
    let Site { host, project } = &Site::new(
        "x-base: &base {image: IMAGE, init: true, command: sleep 999}
services:
  front: {<<: *base}
  my.app: {<<: *base, networks: [default, back], depends_on: [db], links: ['db:linked']}
  db: {<<: *base, networks: {back: {aliases: [store]}}, healthcheck: {test: test -e /up, interval: 200ms, retries: 999}}
networks: {back: {internal: true}}",
    );
    host.ok(&["apply", "app", "--detach"]);
    host.ready("my-app");
    host.ready("front");
    project.exec("my.app", "getent hosts db && getent hosts store && getent hosts linked").unwrap();
    project.exec("front", "getent hosts my.app").unwrap();
    let networks_of = |service| docker::inspect(&project.running(service)[0])["NetworkSettings"]["Networks"].take();
    assert_eq!(
        networks_of("front").as_object().unwrap().keys().collect::<Vec<_>>(),
        [&format!("{}_default", project.name)]
    );
    assert_eq!(networks_of("db").as_object().unwrap().keys().collect::<Vec<_>>(), [&format!("{}_back", project.name)]);

    host.ok(&["remove", &project.name]);
    until("the networks are gone", || try_docker(&["network", "inspect", &format!("{}_back", project.name)]).is_err());
}

fn an_image_is_built_and_its_volume_outlasts_every_container() {
    struct Built(Vec<String>);
    impl Drop for Built {
        fn drop(&mut self) {
            self.0.iter().rev().for_each(|id| drop(try_docker(&["rmi", id])));
        }
    }
    let mut built = Built(Vec::new());
    let Site { host, project } = &Site::new(
        "services: {app: {build: {context: image, args: [V]}, init: true, deploy: {update_config: {order: start-first}}}}",
    );
    let mut deploy = |version: &str, check: &str| {
        let steps =
            format!("ARG V\nENV V=$V P={}\nVOLUME /data\nHEALTHCHECK --interval=200ms CMD {check}", project.name);
        host.write("app/image/Dockerfile", format!("FROM {}\n{steps}\nCMD [\"sleep\", \"999\"]\n", image::name()));
        host.write("app/.env", format!("V={version}"));
        let finished = host.call(&["apply", "app"]);
        built.0.push(text(&docker::inspect(&format!("{}-app", project.name))["Id"]).to_owned());
        finished
    };
    deploy("1", "true").exits(0);
    project.exec("app", "echo kept >/data/file").unwrap();
    assert_eq!(deploy("1", "true").exits(0).stdout.trim(), "service app unchanged");
    deploy("2", "true").exits(0).says("only one can write to its anonymous volumes");
    deploy("3", "false").exits(1).says("was rolled back");
    assert_eq!(project.exec("app", "echo $V $(cat /data/file)").unwrap(), "2 kept");
    assert_eq!(host.events.most_at_once("app"), 1);
}

fn files_outside_volumes_outlast_restarts_until_the_definition_changes() {
    let (port, Site { host, project }) = (http::free_port(), &mut Site::new(""));
    host.write(
        "app/Dockerfile",
        format!(
            "FROM {}\nRUN mkdir -p /etc/sites /run /srv/seed && : >/etc/sites/default >/first-run >/etc/motd >/srv/seed/a
SHELL [\"bash\", \"-c\"]
RUN cd /etc/sites && mkdir $'\\xe2\\x82' && : >$'\\xe2\\x82/a' >$'caf\\xe9' >$'caf\\xe8'
COPY var /var",
            image::name()
        ),
    );
    // The volume is mounted through a link, as one under `/var/run` often is.
    std::fs::create_dir(host.path("app/var")).unwrap();
    std::os::unix::fs::symlink("/run", host.path("app/var/link")).unwrap();
    let text = |version| {
        format!(
            "services:
  db: {{build: ., init: true, command: sleep 999, restart: always, ports: ['127.0.0.1:{port}:80'],
    environment: {{V: {version}}}, configs: [inline],
    volumes: ['kept:/var/link/kept', './Dockerfile:/srv/conf:ro']}}
configs: {{inline: {{content: hello}}}}
volumes: {{kept: }}"
        )
    };
    project.write(host, &text(1));
    host.ok(&["apply", "app"]);
    let _image = image::Temporary(format!("{}-db", project.name));
    let write =
        "umask 077; mkdir -p /srv/data/deep; seq 200000 >/srv/data/deep/rows; echo x >/var/beside; echo y >/run/kept/f
        echo own >/etc/sites/own; rm -r /etc/sites/default /first-run /etc/motd /srv/seed; echo >/run/$'\\xff'
        rm -r /etc/sites/$'\\xe2\\x82' /etc/sites/$'caf\\xe9'";
    project.exec("db", write).unwrap();
    let volume = docker(&["volume", "inspect", "-f", "{{.Mountpoint}}", &format!("{}_kept", project.name)]);
    let _ = std::fs::set_permissions(volume, std::os::unix::fs::PermissionsExt::from_mode(0o710));
    let look = "ls -lnR --time-style=+ /srv/data /etc/sites /run /var; tail -n 1 /srv/data/deep/rows; ls -i /run/kept
        ls / /etc /srv";
    let written = project.exec("db", look).unwrap();
    let assert_kept = |host: &Host, starts| {
        host.events.times(starts, "start", "db");
        host.ready("db");
        assert_eq!(project.exec("db", look).unwrap(), written);
    };

    docker(&["kill", &project.running("db")[0]]);
    assert_kept(host, 2);
    host.ok(&["restart", "db"]);
    assert_kept(host, 3);
    // Containers that cannot start must not push out the one that has the files.
    host.power_off();
    let taken = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    host.start();
    until("three starts have failed", || host.status()["workloads"][0]["failures"].as_u64() >= Some(3));
    drop(taken);
    assert_kept(host, 4);

    project.write(host, &text(2));
    host.ok(&["apply", "app"]);
    project.exec("db", "test ! -e /srv/data && ls /etc/sites/default /first-run && test -e /run/kept/f").unwrap();
    host.ok(&["remove", "db"]);
}

fn a_service_that_starts_first_keeps_its_files_at_a_restart() {
    let Site { host, project } = &Site::new(
        "services:
  web: {image: IMAGE, init: true, command: sleep 999, deploy: {update_config: {order: start-first}}}",
    );
    host.ok(&["apply", "app"]);
    project.exec("web", "echo kept >/upload").unwrap();
    host.ok(&["restart", "web"]);
    assert_eq!((host.events.count("start", "web"), project.exec("web", "cat /upload")), (2, Ok("kept".to_owned())));
}

fn a_service_that_joins_another_is_restarted_with_it() {
    let Site { host, project } = &Site::new(
        "x-base: &base {image: IMAGE, init: true, command: sleep 999, restart: always}
services:
  tunnel: {<<: *base, volumes: [/shared]}
  app: {<<: *base, network_mode: 'service:tunnel', volumes_from: [tunnel]}",
    );
    host.ok(&["apply", "app"]);
    project.exec("tunnel", "echo x >/shared/file").unwrap();
    let namespace = |service| project.exec(service, "cat /shared/file && readlink /proc/self/ns/net");
    assert_eq!(namespace("app").unwrap(), namespace("tunnel").unwrap());

    docker::docker(&["kill", &project.running("tunnel")[0]]);
    host.events.times(2, "start", "app");
    host.ok(&["wait", &project.name]);
    assert_eq!(namespace("app").unwrap(), namespace("tunnel").unwrap());
    assert_eq!(host.events.count("start", "app"), 2);
}

fn a_service_with_ports_is_reached_through_the_ingress() {
    let Site { host, project } = &Site::new(
        "services:
  client: {image: IMAGE, init: true, command: sleep 999}
  web:
    image: longshore/builtin
    command: sample-app
    x-longshore: {ports: {http: {port: 80, to: 8080}}}",
    );
    host.ok(&["apply", "app"]);
    // The task does not listen on port 80, so only the proxy can answer there.
    let answer =
        project.exec("client", r"exec 3<>/dev/tcp/web/80; printf 'GET / HTTP/1.0\r\nHost: web\r\n\r\n' >&3; cat <&3");
    assert!(answer.as_ref().unwrap().contains(" 200 "), "{answer:?}");
}

fn an_image_that_the_host_has_for_another_platform_is_pulled() {
    let registry = Registry::start();
    let other = image::Temporary(format!("{}-s390x", registry.image));
    let architecture = docker(&["version", "--format", "{{.Server.Arch}}"]);
    let app =
        json!({"image": registry.image, "platform": format!("linux/{architecture}"), "command": ["sh", "-c", IDLE]});
    let Site { host, project } = &Site::new(&format!("services: {{app: {app}}}"));
    host.write("image/Dockerfile", "FROM scratch\nCOPY Dockerfile /\n");
    let folder = host.path("image");
    docker(&["build", "--platform=linux/s390x", "--tag", &registry.image, "--tag", &other.0, folder.to_str().unwrap()]);
    host.ok(&["apply", "app"]);
    assert_eq!(project.exec("app", "echo runs").as_deref(), Ok("runs"));
}
