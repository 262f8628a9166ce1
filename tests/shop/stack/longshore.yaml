# Real programs, with default settings. It needs the secret db-password.
name: shop
services:
  db: {task: db.json}
  redis: {task: redis.json}
  web: {task: web.json, count: 2, needs: [db, redis, migrate]}
  worker: {task: worker.json, needs: [redis]}
  nginx: {task: nginx.json, needs: [web]}
jobs:
  migrate: {task: migrate.json, needs: [db]}
