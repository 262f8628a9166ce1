# A log collector, and a service that logs to it. Run it with `longshore up` and this folder.
daemons:
  logs:
    task: logs.json
services:
  web:
    task: web.json
    count: 1
    needs: [logs]
