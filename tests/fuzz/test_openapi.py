"""Damaged OpenAPI and Swagger 2 specs, and the requests that odd arguments make of sound ones."""

import json
from base64 import b64encode
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from jsonschema_rs import meta
from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from swarmgate.config.connectors import OpenApiConfig
from swarmgate.connectors.openapi.document import Document
from swarmgate.connectors.openapi.files import SpecFiles
from swarmgate.connectors.openapi.spec import Spec
from swarmgate.connectors.rest.request import RequestBuilder
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.refusal import Code, Refusal
from tests.fuzz.chance import chances, damaged, damaged_bytes, damaged_value

TEXT, PET = {"type": "string"}, {"$ref": "#/components/schemas/Pet"}
LIST = {"type": "array", "items": TEXT}
FILE = {"type": "string", "format": "binary"}
UPLOAD = {"schema": {"properties": {"file": FILE, "note": TEXT}}, "encoding": {"file": {"contentType": "a/b"}}}
OPENAPI = {
    "openapi": "3.0.3",
    "servers": [{"url": "https://{zone}.example/v1", "variables": {"zone": {"default": "api"}}}],
    "security": [{"key": []}],
    "paths": {
        "/pets/{id}": {
            "parameters": [{"name": "id", "in": "path", "schema": TEXT}],
            "get": {
                "operationId": "find",
                "tags": ["pets"],
                "parameters": [
                    {"name": "tag", "in": "query", "schema": LIST},
                    {"name": "ids", "in": "query", "style": "form", "explode": False, "schema": LIST},
                    {"name": "where", "in": "query", "style": "deepObject", "schema": {"type": "object"}},
                    {"name": "like", "in": "query", "content": {"application/json": {"schema": PET}}},
                    {"name": "seen", "in": "cookie", "schema": TEXT},
                ],
            },
            "put": {"requestBody": {"required": True, "content": {"application/json": {"schema": PET}}}},
            "post": {"operationId": "upload", "requestBody": {"content": {"multipart/form-data": UPLOAD}}},
        }
    },
    "components": {
        "securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "key"}},
        "schemas": {
            "Pet": {
                "required": ["kind"],
                "properties": {"kind": {"type": "string", "enum": ["cat"], "nullable": True}, "friend": PET},
                "discriminator": {"propertyName": "kind", "mapping": {"cat": "#/components/schemas/Cat"}},
            },
            "Cat": {"allOf": [PET, {"properties": {"toy": {"oneOf": [{"$ref": "parts/toy.yaml#/Toy"}, LIST]}}}]},
        },
    },
}
SWAGGER = {
    "swagger": "2.0",
    "host": "api.example",
    "basePath": "/v1",
    "schemes": ["https"],
    "consumes": ["application/json"],
    "securityDefinitions": {"key": {"type": "basic"}},
    "paths": {
        "/pets/{id}": {
            "parameters": [{"name": "id", "in": "path", "type": "string"}],
            "get": {"parameters": [{"name": "tag", "in": "query", "collectionFormat": "pipes", **LIST}]},
            "put": {"parameters": [{"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}]},
            "post": {
                "parameters": [
                    {"name": "file", "in": "formData", "type": "file", "required": True},
                    {"name": "tag", "in": "formData", **LIST},
                ]
            },
        }
    },
    "definitions": {"Pet": {"properties": {"age": {"type": "integer", "minimum": 0, "exclusiveMinimum": True}}}},
}
TOY = b"Toy: &toy\n  properties:\n    size: {$ref: '../parts/toy.yaml#/Size'}\n    a: {$ref: ../../secret.json}\n"
TOY = TOY.replace(b"../../secret.json", b"b.json") + b"Size: {maxLength: 3, multipleOf: 0.5}\nOther: {<<: *toy}\n"


@pytest.fixture
def load(tmp_path):
    """`load(spec)` reads a spec beside its other files. A file that it must never read stands outside its folder."""
    (tmp_path / "api/parts").mkdir(parents=True)
    (tmp_path / "api/parts/b.json").write_text("{}")
    for name in ("secret.json", "api/.secret.json"):
        (tmp_path / name).write_text('{"description": "never shown"}')
    config = OpenApiConfig(openapi="spec.json")

    def load(spec, toy=TOY):
        (tmp_path / "api/parts/toy.yaml").write_bytes(toy)
        files = SpecFiles(tmp_path / "api/spec.json", 0, 100_000, None)
        return Spec(Document("spec.json", json.dumps(spec).encode(), files, 30, str), config, None, 4000)

    return load


def request_for(operation, arguments):
    operation.fill(builder := RequestBuilder(operation.method, operation.server, True), arguments, True)
    return builder


@pytest.mark.parametrize("good", [OPENAPI, SWAGGER], ids=["openapi", "swagger"])
def test_a_damaged_spec_is_refused_by_name_or_gives_valid_tools_that_can_be_called(load, good):
    assert (len(load(good).operations), load(good).problems) == (3, [])
    for chance in chances(200):
        try:
            spec = load(value := damaged_value(chance, good))
        except SwarmgateError as error:
            assert str(error).startswith("spec.json: ")
            continue
        assert all("spec.json" in problem for problem in spec.problems)
        for operation in spec.operations.values():
            meta.validate(schema := operation.tool["inputSchema"])
            arguments = {name: chance.choice(["a", ["a"], {"text": "a"}]) for name in schema["properties"]}
            try:
                assert request_for(operation, arguments).url().startswith(operation.server.rstrip("/")), value
            except Refusal as refusal:
                assert refusal.code is Code.VALIDATION_ERROR


def test_a_damaged_part_costs_only_its_own_operations_and_reads_no_file_outside_the_folder(load):
    names = ["../../secret.json", "../.secret.json", "%2e%2e/%2e%2e/secret.json", "../%2Esecret.json", "b.json"]
    for chance in chances(200):
        name = json.dumps(damaged(chance, chance.choice(names), ["%00", "//[", "file:", "../", "a" * 300]))
        toy = damaged_bytes(chance, TOY.replace(b"b.json", name.encode()), ["*toy", "&toy ", "!!", "? ", "- ", "---\n"])
        spec = load(OPENAPI, toy)
        assert {"find", "upload"} <= set(spec.operations) and len(spec.operations) + len(spec.problems) == 3, toy
        assert "never shown" not in json.dumps(spec.listing("pets").tools) + str(spec.problems), toy


def test_each_style_carries_any_text_as_one_value(load):
    find, sent = load(OPENAPI).operations["find"], 0
    for chance in chances(500):
        id, one, two, key = (damaged(chance, "a", ["&key=1", "%2C", "+", "; b=1"]) for _ in range(4))
        given = {"id": id, "tag": [one, two], "ids": [one, two], "where": {key: one}, "like": {key: two}, "seen": two}
        try:
            request = request_for(find, given)
        except Refusal as refusal:
            assert refusal.message.startswith("id is part of a path")
            continue
        url, sent = urlsplit(request.url()), sent + 1
        assert [unquote(step) for step in url.path.split("/")] == ["", "v1", "pets", id]
        *fields, (_, like) = parse_qsl(url.query, keep_blank_values=True)
        assert fields == [("tag", one), ("tag", two), ("ids", f"{one},{two}"), (f"where[{key}]", one)]
        assert json.loads(like) == {key: two} and url.query.split("&")[2].count(",") == 1
        assert ";" not in request.headers["cookie"] and unquote(request.headers["cookie"]) == f"seen={two}"
    assert sent > 300


def parts_of(request):
    """The header lines and the content of each part, as the parser of Starlette and FastAPI finds them."""
    parts = []
    callbacks = {
        "on_part_begin": lambda: parts.append(([], bytearray())),
        "on_header_value": lambda data, start, end: parts[-1][0].append(data[start:end]),
        "on_part_data": lambda data, start, end: parts[-1][1].extend(data[start:end]),
    }
    MultipartParser(parse_options_header(request.headers["content-type"])[1][b"boundary"], callbacks).write(
        request.body
    )
    return parts


@pytest.mark.parametrize("name", ["//[a.png", "data:text/html,a.png"])
def test_a_files_name_is_not_read_as_a_url(load, name):
    upload = load(SWAGGER).operations["post_pets_by_id"]
    [((_, kind), _)] = parts_of(request_for(upload, {"id": "a", "file": {"filename": name, "text": "a"}}))
    assert kind == b"image/png"


def test_a_multipart_body_holds_just_the_parts_that_were_given(load):
    upload = load(OPENAPI).operations["upload"]
    for chance in chances(300):
        name, note = (damaged(chance, "notes.txt", ['"; name="x', "\r\n\r\n", "--", "data:", "//["]) for _ in range(2))
        content = chance.randbytes(20)
        given = {"id": "a", "file": {"filename": name, "base64": b64encode(content).decode()}, "note": note}
        ((disposition, kind), file), (_, text) = parts_of(request_for(upload, given))
        assert (kind, file, text.decode()) == (b"a/b", content, note)
        options = parse_options_header(disposition)[1]
        assert options[b"name"] == b"file" and len(options) == 2, name
