"""Every limit, once, with its reason. The limits page of the docs is generated from this file."""

from typing import Annotated, Literal

from pydantic import PositiveInt

from swarmgate.config.units import AnyCase, Duration, Section, Share, Size, written


class Limits(Section):
    request_size: Size = written("4MB")
    """The largest request body. It is held in memory whole while it is checked."""
    response_size: Size = written("10MB")
    """The largest upstream message after decompression. It is held in memory whole while it is masked.
    It also bounds all pages of one listing together."""
    result_size: Size = written("48KB")
    """The most text on one page of a tool's result, so that it does not flood a model's context.
    A client that is known to show less gets smaller pages, unless this is above its default."""
    page_lifetime: Duration = written("15m")
    """How long the later pages of a cut result are kept for `gateway__more`."""
    stored_pages: Size = written("128MB")
    """The size of all stored pages together. Past it, the token that stores most loses its oldest."""
    reference_lifetime: Duration = written("1h")
    """How long an agent can pass back a marker that carries a reference, counted from when it was last shown."""
    stored_references: Size = written("32MB")
    """The size of all stored references together, at about 300 bytes each. Past it, the token with the most references
    loses its oldest."""
    approval_wait: Duration = written("20s")
    """How long a call waits for a person before it gets `APPROVAL_REQUIRED`. Clients often give up at 60 s."""
    approval_lifetime: Duration = written("1h")
    """How long a request for approval waits for a decision, and how long the decision then stands."""
    approvals_per_token: PositiveInt = 50
    """The undecided requests for approval that one token may have, so that it cannot bury other tokens' requests."""
    flow_idle: Duration = written("24h")
    """How long flow tags last after their token or agent last called."""
    recorded_body: Size = written("256KB")
    """The largest arguments or result that the audit record stores. Of a larger one, it keeps only a salted hash."""
    recorded_refusal: Size = written("4KB")
    """The largest arguments that are stored for a call that was never sent. It is small because such calls count
    against no connector's budget, and could otherwise fill the disk."""
    refusal_record_rate: Size = written("80KB")
    """What one token's refusals may add to the record in a minute. Past it, they are recorded as counts."""
    json_depth: PositiveInt = 200
    """The deepest nesting in a request or a reply, which keeps validation and masking within the stack."""
    argument_check: Duration = written("2s")
    """The processor time for checking one call's arguments against its schema, and again against its rules.
    Past it, a call whose schema check is unfinished is refused, and all of a tool's unfinished rules match."""
    calls_in_flight: PositiveInt = 1000
    """Calls running at once. Past it, new calls get `SERVER_BUSY` and do not queue. The last fifth is kept for tokens
    and connectors that have few calls running. One token may have a quarter of this number waiting for its client's
    input."""
    calls_waiting: PositiveInt = 2000
    """Calls that wait for a turn, a lock or a person. They do not count toward `calls_in_flight`. The last fifth is
    kept for tokens and connectors that have few calls waiting."""
    bytes_in_flight: Size = written("32MB")
    """The size of all replies of over 256KB that are read and masked at once. Further ones wait. A reply can take ten
    times its size in memory. The last fifth is kept as for `calls_in_flight`."""
    call_timeout: Duration = written("5m")
    """How long a call may go without an answer or progress. A tool's `timeout` overrides it."""
    call_ceiling: Duration = written("1h")
    """How long a call may last however much progress it reports."""
    input_wait: Duration = written("10m")
    """How long a call waits for the client to answer an elicitation or sampling request."""
    input_rounds: PositiveInt = 10
    """How often a modern upstream may ask for more input in one call, so that it cannot loop."""
    connect_timeout: Duration = written("5s")
    """How long an HTTP upstream has to connect and shake hands, so that a dead one fails fast."""
    stdio_start: Duration = written("60s")
    """How long a local server has to start and shake hands. `npx` may have to download it first."""
    list_wait: Duration = written("10s")
    """How long after the gateway's start a listing waits for slow connectors. Many clients list only once."""
    list_age: Duration = written("5m")
    """The age at which a modern HTTP server's lists are read again, if it does not announce changes to its tools."""
    list_pages: PositiveInt = 1000
    """Pages read from one upstream listing, so that an endless one ends."""
    page_size: PositiveInt = 1000
    """Entries on one page of the gateway's own listings. It is high because some clients read only one page."""
    children: PositiveInt = 256
    """Local servers' processes (children) that run at once. At the cap an idle one is closed, unless `child_reserved`
    protects it."""
    child_reserved: Duration = written("2m")
    """How long after its last call a token's only child of a connector is safe from being closed to make room. Without
    this, one token too many would make the tokens close each other's children, and lose their state."""
    child_grace: Duration = written("10s")
    """How long a child may stay silent after its calls' timeouts have passed, before it is restarted."""
    upstream_sessions: PositiveInt = 1000
    """Sessions held with HTTP upstreams at once. At the cap the longest-idle one closes."""
    connection_idle: Duration = written("30m")
    """How long an unused child or upstream session stays open."""
    agents_per_connector: PositiveInt = 10_000
    """The agents that a connector remembers, so that it can tell them when their child or session was lost. Each child
    or session also remembers this many of its users."""
    failures_before_pause: PositiveInt = 5
    """Failures in a row after which an upstream is skipped, so that callers fail fast."""
    pause_min: Duration = written("1s")
    """The first pause of a failing upstream. Each further failure doubles it."""
    pause_max: Duration = written("1m")
    """The longest pause, which bounds how late a recovery is noticed."""
    sessions_per_token: PositiveInt = 50
    """Legacy sessions that one token may have active, so that a client which keeps opening them is noticed."""
    when_full: Annotated[Literal["refuse", "reclaim"], AnyCase] = "refuse"
    """`reclaim` gives a new session the longest-idle slot, for clients that open a session for each call."""
    session_idle: Duration = written("2m")
    """How long an unused session keeps its slot. It then sleeps, and its next request wakes it."""
    session_idle_pressured: Duration = written("30s")
    """How long an unused session keeps its slot once memory has reached `memory_pressure`."""
    session_lifetime: Duration = written("24h")
    """How long an unused legacy session's id stays valid. It is long because clients do not recover when it ends."""
    stored_sessions: PositiveInt = 100_000
    """Legacy sessions remembered at once. At the cap, the token with the most sessions loses its longest-idle one."""
    streams_per_token: PositiveInt = 1000
    """Notification streams that one token may hold open. Each takes a socket."""
    subscriptions: PositiveInt = 100
    """Resources that one session or stream may watch."""
    stream_backlog: PositiveInt = 1000
    """Notifications queued for a client that is not reading. Later ones are dropped; a result never is."""
    memory_warn: Share = written("65%")
    """The share of the container's memory, children included, at which the gateway logs a warning. Once it has begun to
    close idle connections and children, it goes on until it is below this."""
    memory_evict: Share = written("75%")
    """The share of memory at which idle connections and children are closed, the oldest first. No running call is
    ended."""
    memory_pressure: Share = written("80%")
    """The share of memory at which `session_idle_pressured` takes the place of `session_idle`."""
    handoffs: PositiveInt = 100
    """Handoffs open at once. Each may hold a session with its specialist."""
    handoffs_per_token: PositiveInt = 50
    """Handoffs that one token may have open, so that it cannot take them all."""
    handoff_idle: Duration = written("5m")
    """How long an unused handoff stays open. Agents often forget to return."""
    handoff_state: Size = written("4KB")
    """The largest intent and state of a handoff. They travel in a header, which servers often cap at 8KB."""
    handoff_tools: PositiveInt = 30
    """Tools that one handoff lists, chosen by its intent. The rest are found with `gateway__search`."""
    handoff_listing: Size = written("48KB")
    """The largest list of tools from a handoff or a search, so that it does not flood a model's context."""
    delegation_ttl: Duration = written("60s")
    """How long a delegation token is good for. Each request carries a new one, so a stolen one is soon useless."""
    tasks_per_token: PositiveInt = 250
    """A2A tasks that one token may have open. Each is a running call, and its caller may never come back."""
    task_lifetime: Duration = written("1h")
    """How long a finished A2A task is kept for its caller to fetch."""
    stored_tasks: Size = written("128MB")
    """The size of all finished A2A tasks together. Past it, the token that stores most loses its oldest."""
    state_wait: Duration = written("5s")
    """How long a write waits for its locks before it gets `STATE_BUSY`."""
    turn_wait: Duration = written("45s")
    """How long the next read of an agent whose write was refused waits for that agent's turn at the shared state. It
    ends before a client's usual 60 s timeout."""
    write_doubt: Duration = written("1m")
    """How long a guarded write's keys stay locked when it may still be running upstream.
    A tool's own `timeout` takes its place if that is longer."""
    turn_max: Duration = written("2m")
    """The longest that an agent's turn reserves keys of shared state, however slow the agents are."""
    turn_length: Duration = written("15s")
    """The shortest that an agent's turn reserves keys of shared state. It grows on a key where agents take longer to
    read and decide."""
    line_wait: Duration = written("2m")
    """How long an agent whose write was refused keeps its place in line without coming back. If it reads later than
    this, the read reserves no keys."""
    keys_per_call: PositiveInt = 1000
    """Keys of shared state that one call may read, write or need."""
    state_keys: PositiveInt = 200_000
    """Keys whose latest change is remembered. A read from before the oldest of them counts as stale."""
    state_reads: PositiveInt = 200_000
    """Reads of shared state that are remembered in all. If one is forgotten, the agent is asked to read again."""
    reads_per_agent: PositiveInt = 10_000
    """Reads remembered for one agent, so that it cannot push out the others'."""
    isolates: PositiveInt = 256
    """Isolates (the processes that run bundles) that are awake at once. At the cap the longest-idle one hibernates."""
    isolate_idle: Duration = written("5m")
    """How long an unused isolate stays awake. It then hibernates, and wakes with its state."""
    isolate_heap: Size = written("128MB")
    """The size of an isolate's JavaScript heap."""
    isolate_memory: Size = written("384MB")
    """All of an isolate's memory. Buffers and WebAssembly lie outside the heap."""
    isolate_boot: Duration = written("5s")
    """How long a bundle has to start and define its tools."""
    isolate_call: Duration = written("30s")
    """How long one call to a bundle may last. A tool's `timeout` overrides it."""
    isolate_compute: Duration = written("5s")
    """The processor time that a bundle may use without yielding, during which its other calls cannot go on.
    It also bounds what it may use between calls."""
    isolate_fetches: PositiveInt = 64
    """Requests that one isolate may have under way. Each takes a socket and memory in the gateway."""
    bundle_states: Size = written("64MB")
    """The state that one bundle's isolates may keep in all. Past it the longest unused is dropped, with a warning."""
    isolate_state: Size = written("1MB")
    """The size of a bundle's state as JSON. The gateway keeps it while the isolate hibernates."""
    bundle_size: Size = written("1.5MB")
    """The largest bundle, which bounds the time to start one."""
    scripts: PositiveInt = 16
    """Scripts that run at once, each in an isolate of its own. Others wait, for at most `script_time`. The last fifth
    is kept for tokens that have few scripts running."""
    script_time: Duration = written("50s")
    """How long a script may run, apart from the time that its client takes to answer a question.
    It ends before a client's usual 60 s timeout, so that the agent learns which writes were sent."""
    script_calls: PositiveInt = 1000
    """Calls that one script may make, refused ones included, so that a loop ends."""
    script_parallel: PositiveInt = 16
    """Calls that one script has under way at once. Its others wait in its isolate."""
    spec_size: Size = written("32MB")
    """The largest OpenAPI spec, which bounds the time and memory to load one."""
    spec_schema: Size = written("8KB")
    """The size of one OpenAPI operation's input schema. Definitions that do not fit are left to the API to check."""
    pooled_origins: PositiveInt = 100
    """Origins that untrusted code may keep connections to. The longest-idle one is closed first."""
    dns_entries: PositiveInt = 4096
    """Addresses that have passed the egress check and are remembered, each for as long as it has pooled connections."""
    provider_timeout: Duration = written("10s")
    """How long a sign-in provider has for one reply."""
    failed_sign_ins: PositiveInt = 100
    """Wrong credentials from one address in a minute, on each replica. Further wrong ones get status 429.
    No valid credential is refused for it, except a `telemetry.metrics_token` of under 22 characters."""
    provider_reply: Size = written("1MB")
    """The largest reply from a sign-in provider: its metadata, its keys or a token."""
    provider_retry: Duration = written("10s")
    """The least time between fetches of a provider's keys, and between renewals of a token that keeps being refused.
    Callers cannot make the gateway flood a provider."""
    provider_keys_age: Duration = written("5m")
    """The age at which a provider's keys are fetched again, which bounds how long a withdrawn one is accepted."""
    provider_keys_lifetime: Duration = written("1h")
    """How long a provider's keys are used while it cannot be reached. After that, no JWT is accepted."""
    clock_skew: Duration = written("30s")
    """How far a provider's clock may differ from the gateway's when a JWT's times are checked."""
    checked_jwts: PositiveInt = 10_000
    """JWTs whose signature is remembered as good. One that is forgotten is checked again."""
    signed_in_callers: PositiveInt = 100_000
    """Once this many tokens are stored, no new caller can sign in. Each is held in memory."""
    login_wait: Duration = written("10m")
    """How long `swarmgate login` waits for the person in the browser."""
    redis_timeout: Duration = written("2s")
    """How long Redis has to answer before a replica goes on without it."""
    database_timeout: Duration = written("5s")
    """How long PostgreSQL has to answer. A replica that is silent for half of it loses the write that it began."""
    audit_backlog: Size = written("256MB")
    """The size of the audit events that wait in Redis to be signed. Past it, replicas go on as if Redis were down."""
    audit_spool: Size = written("64MB")
    """The size of the audit events that wait in one replica's data folder for Redis. Past it, that replica refuses
    every call."""
    replica_lease: Duration = written("10s")
    """How long the locks, workflow steps and handoff calls of a replica that has gone silent last."""
    probe_interval: Duration = written("15s")
    """How often each connector is asked whether it still answers, for its health in the console and the metrics."""
    sweep_interval: Duration = written("15s")
    """How often idle sessions, children and connections are looked for."""
    keep_alive: Duration = written("65s")
    """How long an idle inbound connection stays open. It outlasts a load balancer's usual 60 s.
    A request also has this long to arrive whole, and a client that stops reading its reply is cut off after it."""
    keep_alive_outbound: Duration = written("55s")
    """How long an idle outbound connection stays open. It ends before a load balancer's usual 60 s."""
    shutdown_wait: Duration = written("25s")
    """How long running calls get to finish after SIGTERM. It ends before an orchestrator's usual 30 s."""
    signing_key_lifetime: Duration = written("24h")
    """How long one audit signing key is used, which bounds what a stolen one can sign."""
    export_interval: Duration = written("1s")
    """How often new records go to each sink, and new spans to the collector."""
    export_timeout: Duration = written("10s")
    """How long a sink, the collector of spans or a notification service has to take one batch. After three times this,
    another replica takes over a dead replica's sinks."""
    export_on_stop: Duration = written("2s")
    """How long a gateway that stops goes on sending records and spans. Records that are left go at the next start."""
    notify_delay: Duration = written("5s")
    """How long an event waits for others, so that a burst becomes one notification."""
    notify_lifetime: Duration = written("1h")
    """The age at which an event is no longer sent to a notification service that has been failing."""
    queued_spans: PositiveInt = 16_384
    """Spans that wait for the collector. Past it, new ones are dropped and counted."""
    metric_series: PositiveInt = 2000
    """Series of `swarmgate_calls_total`. Past it, new ones are counted under the tool `(other)`."""
