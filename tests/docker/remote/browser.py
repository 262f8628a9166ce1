"""Uses the dashboard as a person would. The first argument names a scenario, and the second is the link from `ui`."""

import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

from own_network import enter, outside
from playwright.sync_api import Browser, BrowserContext, Locator, Page, expect, sync_playwright

expect.set_options(timeout=90_000)
complaints: list[str] = []


def longshore(*arguments: str) -> str:
    return outside(lambda: subprocess.check_output([os.environ["LONGSHORE"], *arguments], text=True)).result()


def open_page(context: BrowserContext, link: str) -> Page:
    """Opens a page on which an exception, a dialog, a breach of its policy and a request to elsewhere all count."""
    page, origin = context.new_page(), link.split("#")[0]
    page.on("pageerror", lambda error: complaints.append(f"{error} {error.stack}"))
    page.on("dialog", lambda dialog: complaints.append(f"a dialog says {dialog.message}"))
    page.on("console", lambda line: complaints.append(line.text) if "Security Policy" in line.text else None)
    page.on("request", lambda request: None if request.url.startswith(origin) else complaints.append(request.url))
    page.goto(link)
    return page


def look(page: Page, name: str) -> None:
    """Checks that the page fits a desktop and a phone, and keeps a picture of each."""
    for variant, width, height in [("phone", 375, 760), ("dark", 1200, 760), ("light", 1200, 760)]:
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme="dark" if variant == "dark" else "light")
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width, f"{name} is wider than {width}"
        if folder := os.environ.get("LONGSHORE_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{variant}.png", full_page=not page.get_by_role("dialog").count())


def press(page: Page, control: Locator) -> None:
    """Reaches a control with the Tab key alone, and presses Enter."""
    expect(control).to_be_enabled()
    for _ in range(100):
        if control.evaluate("(it) => it === document.activeElement"):
            return page.keyboard.press("Enter")
        is_behind = control.evaluate("(it) => it.compareDocumentPosition(document.activeElement) & 4")
        page.keyboard.press("Shift+Tab" if is_behind else "Tab")
    raise AssertionError(f"the keyboard does not reach {control}")


def go(page: Page, name: str) -> None:
    press(page, page.get_by_role("link", name=name, exact=True).first)


def confirm(page: Page, verb: str, preview: str) -> None:
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(preview)
    look(page, f"dialog-{verb.lower().replace(' ', '-')}")
    assert f"asks to {verb.lower()}" not in longshore("events"), "the dry run has acted"
    press(page, dialog.get_by_role("button", name=verb))
    expect(dialog).to_have_count(0)


def edit(file: str, old: str, new: str) -> None:
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def deploys(browser: Browser, link: str, port: str) -> None:
    page = open_page(browser.new_context(), link)
    why, rollout = page.get_by_role("region", name="Why"), page.get_by_role("region", name="Rollout")
    releases = page.get_by_role("region", name="Releases")
    expect(page.get_by_text("Nothing is deployed yet")).to_be_visible()
    assert "token" not in page.url
    longshore("apply", "shop")
    expect(page.get_by_role("row").filter(has_text="web")).to_contain_text("3 of 3")
    expect(why).to_have_text("Nothing waits, and nothing has failed.")
    look(page, "overview")

    # A good deploy, under a little load.
    go(page, "web")
    is_done = threading.Event()

    def send_requests() -> None:
        for _ in range(2000):
            if not is_done.wait(0.05):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/").read()

    outside(send_requests)
    edit("shop/web.json", "builtin:1", "builtin:2")
    longshore("apply", "shop", "--detach")
    expect(rollout).to_contain_text(re.compile(r"Release 2.*ready.*Release 1"))
    for title in ["Memory", "Requests"]:
        expect(page.get_by_role("figure").filter(has_text=title)).to_contain_text(re.compile(r"Peak [1-9]"))
    look(page, "rollout")
    expect(releases.locator("summary").first).to_contain_text(re.compile("#2succeeded.*by developer"))
    expect(releases.locator("ins").first).to_have_text("longshore/builtin:2")
    is_done.set()

    # A bad one is rolled back.
    edit("shop/web.json", '"--db", "db:5432"', '"--no-such-flag"')
    longshore("apply", "shop", "--detach")
    expect(releases.locator("summary").first).to_contain_text("#3rolled back")
    expect(why).to_contain_text(json.loads(longshore("why", "web", "--json"))[0]["message"][:30])
    look(page, "rolled-back")

    press(page, page.get_by_role("button", name="Roll back to #1"))
    confirm(page, "Roll back", "longshore/builtin:1")
    expect(releases.locator("summary").first).to_contain_text("rollback to 1")
    press(page, page.get_by_role("button", name="Scale"))
    page.keyboard.type("99999")
    expect(page.get_by_role("dialog")).to_contain_text("use at most")
    expect(page.get_by_role("dialog").get_by_role("button", name="Scale")).to_be_disabled()
    page.keyboard.press("Control+A")
    page.keyboard.type("1")
    confirm(page, "Scale", "count")
    expect(rollout).to_contain_text("1 of 1 tasks are ready")
    press(page, page.get_by_role("button", name="Restart"))
    confirm(page, "Restart", "This stops 1 task")
    longshore("wait", "web")

    go(page, "Logs")
    expect(page.get_by_role("log")).to_contain_text("tick 9")
    page.keyboard.press("/")
    page.keyboard.type("LISTENING on")
    expect(page.get_by_role("log").locator("mark").first).to_have_text("listening on")
    expect(page.get_by_role("log")).not_to_contain_text("tick")
    look(page, "logs")

    # With its database stopped, the next task of web waits.
    longshore("stop", "db", "--force")
    longshore("scale", "web=2", "--detach")
    go(page, "Needs")
    expect(page.locator(".arrow.blocked title")).to_have_text("web needs db")
    expect(page.locator(".node.cause .name")).to_have_text("db")
    look(page, "needs")
    go(page, "Overview")
    expect(why).to_contain_text("waits for service db")
    look(page, "trouble")
    longshore("restart", "db")

    go(page, "Drain")
    expect(page.locator(".timeline strong")).to_have_text([re.compile("web"), "db", "logs"])
    look(page, "drain")
    press(page, page.get_by_role("button", name="Drain"))
    confirm(page, "Drain", "At worst it takes")
    expect(page.get_by_role("heading", level=1)).to_contain_text("drained")
    go(page, "Events")
    expect(page.get_by_role("table")).to_contain_text("developer asks to drain the host")
    look(page, "events")
    go(page, "Trace")
    expect(page.get_by_role("img", name=re.compile("^logs.* to engine: Reported.*stopped")).first).to_be_attached()
    look(page, "trace")


class OtherSite(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()


def safety(browser: Browser, link: str, markup: str, listener: str, viewer: str) -> None:
    context, (origin, key) = browser.new_context(ignore_https_errors=True), link.split("#token=")
    page = open_page(context, link)
    expect(page.get_by_role("region", name="Why")).to_contain_text(markup)
    go(page, "web")
    expect(page.get_by_role("region", name="Releases")).to_contain_text(markup)
    page.goto(f"{origin}#/logs/web")
    expect(page.get_by_role("log")).to_contain_text("5000")
    # These lines are far older than the last ones, which are all that the page has.
    for words, line in [("<script>", markup), ("red", r"red \u{202e}txet")]:
        page.get_by_role("searchbox").fill(words)
        expect(page.get_by_role("log").locator(".text").last).to_have_text(line)
    page.goto(f"{origin}#/workload/{markup.replace('/', '%2F')}")
    expect(page.get_by_role("heading", level=1)).to_have_text(markup)
    assert page.locator("main img, main script").count() == 0
    expect(open_page(context, f"{origin}#/events").get_by_role("table")).to_contain_text("asks to apply")

    # Another site gets nothing, even if it has somehow got the key.
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), OtherSite)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    other = context.new_page()
    other.goto(f"http://127.0.0.1:{server.server_port}/")
    attempt = "([url, options]) => fetch(url, options).then((it) => it.status, () => 'blocked')"
    authorized = {"headers": {"authorization": f"Bearer {key}"}}
    assert other.evaluate(attempt, [f"{origin}api/v1/status", authorized]) == "blocked"
    other.evaluate(attempt, [f"{origin}api/v1/drain", {"method": "POST", "mode": "no-cors", "body": "{}"}])
    rebound = other.goto(origin.replace("127.0.0.1", "rebound.test"))
    assert rebound and rebound.status == 403
    assert context.request.post(f"{origin}api/v1/drain").status == 401
    assert json.loads(longshore("status", "--json"))["drain"] is None

    # The listener serves the same pages, to a token.
    page = open_page(context, listener)
    page.get_by_label("Token").fill("lsh_wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    look(page, "sign-in")
    page.get_by_label("Token").fill(viewer)
    page.keyboard.press("Enter")
    go(page, "web")
    expect(page.get_by_role("region", name="Releases")).to_contain_text("environment.KEY")
    assert "c4nary" not in page.content() and page.locator("main button").count() == 0
    longshore("token", "revoke", "viewer")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")


def large(browser: Browser, link: str) -> None:
    page = open_page(browser.new_context(), link)
    go(page, "web")
    rows = page.locator(".tasks tbody tr")
    expect(page.get_by_role("region", name="Why")).to_contain_text("job gate, which is running")
    expect(rows.filter(has_text="waiting for job gate")).to_have_count(1000)
    page.evaluate("""() => {
        window.touched = new Set();
        const note = (records) => records.forEach(({target}) => touched.add((target.parentElement ?? target).closest("tr")));
        const all = {subtree: true, childList: true, characterData: true, attributes: true};
        new MutationObserver(note).observe(document.querySelector(".tasks tbody"), all);
        window.before = [...document.querySelectorAll(".tasks tbody tr")];
    }""")
    longshore("scale", "web=1001", "--detach")
    expect(rows).to_have_count(1001)
    assert page.evaluate("() => before.filter((row) => !row.isConnected || touched.has(row)).length") == 0


def fleet(browser: Browser, link: str) -> None:
    page = open_page(browser.new_context(), link)
    worker = page.get_by_role("article").filter(has_text="worker")
    expect(page.get_by_role("row").filter(has_text="web")).to_contain_text("2 of 2")
    expect(worker).to_contain_text("1 task")
    look(page, "fleet")
    press(page, worker.get_by_role("button", name="Drain"))
    confirm(page, "Drain", "1 task of service web")
    expect(worker).to_contain_text("drained")
    go(page, "web")
    expect(page.get_by_role("figure").filter(has_text="Memory")).to_contain_text(re.compile(r"Peak [1-9]"))
    press(page, page.get_by_role("button", name="Scale"))
    page.keyboard.type("1")
    confirm(page, "Scale", "service web")
    expect(page.get_by_role("region", name="Rollout")).to_contain_text("1 of 1 tasks are ready")
    go(page, "Needs")
    expect(page.locator(".node .name")).to_have_text("web")
    page.get_by_label("Scope").select_option("host")
    expect(page.get_by_role("link", name="Trace")).to_be_visible()


if __name__ == "__main__":
    enter([int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", " ".join(sys.argv))])
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP rebound.test 127.0.0.1"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        try:
            globals()[sys.argv[1]](chromium, *sys.argv[2:])
        finally:
            assert not complaints, complaints
