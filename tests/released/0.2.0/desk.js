const inputSchema = { type: "object", properties: { id: { type: "string" } } };
swarmgate.connector({
  workflow: { initial: "closed", states: { closed: { on: { OPEN: "open" } }, open: {} } },
  tools: {
    open: { event: "OPEN", handler: (_, { state }) => (state.sign = "Opened") },
    serve: { states: ["open"], handler: (_, { state }) => state.sign },
    inbox: { verb: "query", handler: () => "A letter" },
    send: { handler: () => "Sent" },
    file: { inputSchema, handler: () => "Filed" },
  },
});
