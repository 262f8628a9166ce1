//! A store whose records lack the fields and the kinds that store format 1 began without.

use redb::{ReadableTable, TableDefinition};

use crate::kit::*;

tests![a_definition_keeps_its_open_ports_until_it_changes, a_stack_adopts_its_file_and_its_folder];

/// Kills the agent, and takes out of its store what the first release did not write.
fn as_first_released(host: &mut Host) {
    host.kill();
    let database = redb::Database::open(host.path("state/store.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut table = transaction.open_table(TableDefinition::<&str, &[u8]>::new("records")).unwrap();
    table.retain(|key, _| !key.starts_with("stack/")).unwrap();
    let workloads = ReadableTable::range(&table, "workload/".."workload0").unwrap().map(Result::unwrap);
    let workloads: Vec<(_, Value)> =
        workloads.map(|(key, json)| (key.value().to_owned(), serde_json::from_slice(json.value()).unwrap())).collect();
    for (key, mut record) in workloads {
        for field in ["uses_port_address", "definition"] {
            record.as_object_mut().unwrap().remove(field).unwrap();
        }
        table.insert(key.as_str(), record.to_string().as_bytes()).unwrap();
    }
    drop(table);
    transaction.commit().unwrap();
}

fn redis(script: &str) -> Value {
    let service = runs(sh("main", script).with(json!({"portMappings": [{"containerPort": 6379}]})));
    json!({"services": {"redis": service.with(json!({"rollout": {"settle": "1s"}}))}})
}

fn a_definition_keeps_its_open_ports_until_it_changes() {
    let mut host = Host::started();
    host.apply(&redis(IDLE));
    as_first_released(&mut host);
    host.start();
    let state = || {
        host.ok(&["restart", "redis"]);
        let address = text(&host.ready("redis")["containers"][0]["ports"][0]["hostAddress"]).to_owned();
        (address, host.call(&["doctor"]).stdout.contains("picks for service redis are open"))
    };
    host.apply(&redis(IDLE));
    host.try_apply(&redis("exit 1"), &[]).exits(1).says("was rolled back");
    assert_eq!(state(), ("0.0.0.0".to_owned(), true));
    host.apply(&redis(SLOW_TO_STOP));
    assert_eq!(state(), ("127.0.0.1".to_owned(), false));
}

fn a_stack_adopts_its_file_and_its_folder() {
    let host = Host::new();
    host.write("stacks/shop.json", redis(IDLE));
    let mut host = host.configured("[stacks]\ndir = \"stacks\"\n");
    host.apply(&redis(SLOW_TO_STOP).with(json!({"name": "shop"})));
    for folder in ["one", "two", "three"] {
        host.write(&format!("{folder}/deploy/longshore.json"), json!({"services": {"web": idle()}}));
    }
    host.ok(&["apply", "one/deploy"]);
    let running = host.running();
    as_first_released(&mut host);
    for _ in 0..2 {
        host.start();
        host.ok(&["wait", "shop"]);
    }
    assert_eq!((host.running(), host.log().matches("stack shop differs from its file").count()), (running, 1));
    host.ok(&["apply", "two/deploy"]);
    host.call(&["apply", "three/deploy"]).exits(2).says("two/deploy; add `name:`");
}
