"""Certificates and keys as openssl writes them and as people then save them, in each setting that names one."""

import re
import shutil
import ssl
import subprocess
from contextlib import closing

import psycopg
import pytest
from pydantic import SecretStr

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.load import load_text
from swarmgate.config.pem_files import PemFile, load_pair
from swarmgate.egress import ConnectFailed
from swarmgate.egress.dialing import Dialer
from swarmgate.errors import SwarmgateError
from swarmgate.reload.certificate import load_certificate
from swarmgate.storage.records.database import Records
from swarmgate.storage.redis.link import RedisLink
from tests.support.outside import program
from tests.support.stores import PostgresServer

MARK = b"\xef\xbb\xbf"
NEW = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
COMMANDS = f"""\
{NEW} -subj /CN=one -keyout key -out cert
{NEW} -subj /CN=two -keyout other-key -out other
x509 -in cert -text -out described
x509 -in cert -trustout -addtrust serverAuth -out trusted
x509 -in cert -outform der -out der
pkcs12 -export -in cert -inkey key -passout pass: -out p12
pkcs12 -in p12 -nodes -passin pass: -out bag
crl2pkcs7 -nocrl -certfile cert -out p7b
crl2pkcs7 -nocrl -certfile cert -outform der -out p7b-der
req -new -key key -subj /CN=one -out request
pkey -in key -outform der -out key-der
pkey -in key -pubout -out public
pkey -in key -aes128 -passout pass:made-up -out locked
ec -in key -aes128 -passout pass:made-up -out locked-old
ec -in key -text -out key-described"""

# Each of these takes the two parts of a file, which are two certificates or a certificate and its key.
HARMLESS = [
    lambda a, b: MARK + (a + b).replace(b"\n", b"\r\n"),
    lambda a, b: MARK + a + MARK + b,
    lambda a, b: b"Caf\xe9: copy from -----BEGIN on\n\n" + a + b"```\n# Next\n" + b.rstrip(),
    lambda a, b: (a + b).replace(b"\n", b"  \n") + b"\x1a",
    lambda a, b: a + b.rstrip() + b"\x1a",
    lambda a, b: a + b.rstrip() + b"\0",
    lambda a, b: re.sub(rb"(?<!-)\n(?!-)", b" ", a + b),
    lambda a, b: b"# " + a.replace(b"\n", b"\n# ") + b"\n" + a + b,
]
HARMFUL = [
    ("UTF-16", lambda a, b: (a + b).decode().encode("utf-16")),
    ("UTF-16", lambda a, b: (a + b).decode().encode("utf-16-be")),
    ("UTF-16", lambda a, b: a + b.decode().encode("utf-16")),
    ("byte-order mark in its middle", lambda a, b: a + b"\n" + MARK + b),
    ("two parts on one line", lambda a, b: a.rstrip() + b),
    ("is indented", lambda a, b: a + b"  " + b),
    ("carriage return alone", lambda a, b: (a + b).replace(b"\n", b"\r")),
    ("lost its line breaks", lambda a, b: (a + b).replace(b"\n", b" ")),
    ("lost its line breaks", lambda a, b: (a + b).replace(b"\n", b"\\n")),
    ("text before -----BEGIN", lambda a, b: a + b"next: " + b),
    ("text after its -----END", lambda a, b: a + b.rstrip() + b" thanks\n"),
    ("word processor", lambda a, b: a + b.replace(b"-----BEGIN", "\N{EM DASH}\N{EN DASH}BEGIN".encode())),
    ("no-break space", lambda a, b: (a + b).replace(b"-\n", "-\N{NO-BREAK SPACE}\n".encode())),
    ("cut short", lambda a, b: a + b[:-60]),
    ("blank lines", lambda a, b: (a + b).replace(b"\n", b"\n\n")),
    ("is empty", lambda a, b: MARK + b"\r\n"),
]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openssl")
    for line in COMMANDS.splitlines():
        subprocess.run([program("openssl"), *line.split()], cwd=folder, check=True, capture_output=True)
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def saved(folder, content, name="file"):
    (folder / name).write_bytes(content)
    return PemFile(folder / name, name)


def trusted(file):
    file.add_authorities_to(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return context.cert_store_stats()["x509"]


def served(folder, cert, key):
    saved(folder, cert, "cert"), saved(folder, key, "key")
    config = load_text("{connectors: {}, tls: {cert: cert, key: key}}", folder / "swarmgate.yaml")
    return load_certificate(config).leaf.subject.rfc4514_string()


def test_a_harmless_way_of_saving_gives_the_same_result(made, tmp_path):
    for save in HARMLESS:
        assert trusted(saved(tmp_path, save(made["cert"], made["other"]))) == 2
        assert served(tmp_path, both := save(made["cert"], made["key"]), both) == "CN=one"
    for name in ("described", "bag", "trusted"):
        assert trusted(saved(tmp_path, made[name] + made["other"])) == 2
    assert served(tmp_path, made["described"], made["key-described"]) == "CN=one"
    assert served(tmp_path, made["bag"], made["bag"]) == "CN=one"


def test_a_harmful_way_of_saving_is_named_even_if_only_one_block_would_be_lost(made, tmp_path):
    for cause, save in HARMFUL:
        with pytest.raises(SwarmgateError, match=cause):
            trusted(saved(tmp_path, save(made["cert"], made["other"])))
        with pytest.raises(SwarmgateError, match=f"tls.cert .*{cause}"):
            served(tmp_path, save(made["cert"], made["other"]), made["key"])
        with pytest.raises(SwarmgateError, match=f"tls.key .*{cause}"):
            served(tmp_path, made["cert"], save(made["cert"], made["key"]))


def test_a_file_of_another_kind_is_named(made, tmp_path):
    for cert, key, cause in (
        ("der", "key", "is in DER.*openssl x509 -inform der"),
        ("p12", "key", "PKCS #12"),
        ("p7b", "key", "PKCS #7 bundle; "),
        ("p7b-der", "key", "PKCS #7 bundle in DER"),
        ("request", "key", "a request for a certificate"),
        ("trusted", "key", "TRUSTED CERTIFICATE"),
        ("key", "cert", "holds no certificate, but a private key"),
        ("cert", "key-der", "is in DER.*openssl pkey -inform der"),
        ("cert", "public", "holds no private key, but a public key"),
        ("cert", "locked", "is encrypted"),
        ("cert", "locked-old", "is encrypted"),
        ("cert", "other-key", "is not the key of"),
    ):
        with pytest.raises(SwarmgateError, match=cause):
            served(tmp_path, made[cert], made[key])


@pytest.mark.parametrize("key", ["locked", "locked-old"])
def test_an_encrypted_key_needs_its_password(made, tmp_path, key):
    own, context = saved(tmp_path, made["cert"] + made[key]), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    load_pair(context, own, own, "made-up")
    for password, cause in (("", "set its password"), ("wrong", "does not open with its password")):
        with pytest.raises(SwarmgateError, match=cause):
            load_pair(context, own, own, password)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_a_variable_is_named_with_the_cause(made, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(saved(tmp_path, made["der"]).path))
    with pytest.raises(ConnectFailed, match=f"the file that {variable} names is in DER"):
        Dialer(1, None).tls_context()


def test_each_file_of_redis_is_named_with_the_cause(made, tmp_path):
    good = {"ssl_ca_certs": "cert", "ssl_certfile": "cert", "ssl_keyfile": "key"}
    for option, wrong, cause in (
        ("ssl_ca_certs", "der", "is in DER"),
        ("ssl_certfile", "p12", "is a PKCS #12"),
        ("ssl_keyfile", "locked", "is encrypted"),
    ):
        files = good | {option: wrong}
        query = "&".join(f"{name}={saved(tmp_path, made[each], each).path}" for name, each in files.items())
        with pytest.raises(SwarmgateError, match=f"{option} .* {cause}"):
            RedisLink(SecretStr(f"rediss://127.0.0.1?{query}"), Clock(), Limits())


@pytest.mark.slow
def test_each_file_of_postgresql_is_named_with_the_cause(made, tmp_path):
    def query(**wrong):
        files = {"sslrootcert": made["cert"], "sslcert": made["cert"], "sslkey": made["key"]} | wrong
        options = "&".join(f"{name}={saved(tmp_path, content, name).path}" for name, content in files.items())
        (tmp_path / "sslkey").chmod(0o600)
        settings = f"{{connectors: {{}}, redis: 'redis://a', database: '{server.url}?sslmode=verify-full&{options}'}}"
        with closing(Records.of(load_text(settings, tmp_path / "a.yaml"))) as records, records.transaction() as it:
            return it.exec_driver_sql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").scalar_one()

    with PostgresServer(fsync="off") as server:
        for name, content in (("server.crt", made["cert"]), ("server.key", made["key"])):
            file = saved(data := server.folder / "data", content, name).path
            file.chmod(0o600)
            shutil.chown(file, data.stat().st_uid)
        with psycopg.connect(server.url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET ssl = on")
        server.stop()
        server.start()
        assert query(sslrootcert=HARMLESS[0](made["other"], made["cert"]), sslkey=made["key-der"])
        for option, content, cause in (
            ("sslrootcert", made["der"], "is in DER"),
            ("sslrootcert", made["other"] + made["cert"].decode().encode("utf-16"), "UTF-16"),
            ("sslcert", made["p12"], "PKCS #12"),
            ("sslkey", made["key"].decode().encode("utf-16"), "UTF-16"),
        ):
            with pytest.raises(SwarmgateError, match=f"its {option} .*{cause}"):
                query(**{option: content})
