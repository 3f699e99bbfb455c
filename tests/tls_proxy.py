"""A reverse proxy on loopback that terminates TLS, configured as docs/production.md requires."""

import http.client
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class _ProxyHandler(BaseHTTPRequestHandler):
    def handle(self):
        # Chromium aborts its first handshake with a self-signed certificate, then retries.
        with suppress(ssl.SSLError, ConnectionError):
            super().handle()

    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {**self.headers, "X-Forwarded-Proto": "https"}
        with closing(http.client.HTTPConnection(self.server.upstream, timeout=120)) as connection:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())

    do_GET = do_POST = forward_request


@contextmanager
def run_tls_proxy(upstream_url, directory):
    """Yield the proxy's port. Its self-signed certificate is written to `directory`."""
    key_path, certificate_path = directory / "key.pem", directory / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=proxy"
    subprocess.run(
        [*command.split(), "-keyout", key_path, "-out", certificate_path],
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), _ProxyHandler) as proxy:
        proxy.upstream = urlsplit(upstream_url).netloc
        # Otherwise a connection that a browser opens in advance could block `accept`.
        proxy.socket = context.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_port
        finally:
            proxy.shutdown()
