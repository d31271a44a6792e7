"""Serves the bed's mirror over HTTPS: mirror.py ADDRESS SITE KEYS."""

import ssl
import sys
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    def finish(self) -> None:
        super().finish()
        # apt 3 takes an end without TLS's own goodbye for an error.
        with suppress(OSError):
            self.request.settimeout(1)
            self.request.unwrap()


address, site, keys = sys.argv[1:]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(f"{keys}/server.crt", f"{keys}/server.key")
server = ThreadingHTTPServer((address, 443), partial(Handler, directory=site))
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
