"""A server on loopback that takes alerts, as Apprise posts them to a `json://` or an `ntfy://` URL."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Listener:
    """`amq notify` takes its `url`. `alerts` has what was posted, each with `title` and `message`."""

    secret = "s3cr3t-t0p1c"

    def __init__(self):
        self.alerts = []
        self.status = 200  # What it answers.
        listener = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status = listener.status
                listener.alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"json://{self.address}/{self.secret}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def saying(self, words):
        """The texts of the alerts that have these words."""
        return [alert["message"] for alert in self.alerts if words in alert["message"]]
