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
    return psycopg2.connect(host="db", user="shop", dbname="postgres", password=password, connect_timeout=30)


def queue() -> "redis.Redis[bytes]":
    return redis.Redis("redis", socket_timeout=30)


def place_order(reference: str) -> int:
    """Gives the order's id, once it is committed. A request that arrives twice leaves its reference twice."""
    with closing(database()) as link, link, link.cursor() as cursor:
        cursor.execute("insert into orders (version, reference) values (%s, %s) returning id", [VERSION, reference])
        (order,) = cursor.fetchall()[0]
    queue().rpush("orders", order)
    return int(order)


def web(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    """The version `bad` serves, and fails its health check."""
    path = request["PATH_INFO"]
    order = place_order(request["QUERY_STRING"]) if path == "/order" else None
    body = json.dumps({"version": VERSION, "order": order}).encode()
    is_ill = path == "/health" and VERSION == "bad"
    start("500 Broken" if is_ill else "200 OK", [("Content-Length", str(len(body)))])
    return [body]


def migrate() -> None:
    with closing(database()) as link, link, link.cursor() as cursor:
        cursor.execute("create table if not exists orders (id serial primary key, version text, reference text)")
    print("migrated to", VERSION)


def worker() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    while True:
        if item := queue().blpop("orders", 2):
            print("shipped", item[1].decode(), flush=True)


if __name__ == "__main__":
    {"migrate": migrate, "worker": worker}[sys.argv[1]]()
