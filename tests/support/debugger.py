"""A client of the Debug Adapter Protocol, as an IDE is."""

import json
import socket
import time


class Debugger:
    def __init__(self, port, process):
        while True:
            try:
                self._socket = socket.create_connection(("127.0.0.1", port), timeout=120)
                break
            except ConnectionRefusedError:
                assert process.poll() is None
                time.sleep(0.05)
        self._stream, self._sent, self._unread = self._socket.makefile("rb"), 0, []

    def close(self):
        self._stream.close()
        self._socket.close()

    def send(self, command, **arguments):
        self._sent += 1
        message = {"seq": self._sent, "type": "request", "command": command, "arguments": arguments}
        body = json.dumps(message).encode()
        self._socket.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        return self._sent

    def ask(self, command, **arguments):
        reply = self._wait_for("request_seq", self.send(command, **arguments))
        assert reply["success"], reply
        return reply.get("body")

    def event(self, name):
        return self._wait_for("event", name).get("body")

    def _wait_for(self, key, value):
        while not (found := [message for message in self._unread if message.get(key) == value]):
            length = int(self._stream.readline().split(b":")[1])
            self._stream.readline()
            self._unread.append(json.loads(self._stream.read(length)))
        self._unread.remove(found[0])
        return found[0]
