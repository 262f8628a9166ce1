# The same shop, as a user of Compose would write it. It needs DB_PASSWORD.
x-app: &app
  image: 127.0.0.1:1/shop-app:1
  environment:
    - DB_PASSWORD

services:
  db:
    image: 127.0.0.1:1/shop-postgres:15
    restart: always
    environment:
      POSTGRES_PASSWORD: ${DB_PASSWORD:?}
    volumes:
      - pgdata:/data
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U shop -d postgres
      interval: 1s
      start_period: 1m
  redis:
    image: 127.0.0.1:1/shop-redis:7
    restart: unless-stopped
    volumes:
      - /cache
  migrate:
    <<: *app
    command: python3 app.py migrate
    depends_on:
      db: {condition: service_healthy}
  web:
    <<: *app
    image: 127.0.0.1:1/shop-app:${TAG:-1}
    restart: unless-stopped
    depends_on:
      db: {condition: service_healthy}
      redis: {condition: service_started}
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test: wget -qO- http://127.0.0.1:8000/health
      interval: 1s
      start_period: 10s
  nginx:
    image: 127.0.0.1:1/shop-nginx:1
    restart: always
    ports:
      - 127.0.0.1:8080:80
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    depends_on: [web]

volumes:
  pgdata:
