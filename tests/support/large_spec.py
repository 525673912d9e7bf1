"""A spec as a large API has one: five operations for each kind of thing, and schemas that all lead to each other."""

from itertools import product

AREAS = ("billing", "travel", "payroll", "fleet", "clinic", "retail", "legal", "media", "campus", "energy")
THINGS = (
    *("invoice", "booking", "contract", "vehicle", "patient", "coupon", "ticket", "article", "course", "meter"),
    *("refund", "address", "badge", "route", "sample", "shelf", "claim", "episode", "grade", "tariff"),
)


def large_spec():
    kinds = list(product(AREAS, THINGS))
    paths, schemas = {}, {"Base": {"type": "object", "properties": {"id": {"type": "string", "readOnly": True}}}}
    for number, (area, thing) in enumerate(kinds):
        fields = {f"field_{n}": {"type": "string", "description": f"Field {n} of the {thing}."} for n in range(12)}
        fields |= {f"link_{n}": _schema(*kinds[(number * 7 + n) % len(kinds)]) for n in range(1, 6)}
        schemas[f"{area}_{thing}"] = {"allOf": [{"$ref": "#/components/schemas/Base"}, {"properties": fields}]}
        paths[f"/{area}/{thing}s"] = {"get": _operation("list", area, thing), "post": _operation("create", area, thing)}
        verbs = {"get": "get", "put": "update", "delete": "delete"}
        paths[f"/{area}/{thing}s/{{id}}"] = {method: _operation(verb, area, thing) for method, verb in verbs.items()}
    info = {"title": "Large", "version": "1"}
    return {"openapi": "3.0.3", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _schema(area, thing):
    return {"$ref": f"#/components/schemas/{area}_{thing}"}


def _operation(verb, area, thing):
    def content():
        return {"content": {"application/json": {"schema": _schema(area, thing)}}}

    return {
        "operationId": f"{verb}_{area}_{thing}",
        "summary": f"{verb.title()} a {thing} in {area}.",
        "tags": [area],
        "parameters": [{"name": name, "in": "query", "schema": {"type": "string"}} for name in ("expand", "locale")],
        "responses": {status: {"description": "The reply.", **content()} for status in ("200", "400", "404")},
        **({"requestBody": content()} if verb in ("create", "update") else {}),
    }
