use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::base::clock::Now;
use crate::base::golden;
use crate::ports::runtime::Result;
use crate::sim::testing::{TestHost, name, service, stack, task};
use crate::spec::{ContainerDefinition, Size};

const DAY: u64 = 24 * 60 * 60;
/// The disk is low while it holds more than `FakeImages::capacity` images of this size.
const IMAGE_SIZE: i64 = 1 << 30;

/// The images of a host. Each is made by [`FakeImages::add`].
#[derive(Default)]
struct FakeImages {
    ids_by_name: Mutex<BTreeMap<String, String>>,
    with_container: Mutex<BTreeSet<String>>,
    /// `None` stands for a disk that cannot be measured.
    capacity: Option<i64>,
    /// The id of an image that Docker refuses to remove.
    unremovable: Option<&'static str>,
}

impl FakeImages {
    fn add(&self, reference: &str, id: &str) {
        self.ids_by_name.lock().unwrap().insert(image(reference).tagged(), id.to_owned());
    }

    fn ids(&self) -> Vec<String> {
        self.ids_by_name.lock().unwrap().values().cloned().collect()
    }
}

#[async_trait]
impl ImageStore for FakeImages {
    fn pulls(&self) -> UnboundedReceiver<Pull> {
        mpsc::unbounded_channel().1
    }

    async fn id_of(&self, reference: &str) -> Result<Option<String>> {
        let images = self.ids_by_name.lock().unwrap();
        Ok(images.iter().find(|(name, id)| *name == reference || *id == reference).map(|(_, id)| id.clone()))
    }

    async fn pulled_id(&self, image: &Image) -> Result<Option<String>> {
        self.id_of(&image.tagged()).await
    }

    async fn in_use(&self) -> Result<BTreeSet<String>> {
        Ok(self.with_container.lock().unwrap().clone())
    }

    async fn free_space(&self) -> Result<Option<Size>> {
        let min_free = ImagesConfig::default().min_free.0;
        Ok(self.capacity.map(|capacity| Size(min_free + (capacity - self.ids().len() as i64) * IMAGE_SIZE)))
    }

    async fn remove(&self, _: &Image, id: &str) -> Result<()> {
        if self.unremovable == Some(id) {
            return Err(RuntimeError::Refused("it has a child image".to_owned()));
        }
        self.ids_by_name.lock().unwrap().retain(|_, other| other != id);
        Ok(())
    }
}

/// A collector with the default settings, which keep an unused image for 7 days.
struct Fixture {
    host: TestHost,
    images: Arc<FakeImages>,
    gc: ImageGc,
}

impl Fixture {
    async fn new(images: FakeImages) -> Fixture {
        let host = TestHost::start().await;
        let images = Arc::new(images);
        let gc = ImageGc {
            images: images.clone(),
            store: host.ports.store.clone(),
            engine: host.engine.clone(),
            config: ImagesConfig::default(),
        };
        Fixture { host, images, gc }
    }

    /// Adds the image `ID:1`, with the record that a pull by the agent leaves.
    async fn add_pulled(&self, id: &str, unused_since: Option<Timestamp>) {
        let reference = format!("{id}:1");
        self.images.add(&reference, id);
        let record = PulledImage { image: image(&reference), id: id.to_owned(), unused_since };
        self.gc.store.commit(vec![record.put(image_key(&record.image, id))]).await.unwrap();
    }

    async fn recorded_ids(&self) -> Vec<String> {
        self.gc.pulled_images().await.unwrap().into_values().map(|record| record.id).collect()
    }

    async fn pending_pulls(&self) -> usize {
        self.gc.store.scan(PendingPull::key("")).await.unwrap().len()
    }
}

fn image(reference: &str) -> Image {
    reference.parse().unwrap()
}

fn day(number: u64) -> Timestamp {
    Timestamp(Now::at_ms(0).wall.0 + Duration::from_secs(number * DAY))
}

#[test]
fn stored_records_keep_their_bytes() {
    golden::assert_round_trips::<PulledImage>("records/image");
    golden::assert_round_trips::<PendingPull>("records/pull");
}

#[tokio::test(start_paused = true)]
async fn unused_images_go_by_age_and_then_oldest_first_while_the_disk_is_low() {
    let cases: [(_, _, _, &[&str]); 6] = [
        // (today, how many images fit, the image that Docker keeps, the images that stay)
        (6, Some(4), None, &["a", "b", "c", "manual"]),
        (7, Some(4), None, &["a", "c", "manual"]),
        (7, None, None, &["a", "c", "manual"]),
        (6, Some(2), None, &["a", "manual"]),
        (6, Some(0), None, &["manual"]),
        (6, Some(3), Some("b"), &["a", "b", "manual"]),
    ];
    for (today, capacity, unremovable, expected) in cases {
        let fixture = Fixture::new(FakeImages { capacity, unremovable, ..FakeImages::default() }).await;
        for (id, unused_since) in [("a", 2), ("b", 0), ("c", 1)] {
            fixture.add_pulled(id, Some(day(unused_since))).await;
        }
        fixture.images.add("manual:1", "manual");
        fixture.gc.collect(day(today)).await.unwrap();
        assert_eq!(fixture.images.ids(), expected, "day {today}, capacity {capacity:?}");
        assert_eq!(fixture.recorded_ids().await, expected[..expected.len() - 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_that_has_a_container_or_a_workload_stays_on_a_full_disk() {
    let fixture = Fixture::new(FakeImages { capacity: Some(0), ..FakeImages::default() }).await;
    for id in ["applied", "running", "unused"] {
        fixture.add_pulled(id, Some(day(0))).await;
    }
    fixture.images.with_container.lock().unwrap().insert("running".to_owned());
    let container = ContainerDefinition::new(name("app"), image("applied:1"));
    fixture.host.apply(stack([], [service(task("web", [container]), 1)])).await;
    fixture.gc.collect(day(30)).await.unwrap();
    assert_eq!(fixture.images.ids(), ["applied", "running"]);
}

#[tokio::test(start_paused = true)]
async fn using_an_image_again_restarts_its_seven_days() {
    let fixture = Fixture::new(FakeImages::default()).await;
    fixture.add_pulled("a", None).await;
    for (today, has_container, stays) in
        [(0, false, true), (6, true, true), (8, false, true), (14, false, true), (15, false, false)]
    {
        *fixture.images.with_container.lock().unwrap() =
            if has_container { BTreeSet::from(["a".to_owned()]) } else { BTreeSet::new() };
        fixture.gc.collect(day(today)).await.unwrap();
        assert_eq!(fixture.images.ids() == ["a"], stays, "day {today}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_record_of_an_image_that_someone_removed_is_deleted() {
    let fixture = Fixture::new(FakeImages::default()).await;
    fixture.add_pulled("a", None).await;
    fixture.images.ids_by_name.lock().unwrap().clear();
    fixture.gc.collect(day(0)).await.unwrap();
    assert!(fixture.recorded_ids().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pull_makes_an_image_the_agents_unless_the_name_was_someone_elses() {
    let cases: [(_, _, _, &[&str]); 5] = [
        // (the name, its id before the pull, its id after the pull, the recorded ids)
        ("fresh:1", None, Some("new"), &["new", "ours"]),
        ("fresh:1", None, None, &["ours"]),
        ("ours:1", Some("ours"), Some("new"), &["new", "ours"]),
        ("manual:1", Some("manual"), Some("new"), &["ours"]),
        ("manual:1", Some("manual"), Some("manual"), &["ours"]),
    ];
    for (reference, before, after, expected) in cases {
        let fixture = Fixture::new(FakeImages::default()).await;
        fixture.add_pulled("ours", None).await;
        fixture.images.add("manual:1", "manual");
        let (hold, may_begin) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let pull = Pull { image: image(reference), replaced: before.map(str::to_owned), hold, ended };
        let pulls = Mutex::default();
        let pull_ended = Notify::new();
        let docker = async {
            let _ = may_begin.await;
            // A round in the middle of the pull must leave the pull's record alone.
            fixture.gc.record_ended_pulls(&pulls).await.unwrap();
            if let Some(id) = after {
                fixture.images.add(reference, id);
            }
            end.send(()).unwrap();
        };
        tokio::join!(fixture.gc.track_pull(pull, &pulls, &pull_ended), docker);
        fixture.gc.record_ended_pulls(&pulls).await.unwrap();
        assert_eq!(fixture.recorded_ids().await, expected, "{reference} from {before:?} to {after:?}");
        assert_eq!(fixture.pending_pulls().await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_image_under_the_name_of_a_dead_agents_pull_becomes_the_agents() {
    let fixture = Fixture::new(FakeImages::default()).await;
    let pending = PendingPull { image: image("a:1"), replaced: None };
    fixture.gc.store.commit(vec![pending.put("key")]).await.unwrap();
    fixture.images.add("a:1", "a");
    fixture.gc.record_ended_pulls(&Mutex::default()).await.unwrap();
    assert_eq!(fixture.recorded_ids().await, ["a"]);
    assert_eq!(fixture.pending_pulls().await, 0);
}
