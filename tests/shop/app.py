"""The shop. `web` is gunicorn's application, and `python3 app.py migrate` and `worker` are its other programs."""

import json
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import closing
from wsgiref.types import StartResponse, WSGIEnvironment

import psycopg2
import redis

VERSION = os.environ["VERSION"]


def database() -> psycopg2.extensions.connection:
    password = os.environ["DB_PASSWORD"]
    return psycopg2.connect(host="db", user="shop", dbname="postgres", password=password, connect_timeout=3)


def queue() -> "redis.Redis[bytes]":
    return redis.Redis("redis", socket_timeout=5)


def place_order() -> int:
    """Gives the order's id, once it is committed."""
    with closing(database()) as link, link, link.cursor() as cursor:
        cursor.execute("insert into orders (version) values (%s) returning id", [VERSION])
        (order,) = cursor.fetchall()[0]
    queue().rpush("orders", order)
    return int(order)


def web(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    """The version `bad` serves, and fails its health check."""
    path = request["PATH_INFO"]
    body = json.dumps({"version": VERSION, "order": place_order() if path == "/order" else None}).encode()
    is_ill = path == "/health" and VERSION == "bad"
    start("500 Broken" if is_ill else "200 OK", [("Content-Length", str(len(body)))])
    return [body]


def migrate() -> None:
    with closing(database()) as link, link, link.cursor() as cursor:
        cursor.execute("create table if not exists orders (id serial primary key, version text)")
    print("migrated to", VERSION)


def worker() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    while True:
        if item := queue().blpop("orders", 2):
            print("shipped", item[1].decode(), flush=True)


if __name__ == "__main__":
    {"migrate": migrate, "worker": worker}[sys.argv[1]]()
