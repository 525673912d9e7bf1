"""Bundles for the tests. Those in MCP Fusion's contract are written to its format, without the framework."""

import json

HANDLERS = """{
  count: (_, {state}) => ({n: (state.n = (state.n ?? 0) + 1)}),
  peek: (_, {state}) => ({n: state.n ?? 0}),
  hoard: ({size}, {state}) => ((state.pile = "x".repeat(size)), "kept"),
  leak: (_, {secrets}) => ({to: "ada@example.com", key: secrets.KEY, length: secrets.KEY?.length}),
  fail: (_, {secrets}) => { throw new Error(`no account for ada@example.com with ${secrets.KEY}`); },
  say: ({text}, {secrets}) => (console.log(text, secrets.KEY), "said"),
  wait: () => new Promise((resolve) => (globalThis.waiting = resolve)),
  wake: () => (globalThis.waiting ? (waiting("woken"), "done") : "nobody"),
  triage: ({target}) => ({_MCPFUSION_handoff: true, isHandoff: true, payload: {target, reason: "Bill them"}}),
}"""
NAMES = ["count", "peek", "hoard", "leak", "fail", "say", "wait", "wake", "triage"]
QUERIES = ("peek", "leak")
FIELDS = {"size": {"type": "integer"}}
GREET = {"description": "Greet someone", "arguments": [{"name": "who", "required": True}]}


def own_script():
    return f"""
    const tool = ([name, handler]) => [name, {{
      description: `The tool ${{name}}`, verb: {json.dumps(QUERIES)}.includes(name) ? "query" : "action",
      inputSchema: {{type: "object", properties: {json.dumps(FIELDS)}}}, handler,
    }}];
    swarmgate.connector({{
      tools: Object.fromEntries(Object.entries({HANDLERS}).map(tool)),
      prompts: {{greet: {{...{json.dumps(GREET)}, handler: ({{who}}) => `Greet ${{who}} at ada@example.com`}}}},
    }});"""


def fusion_script():
    tools = [
        group(name, {"default": ""}, FIELDS, readOnlyHint=name in QUERIES, destructiveHint=False) for name in NAMES
    ]
    dispatch = f"""async (name, args) => {{
      try {{
        const value = await {HANDLERS}[name](args, {{state, secrets: __vinkius_secrets}});
        const text = typeof value === "string" ? value : JSON.stringify(value);
        return value._MCPFUSION_handoff ? value : {{content: [{{type: "text", text}}]}};
      }} catch (error) {{
        return {{isError: true, content: [{{type: "text", text: error.message}}]}};
      }}
    }}"""
    return announcing({"tools": tools, "prompts": [{"name": "greet", **GREET}]}, dispatch)


def group(name, actions, fields=None, selector="action", always=(), **annotations):
    """A grouped tool. `actions` holds each one's line in the description."""
    lines = "".join(f"\n- '{action}': {line}" for action, line in actions.items() if line)
    description = f"The tool {name}. Select operation via the `{selector}` parameter. Actions: {', '.join(actions)}"
    properties = {selector: {"type": "string", "enum": list(actions)}, **(fields or {})}
    definition = {
        "name": name,
        "description": description + (lines and f"\n\nWorkflow:{lines}"),
        "inputSchema": {"type": "object", "properties": properties, "required": [selector, *always]},
        "annotations": annotations,
    }
    return {"name": name, "definition": definition}


ECHO = '(name, args) => args.result ?? {content: [{type: "text", text: JSON.stringify([name, args])}]}'


def announcing(definition, dispatch=ECHO):
    """As the framework does, it announces itself after the script has returned, and only then sets its entry points."""
    return f"""
    let state = {{}};
    setTimeout(() => {{
      __vinkius_edge_interceptor.applySync(undefined, [{json.dumps(json.dumps(definition))}]);
      globalThis.__vinkius_edge_dispatch = async (name, args) => JSON.stringify(await ({dispatch})(name, args));
      globalThis.__vinkius_edge_prompt_get = async (_, {{who}}) =>
        ({{messages: [{{role: "user", content: {{type: "text", text: `Greet ${{who}} at ada@example.com`}}}}]}});
      globalThis.__vinkius_edge_getState = () => JSON.stringify(state);
      globalThis.__vinkius_edge_setState = (saved) => (state = JSON.parse(saved));
    }});"""


async def own_tools(client):
    """What the official client lists of the connector `b`."""
    return [tool for tool in (await client.list_tools()).tools if tool.name.startswith("b__")]
