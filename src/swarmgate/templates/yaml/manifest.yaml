version: "1.0"
server:
  name: "NAME"

secrets:
  API_URL: {label: The API's address, type: string, required: true}

connections:
  api:
    type: rest
    base_url: ${SECRETS.API_URL}

tools:
  - name: list_items
    description: Every item, with its stock
    annotations: {readOnlyHint: true}
    execute: {connection: api, method: GET, path: /items.json}
    response:
      extract: ["items[].{sku, stock}"]  # no other field leaves
      max_items: 20
