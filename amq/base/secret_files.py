"""Tell whether a file looks like a secret, by its name or by its content.

Only what is nearly certain counts, since a file that is wrongly held back spoils a review. So there is no guessing
from words such as "password" or from how random a string looks.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable
from fnmatch import fnmatchcase

_KEY = "it is named like a private key"
_ENVIRONMENT = "it is named like a file of environment variables"
_CREDENTIALS = "it is named like a file of credentials"
# Patterns for the end of a path, in lower case.
_NAMES = {
    _ENVIRONMENT: (".env", ".env[._-]*", "*.env", "*.env.local", ".envrc", ".envrc.*", ".dev.vars", ".dev.vars.*"),
    _KEY: (
        *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*_rsa", "*_ed25519", "ssh_host_*_key", "secring.gpg"),
        *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.keytab", "*.kdbx"),
    ),
    _CREDENTIALS: (
        *(".netrc", "_netrc", ".authinfo", ".git-credentials", ".pgpass", "pgpass.conf", ".my.cnf", ".pypirc"),
        *(".htpasswd", ".s3cfg", ".boto", ".dockercfg", ".vault-token", ".vault_pass*", "kubeconfig", "*.kubeconfig"),
        *("credentials", "*credentials.json", "*_creds.json", "client_secret*.json", "*.creds", "*.secret", ".secrets"),
        *(
            f"{stem}.{suffix}"
            for stem in ("credentials", ".credentials", "secrets", ".secrets", "*.secrets")
            for suffix in ("csv", "env", "ini", "json", "properties", "tfvars", "toml", "txt", "xml", "yaml", "yml")
        ),
        *("*.tfstate", "terraform.tfvars", ".docker/config.json", ".kube/config", ".codex/auth.json", "gh/hosts.yml"),
    ),
}
_BACKUP_ENDING = re.compile(r"(~|\.(bak|backup|old|orig|save|swp))$")
# With one of these words, a name is that of a template, or of the public half of a key.
_HARMLESS_WORDS = frozenset({"example", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema", "pub"})
_SOURCE_SUFFIXES = (".c", ".cjs", ".go", ".h", ".java", ".js", ".md", ".mjs", ".py", ".rb", ".rs", ".ts")
_PUBLIC_PEM = re.compile(rb"-----BEGIN (CERTIFICATE|(RSA |PGP )?PUBLIC KEY)")

# The group of each pattern is the secret itself, so code that only names a format does not match. Each pattern starts
# with fixed text, which is quick to look for, and each repetition has a limit, which keeps the time linear.
_CONTENTS = [
    (what, re.compile(pattern))
    for what, pattern in (
        # Between the heading and the key there may be headers, and the quotes and escapes of a string.
        ("a private key", rb"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?s:.){1,200}?([A-Za-z0-9+/]{60})"),
        ("a private key", rb"Private-Lines: \d{1,3}\s{1,2}([\w+/]{40})"),
        ("a private key", rb"AGE-SECRET-KEY-1([0-9A-Z]{58})"),
        ("a private key", rb"client-key-data: ([\w+/]{60})"),
        ("an AWS key", rb"A[KS]IA(?<![\w+/]....)([A-Z2-7]{16})(?![\w+/])"),
        ("an AWS key", rb"aws_secret_access_key[\"' =:]{1,8}([A-Za-z0-9+/]{40})\b"),
        ("an AWS key", rb"AWS_SECRET_ACCESS_KEY[\"' =:]{1,8}([A-Za-z0-9+/]{40})\b"),
        ("a GitHub token", rb"gh[opsur]_([A-Za-z0-9]{36})"),
        ("a GitHub token", rb"github_pat_([A-Za-z0-9]{22}_[A-Za-z0-9]{59})"),
        ("a GitLab token", rb"glpat-([\w-]{20,64})"),
        ("an Anthropic key", rb"sk-ant-[a-z]{3,5}\d\d-([\w-]{40,120})"),
        ("an OpenAI key", rb"sk-(?<!\w...)(?:proj|svcacct|admin)-([\w-]{40,200})"),
        ("an API key", rb"sk-(?<![\w-]...)(?:or-v1-)?([A-Za-z0-9]{32,64})(?![\w-])"),
        ("a Google key", rb"AIza(?<![\w+/-]....)([\w-]{35})(?![\w+/-])"),
        ("a Google key", rb"GOCSPX-([\w-]{28})"),
        ("a Slack token", rb"xox[abeprs]-\d{1,16}-([A-Za-z0-9-]{20,100})"),
        ("a Slack token", rb"hooks\.slack\.com/services/T\w{1,16}/B\w{1,16}/(\w{23,25})"),
        ("a Stripe key", rb"k_live_(?<=[sr]k_live_)([A-Za-z0-9]{24,100})"),
        ("a SendGrid key", rb"SG\.[\w-]{22}\.([\w-]{43})"),
        ("a Hugging Face token", rb"hf_(?<!\w...)([A-Za-z0-9]{34})\b"),
        ("an npm token", rb"npm_(?<!\w....)([A-Za-z0-9]{36})\b"),
        ("an npm token", rb":_(?:authToken|auth|password) ?= ?\"?([\w+/-]{16,64})"),
        ("a PyPI token", rb"pypi-AgE([\w-]{50,100})"),
        ("an Azure key", rb"AccountKey=([A-Za-z0-9+/]{86})=="),
    )
]
_PLACEHOLDER = re.compile(rb"(?i)example|placeholder|your[_-]|x{8}")
_CHUNK = 4 << 20
_OVERLAP = 2048  # More than the longest match takes up in UTF-16.


def reason(path: str) -> str:
    """Why the file looks like a secret, as a phrase such as "it holds a private key", or "" if it does not.

    Links are followed. What is missing, or is no regular file, is judged by its name alone.
    """
    by_name = _reason_by_name(path)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return by_name
        if by_name and not (by_name == _KEY and _is_public(_start_of(path))):
            return by_name
        return _reason_by_content(path)
    except (FileNotFoundError, NotADirectoryError):
        return by_name
    except OSError as error:
        return by_name or f"it cannot be checked for secrets ({error.strerror})"


def reason_for_edit(path: str, earlier: Callable[[], bytes]) -> str:
    """As `reason`, for a file that has been shared before: only a secret that its `earlier` content lacked counts."""
    try:
        return _reason_by_content(path) and _reason_by_content(path, known=earlier().replace(b"\0", b""))
    except FileNotFoundError:
        return ""


def reason_for_stored(path: str, content: bytes) -> str:
    """As `reason`, for a file that is not on disk, such as one in a commit."""
    by_name = _reason_by_name(path)
    if by_name and not (by_name == _KEY and _is_public(content[:_CHUNK])):
        return by_name
    return _reason_in(content)


def reason_for_stored_edit(content: bytes, earlier: bytes) -> str:
    """As `reason_for_edit`, for a file that is not on disk."""
    return _reason_in(content, known=earlier.replace(b"\0", b""))


def _reason_by_name(path: str) -> str:
    folder, name = os.path.split(path.lower())
    name = _BACKUP_ENDING.sub("", name)
    if name.endswith(_SOURCE_SUFFIXES) or _HARMLESS_WORDS.intersection(re.split(r"[._-]", name)):
        return ""
    with_folder = f"{os.path.basename(folder)}/{name}"
    for phrase, patterns in _NAMES.items():
        if any(fnmatchcase(with_folder if "/" in pattern else name, pattern) for pattern in patterns):
            return phrase
    return ""


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_CHUNK)


def _is_public(start: bytes) -> bool:
    """Certificates and public keys have the same suffixes as private keys."""
    text = start.replace(b"\0", b"")
    return bool(_PUBLIC_PEM.search(text)) and b"PRIVATE KEY" not in text


def _reason_by_content(path: str, known: bytes = b"") -> str:
    with open(path, "rb") as file:
        data = b""
        while chunk := file.read(_CHUNK):
            data = data[-_OVERLAP:] + chunk
            if phrase := _reason_in(data, known):
                return phrase
    return ""


def _reason_in(data: bytes, known: bytes = b"") -> str:
    text = data.replace(b"\0", b"")  # Without its zero bytes, ASCII in UTF-16 is plain ASCII.
    for what, pattern in _CONTENTS:
        if any(_is_real(match[1]) and match[1] not in known for match in pattern.finditer(text)):
            return f"it holds {what}"
    return ""


def _is_real(secret: bytes) -> bool:
    """Docs and tests fill a format with a word, or with a few characters over and over."""
    return len(set(secret)) > 6 and not _PLACEHOLDER.search(secret)
