"""A loopback proxy that adds a millisecond to each round trip: MODULE LISTEN_PORT SERVER_PORT."""

import socket
import sys
import threading
import time
from contextlib import suppress


def relay(source, sink):
    with suppress(OSError), source, sink:
        while chunk := source.recv(1 << 20):
            time.sleep(0.0005)
            sink.sendall(chunk)


with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
    print("ready", flush=True)
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[2])))
        for source, sink in (ends, ends[::-1]):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=relay, args=(source, sink), daemon=True).start()
