"""Shapes on their own, with no reader to say what a value is called."""

import random
from base64 import b64encode, encodebytes

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st
from stdnum import ean, iban, luhn

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from swarmgate.masking.hints import compiled
from swarmgate.masking.shapes import ALWAYS, SHAPES


def masked(text, shapes=(*ALWAYS, *SHAPES)):
    """Applies the shapes in order, blanking each hit, and checks their contract. A hit is shown as <kind>."""
    hinted = compiled(tuple(shape.hint for shape in shapes)).of(text)
    hits, blanked = [], text
    for place, shape in enumerate(shapes):
        done = 0
        for start, end in list(shape.find(blanked)):
            assert place in hinted, f"the hint {shape.hint} missed {text[start:end]!r}"
            assert done <= start < end
            assert '"' not in text[start:end]
            hits.append((start, end, shape.kind))
            blanked, done = blanked[:start] + "\0" * (end - start) + blanked[end:], end
    for start, end, kind in sorted(hits, reverse=True):
        text = f"{text[:start]}<{kind}>{text[end:]}"
    return text


def card(prefix, length):
    digits = (prefix + "739182645" * 2)[: length - 1]
    return digits + luhn.calc_check_digit(digits)


def grouped(digits, sizes, separator=" "):
    rest = iter(digits)
    return separator.join("".join(next(rest) for _ in range(size)) for size in sizes)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ann@corp.com: hello", "<email>: hello"),
        ("ann@corp.com:hunter2", "<email>:hunter2"),
        ("CORP\\ann@corp.com CORP\\nancy@corp.com", "CORP\\<email> CORP\\<email>"),
        ("+ann@corp.com\n-bo@corp.de", "+<email>\n-<email>"),
        ("ann@corp.com(Ann) bo@corp.de(Bo) cy@corp.technology", "<email>(Ann) <email>(Bo) <email>"),
        ("From: Ann <git@ann.dev>\nReply-To: <djm@openssh.com>", "From: Ann <<email>>\nReply-To: <<email>>"),
        ("mailto:ann@corp.com https://a.example/u/ann@corp.com", "mailto:<email> https://a.example/u/<email>"),
        ("ssh-keygen -C ann@corp.com", "ssh-keygen -C <email>"),
        ("Ann <_@corp.cc>", "Ann <<email>>"),
        ("out/ann@corp.com.pdf", "out/<email>.pdf"),
        ("请联系ann@corp.com谢谢", "请联系<email>谢谢"),
        ("smtp://ann@corp.com:s3cret@mail.corp.com", "smtp://<email>:<password>@mail.corp.com"),
        ("https://ann%40corp.com:s3cret@corp.com/", "https://<email>:<password>@corp.com/"),
        ("http://localhost:8080?to=ann@corp.com", "http://localhost:8080?to=<email>"),
        ("redis://:s3cret@db.corp.com,ann@corp.com", "redis://:<password>@db.corp.com,<email>"),
        ("postgres://app:p@ss@db/x", "postgres://app:<password>@db/x"),
        ("postgres://app:$ecret1@db/x", "postgres://app:<password>@db/x"),
        ("postgres://admin:password@db/x", "postgres://admin:<password>@db/x"),
        ("postgres://app:ab/c+d=@db.corp.com/x", "postgres://app:<password>@db.corp.com/x"),
        ("postgres://app:p@ss/w0rd@db.corp.com/x", "postgres://app:<password>@db.corp.com/x"),
        ("mysql+pymysql://app:pa/ss@w0rd@db/x", "mysql+pymysql://app:<password>@db/x"),
        ("redis://:/s!s#?@db:6379/0", "redis://:<password>@db:6379/0"),
        ("https://app:p@ss/w0rd@git.corp.com/x@v1", "https://app:<password>@git.corp.com/x@v1"),
        ("ftp://app:pa/ss@corp.com/x", "ftp://app:<password>@corp.com/x"),
        ("postgres://app:pw@db/x?user=ann@corp.com", "postgres://app:<password>@db/x?user=<email>"),
        ("postgres://app:pw@db/x,ann@corp.com", "postgres://app:<password>@db/x,<email>"),
        ("https://app:pw@corp.com/users/ann@corp.com", "https://app:<password>@corp.com/users/<email>"),
        ("git+https://app:pw@gitlab/team/x.git@v1.2", "git+https://app:<password>@gitlab/team/x.git@v1.2"),
        ("https://host:port/users/ann@corp.com", "https://host:port/users/<email>"),
        ("postgres://${env:USER}:s3cret@${HOST}/x", "postgres://${env:USER}:<password>@${HOST}/x"),
        ("postgres://app:${PW:-s3cret}@db/x", "postgres://app:${PW:-<password>}@db/x"),
        ("DSN=app:s3:c@t@tcp(db:3306)/shop", "DSN=app:<password>@tcp(db:3306)/shop"),
        ("open('mysql','app:s3cret@unix(/run/a)/x')", "open('mysql','app:<password>@unix(/run/a)/x')"),
        ("mysql://app:s3cret@tcp(db)/x", "mysql://app:<password>@tcp(db)/x"),
        ("jdbc:oracle:thin:app/tiger@//db:1521/x", "jdbc:oracle:thin:app/<password>@//db:1521/x"),
        ("sqlplus -S app/tiger@orcl", "sqlplus -S app/<password>@orcl"),
        ("Call:\n+14155550132\n+44\u00a020\u00a07946\u00a00958", "Call:\n<phone>\n<phone>"),
        ("+1 415 555 0132 2026-01-05 to=+4915112345678", "<phone> 2026-01-05 to=<phone>"),
        ("@@ -1 +1,2 @@\n a\n++14155550132\nCall\n+14155550132", "@@ -1 +1,2 @@\n a\n+<phone>\nCall\n<phone>"),
        ("2026 4111 1111 1111 1111 12 29", "2026 <credit_card> 12 29"),
        ("4111 1111 1111 1111 5555 5555 5555 4444", "<credit_card> <credit_card>"),
        ("Use this card for the order: 4111111111111111", "Use this card for the order: <credit_card>"),
        ("be68 5390 0754 7034 bic x, De89370400440532013000.", "<iban> bic x, <iban>."),
        (f"eyJ{'a1' * 9}.eyJ{'b2' * 9}.c3 eyJ{'a1' * 9}.eyJb2…", "<token> <token>…"),
        (f"eyJ{'a1' * 9}..{'b2' * 8}.{'c3' * 20}.{'d4' * 11}", "<token>"),
    ],
)
def test_only_the_value_is_hidden(text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "git@github.com:acme/shop.git org-1234@github.com:acme/shop.git ssh://git@gitlab.example.com:2222/a.git",
        "https://acme@dev.azure.com/acme/shop acme@vs-ssh.visualstudio.com:v3/acme/shop",
        "scp a.tar deploy@web1.example.com:/srv/app; root@web1.example.com:~# ssh -i k.pem -v ubuntu@ec2.example.com",
        "at Worker@1b6d3586.run(Worker.java:42) getty@tty1.service logo@2x.png icon@1.5x.jpg sd_IN@devanagari.UTF-8",
        "@types/node@20.11.5 react@19.0.0-rc.1 golang.org/x/net@v0.0.0-20240101120000-abcdef123456",
        "+@pytest.fixture\n-@app.route\n'a\\n@app.route' b'\\x01Z@google.golang.org'",
        "a@b.T x@self.weight.T q@k.transpose(0, 1) self.a@b.data q@k.mT",
        "Message-ID: <a1$b2@mail.example.com>\nReferences: <a@x.example>\n <b@x.example> src=cid:part1@x.example",
        "chacha20-poly1305@openssh.com,zlib@openssh.com,curve25519-sha256@libssh.org",
        "'%s@example.com' $USER@example.com",
        "https://s.example/a?X-Goog-Credential=bot%40p.iam.gserviceaccount.com%2F20260101",
        "docker://alpine:latest@sha256:ab12 https://example.com:8080/a@b postgres://db:5432/a@b",
        "app@tcp(db:3306)/shop jdbc:oracle:thin:@db:1521/x",
        "bytes=+123456789 delta=+4412345678 +4412345678 bytes, +2147483647 +37.7749295 -122.4194",
        "@@ -1,2 +1,3 @@\n a\n+4412345678901\n-b\n+3312345678\n",
        "request_id=4111222233334445 /orders/4111111111111111 Order #4111111111111111 4111111111111111*t**2",
        f"arn:aws:iam::{card('6759', 12)}:role/a [{card('6011', 19)}, {card('4', 13)}]",
        f"We counted {card('57', 12)} rows and {card('1', 15)} bytes, at {card('20140312', 15)}",
        "4111 1111 1117 1111 de89370400440532013001 zz89370400440532013000 de893704004405320130001",
        "It starts with '-----BEGIN RSA PRIVATE KEY-----' and\n ends with '-----END RSA PRIVATE KEY-----'.",
        "'-----BEGIN PRIVATE KEY-----\\n' + body + '\\n-----END PRIVATE KEY-----'",
        "Paste the -----BEGIN PRIVATE KEY----- line too",
        b64encode(b"-----BEGIN CERTIFICATE-----\n" + b"A" * 99).decode(),
    ],
)
def test_look_alikes_stay(text):
    assert masked(text) == text


@pytest.mark.parametrize("form", ["postgres://{}@db.example.com/x", "{}@tcp(db)/x"])
@pytest.mark.parametrize(
    "login",
    [
        *(f"app:{each}" for each in ("${PW}", "$PW", "$password", "$(PW)", "{password}", "{}", "%s", "%(pw)s")),
        *(f"app:{each}" for each in ("<password>", "***", "xxxx", "%DB_PW%", "YOUR_PASSWORD", "[REDACTED:password]")),
        *("user[:password]", "[user[:password]", "user:password", "user:pass", "username:password", "%s:%s"),
    ],
)
def test_a_placeholder_is_no_password(form, login):
    assert masked(form.format(login)) == form.format(login)


@pytest.mark.parametrize(
    ("prefix", "sizes"),
    [
        ("4", (4, 4, 4, 4)),
        ("4", (4, 4, 4, 4, 3)),
        ("4", (4, 3, 3, 3)),
        ("4", (4, 4, 5)),
        ("5018", (4, 4, 4)),
        ("0604", (4, 4, 4)),
        ("6759", (4, 4, 4, 1)),
        ("6304", (4, 4, 4, 4, 3)),
        ("2221", (4, 4, 4, 4)),
        ("37", (4, 6, 5)),
        ("36", (4, 6, 4)),
        ("1800", (4, 4, 4, 3)),
        ("2131", (4, 6, 5)),
        ("2149", (4, 6, 5)),
        ("62", (4, 4, 4, 4, 3)),
    ],
)
def test_cards_are_found_in_prose(prefix, sizes):
    digits = card(prefix, sum(sizes))
    for written in (digits, *(grouped(digits, sizes, each) for each in " -\u00a0")):
        assert masked(f"Please bill {written} today.") == "Please bill <credit_card> today."


@pytest.mark.parametrize("digits", [card("56", 12), card("58", 13), card("1", 15), card("60", 16), card("81", 16)])
def test_a_wide_range_needs_a_word_nearby(digits):
    assert masked(f"See {digits} there") == f"See {digits} there"
    assert masked(f"My Card is {digits}.") == "My Card is <credit_card>."
    assert masked(f"{digits} is my Maestro") == "<credit_card> is my Maestro"


def test_times_barcodes_and_order_numbers_are_no_cards():
    draw = random.Random(1).randrange
    for _ in range(300):
        goods, book = str(draw(400 * 10**9, 500 * 10**9)), str(draw(978 * 10**9, 980 * 10**9))
        text = (
            f"We sold {goods}{ean.calc_check_digit(goods)} and {book}{ean.calc_check_digit(book)} in order "
            f"{draw(10**11, 10**16)}, which took us a good while. The card was charged at {draw(10**12, 2 * 10**12)}."
        )
        assert masked(text) == text


@pytest.mark.parametrize(
    "account",
    [
        "NO86011117947",
        "DE370400440532013000",
        "GBWEST12345698765432",
        "FR20041010050500013M02606",
        "ITX0542811101000000123456",
    ],
)
def test_ibans_are_found_in_either_case(account):
    number = account[:2] + iban.calc_check_digits(account[:2] + "00" + account[2:]) + account[2:]
    for written in (number, iban.format(number), iban.format(number, "-")):
        assert masked(f"To {written} or {written.lower()} now") == "To <iban> or <iban> now"


KEY = ec.derive_private_key(7**80, ec.SECP384R1())
PEMS = [
    KEY.private_bytes(serialization.Encoding.PEM, form, encryption).decode()
    for form, encryption in [
        (serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        (serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()),
        (serialization.PrivateFormat.TraditionalOpenSSL, serialization.BestAvailableEncryption(b"a")),
    ]
]


@pytest.mark.parametrize("pem", PEMS, ids=["pkcs8", "openssh", "encrypted"])
def test_private_keys_whole_cut_and_encoded(pem):
    lines = pem.splitlines()
    assert masked(f"a\n{pem}b") == "a\n<private_key>\nb"
    assert masked("\r\n".join(lines[:-2]) + "\r\nThe output was cut.") == "<private_key>\r\nThe output was cut."
    assert masked("\n".join(lines[:-2])[:-55]) == "<private_key>"
    assert masked("".join(f"{at:6}\t{line}\n" for at, line in enumerate(lines[:-2], 1))) == "     1\t<private_key>\n"
    assert masked("It ends:\n" + "\n".join(lines[-3:])) == "It ends:\n<private_key>"
    assert masked(f"a: {b64encode(pem.encode()).decode()}\nb: c") == "a: <private_key>\nb: c"
    assert masked(encodebytes(pem.encode()).decode()) == "<private_key>\n"
    literals = masked(" +\n".join(f'"{line}\\n"' for line in lines))
    assert [line for line in lines[1:-1] if line and ":" not in line and line in literals] == []


def test_a_putty_key_keeps_its_public_half():
    line = b64encode(bytes(range(48))).decode()
    text = "Public-Lines: 1\r\n{0}\r\nPrivate-Lines: 2\r\n{1}\r\nPrivate-MAC: 0a"
    assert masked(text.format(line, f"{line}\r\nAb==")) == text.format(line, "<private_key>")


PIECES = [
    *("://", ":", "@", "/", '"', "\\", "\n", " ", "-", ".", "+", "<", ">", "é", "\ud800", "a", "ann", "corp.com"),
    *("${A:-b}", "@tcp(", "sqlplus ", "postgres", "4111", "1111", "4111111111111111", "14155550132", "card"),
    *("be68539007547034", "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "MIIE" * 10, "Comment: "),
]


@settings(max_examples=500, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_every_shape_keeps_its_contract(text):
    assert masked(text).count('"') == text.count('"')


@pytest.mark.parametrize("scheme", ["clickhouse", "neo4j+s", "snowflake", "mqtts", "socks5h", "wss", "nats", "smtp"])
@pytest.mark.parametrize("user", ["app", "app@shop"])
def test_a_password_with_a_slash_is_hidden_whole_in_other_schemes(scheme, user):
    shown = Masker(Mask(mode="secrets")).text(f"{scheme}://{user}:hush/hush9@db.example:9000/shop", {})
    assert shown == f"{scheme}://{user}:[REDACTED:password]@db.example:9000/shop"


@pytest.mark.parametrize("port", ["xxxx", "$(PORT)", "%PORT%", "#{port}", "*"])
def test_a_stand_in_for_a_local_port_starts_no_password(port):
    url = f"http://localhost:{port}/img/logo@2x.png"
    assert Masker(Mask()).text(url, {}) == url
