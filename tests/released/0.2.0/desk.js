const inputSchema = { type: "object", properties: { id: { type: "string" } } };
swarmgate.connector({
  workflow: { initial: "closed", states: { closed: { on: { OPEN: "open" } }, open: {} } },
  tools: {
    open: { event: "OPEN", handler: () => "Opened" },
    serve: { states: ["open"], handler: () => "Served" },
    inbox: { verb: "query", handler: () => "A letter" },
    send: { handler: () => "Sent" },
    file: { inputSchema, handler: () => "Filed" },
  },
});
