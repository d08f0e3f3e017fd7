"""A service that recommends what comes next, and learns from each event as it arrives.

    python examples/stream_service.py runs/calls
    curl localhost:8000 -d '{"history": ["open", "read"]}'

Post a session after each of its events. The last event is counted, and the next is predicted.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dualprocess import Predictor


def service(folder, port=8000):
    predictor = Predictor.load(folder)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            try:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                predictor.observe([request["history"]], last=1)
                status, answer = 200, predictor([request["history"]], top=5)[0]
            except (ValueError, KeyError, TypeError) as error:
                status, answer = 400, {"error": repr(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    service(sys.argv[1]).serve_forever()
