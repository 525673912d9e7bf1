"""What an honest bundle finds when it starts."""

import hashlib
import hmac
import json

from tests.support.gateway import text_of

WEB = """
swarmgate.connector({tools: {use: {async handler() {
  const packed = new Blob(["hello"]).stream().pipeThrough(new CompressionStream("gzip"));
  const bytes = await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).bytes();
  await new Promise((resolve) => AbortSignal.timeout(1).addEventListener("abort", resolve));
  await WebAssembly.instantiate(new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0]));
  const form = new FormData();
  form.set("key", structuredClone(new URL("http://a.example/?b=c").searchParams.get("b")));
  console.log(new Error("shown"), {form});
  return {
    hash: new Uint8Array(await crypto.subtle.digest("SHA-256", bytes)).toHex(),
    form: (await new Response(form).formData()).get("key"),
    number: new Intl.NumberFormat("de").format(1234.5),
    id: crypto.randomUUID().length,
    hidden: [typeof Deno, typeof process, typeof Worker],
  };
}}}});
"""
FUSION = """
const {createHash, createHmac, randomBytes} = __nodeCrypto;
const text = [
  createHash("sha256").update("hello").digest("hex"),
  createHmac("sha256", "key").update("hello").digest("hex"),
  randomBytes(4).toString("hex").length,
].join();
const inputSchema = {type: "object", properties: {action: {type: "string", enum: ["use"]}}, required: ["action"]};
const tools = [{name: "crypto", definition: {inputSchema}}];
__vinkius_edge_interceptor.applySync(undefined, [JSON.stringify({tools})]);
globalThis.__vinkius_edge_dispatch = async () => JSON.stringify({content: [{type: "text", text}]});
"""


async def test_the_web_apis_and_fusions_crypto_work_with_deno_hidden(start, tmp_path):
    (tmp_path / "web.js").write_text(WEB)
    (tmp_path / "fusion.js").write_text(FUSION)
    gateway = await start({"web": {"bundle": "web.js"}, "fusion": {"bundle": "fusion.js"}})
    wire, digest = await gateway.wire(), hashlib.sha256(b"hello").hexdigest()
    said = text_of(await wire.call("web__use"))
    assert said.startswith("{"), said
    assert json.loads(said) == {"hash": digest, "form": "c", "number": "1.234,5", "id": 36, "hidden": ["undefined"] * 3}
    assert (
        text_of(await wire.call("fusion__crypto_use")) == f"{digest},{hmac.digest(b'key', b'hello', 'sha256').hex()},8"
    )
