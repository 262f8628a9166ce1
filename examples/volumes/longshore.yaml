# A service whose data is on a CSI volume. Drivers mount things, so this one needs root:
#
#   sudo longshore up examples/volumes
#
# Kill the driver, kill the agent, drain or reboot: the service goes on counting its starts from where it was.
daemons:
  disks:
    task: driver.json
    csi: {role: both}
services:
  counter:
    task: counter.json
    volumes: {data: counts}
volumes:
  counts: {driver: disks, size: 100MiB, access: single-node-writer}
