name: shop
daemons:
  disks:
    task: &task {containerDefinitions: [{name: a, image: a, portMappings: [{containerPort: 80}]}]}
    csi: both
    restart: {delay: 1s, maxAttempts: 3}
services:
  web:
    task: *task
    count: 2
    needs: [migrate]
    rollout: {settle: 3s, timeout: 5m}
    ports: {http: {port: 80, to: 8080, listen: "127.0.0.1:8480", check: /healthz}}
    routes: [{host: shop.example.com, path: /api, tls: acme}]
    overrides: {a: {environment: {A: 1}}}
jobs:
  migrate: {task: *task}
  nightly: {task: *task, schedule: "0 3 * * MON-FRI", timezone: Europe/Paris}
volumes:
  v: {driver: disks, size: 1GiB}
