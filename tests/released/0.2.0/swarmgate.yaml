listen: 127.0.0.1:0
data_dir: data
connectors:
  shop:
    bundle: shop.js
    secrets: {KEY: "${secret:bank}"}
    tools:
      pay: {approve: true}
      bill: {writes: ["invoice.{id}"], blind: true}
  desk:
    bundle: desk.js
    tools:
      inbox: {flow: [private, untrusted]}
      send: {flow: sends}
  crm:
    openapi: crm.json
    base_url: http://127.0.0.1:9/api
    oauth:
      per: person
      client_id: sample
      authorization_url: http://127.0.0.1:9/authorize
      token_url: http://127.0.0.1:9/token
    tools:
      book: {writes: [ledger], blind: true}
flow: {then: deny}
state:
  "invoice.*": {mark: immutable}
budget: {per_token: {requests: 8}}
audit:
  bodies: all
  sinks: {archive: {file: sink.jsonl}}
limits: {approval_wait: 10ms, write_doubt: 1h, refusal_record_rate: 16KB}
