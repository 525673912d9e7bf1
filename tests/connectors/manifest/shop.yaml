version: "1.0"
server:
  name: shop
  instructions: Amounts are in cents.
secrets:
  URL: {label: Address, type: url, required: true}
  TOKEN: {label: API token, type: api_key, required: true, sensitive: true}
connections:
  api:
    type: rest
    base_url: ${SECRETS.URL}/v1
    headers: {X-Client: shop, X-Note: "{{note}}"}
    timeout_ms: 30000
    retry: {max_attempts: 3, backoff_ms: 0}
    auth: {type: bearer, token: "${SECRETS.TOKEN}"}
tools:
  - name: list_orders
    description: List a customer's orders.
    rules: [Never round a total.]
    parameters:
      customer: {type: string, required: true}
      limit: {type: number, required: false, default: 20}
      state: {type: string, required: false, enum: [open, paid]}
      note: {type: string, required: false}
    execute:
      connection: api
      method: GET
      path: /customers/{{customer}}/orders?limit={{limit}}
      query: {state: "{{state}}"}
    response:
      extract: ["data.orders[].{id, buyer.city}"]
      rename: {buyer.city: city}
      max_items: 2
  - name: place_order
    description: Place an order.
    instruction: Confirm the quantity first.
    parameters:
      sku: {type: string, required: true}
      quantity: {type: number, required: true}
      note: {type: string, required: false}
    execute:
      connection: api
      method: POST
      path: /orders
      body:
        lines: [{sku: "{{sku}}", quantity: "{{quantity}}"}]
        label: "{{quantity}} of {{sku}}"
        note: "{{note}}"
        priority: 3
        branch: "3"
        code: 007
        gift: false
        at: "{{__NOW_EPOCH__}}"
prompts:
  - name: review
    arguments:
      customer: {type: string, required: true}
    messages:
      - {role: user, content: "Review the orders of {{customer}}."}
