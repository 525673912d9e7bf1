"""Loading a spec of 1,000 operations, from the file to tools that can be listed."""

import json
import time
from statistics import median

import yaml

from bench.rig import print_table
from swarmgate.app import open_gateway
from swarmgate.auth.master_key import MasterKey
from swarmgate.config.load import load_config
from tests.support.large_spec import large_spec

FORMATS = {
    "JSON": (json.dumps, json.loads),
    "YAML": (yaml.safe_dump, lambda text: yaml.load(text, yaml.CSafeLoader)),
}


async def loading(folder, name):
    connector = {"openapi": name, "base_url": "http://127.0.0.1:1", "expose": "handoff"}  # it is never called
    (folder / "swarmgate.yaml").write_text(json.dumps({"connectors": {"big": connector}}))
    async with open_gateway(load_config(folder / "swarmgate.yaml"), MasterKey(bytes(32))) as gateway:
        backend, began = gateway.catalogue.backends["big"], time.perf_counter()
        await backend.read_once()
        took = time.perf_counter() - began
        if len(backend.entries.tools) != 1000:
            raise RuntimeError(f"the spec gave {len(backend.entries.tools)} tools")
    return took


async def run(rig):
    texts = {name: write(large_spec()) for name, (write, _) in FORMATS.items()}
    times = {name: ([], []) for name in FORMATS}
    for _ in range(rig.rounds):
        for name, (_, parse) in FORMATS.items():
            (rig.folder / name).write_text(texts[name])
            began = time.perf_counter()
            parse(texts[name])
            times[name][0].append(time.perf_counter() - began)
            times[name][1].append(await loading(rig.folder, name))
    rows = []
    for name, (parses, loads) in times.items():
        parsed, loaded = median(parses), median(loads)
        rows.append(
            [name, f"{len(texts[name]) / 2**20:.1f}", f"{parsed:.3f}", f"{loaded:.2f}", f"{loaded / parsed:.1f}"]
        )
    print_table("A spec of 1,000 operations", ["Format", "MB", "Parsing alone s", "Loading s", "Ratio"], rows)
