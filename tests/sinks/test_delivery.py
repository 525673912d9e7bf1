"""In order, at least once, and no sink's trouble is another's."""

import asyncio
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmgate.audit.lines import read_lines
from swarmgate.audit.signing import Authority
from swarmgate.audit.verify import VerificationError, public_key, verify_export
from swarmgate.auth.master_key import MasterKey
from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from tests.sinks.checks import caught_up, failing, note, payloads, state, verified
from tests.sinks.commands import command
from tests.sinks.receivers import QUICK, get_metrics
from tests.support.clock import SkippingClock, eventually
from tests.support.gateway import Project, text_of, write_config

FILE = {"file": "out/audit.jsonl"}


@pytest.fixture
def hook(receiver, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "a signing secret")
    return {"webhook": receiver.url + "/private-path", "secret": "${env:HOOK_SECRET}"}


def received(receiver):
    return b"".join(post.body for post in receiver.posts)


async def test_a_sink_that_hangs_delays_nothing_and_catches_up(start, shop, receiver, hook, tmp_path):
    receiver.open.clear()
    running = await start(shop, audit={"sinks": {"hook": hook, "file": FILE}}, limits=QUICK)
    await eventually(lambda: receiver.posts)
    assert text_of(await (await running.wire()).call("shop__look", {"item": "tea"})) == "found tea"
    await note(running, 300)
    await note(running, 12, text="x" * 100_000)
    await caught_up(running, "file")
    everything, file = running.records(), tmp_path / FILE["file"]
    assert payloads(file.read_bytes()) == everything and file.stat().st_mode & 0o077 == 0
    assert await verified(tmp_path, file.read_bytes()) == len(everything) == (await state(running, "hook"))["behind"]
    await running.clock.skip(11)
    await eventually(lambda: len(receiver.posts) > 1)  # the same records again
    assert "limits.export_timeout" in (await state(running, "hook"))["error"]
    receiver.open.set()
    await caught_up(running, "hook")
    assert len(payloads(received(receiver))) > len(everything) == await verified(tmp_path, received(receiver))


async def test_the_breaker_doubles_its_pause_and_shows_in_check_and_metrics(start, receiver, hook, cli):
    receiver.status, receiver.headers = 302, {"location": "/sign-in"}
    running = await start({}, audit={"sinks": {"hook": hook}}, limits={"pause_min": "100s", "pause_max": "300s"})
    for failures, pause in enumerate((100, 200, 300), 1):

        async def failed(failures=failures):
            return (found := await state(running, "hook"))["failures"] == failures and found

        found = await eventually(failed)
        assert pause - 20 < found["retry_at"] - running.clock.now() <= pause and len(receiver.posts) == failures
        if failures < 3:
            await eventually(
                lambda pause=pause: any(t.due > running.clock.now() + pause - 20 for t in running.clock.timers)
            )
            await running.clock.skip(pause)
    assert len({post.headers["webhook-id"] for post in receiver.posts}) == 1
    assert "sink hook: warning: 127.0.0.1 answered HTTP 302; 1 record behind" in await command(running.folder, "check")
    assert json.loads((await cli("check", "--json", folder=running.folder)).stdout)["sinks"] == [found]
    assert "failing" in await command(running.folder, "audit", "sinks")
    _, metrics = await get_metrics(running, MasterKey.load().cli_token)
    assert 'sink_up{sink="hook"} 0.0' in metrics and 'sink_behind_records{sink="hook"} 1.0' in metrics


async def test_a_restart_goes_on_from_the_cursor_and_mends_a_torn_line(project, tmp_path):
    installed, file = (
        project({}, audit={"sinks": {"file": FILE}}, limits={"export_interval": "1h"}),
        tmp_path / FILE["file"],
    )
    async with installed.run() as running:
        await note(running, 3)
    first = file.read_bytes()
    assert payloads(first) == installed.records()  # sent as it stopped
    file.write_bytes(first + first[:40] + b"x" * 100_000)
    await command(tmp_path, "token", "create", "made-while-stopped")
    async with installed.run() as running:
        await note(running)
    file.rename(tmp_path / "rotated.jsonl")
    async with installed.run():
        pass
    joined = (tmp_path / "rotated.jsonl").read_bytes() + file.read_bytes()
    assert payloads(joined) == installed.records() and await verified(tmp_path, joined) == len(installed.records())
    assert "Nothing is missing" in await command(tmp_path, "audit", "verify", "--checkpoint", file)


async def test_a_file_that_is_something_else_is_left_alone(start, tmp_path):
    (tmp_path / "notes.txt").write_text("no line break")
    (tmp_path / "link").symlink_to(".swarmgate/records.db")
    files = {
        "notes.txt": "other than audit",
        ".": "directory",
        "link": "data folder",
        "x/../.swarmgate/a": "data folder",
    }
    running = await start({}, audit={"sinks": {f"s{n}": {"file": file} for n, file in enumerate(files)}})
    for number, words in enumerate(files.values()):
        await failing(running, f"s{number}", words)
    assert (tmp_path / "notes.txt").read_text() == "no line break"


async def test_a_reload_adds_mends_and_removes_sinks(start, receiver, hook, tmp_path):
    running = await start({}, limits=QUICK)

    async def reload(**sinks):
        write_config(tmp_path, {}, audit={"sinks": sinks}, limits=QUICK)
        assert (await running.perform("config/reload"))["settings"] == ["audit.sinks"]

    await reload(hook=hook | {"secret": "${secret:unset}"})
    await failing(running, "hook", "swarmgate secret set unset")
    assert "sink hook: error: the secret unset is not set" in await command(tmp_path, "check", status=1)
    await reload(hook=hook)
    await caught_up(running, "hook")
    assert payloads(received(receiver)) == running.records()
    await reload(file=FILE)
    await note(running, text="only in the file")
    await caught_up(running, "file")
    assert payloads((tmp_path / FILE["file"]).read_bytes()) == running.records()
    assert not [each for each in payloads(received(receiver)) if each["event"] == "note"]


async def test_any_repeats_verify_but_no_hole_does(start, receiver, hook, tmp_path):
    running = await start({}, audit={"sinks": {"hook": hook}}, limits=QUICK)
    for _ in range(4):
        await note(running, 2)
        await caught_up(running, "hook")
    batches, total = [post.body.splitlines(keepends=True) for post in receiver.posts], len(running.records())
    master = public_key(Authority(MasterKey.load().derive("audit")).public_key)

    def count(lines):
        (file := tmp_path / "lines").write_bytes(b"".join(lines))
        return verify_export(read_lines(file), master).heads["gateway"].seq

    @given(st.data())
    @settings(max_examples=20)
    def check(data):
        lines = []
        for number, batch in enumerate(batches):
            lines += batch[: data.draw(st.integers(0, len(batch)))] + batch  # a torn attempt, then the whole
            for late in data.draw(st.lists(st.sampled_from(batches[: number + 1]), max_size=2)):
                lines += late
        assert count(lines) == total
        lost = data.draw(st.sampled_from([line for line in lines if b'"type":"record"' in line]))
        with pytest.raises(VerificationError):
            count(line for line in lines if line != lost)

    check()
    forged = json.loads(batches[0][1]) | {"payload": json.loads(batches[1][1])["payload"]}
    with pytest.raises(VerificationError):
        count([*batches[0], batches[0][0], json.dumps(forged).encode() + b"\n", *batches[0][2:]])


async def test_in_a_fleet_one_replica_delivers_and_another_takes_over(fleet, stack, receiver, hook, tmp_path):
    replicas = {}
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        sinks = {"hook": hook | {"headers": {"replica": name}}}
        write_config(folder, {}, audit={"sinks": sinks}, limits=QUICK | {"export_timeout": "1h"}, **fleet)
        replicas[name] = await stack.enter_async_context(Project(folder).run(SkippingClock()))

    def notes():
        return [each["n"] for each in payloads(received(receiver)) if each["event"] == "note"]

    for n in range(6):
        await note(replicas["ab"[n % 2]], n=n)
        await eventually(lambda n=n: n in notes())
    await caught_up(replicas["b"], "hook")
    [holder] = {post.headers["replica"] for post in receiver.posts}
    assert notes() == list(range(6))

    receiver.open.clear()  # the holder now hangs in the middle of a batch, until the other sees its lease end
    await note(other := replicas["b" if holder == "a" else "a"], n=6)
    await eventually(lambda: 6 in notes())
    stuck, receiver.open = receiver.open, asyncio.Event()
    receiver.open.set()
    await other.clock.skip(3 * 3600)
    await note(other, n=7)
    await eventually(lambda: 7 in notes())
    await caught_up(other, "hook")
    stuck.set()  # its late success must not move the cursor back
    await note(other, n=8)
    await eventually(lambda: 8 in notes())
    await caught_up(other, "hook")
    assert notes() == [0, 1, 2, 3, 4, 5, 6, 6, 7, 8]
    assert sum(one.headers["replica"] != two.headers["replica"] for one, two in pairwise(receiver.posts)) == 1
    stored = int((await command(other.folder, "audit", "verify")).split()[1])
    assert await verified(tmp_path, received(receiver)) == stored


@pytest.mark.parametrize(
    ("sink", "words"),
    [
        ({"webook": "https://a.example"}, "did you mean 'webhook'"),
        ({"file": "a", "otlp": "https://a.example"}, "a sink needs exactly one of"),
        ({"webhook": "https://a.example"}, "audit.sinks.out.secret: is required"),
        ({"splunk": "https://a.example", "token": "do-not-show"}, "swarmgate secret set"),
        ({"syslog": "udp://a.example"}, "UDP is not offered"),
        ({"syslog": "tcp://a.example", "ca": "ca.pem"}, "write tls://"),
        ({"file": "${secret:path}"}, "cannot be used here"),
    ],
)
def test_a_mistake_in_a_sink_is_named(tmp_path, sink, words):
    with pytest.raises(SwarmgateError, match=words) as failure:
        load_config(write_config(tmp_path, {}, audit={"sinks": {"out": sink}}))
    assert "do-not-show" not in str(failure.value)
