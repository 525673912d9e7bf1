"""Indexes the catalogue's tools in the background, and ranks those that a caller may see."""

import asyncio
import logging
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.errors import install_command
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.tasks import Tasks

if TYPE_CHECKING:
    from swarmgate.catalogue.search.embeddings import Embedder

log = logging.getLogger(__name__)
T = TypeVar("T")

_MAX_TEXT = 1000  # Only this many characters count: of a query, of a description, and of a tool's argument names.
_STEP = 64  # Tools are indexed this many at a time, so that a shutdown does not wait for the rest.
_WORDS_WEIGHT = 0.2  # The best match by words has this much added to its cosine, and the others in proportion.
_RELATED = 0.2  # A tool without any word of the query needs this cosine to be a match.
_RETRY = 300  # A search tries a model that failed again after this many seconds.
_LINK = re.compile(r"https?://[^\s)]+")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(eq=False)
class _Model:
    """One configured model. Each tool's vector is in the `state` of its entry."""

    name: str
    folder: Path
    store: Path
    embedder: "Embedder | None" = None
    problem: str | None = None
    failed_at: float = 0
    work: asyncio.Task[None] | None = None
    began: float = 0
    identity: object = field(default_factory=object)  # A vector names its model by this, and so does not keep it alive.

    def has(self, tool: CatalogueEntry) -> bool:
        return _Model in tool.state and tool.state[_Model][0] is self.identity


class ToolIndex:
    def __init__(self, catalogue: Catalogue, clock: Clock, limits: Limits) -> None:
        self._catalogue = catalogue
        self._clock = clock
        self._limits = limits
        self._tasks = Tasks()
        self._model: _Model | None = None
        self._stemming: asyncio.Task[None] | None = None
        self._in_use = False
        catalogue.on_change.append(self._refresh)

    def configure(self, config: Config) -> None:
        self._in_use = any(each.expose != "flat" for each in config.connectors.values())
        name = config.search.model if config.search.semantic else None
        if self._model and (self._model.name != name or self._model.problem):  # A reload tries a failed model again.
            if self._model.work:
                self._model.work.cancel()
            self._model = None
        if name and not self._model:
            self._model = _Model(name, config.path(name), config.path(config.data_dir) / "embeddings.db")
        self._refresh()

    async def close(self) -> None:
        self._in_use = False
        await self._tasks.cancel()

    async def problem(self) -> str | None:
        """Wait for the model and the tools' vectors. Returns why search has to go by words alone, if it does."""
        if model := self._model:
            await asyncio.wait([self._start_embedding(model)])
        return model.problem if model else None

    async def rank(self, query: str, tools: Sequence[CatalogueEntry]) -> list[CatalogueEntry]:
        """The tools that match, the best first. While the model is not ready, it goes by words alone."""
        model = self._model
        if model and not (is_ready := all(map(model.has, tools))):
            if not model.problem or self._clock.now() - model.failed_at > _RETRY:
                work = self._start_embedding(model)
                with suppress(TimeoutError):
                    async with self._clock.timeout(max(0, model.began + self._limits.list_wait - self._clock.now())):
                        await asyncio.wait([work])
            is_ready = all(map(model.has, tools))
        cosines = None
        if model and model.embedder and is_ready and tools:
            cosines = partial(model.embedder.similarities, vectors=[tool.state[_Model][1] for tool in tools])
        return await asyncio.to_thread(ranked, query, tools, cosines)

    def _tools(self) -> list[CatalogueEntry]:
        """Every connector's tools, in every person's listing."""
        views = (view for backend in self._catalogue.backends.values() for view in backend.views)
        return [tool for view in views for tool in view.entries.tools.values()]

    def _refresh(self) -> None:
        if self._in_use and self._catalogue.entries.tools:
            if not self._stemming or self._stemming.done():
                self._stemming = self._tasks.spawn(self._stem_all())
            if self._model and not self._model.problem:
                self._start_embedding(self._model)

    async def _stem_all(self) -> None:
        while fresh := [tool for tool in self._tools() if ToolIndex not in tool.state]:
            for start in range(0, len(fresh), _STEP):
                await asyncio.to_thread(_stem, fresh[start : start + _STEP])

    def _start_embedding(self, model: _Model) -> asyncio.Task[None]:
        if not model.work or model.work.done():
            model.work, model.began = self._tasks.spawn(self._embed_all(model)), self._clock.now()
        return model.work

    async def _embed_all(self, model: _Model) -> None:
        try:
            if model.embedder is None:
                files = await _in_daemon_thread(partial(_model_files, model))
                from swarmgate.catalogue.search.embeddings import Embedder

                model.embedder = await asyncio.to_thread(Embedder, *files, model.store)
            while fresh := [tool for tool in self._tools() if not model.has(tool)]:
                for batch in (fresh[start : start + _STEP] for start in range(0, len(fresh), _STEP)):
                    vectors = await asyncio.to_thread(model.embedder.embed_stored, list(map(sentence_of, batch)))
                    for tool, vector in zip(batch, vectors, strict=True):
                        tool.state[_Model] = model.identity, vector
            model.problem = None
        except Exception as error:  # The hub's client, the tokenizer and the runtime share no narrower class.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            if isinstance(error, ImportError):
                cause = f"it needs the extra `search`; run: {install_command('search')}"
            model.problem = f"search goes by words alone, as the model {model.name} cannot be loaded: {cause}"
            model.failed_at = self._clock.now()
            log.warning("%s", model.problem)


def _model_files(model: _Model) -> tuple[Path, Path]:
    from swarmgate.catalogue.search.embeddings import model_files

    return model_files(model.name, model.folder)


async def _in_daemon_thread(work: Callable[[], T]) -> T:
    """A download cannot be interrupted, and a pool's thread would keep the process from ending until it was done."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, name="search-model", daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _plain(text: str) -> str:
    return _SURROGATE.sub(" ", _LINK.sub(" ", text[:_MAX_TEXT]))


def _prose(tool: CatalogueEntry) -> str:
    return _plain(f"{tool.listed.get('title', '')} {tool.listed.get('description', '')}".strip())


def sentence_of(tool: CatalogueEntry) -> str:
    """The text from which a tool's vector is made."""
    from swarmgate.catalogue.search.words import split

    return f"{' '.join(split(tool.name))}: {_prose(tool)}"


def _stem(tools: Sequence[CatalogueEntry]) -> None:
    from swarmgate.catalogue.search.words import terms_of

    for tool in tools:
        if ToolIndex not in tool.state:
            arguments = _plain(" ".join(tool.listed["inputSchema"].get("properties", ())))
            tool.state[ToolIndex] = terms_of(tool.name, f"{_prose(tool)}\n{arguments}")


def ranked(
    query: str, tools: Sequence[CatalogueEntry], cosines: Callable[[str], Sequence[float]] | None = None
) -> list[CatalogueEntry]:
    """The tools that match, the best first. A tool whose very name is the query comes before all others."""
    from swarmgate.catalogue.search.words import scores

    _stem(tools)
    query = _SURROGATE.sub(" ", query[:_MAX_TEXT]).strip()
    found = scores(query, [tool.state[ToolIndex] for tool in tools])
    if cosines and query:
        scale = _WORDS_WEIGHT / max(found.values(), default=1)
        found = {
            place: cosine + scale * found.get(place, 0)
            for place, cosine in enumerate(cosines(query))
            if cosine >= _RELATED or place in found
        }
    if " " not in query:
        found |= {place: float("inf") for place, tool in enumerate(tools) if query in (tool.name, tool.own_name)}
    return [tools[place] for place in sorted(found, key=found.__getitem__, reverse=True)]


def fitting(tools: Sequence[CatalogueEntry], most: int, room: int) -> list[Json]:
    """The definitions of the first tools: at least one, and then as many as fit in `room` bytes."""
    listed: list[Json] = []
    for entry in tools[:most]:
        shown = {key: value for key, value in entry.listed.items() if key not in ("outputSchema", "_meta", "icons")}
        if (room := room - len(encode(shown))) < 0 and listed:
            break
        listed.append(shown)
    return listed
