// The guest side of a worker. Nothing here is a security boundary: the bundle shares this realm and can undo all of
// it. The boundary is Deno's permissions, the operating system's limits, and the host's distrust of every frame.
import { AsyncLocalStorage } from "node:async_hooks";
import vm from "node:vm";

const { stdin, stdout, inspect, version, build } = Deno;
const { parse, stringify } = JSON;
const encoder = new TextEncoder();
const decoder = new TextDecoder();
const NO_BYTES = new Uint8Array();
const NO_CALL = -1;

const current = new AsyncLocalStorage(); // the id of the call whose code is running
const calls = new Map();
const fetches = new Map();
let nextFetch = 0;
let contract;
let keptState;

function send(head, payload = NO_BYTES) {
  const text = encoder.encode(stringify(head));
  const frame = new Uint8Array(8 + text.length + payload.length);
  const lengths = new DataView(frame.buffer);
  lengths.setUint32(0, text.length);
  lengths.setUint32(4, payload.length);
  frame.set(text, 8);
  frame.set(payload, 8 + text.length);
  for (let sent = 0; sent < frame.length; ) sent += stdout.writeSync(frame.subarray(sent));
}

const chunk = new Uint8Array(64 * 1024);
let unread = NO_BYTES;

async function read(size) {
  const bytes = new Uint8Array(size);
  for (let filled = 0; filled < size; ) {
    if (!unread.length) {
      const count = await stdin.read(chunk);
      if (count === null) return null;
      unread = chunk.subarray(0, count);
    }
    const piece = unread.subarray(0, size - filled);
    bytes.set(piece, filled);
    filled += piece.length;
    unread = unread.subarray(piece.length);
  }
  return bytes;
}

async function hostFetch(input, init) {
  const request = new Request(input, init);
  const { method, url, redirect, signal } = request;
  const body = new Uint8Array(await request.arrayBuffer());
  signal.throwIfAborted();
  const id = nextFetch++;
  const { promise, resolve, reject } = Promise.withResolvers();
  const abort = () => (send({ type: "abort", id }), reject(signal.reason));
  fetches.set(id, resolve);
  signal.addEventListener("abort", abort);
  try {
    const call = current.getStore() ?? NO_CALL;
    send({ type: "fetch", id, call, method, url, redirect, headers: [...request.headers] }, body);
    const [got, bytes] = await promise;
    if (got.code) throw Object.assign(new TypeError(got.message), { code: got.code });
    const response = new Response([204, 205, 304].includes(got.status) ? null : bytes, got);
    return Object.defineProperties(response, { url: { value: got.url }, redirected: { value: got.url !== url } });
  } finally {
    fetches.delete(id);
    signal.removeEventListener("abort", abort);
  }
}

function ownContract(secrets, saved, define) {
  const state = parse(saved ?? "{}");
  let given;
  globalThis.swarmgate = { connector: (definition) => define((given = definition)) };
  return {
    call: (kind, name, args, signal) => given[`${kind}s`][name].handler(args, { secrets, state, signal }),
    state: () => stringify(state),
  };
}

async function fusionContract(secrets, saved, define) {
  const { createHash, createHmac, randomBytes } = await import("node:crypto");
  globalThis.__nodeCrypto = { createHash, createHmac, randomBytes };
  globalThis.__vinkius_secrets = secrets;
  globalThis.__vinkius_edge_interceptor = {
    // The bundle sets its entry points just after this call returns.
    applySync: (_, [json]) =>
      queueMicrotask(() => {
        if (saved) globalThis.__vinkius_edge_setState?.(saved);
        define(parse(json));
      }),
  };
  return {
    call: async (kind, name, args) =>
      kind === "tool"
        ? parse(await globalThis.__vinkius_edge_dispatch(name, args))
        : globalThis.__vinkius_edge_prompt_get(name, args),
    state: () => globalThis.__vinkius_edge_getState?.(),
  };
}

async function boot({ size, fusion, secrets, state }, payload) {
  const { promise, resolve } = Promise.withResolvers();
  keptState = state;
  contract = await (fusion ? fusionContract : ownContract)(secrets, state, resolve);
  globalThis.fetch = hostFetch;
  for (const level of ["debug", "log", "info", "warn", "error"]) {
    console[level] = (...values) => {
      const text = values.map((value) => (typeof value === "string" ? value : inspect(value))).join(" ");
      send({ type: "log", level, text });
    };
  }
  const cachedData = payload.length > size ? payload.subarray(size) : undefined;
  compile(payload.subarray(0, size), cachedData).runInThisContext();
  return promise;
}

function compile(source, cachedData) {
  return new vm.Script(decoder.decode(source), { filename: "bundle.js", cachedData });
}

async function answer(id, work) {
  const controller = new AbortController();
  calls.set(id, controller);
  try {
    const value = await current.run(id, work, controller.signal);
    const state = contract.state();
    send({ type: "answer", id, value, state: state === keptState ? undefined : state });
    keptState = state;
  } catch (error) {
    send({ type: "answer", id, thrown: String(error?.message ?? error), code: error?.code });
  } finally {
    calls.delete(id);
  }
}

const handlers = {
  compile: (_, source) => send({ type: "compiled" }, compile(source).createCachedData()),
  boot: (head, payload) => answer(head.id, () => boot(head, payload)),
  call: (head) => answer(head.id, (signal) => contract.call(head.kind, head.name, head.arguments, signal)),
  cancel: (head) => calls.get(head.id)?.abort(),
  fetched: (head, body) => fetches.get(head.id)?.([head, body]),
};

for (const event of ["unhandledrejection", "error"]) {
  addEventListener(event, (raised) => {
    raised.preventDefault(); // or it would end the worker
    send({ type: "log", level: "error", text: `uncaught: ${inspect(raised.reason ?? raised.error)}` });
  });
}

const exit = Deno.exit;
send({ type: "ready", engine: `${version.deno} ${version.v8} ${build.target}` });
for (let lengths; (lengths = await read(8)); ) {
  const view = new DataView(lengths.buffer);
  const head = parse(decoder.decode(await read(view.getUint32(0))));
  handlers[head.type](head, await read(view.getUint32(4)));
}
exit(0);
