import json
import runpy
import threading
from http.client import HTTPConnection
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_service_recommends_what_it_has_observed(by_line):
    server = runpy.run_path(EXAMPLES / "stream_service.py")["service"](by_line.path, port=0)

    def post(request):
        connection = HTTPConnection(*server.server_address)
        connection.request("POST", "/", json.dumps(request))
        with connection.getresponse() as response:
            return response.status, json.load(response)

    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for _ in range(8):
            post({"history": ["p5", "hat"]})
        (status, answer), (refused, _) = post({"history": ["p5"]}), post({"history": 3})
        server.shutdown()
    assert (status, refused) == (200, 400)
    assert "hat" in [guess["token"] for guess in answer["next"]]


def test_calls_are_listed_by_function_in_their_order(tmp_path):
    (file := tmp_path / "m.py").write_text("class A:\n def f(self):\n  open(x).read()\n  len(y)\n")
    events = runpy.run_path(EXAMPLES / "python_calls.py")["events"]([file])
    assert list(events) == [("m.f:2", name) for name in ("open", "read", "len")]
