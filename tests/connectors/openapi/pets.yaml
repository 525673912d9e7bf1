openapi: 3.0.3
info: {title: Pets, version: 1.0}
servers:
  - url: https://{region}.pets.example/v1
    variables:
      region: {default: eu}
paths:
  /pets:
    get:
      operationId: listPets
      summary: List pets
      tags: [Pets]
      parameters:
        - {name: country, in: query, schema: {type: string, enum: [no, se], default: no}}
        - {name: since, in: query, schema: {type: string, format: date, default: 2020-01-01}}
        - {name: "page[size]", in: query, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
    post:
      operationId: addPet
      tags: [Pets]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Cat"}
  /pets/{id}:
    parameters:
      - $ref: "#/components/parameters/Id"
    delete: {}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: integer}}
  schemas:
    Pet:
      type: object
      required: [id, name]
      discriminator: {propertyName: kind}
      oneOf:
        - $ref: "#/components/schemas/Cat"
      properties:
        id: {type: integer, readOnly: true}
        name: {type: string}
        mother:
          nullable: true
          allOf:
            - $ref: "#/components/schemas/Pet"
    Cat:
      allOf:
        - $ref: "#/components/schemas/Pet"
        - required: [lives]
          properties:
            lives: {type: integer, maximum: 9}
