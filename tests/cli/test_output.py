import io
import random
from contextlib import closing

import pytest

from makeroom import output
from makeroom.output import OutputWriter, output_size, read_output
from makeroom.views.output import copy_output
from shared_state import keys
from tests.harness import wait_until


def wait_for_size(redis, size):
    wait_until(lambda: output_size(redis, "job") == size)


@pytest.mark.parametrize("seed", range(4))
def test_head_and_tail_are_kept_however_the_bytes_arrive(redis, monkeypatch, seed):
    monkeypatch.setattr(output, "HEAD_BYTES", 50)
    monkeypatch.setattr(output, "TAIL_BYTES", 70)
    choose, written = random.Random(seed), b""
    for _ in range(2):
        written += b"\n[makeroom: the job runs again]\n" if written else b""
        with closing(OutputWriter(redis, "job")) as writer:
            for _ in range(choose.randint(1, 12)):
                chunk = choose.randbytes(choose.choice([1, 9, 33, 200]))
                writer.write(chunk)
                written += chunk
                if choose.random() < 0.6:
                    wait_for_size(redis, len(written))

        start = choose.randrange(40)
        kept = {
            piece.offset + n: byte
            for piece in read_output(redis, "job", start)
            for n, byte in enumerate(piece.data)
        }
        assert kept == {
            n: byte for n, byte in enumerate(written) if start <= n < 50 or n >= max(start, len(written) - 70)
        }
    assert redis.strlen(keys.output("job")) <= 20 + 50 + 70
    assert 0 < redis.ttl(keys.output("job")) <= 86_400


@pytest.mark.parametrize("server_options", [("--appendonly", "yes")])
def test_output_from_an_outage_arrives_afterwards(server, redis):
    with closing(OutputWriter(redis, "job")) as writer:
        writer.write(b"before ")
        wait_for_size(redis, 7)
        server.kill()
        writer.write(b"during")
        server.start()

    assert read_output(redis, "job") == [(0, b"before during")]


def test_a_lasting_outage_does_not_hold_the_job(server, redis, monkeypatch):
    monkeypatch.setattr(output, "CLOSE_SECONDS", 0.1)
    server.kill()

    with closing(OutputWriter(redis, "job")) as writer:
        for _ in range(20):
            writer.write(bytes(output.TAIL_BYTES))

    assert len(writer._head) + len(writer._tail) == output.HEAD_BYTES + output.TAIL_BYTES


def test_a_terminal_gets_only_text():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()

    copy_output([b"\x1b[31mcaf\xc3", b"\xa9\x1b[0m\r\n\x1b]0;title\x07\xff"], terminal)

    assert terminal.getvalue() == "café\n\\x1b]0;title\\x07\\xff"
