const inputSchema = { type: "object", properties: { id: { type: "string" } } };
swarmgate.connector({
  tools: {
    look: { verb: "query", handler: () => ({ name: "Zoë", email: "zoe@example.com", badge: "B-7" }) },
    key: { verb: "query", handler: (_, { secrets }) => [...secrets.KEY].reverse().join("") },
    pay: { inputSchema, handler: ({ id }) => `Paid ${id}` },
    bill: { inputSchema, handler: ({ id }) => `Billed ${id}` },
  },
});
