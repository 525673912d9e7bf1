// Calls the handlers directly. To run it: deno test --no-check

let tools;
globalThis.swarmgate = { connector: (definition) => ({ tools } = definition) };
await import("./index.ts");

Deno.test("a note that was added is found, and no other", async () => {
  const context = { state: {}, secrets: {} };
  await tools.add.handler({ text: "Order more chain" }, context);
  await tools.add.handler({ text: "Count the tyres" }, context);
  const found = JSON.stringify(await tools.search.handler({ word: "CHAIN" }, context));
  if (found !== '{"notes":["Order more chain"]}') throw new Error(`Found ${found}`);
});
