// What a script finds around it. This is a bundle whose one tool runs the script. The script shares this realm and can
// undo all of it, so the gateway checks every limit again.
const { request, tell, compile, keepUncaught, AsyncLocalStorage } = swarmgate.host;
const { parse, stringify, rawJSON } = JSON;
const FILE = "script.js";
const LINE = /\bscript\.js:(\d+):/;
const FENCED = /^(\s*)```[\w-]*[ \t]*(\r?\n[^]*)```\s*$/;
const SHEBANG = /^(\s*)#!.*/;
const EXPORT = /^([ \t\ufeff]*)export[ \t]+default\b/m;
const FUNCTION = /^\s*(\(|async\b|function\b)/;
const MAY_BE_JSON = /^\s*([-\d"[{]|true|false|null)/;
const RETRIED = ["STALE_STATE", "STATE_BUSY"];
const LONGEST_PAUSE = 50; // The attempts of a block are at most this many milliseconds apart.

const attempts = new AsyncLocalStorage(); // This holds the running attempt of the innermost `retryStale` block.
const failedCalls = new WeakMap(); // This maps a thrown error to the id of the call that it came from.
const pending = new Set(); // The script does not end before these calls and pauses have.
const uncaught = keepUncaught();
const queue = [];
let freePlaces;
let blocks = 0;

class ToolError extends Error {
  name = "ToolError";
}

// An id of more than 53 bits would be rounded to another id, so it becomes a BigInt.
function parseExactly(text) {
  if (!/\d{16}/.test(text)) return parse(text);
  return parse(text, (_, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value,
  );
}

function parseIfJson(text) {
  if (!MAY_BE_JSON.test(text)) return text; // A parse that fails costs far more than this test.
  try {
    return parseExactly(text);
  } catch {
    return text;
  }
}

// JSON.stringify would refuse the first of these, and silently turn the others into {}.
function toJson(_, value) {
  if (typeof value === "bigint") return rawJSON(String(value));
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  if (value instanceof Error) return { ...value, name: value.name, message: value.message };
  if (value instanceof Promise) throw new TypeError("A promise cannot be sent or returned. Is an `await` missing?");
  return value;
}

function* enclosing(attempt) {
  for (; attempt; attempt = attempt.outer) yield attempt;
}

async function send(name, args, error) {
  const json = stringify(args ?? {}, toJson) ?? "null";
  const within = [...enclosing(attempts.getStore())];
  if (freePlaces) freePlaces--;
  else await new Promise((resolve) => queue.push(resolve));
  try {
    // A branch that outlives a failed attempt must not write beside the next attempt.
    if (within.some((each) => each.isAbandoned)) return new Promise(() => {});
    const { block = 0, number = 0 } = within[0] ?? {};
    const outer = within.length > 1 ? within.slice(1).map((each) => each.block) : undefined;
    const answered = request({ name, block, attempt: number, outer }, json).then((reply) => {
      for (const each of within) each.wrote ||= reply[0].wrote;
      return reply;
    });
    for (const each of within) each.calls.push(answered);
    pending.add(answered);
    const [{ id, failed }, text] = await answered;
    pending.delete(answered);
    if (!failed) return parseIfJson(text);
    failedCalls.set(error, id);
    throw Object.assign(error, parse(text), { tool: name });
  } finally {
    if (queue.length) queue.shift()();
    else freePlaces++;
  }
}

// The error is made before the call, while the stack still has the script's line.
const tool = (name) => (args) => send(name, args, new ToolError());
const isName = (name) => typeof name === "string" && name !== "then" && name !== "toJSON";
globalThis.tools = new Proxy({}, {
  get: (_, name) => (isName(name) ? tool(name) : undefined),
  ownKeys() {
    throw new TypeError("`tools` cannot be listed. Use the names from your own list of tools, or from a search.");
  },
});

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

globalThis.retryStale = async (work) => {
  const [block, outer] = [++blocks, attempts.getStore()];
  let hasCalled = false;
  try {
    for (let number = 1; ; number++) {
      const attempt = { block, number, outer, calls: [], wrote: false, isAbandoned: false };
      try {
        return await attempts.run(attempt, work);
      } catch (error) {
        if (!RETRIED.includes(error?.code) || !attempt.calls.length) throw error;
        attempt.isAbandoned = true;
        await Promise.allSettled(attempt.calls); // A parallel write may yet turn out to have been sent.
        if (attempt.wrote) throw error;
        if (number > 1) {
          const paused = pause(Math.random() * Math.min(2 ** number, LONGEST_PAUSE));
          pending.add(paused);
          await paused;
          pending.delete(paused);
        }
      } finally {
        hasCalled ||= attempt.calls.length > 0;
      }
    }
  } finally {
    if (hasCalled) tell({ ended: block });
  }
};

function describe(error) {
  if (!(error instanceof Error)) return { thrown: typeof error === "string" ? error : stringify(error, toJson) ?? "" };
  const line = error.line ?? Number(LINE.exec(error.stack)?.[1]);
  return { thrown: `${error.name}: ${error.message}`, line, call: failedCalls.get(error) };
}

const compileBody = (body) => compile(`(async function () {\n${body}\n})`, FILE);

// Models also send a code fence, a shebang, a whole function or a module. Each form keeps the lines where they were.
function compileScript(code) {
  const source = code.replace(FENCED, "$1$2").replace(SHEBANG, "$1");
  if (FUNCTION.test(source)) {
    try {
      return compileBody(`return (${source.trimEnd().replace(/;$/, "")}\n)`);
    } catch {
      // It is more than one expression, so it is a body.
    }
  }
  try {
    return compileBody(source);
  } catch (error) {
    if (!EXPORT.test(source)) throw error;
    return compileBody(source.replace(EXPORT, "$1var $default =") + "\n;return $default;");
  }
}

async function handler({ code, parallel }) {
  freePlaces = parallel;
  try {
    let value = await compileScript(code)();
    if (typeof value === "function") value = await value();
    // Calls that the script did not await, as in `forEach(async ...)`, still run to their end.
    do await Promise.allSettled(pending).then(() => pause(0));
    while (pending.size);
    if (uncaught.size) throw uncaught.values().next().value;
    return { json: stringify(value, toJson) ?? "null" };
  } catch (error) {
    return describe(error);
  }
}

swarmgate.connector({ tools: { run: { handler } } });
delete globalThis.swarmgate;
