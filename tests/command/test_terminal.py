"""The chat, as someone at a terminal has it."""

import os
import pty
import select
import signal

import psutil
import pytest

from tests.support.paths import AMOEBA
from tests.support.server import LOOPBACK_ONLY, PATIENCE, children, serve, wait_until

UP, LEFT, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x03", "\x04"


class Chat:
    def __init__(self, *arguments):
        environment = {**os.environ, **LOOPBACK_ONLY, "TERM": "xterm", "LC_ALL": "C"}
        self.pid, self._terminal = pty.fork()
        if self.pid == 0:
            os.execve(AMOEBA, [AMOEBA, "run", *map(str, arguments)], environment)

    def type(self, keys, until="> "):
        """What then appears, up to the text `until` at its end."""
        os.write(self._terminal, keys.encode())
        screen = b""
        while not screen.endswith(until.encode()) or (keys.endswith("\n") and b"\n" not in screen):
            assert select.select([self._terminal], [], [], PATIENCE)[0], screen
            screen += os.read(self._terminal, 1 << 16)
        return screen.decode()

    def prompt_tokens(self, keys):
        return int(self.type(keys).split(" prompt tokens")[0].rpartition("(")[2])

    def end(self, keys):
        os.write(self._terminal, keys.encode())
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


@pytest.fixture
def start():
    chats = []
    yield lambda *arguments: chats.append(Chat(*arguments)) or chats[-1]
    for chat in chats:
        if psutil.pid_exists(chat.pid):
            os.kill(chat.pid, signal.SIGKILL)
            os.waitpid(chat.pid, 0)


def test_lines_are_edited_and_recalled_and_commands_are_obeyed(start, tiny_moe, plain_server):
    def tokens(text):
        chat = [{"role": "user", "content": text}]
        return plain_server.generate([chat], max_new_tokens=0)[0].usage.prompt_tokens

    chat = start(tiny_moe, "--max-tokens", 2)
    assert "Loading [" in chat.type("")
    assert "/clear" in chat.type("/help\n")
    assert "limit is 1024" in chat.type("x" * 2000 + "\n")
    assert chat.prompt_tokens(f"t歪e{LEFT}\x7fh\n") == tokens("the")
    assert chat.prompt_tokens("more\n") > tokens("the") + len("more")
    chat.type("/clear\n")
    chat.type("dropped", until="dropped")
    assert "/exit" in chat.type(CTRL_C)
    chat.type(f"{UP}{UP}{UP} 歪\\\n", until=". ")
    assert chat.prompt_tokens("/path\n") == tokens("the 歪\n/path")
    assert chat.end("/exit\n") == 0


def test_ctrl_c_stops_an_answer_that_has_not_begun_and_the_chat_goes_on(start, tiny_moe):
    with serve(tiny_moe, "--workers", 1, "--heartbeat-timeout", 600) as server:
        chat = start("--server", server.address, "--max-tokens", 2)
        chat.type("")
        [worker] = children(server, "worker")
        worker.suspend()
        try:
            chat.type("Hi\n", until="\n")
            wait_until(lambda: server.status().running_sequences)
            assert "Stopped." in chat.type(CTRL_C)
        finally:
            worker.resume()
        assert "Decode rate" in chat.type("Hi\n")
        assert chat.end(CTRL_D) == 0
