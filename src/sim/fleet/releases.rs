//! What a fleet's release fixes: its images and its files.

use sha2::{Digest, Sha256};

use super::*;
use crate::model::FileCopy;
use crate::model::fleet::{FleetImage, FoundImage};
use crate::sim::program::with_file;
use crate::spec::{PinnedImage, VolumeSource};

/// Applies a service without tasks, so that no host has to get its image. Gives whether that has made a release.
async fn apply_with(fleet: &mut Fleet, found: FoundImage) -> Result<bool, Refusal> {
    let web = service(task("web", [version(1).container("main")]), 0);
    let images = BTreeMap::from([(web.task.containers[0].image.clone(), found)]);
    let stack = stack([], [web]);
    let apply = || Command::Apply(Box::new(FleetApply { images: images.clone(), ..request(&stack) }));
    Ok(!fleet.ask::<ApplyResult>(apply).await?.releases.is_empty())
}

fn pinned(fleet: &Fleet) -> FleetImage {
    fleet.hosts[0].orders.borrow().workloads["web"].revision.images.values().next().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn a_moved_tag_makes_a_release_and_another_managers_old_copy_does_not_undo_it() {
    let mut fleet = Fleet::start(1, 3).await;
    let image = |digit: &str| PinnedImage {
        id: digit.into(),
        digest: Some(format!("main@sha256:{}", digit.repeat(64)).parse().unwrap()),
    };
    // The manager, what it has under the name, whether it has just pulled that, and what the fleet then has.
    let steps =
        [(0, "a", false, "a"), (1, "b", true, "b"), (0, "a", false, "b"), (2, "a", false, "b"), (1, "a", false, "a")];
    let mut before = "";
    for (manager, has, is_fresh, expected) in steps {
        let found = FoundImage::Pulled { image: image(has), host: id_of(manager), is_fresh };
        assert_eq!(apply_with(&mut fleet, found).await.unwrap(), expected != before);
        fleet.pass(2).await;
        assert_eq!(pinned(&fleet), FleetImage::Pulled(image(expected)));
        before = expected;
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_without_a_registry_must_change_on_every_host_that_has_it() {
    let mut fleet = Fleet::start(1, 3).await;
    let built = |ids: &[&str]| {
        FoundImage::Built(ids.iter().enumerate().map(|(host, id)| (id_of(host), (*id).into())).collect())
    };
    assert!(apply_with(&mut fleet, built(&["a", "b"])).await.unwrap());
    assert!(!apply_with(&mut fleet, built(&["a", "b", "c"])).await.unwrap());
    let refusal = apply_with(&mut fleet, built(&["new", "b", "c"])).await.unwrap_err().to_string();
    assert!(refusal.contains("has changed on host h0, and not on h1"), "{refusal}");
    assert!(apply_with(&mut fleet, built(&["b", "b", "b"])).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn two_services_share_a_file_that_changes_while_one_waits_for_the_other() {
    let mut fleet = Fleet::start(1, 3).await;
    for content in ["old", "new"] {
        let (path, sha256) = ("/workspace/shared.conf".to_owned(), Some(hex::encode(Sha256::digest(content))));
        let reader = |name| {
            let mut task = with_file(task(name, [version(1).container("main")]));
            Arc::make_mut(&mut task).volumes[0].source =
                VolumeSource::Beside { path: path.clone(), sha256: sha256.clone() };
            service(task, 3)
        };
        let stack = stack([], [reader("api"), Service { needs: vec![name("api")], ..reader("web") }]);
        let files = BTreeMap::from([(path.clone(), FileCopy { content: content.into(), uid: 0, gid: 0, mode: 0o644 })]);
        fleet
            .must::<ApplyResult>(|| Command::Apply(Box::new(FleetApply { files: files.clone(), ..request(&stack) })))
            .await;
        fleet.settle().await;
    }
    let tasks = fleet.hosts.iter().flat_map(|host| host.machine.assignments()).filter(|run| !run.is_system());
    assert_eq!(tasks.map(|run| run.revision()).collect::<Vec<_>>(), [2; 6]);
}
