# A whole application. Its programs are stand-ins from the built-in image, so nothing is pulled.
# Up: logs, db, migrate, web. A drain goes the other way.
daemons:
  logs:
    task: logs.json
services:
  web:
    task: web.json
    count: 3
    needs: [db, migrate]
    ports:
      http: {port: 80, to: 8080, listen: "127.0.0.1:8480"}
  db:
    task: db.json
jobs:
  migrate:
    task: migrate.json
    needs: [db]
    overrides:
      migrate: {environment: {SCHEMA: 1}}
