listen: 127.0.0.1:0
data_dir: data
connectors:
  shop:
    bundle: shop.js
    secrets: {KEY: "${secret:bank}"}
    tools:
      pay: {approve: true}
      bill: {writes: ["invoice.{id}"], blind: true}
state:
  "invoice.*": {mark: immutable}
budget: {per_token: {requests: 8}}
audit:
  bodies: all
  sinks: {archive: {file: sink.jsonl}}
limits: {approval_wait: 10ms}
