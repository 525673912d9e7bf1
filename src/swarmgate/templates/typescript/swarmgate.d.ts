// The types of a Swarmgate bundle. The gateway provides the global `swarmgate`, so there is nothing to import.

declare namespace swarmgate {
  type Json = string | number | boolean | null | Json[] | { [key: string]: Json | undefined };

  interface Context<State> {
    /** The connector's `secrets` in swarmgate.yaml. */
    readonly secrets: Readonly<Record<string, string | undefined>>;
    /** Starts empty and must stay JSON. It outlasts hibernation and a deploy, but not a restart of the gateway. */
    readonly state: Partial<State>;
    /** Aborted when the call is cancelled. Pass it to `fetch`. */
    readonly signal: AbortSignal;
  }

  /** Keys of shared state, such as `price.{sku}`. They count if the connector has `trust_keys: true`. */
  interface Keys {
    reads?: string | string[];
    writes?: string | string[];
    needs?: string | string[];
    blind?: boolean;
    complete?: boolean;
    error_is_read?: boolean;
    state?: Record<string, { mark?: "causal" | "immutable" | "volatile"; depends_on?: string | string[] }>;
  }

  interface Tool<State> extends Keys {
    title?: string;
    description?: string;
    /** A `query` only reads, an `action` adds, and a `mutation`, the default, may destroy. */
    verb?: "query" | "action" | "mutation";
    /** A JSON Schema of type `object`. The gateway checks the arguments against it before the handler runs. */
    inputSchema?: object;
    outputSchema?: object;
    /** The states of the workflow in which the tool may be called. By default, all. */
    states?: string[];
    /** The workflow's event that a successful call fires. */
    event?: string;
    /** Returns a string or any JSON value. What it throws becomes the tool's error. */
    handler(args: any, context: Context<State>): unknown;
  }

  interface Messages {
    description?: string;
    messages: { role: "user" | "assistant"; content: { type: string; [key: string]: Json } }[];
  }

  interface Prompt<State> {
    title?: string;
    description?: string;
    arguments?: { name: string; description?: string; required?: boolean }[];
    handler(args: Record<string, string>, context: Context<State>): string | Messages | Promise<string | Messages>;
  }

  interface Workflow {
    id?: string;
    initial: string;
    /** `on` gives the next state for each event. */
    states: Record<string, { on?: Record<string, string>; type?: "final" }>;
  }

  interface Definition<State> {
    tools?: Record<string, Tool<State>>;
    prompts?: Record<string, Prompt<State>>;
    workflow?: Workflow;
    /** Shown to agents when they connect. */
    instructions?: string;
  }

  /** Call it once, as the bundle starts. */
  function connector<State = Record<string, Json>>(definition: Definition<State>): void;
}
