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
jobs:
  migrate:
    task: migrate.json
    needs: [db]
    overrides:
      migrate: {environment: {SCHEMA: 1}}
