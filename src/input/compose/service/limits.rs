//! Reads a service's limits and reservations, both from its own keys and from `deploy.resources`.

use serde_json::{Value, json};

use super::{Draft, linux};
use crate::input::compose::values::{self, bytes, cores, integer};
use crate::input::field::{Field, Object};
use crate::spec::{Cpu, Memory};

/// The keys whose number Docker takes as it is, each with its name in Docker's API.
const NUMBERS: [(&str, &str); 5] = [
    ("cpu_shares", "CpuShares"),
    ("cpu_period", "CpuPeriod"),
    ("cpu_quota", "CpuQuota"),
    ("oom_score_adj", "OomScoreAdj"),
    ("pids_limit", "PidsLimit"),
];
const THROTTLES: [(&str, &str); 4] = [
    ("device_read_bps", "BlkioDeviceReadBps"),
    ("device_read_iops", "BlkioDeviceReadIOps"),
    ("device_write_bps", "BlkioDeviceWriteBps"),
    ("device_write_iops", "BlkioDeviceWriteIOps"),
];

pub fn read(keys: &mut Object<'_, '_>, draft: &mut Draft) {
    for (key, name) in NUMBERS {
        draft.pass_to_host(json!({name: integer(&keys.get(key))}));
    }
    draft.container.linux.swappiness = keys.get("mem_swappiness").number(0..=100);
    draft.pass_to_host(json!({
        "CpusetCpus": keys.get("cpuset").trimmed_text(),
        "CpuRealtimePeriod": microseconds(&keys.get("cpu_rt_period")),
        "CpuRealtimeRuntime": microseconds(&keys.get("cpu_rt_runtime")),
        "MemorySwap": bytes(&keys.get("memswap_limit")),
        "OomKillDisable": keys.get("oom_kill_disable").boolean(),
    }));
    draft.container.linux.shared_memory = memory(&keys.get("shm_size"), "ShmSize", draft);
    set_limits(&keys.get("cpus"), &keys.get("mem_limit"), draft);
    draft.container.memory_reservation = memory(&keys.get("mem_reservation"), "MemoryReservation", draft);
    keys.get("blkio_config").object(|keys| {
        read_block_io(keys, draft);
        Some(())
    });
}

/// Reads `deploy.resources`, which outranks the service's own keys.
pub fn read_resources(resources: &mut Object<'_, '_>, draft: &mut Draft) {
    resources.get("limits").object(|limits| {
        set_limits(&limits.get("cpus"), &limits.get("memory"), draft);
        draft.pass_to_host(json!({"PidsLimit": integer(&limits.get("pids"))}));
        Some(())
    });
    resources.get("reservations").object(|reserved| {
        values::accept_without_effect(reserved, &["generic_resources"], "it is for Swarm");
        let stated = memory(&reserved.get("memory"), "MemoryReservation", draft);
        draft.container.memory_reservation = stated.or(draft.container.memory_reservation);
        draft.container.cpu = cores(&reserved.get("cpus")).map(|cores| Cpu((cores * f64::from(Cpu::CORE.0)) as u32));
        let devices = reserved.get("devices").objects(|keys| Some(linux::device_request(keys, None)));
        draft.pass_to_host(json!({"DeviceRequests": devices}));
        Some(())
    });
}

fn set_limits(cpus: &Field<'_>, limit: &Field<'_>, draft: &mut Draft) {
    draft.pass_to_host(json!({"NanoCpus": cores(cpus).map(|cores| (cores * 1e9).round() as i64)}));
    draft.container.memory = memory(limit, "Memory", draft).or(draft.container.memory);
}

/// Longshore counts whole MiB. Any other amount is rounded up for it, and Docker gets the exact one under `name`.
fn memory(field: &Field<'_>, name: &str, draft: &mut Draft) -> Option<Memory> {
    let exact = bytes(field).filter(|bytes| *bytes > 0)?;
    let rounded = Memory(u32::try_from(exact.unsigned_abs().div_ceil(1 << 20)).unwrap_or(u32::MAX));
    // This amount outranks one that was read before it.
    if let Some(Value::Object(host)) = draft.options.request.get_mut("HostConfig") {
        host.remove(name);
    }
    draft.pass_to_host(json!({name: (rounded.bytes() != exact).then_some(exact)}));
    Some(rounded)
}

fn microseconds(field: &Field<'_>) -> Option<i64> {
    match field.node().text()?.parse() {
        Ok(number) => Some(number),
        Err(_) => field.duration()?.as_micros().try_into().ok(),
    }
}

fn read_block_io(keys: &mut Object<'_, '_>, draft: &mut Draft) {
    let mut by_device = |key, own_key, name: &str| -> Vec<Value> {
        keys.get(key).objects(|device| {
            let amount = bytes(&device.get(own_key).required());
            Some(json!({"Path": device.get("path").required().trimmed_text()?, name: amount?}))
        })
    };
    for (key, name) in THROTTLES {
        draft.pass_to_host(json!({name: by_device(key, "rate", "Rate")}));
    }
    draft.pass_to_host(json!({"BlkioWeightDevice": by_device("weight_device", "weight", "Weight")}));
    draft.pass_to_host(json!({"BlkioWeight": keys.get("weight").number(0..=1000)}));
}
