//! A fleet that is deployed to and watched from a laptop, with no registry anywhere.

use super::*;
use crate::kit::sshd::Sshd;
use crate::remote::browser::browse;

tests![a_laptop_pushes_its_images_and_files_and_shows_the_fleet];

fn a_laptop_pushes_its_images_and_files_and_shows_the_fleet() {
    let (fleet, sshd, image) =
        (Fleet::start(1, 1), Sshd::start(), image::Temporary(image::import("ENV PATH=/bin ORIGIN=laptop")));
    let laptop = sshd.laptop_for(&fleet.lan.hosts[0]);
    let has_image = |index| fleet.lan.spawn(index, &["docker", "image", "inspect", &image.0]).finish().code == Some(0);
    laptop.write("site/page", "sent");
    let mount = json!({"sourceVolume": "site", "containerPath": "/site", "readOnly": true});
    let main = sh("main", &format!("echo $ORIGIN $(cat /site/page); {IDLE}"))
        .with(json!({"image": image.0, "mountPoints": [mount]}));
    let task = task([main]).with(json!({"volumes": [{"name": "site", "host": {"sourcePath": "site"}}]}));
    let web = json!({"task": task, "count": 2, "rollout": {"settle": "0s"}});
    let push = |web: &Value, flags: &[&str]| {
        laptop.try_apply(&json!({"services": {"web": web}}), &[&["--fleet", "--push-images"], flags].concat())
    };

    push(&web, &["--dry-run"]).exits(0).says("a dry run does not send image");
    push(&web.clone().with(json!({"needs": ["nothing"]})), &[]).exits(2);
    assert!(!has_image(0));
    push(&web, &[]).exits(0).says("sending image").says("to h2");
    assert_eq!(fleet.hosts_of("web"), [0, 1]);
    until("both tasks have printed", || {
        laptop.ok(&["logs", "--fleet", "web"]).stdout.matches("laptop sent").count() == 2
    });
    let again = push(&web, &[]).exits(0);
    assert!(again.stdout.contains("unchanged") && !again.stderr.contains("image"), "{again:?}");
    assert_eq!(laptop.ok(&["exec", "--fleet", "web", "--", "cat", "/site/page"]).stdout, "sent");
    browse(&laptop, "fleet", &[]);
}
