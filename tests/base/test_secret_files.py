"""What looks like a secret. The secrets here are made up as the tests run, so that this file holds none."""

import base64
import json
import os
import random
import string
from pathlib import Path

import pytest

import amq
from amq.base import secret_files


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def pem(label, headers=""):
    body = base64.encodebytes(random.Random(0).randbytes(300)).decode()
    return f"-----BEGIN {label}-----\n{headers}{body}-----END {label}-----\n"


@pytest.fixture
def reason(tmp_path):
    def of(name, content="dummy\n", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, encoding)
        return secret_files.reason(str(path))

    return of


def test_names(reason):
    secrets = ".env .ENV.Local .env~ prod.env .envrc id_rsa ID_ED25519.bak id_rsa_work deploy_key.pem tls.key a.p12"
    secrets += " .netrc .aws/credentials .credentials.json secrets.yml .docker/config.json terraform.tfstate.backup"
    assert [name for name in secrets.split() if not reason(name)] == []
    others = ".env.example .env.sample example.env id_rsa.pub env.py secrets.py credentials.ts config.json .npmrc"
    others += " .env.d.ts keys.go secrets.example.yml environment.yml token.rs package-lock.json id_rsa_test.go"
    assert [name for name in others.split() if reason(name)] == []


def test_a_certificate_is_no_secret_unless_its_key_is_with_it(reason):
    assert reason("ca.pem", pem("CERTIFICATE")) == reason("verify.key", pem("PUBLIC KEY")) == ""
    assert reason("both.pem", pem("CERTIFICATE") + pem("PRIVATE KEY"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_content(reason, encoding):
    secrets = [
        pem("OPENSSH PRIVATE KEY").replace("\n", "\r\n"),
        pem("RSA PRIVATE KEY", f"Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{'0A' * 16}\n\n"),
        pem("PGP PRIVATE KEY BLOCK", "\n"),
        json.dumps({"private_key": pem("PRIVATE KEY")}),
        f"id = AKIA{made_up(16, string.ascii_uppercase)}",
        f"aws_secret_access_key = {made_up(40)}",
        f"url = https://me:ghp_{made_up(36)}@example.com/",
        f'KEY = "sk-ant-api03-{made_up(93)}AA"',
        f"export KEY=sk-proj-{made_up(150)}",
        f"key: AIza{made_up(35)}",
        f"xoxb-1234567890-1234567890-{made_up(24)}",
        f"sk_live_{made_up(24)}",
        f"//npm.example.com/:_authToken={made_up(32)}",
    ]
    assert [text for text in secrets if "it holds" not in reason(".env.example", text, encoding)] == []


def test_code_that_only_names_a_secret_is_none(reason):
    others = [
        'if text.startswith("-----BEGIN RSA PRIVATE KEY-----"):\n    return load(text)\n',
        f'token = os.environ["GITHUB_TOKEN"] or "ghp_{"x" * 36}"; password = "hunter2"',
        "AKIAIOSFODNN7EXAMPLE sk-ant-api03-test sk_live_123 //npm.example.com/:_authToken=${NPM_TOKEN}",
        f'"integrity": "sha512-{made_up(20)}AKIA{made_up(16, string.ascii_uppercase)}{made_up(46)}=="',
        f"task-{made_up(40)}",
    ]
    assert [text for text in others if reason("code.txt", text)] == []
    assert [
        path for path in [Path(__file__), *Path(amq.__file__).parent.rglob("*.py")] if secret_files.reason(str(path))
    ] == []


def test_a_secret_is_found_anywhere_in_a_large_file(reason):
    assert reason("dump.sql", " " * ((4 << 20) - 20) + f"ghp_{made_up(36)}") == "it holds a GitHub token"


def test_what_cannot_be_read_as_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    assert secret_files.reason(str(tmp_path / "pipe")) == secret_files.reason(str(tmp_path / "gone")) == ""
    assert secret_files.reason(str(tmp_path / "gone.pem"))
    assert "cannot be checked" in secret_files.reason(str(tmp_path / "loop"))
