"""HTTP servers on loopback, in a thread of the test process."""

import threading
from http.server import ThreadingHTTPServer

from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response


class RawServer(ThreadingHTTPServer):
    """For a fake whose handler needs the connection itself, to keep it open or to hang up. It is given `answer`."""

    request_queue_size = 256

    def __init__(self, handler, answer):
        super().__init__(("127.0.0.1", 0), handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class WebServer:
    """Can be told to fail. Subclasses give `answer(request)`."""

    def __init__(self):
        self.refuse_with = None  # a status for every request
        self.refuse_writes_with = None
        self.replies_to_lose = 0  # so many writes take effect, and are then answered with a 503
        self.writes = 0
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def is_write(self, request):
        return request.method not in ("GET", "HEAD")

    def mend(self):
        self.refuse_with, self.refuse_writes_with, self.replies_to_lose = None, None, 0

    def close(self):
        self._server.shutdown()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _serve(self, environ, start_response):
        request = Request(environ)
        writing = self.is_write(request)
        if status := self.refuse_with or (writing and self.refuse_writes_with):
            request.get_data()
            return Response("Refused", status)(environ, start_response)
        response = self.answer(request)
        if writing:
            self.writes += 1
            if self.replies_to_lose:
                self.replies_to_lose -= 1
                response = Response("Try again", 503)
        return response(environ, start_response)
