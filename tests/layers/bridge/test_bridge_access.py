"""Logins, TLS and permissions, against the real server."""

import base64
import codecs
import json
import os
import re
import select
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import nkeys
import pytest
from nats_support import Nats, backlog, link, of, once
from support import REPO, Project, need

import amq

pytestmark = pytest.mark.slow

SECRET = "p@ss,w0rd:/%41"
IN_URL = "p%40ss,w0rd:%2F%2541"


def private_files(app):
    return b"".join(content or b"" for content in app.snapshot().values())


def test_a_wrong_password_is_reported_and_no_password_is_ever_shown(app, home):
    with Nats(home / "nats", f'authorization {{ user: app, password: "{SECRET}" }}') as server:
        at = server.url.removeprefix("nats://")
        said = [app.run("bridge init --json --server", f"nats://app:wr0ng@{at}")]
        said += [app.run("bridge run --once", status=1), app.run("bridge status"), app.run("doctor --json")]
        assert "refused the login" in said[1].err and "refused the login" in said[2].out
        bridge = app.start("bridge run")
        assert b"refused the login" in bridge.stderr.readline()
        said += [app.run("bridge init --server", f"nats://app:{IN_URL}@{at}")]
        assert b"connected" in bridge.stderr.readline()  # It has kept trying, and has read the new settings.
        said += [app.run("bridge status --json"), app.run("bridge init --server http://app:wr0ng@x", status=2)]
    assert not re.search(rb"wr0ng|w0rd", "".join(each.out + each.err for each in said).encode() + private_files(app))
    assert bytes(of(app).key).hex().encode() not in private_files(app)


def nkey(prefix):
    pair = nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))
    return pair, pair.public_key.decode()


def jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iat": int(time.time()), "iss": issuer[1], "sub": subject[1], "name": "t", "nats": claims | {"version": 2}}
    signed = b".".join(encode(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (signed + b"." + encode(issuer[0].sign(signed))).decode()


def login(kind):
    """A server's configuration, and the file that gets in."""
    user = nkey(nkeys.PREFIX_BYTE_USER)
    seed = bytes(user[0].seed).decode()
    if kind == "password":
        return f'authorization {{ user: app, password: "{SECRET}" }}', f"app:{SECRET}\n"
    if kind == "token":
        return "authorization { token: s3cret }", "s3cret"
    if kind == "nkey":
        return f"authorization {{ users: [{{ nkey: {user[1]} }}] }}", f"{seed}\n"
    operator, account, system = map(nkey, (nkeys.PREFIX_BYTE_OPERATOR, *[nkeys.PREFIX_BYTE_ACCOUNT] * 2))
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = free | dict.fromkeys(("conn", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        account[1]: jwt(operator, account, type="account", limits=limits),
        system[1]: jwt(operator, system, type="account"),
    }
    config = {"operator": jwt(operator, operator, type="operator"), "system_account": system[1]}
    parts = {"NATS USER JWT": jwt(account, user, type="user", **free), "USER NKEY SEED": seed}
    creds = "".join(f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n" for name, text in parts.items())
    return json.dumps(config | {"resolver": "MEMORY", "resolver_preload": accounts}, indent=1), creds


@pytest.mark.parametrize("kind", ["password", "token", "nkey", "jwt"])
def test_each_kind_of_credentials_however_the_file_was_saved(app, home, kind):
    config, creds = login(kind)
    with Nats(home / "nats", config) as server:
        (file := home / "my creds").write_text(creds)
        app.run("bridge init --creds", "~/my creds", "--server", server.url)
        windows = f"\n{creds} \n".replace("\n", "\r\n")
        for saved in (creds.encode(), codecs.BOM_UTF8 + windows.encode(), windows.encode("utf-16")):
            file.write_bytes(saved)
            assert once(app)["reports"] == []
        file.write_text(login(kind)[1].replace("s3cret", "wrong").replace("app:", "bob:"))
        assert "refused the login" in app.run("bridge run --once", status=1).err
        file.write_text(f"-----BEGIN NATS USER JWT-----\n{creds.strip()[-9:]}\n")
        assert "cannot be used" in app.run("bridge run --once", status=1).err


def certificates(directory):
    """An authority `ca`, which has signed `server` and `client`, and an unrelated `other`."""
    need("openssl")
    for name in ("ca", "other", "server", "client"):
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        how = [*signed, "-addext", "subjectAltName=IP:127.0.0.1"]
        how = ["-addext", "keyUsage=keyCertSign"] if name in ("ca", "other") else how
        new = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem"
        subprocess.run(["openssl", *new.split(), "-subj", f"/CN={name}", *how], cwd=directory, check=True)


def test_tls_with_client_certificates(app, home, server):
    certificates(home)
    files = f'cert_file: "{home}/server.pem", key_file: "{home}/server.key", ca_file: "{home}/ca.pem"'
    with Nats(home / "tls", f"tls {{ {files}, verify: true }}") as secure:
        url, own = secure.url.replace("nats:", "tls:"), "--tls-cert ~/client.pem --tls-key ~/client.key"
        for flags, words in (
            (f"--server {url} {own}", "not trusted"),
            (f"--server {url} {own} --tls-ca ~/other.pem", "not trusted"),
            (f"--server {url} --tls-ca ~/ca.pem", "--tls-cert"),
            (f"--server {server.url} --tls-ca ~/ca.pem", "does not offer TLS"),
            (f"--server {server.url.replace('nats:', 'tls:')}", "does not offer TLS"),
        ):
            app.run(f"bridge init {flags}")
            assert words in app.run("bridge run --once", status=1).err, flags
        mismatch = "--tls-cert ~/client.pem --tls-key ~/other.key"
        assert "key that matches" in app.run(f"bridge init --server {url} {mismatch}", status=1).err
        with Project(home / "infra") as far:
            for project in (app, far.init("dave")):
                project.run(f"bridge init --server {url} {own} --tls-ca ~/ca.pem")
            link(app, far)
            id = app.send(to="dave@infra")
            once(app, far)
            assert far.files("dave") == [f"{id}.md"]


def test_the_servers_store_shows_no_text_handle_or_name(app, far, server):
    (file := app.path / "secret-name").write_text("secret file")
    app.send("secret body", to="dave@infra", subject="secret subject", attach=[file])
    app.send("secret " * 50_000, to="dave@infra")
    once(app)
    server.kill()
    stored = b"".join(path.read_bytes() for path in (server.path / "store").rglob("*") if path.is_file())
    assert len(stored) > 350_000
    assert not re.search(rb'secret|infra|"dave"|"ann"', stored)


def test_the_documented_server_configuration_is_valid(home):
    need("nats-server")
    certificates(home)
    [config] = re.findall(r"(?ms)^```conf\n(.*?)^```", (REPO / "docs/howto/bridge.md").read_text())
    if "v2.9." in subprocess.check_output(["nats-server", "--version"], text=True):
        config = config.replace("sync_interval: always", "")
    (home / "nats.conf").write_text(config.replace("/etc/nats", str(home)))
    logins = {"APP_PASSWORD": "a", "INFRA_PASSWORD": "b"}
    assert subprocess.run(["nats-server", "-t", "-c", "nats.conf"], env=os.environ | logins).returncode == 0


def test_a_small_max_payload_and_a_server_without_jetstream(app, far, server):
    server.kill()
    server.config = "max_payload: 64KB"
    server.start()
    sizes = (1, 50_000, 56_000, 57_000, 65_000, 200_000)
    ids = [app.send("x" * size, to="dave@infra") for size in sizes]
    once(app, far)
    assert far.files("dave") == sorted(f"{id}.md" for id in ids)
    server.kill()
    server.config = "jetstream: disabled"
    server.start()
    assert "JetStream is not answering" in app.run("bridge run --once", status=1).err


@contextmanager
def tls_first(home, server):
    """A front that wants TLS before it says anything, as `handshake_first` does from nats-server 2.10.4 on."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(home / "server.pem", home / "server.key")

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", server.port)) as behind,
            ):
                other = {client: behind, behind: client}
                while data := (ready := select.select(other, (), ())[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as front:
        threading.Thread(target=front.serve_forever).start()
        try:
            yield f"tls://127.0.0.1:{front.server_address[1]}"
        finally:
            front.shutdown()


@pytest.mark.slow
def test_a_server_that_wants_the_handshake_first(app, far, home, server):
    certificates(home)
    with tls_first(home, server) as url:
        app.run(f"bridge init --server {url} --tls-ca ~/ca.pem")
        id = app.send(to="dave@infra")
        once(app, far)
    assert far.files("dave") == [f"{id}.md"]


def with_account(server, limits):
    server.kill()
    account = f"accounts {{ A {{ jetstream {{ {limits} }}, users: [{{user: u, password: p}}] }} }}\nno_auth_user: u"
    server.config = f'jetstream {{ store_dir: "{server.path}/limited" }}\n{account}'
    server.start()


@pytest.mark.parametrize(
    "limits",
    [
        "max_bytes_required: true",
        "disk_max_stream_bytes: 10485760",
        "max_file: 100MB",
        "max_file: 100MB, max_bytes_required: true, disk_max_stream_bytes: 10485760",
    ],
)
def test_mail_and_attachments_cross_within_an_accounts_limits(app, far, server, limits):
    with_account(server, limits)
    (file := app.path / "log").write_bytes(bytes(300_000))
    there, back = app.send(to="dave@infra", attach=[file]), far.send(to="ann@app", me="dave", attach=[file])
    once(app, far, app)
    assert (far.files("dave"), app.files("ann")) == ([f"{there}.md"], [f"{back}.md"])


@pytest.mark.parametrize(
    ("limits", "setting"),
    [
        ("max_streams: 2", "max_streams"),
        ("max_file: 3MB", "max_file there"),
        ("disk_max_stream_bytes: 1048576", "raise disk_max_stream_bytes"),
        ("max_bytes_required: true, disk_max_stream_bytes: 2097152", "max_bytes of the stream"),
    ],
)
def test_a_limit_that_is_in_the_way_is_named(app, far, server, limits, setting):
    with_account(server, limits)
    (file := app.path / "log").write_bytes(bytes(4 << 20))
    id = app.send(to="dave@infra", attach=[file])
    with pytest.raises(amq.AmqError, match=setting):
        once(far, app)
    assert backlog(app, "infra") == [id]
