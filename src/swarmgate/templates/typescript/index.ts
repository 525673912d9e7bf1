/// <reference path="./swarmgate.d.ts" />

// To serve it: swarmgate deploy NAME .
// To try it:   swarmgate call NAME__add '{"text": "Order more chain"}'

interface State {
  notes: string[];
}

swarmgate.connector<State>({
  tools: {
    add: {
      description: "Keep a note",
      verb: "action",
      inputSchema: {
        type: "object",
        properties: { text: { type: "string", minLength: 1, maxLength: 500 } },
        required: ["text"],
      },
      handler({ text }: { text: string }, { state }) {
        return { count: (state.notes ??= []).push(text) };
      },
    },
    search: {
      description: "Find the notes that hold a word, or all of them",
      verb: "query",
      inputSchema: { type: "object", properties: { word: { type: "string" } } },
      handler({ word = "" }: { word?: string }, { state }) {
        return { notes: (state.notes ?? []).filter((note) => note.toLowerCase().includes(word.toLowerCase())) };
      },
    },
  },
});
