"""The signer: a process that alone has the key, and takes events over a Unix socket."""

from __future__ import annotations

import os
import socket
import socketserver
import stat
import struct
import sys
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

import amq
from amq.layers.audit import chain, emitter, frames, lifetime
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Config, Store, available


def _peer(connection: socket.socket) -> Json:
    """Who is at the other end, as the kernel sees it."""
    if sys.platform == "darwin":  # At level SOL_LOCAL: LOCAL_PEERCRED gives a struct xucred, LOCAL_PEERPID a pid.
        _, uid, _, gid = struct.unpack_from("IIhI", connection.getsockopt(0, 1, 76))
        return {"platform": "darwin", "pid": connection.getsockopt(0, 2), "uid": uid, "gid": gid}
    pid, uid, gid = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    peer: Json = {"platform": sys.platform, "pid": pid, "uid": uid, "gid": gid}
    with suppress(OSError):  # Another user's program is hidden from us, and the receipt does without it.
        peer["exe_path"] = os.readlink(f"/proc/{pid}/exe").encode(errors="replace").decode()
    return peer


def _clear(path: str) -> None:
    """Remove the socket of a signer that died, and nothing else."""
    if not os.path.lexists(path):
        return
    with socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(os.lstat(path).st_mode) or probe.connect_ex(path) == 0:
            raise amq.AmqError(f"{path} is in use; stop what has it, or choose another path", "signer_running")
    os.unlink(path)


def serve(
    path: str, store: Store, principal: str, allowed: Collection[int], ready: Callable[[lifetime.Begun], None]
) -> None:
    """Until interrupted. The chain is made on the first start, and goes on after a restart."""
    turn = threading.Lock()

    def answer(connection: socket.socket) -> Json:
        frame, peer = frames.receive(connection), _peer(connection)
        if peer["uid"] not in allowed:
            raise amq.AmqError(f"user {peer['uid']} may not use this signer; it needs --allow-uid", "signer_refused")
        with turn:
            return chain.handle(store, frame, peer)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            self.request.settimeout(10)
            in_step = True
            with suppress(OSError):  # The client has gone or stalled, and reports that itself.
                while in_step:
                    try:
                        reply = answer(self.request)
                    except (amq.AmqError, ValueError) as error:
                        in_step = isinstance(error, amq.AmqError)
                        failure = {
                            "code": getattr(error, "code", "signer_refused"),
                            "message": ascii(str(error))[1:-1][:2000],
                        }
                        reply = {"error": failure, "exit_status": getattr(error, "exit_status", 1)}
                    self.request.sendall(frames.encode({"schema_version": 1} | reply))

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads, request_queue_size = True, 1024

    with lifetime.without_signer(store), available():
        _clear(path)
        mask = os.umask(0o117)
        try:
            server = Server(path, Handler)
        except OSError as error:
            raise amq.AmqError(f"cannot listen on {path} ({error}); use a short path that you may write to") from None
        finally:
            os.umask(mask)
        try:
            ready(lifetime.begin(store, Config("signer", principal), emitter.session_id()))
            server.serve_forever()
        finally:
            server.server_close()
            os.unlink(path)
