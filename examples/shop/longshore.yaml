# A whole application. Its programs are stand-ins from the built-in image, so nothing is pulled.
# Up: logs, db, migrate, web, proxy. A drain goes the other way.
daemons:
  logs:
    task: logs.json
services:
  proxy:
    task: proxy.json
    needs: [web]
  web:
    task: web.json
    count: 3
    needs: [db, migrate]
  db:
    task: db.json
    # Two must never share its folder, so the old one stops before the new one starts.
    minimumHealthyPercent: 0
    maximumPercent: 100
jobs:
  migrate:
    task: migrate.json
    needs: [db]
    overrides:
      migrate: {environment: {SCHEMA: 1}}
