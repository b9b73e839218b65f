"""The web page, in Firefox."""

import os
import signal

import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

from tests.checkpoints.parrot import Parrot
from tests.support.paths import environment, needs_shared_data
from tests.support.server import ready_workers, serve, wait_until

pytestmark = needs_shared_data
ATTACK = "<script>document.title='taken'</script><img src=x onerror=\"document.title='taken'\">"
REPLY = [
    *["<think>", "Let me <b>see</b>.", "</think>"],
    f"# Title\n\n**Bold** and `code`. {ATTACK} "
    "[link](https://example.com/a) [bad](javascript:alert(1))\n\n",
    "- one\n- two\n  1. inner\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```html\n<script>\n```",
]
# Firefox is to reach nothing but loopback, which it never sends through a proxy.
OFFLINE = {
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": 1,
    "network.proxy.socks_remote_dns": True,
    "network.proxy.failover_direct": False,
    "network.dns.disabled": True,
    "toolkit.telemetry.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}


@pytest.fixture(scope="module")
def browser():
    programs = environment("browser") / "bin"
    options = webdriver.FirefoxOptions()
    options.binary_location = str(programs / "FirefoxApp" / "firefox")
    options.add_argument("-headless")
    for name, value in OFFLINE.items():
        options.set_preference(name, value)
    libraries = {"LD_LIBRARY_PATH": str(programs.parent / "lib")}
    service = webdriver.FirefoxService(
        str(programs / "geckodriver"), env={**os.environ, **libraries}
    )
    with webdriver.Firefox(options, service) as browser:
        browser.set_window_size(1200, 800)
        yield browser


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    return browser.execute_script(script, selector)


def say(browser, text, **fields):
    """The page has no control for the fields that script a model, so they are added on the way."""
    browser.execute_script(
        """const fields = arguments[0], plain = (window.plain ??= window.fetch.bind(window));
        window.fetch = (path, options) => plain(path, options.body ? {...options,
            body: JSON.stringify({...JSON.parse(options.body), ...fields})} : options);""",
        fields,
    )
    browser.find_element("id", "message").send_keys(text, Keys.ENTER)


def test_a_chat_shows_markdown_folds_reasoning_and_keeps_html_as_text(browser, tmp_path):
    parrot = Parrot(tmp_path, REPLY)
    with parrot.serve("hf/qwen3") as server:
        browser.get(server.url)
        say(browser, ATTACK, **parrot.script(REPLY))
        wait_until(lambda: "tokens at" in "".join(texts(browser, ".note")))
        assert texts(browser, ".user") == [ATTACK]
        assert ATTACK in texts(browser, ".answer p")[0]
        assert texts(browser, "details:not([open]) div") == ["Let me <b>see</b>."]
        assert texts(browser, ".answer :is(h1, strong, a, ol li, td, code)") == [
            *["Title", "Bold", "code", "link", "inner", "1", "2", "<script>"]
        ]
        assert (texts(browser, "#turns :is(script, img, b)"), browser.title) == ([], "Amoeba")
        loaded = browser.execute_script(
            "return performance.getEntriesByType('resource').map(r => r.name)"
        )
        assert loaded and all(url.startswith(server.url) for url in loaded)

        say(browser, "Again", **parrot.script(REPLY))
        wait_until(lambda: sum("tokens at" in note for note in texts(browser, ".note")) == 2)
        first, second = (int(note.split(" of ")[1].split()[0]) for note in texts(browser, ".note"))
        assert second > first + len("Again")


def test_it_asks_for_the_key_stops_an_answer_and_sees_a_worker_leave_and_return(browser, tmp_path):
    model = Parrot(tmp_path, []).folder
    with serve(model, "--workers", 2, "--threads", 1, api_key="secret") as server:
        browser.get(server.url)
        for key, words in (("wrong", "needs its API key"), ("secret", "is wrong")):
            wait_until(lambda: words in "".join(texts(browser, "dialog[open]")))  # noqa: B023
            browser.find_element("id", "key").send_keys(key, Keys.ENTER)
        wait_until(lambda: texts(browser, "#legend .disk") == ["0 on disk"])

        say(browser, "Go on", logit_bias={ord("a"): 100})
        wait_until(lambda: "aaa" in "".join(texts(browser, ".answer")))
        victim = ready_workers(server, 2)[0].pid
        os.kill(victim, signal.SIGSTOP)
        browser.find_element("id", "stop").click()
        wait_until(lambda: texts(browser, ".note") == ["Stopped."])
        wait_until(lambda: server.status().running_sequences == 0)

        def shown():
            return {int(title.split()[1]) for title in texts(browser, ".worker h3")}

        assert victim in shown()
        server.process.send_signal(signal.SIGSTOP)  # So that it starts no replacement yet.
        try:
            os.kill(victim, signal.SIGKILL)
            wait_until(lambda: len(shown()) == 1 and victim not in shown())
        finally:
            server.process.send_signal(signal.SIGCONT)
        workers = {worker.pid for worker in ready_workers(server, 2, without=victim)}
        wait_until(lambda: shown() == workers)
