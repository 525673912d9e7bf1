"""Follows handovers from the one master public key that a verifier trusts, to its successors and its predecessors."""

import base64
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from swarmgate.audit.lines import ChainHead, Checkpoint, Handover, HandoverLine
from swarmgate.audit.signing import b64, handover_text
from swarmgate.errors import SwarmgateError

T = TypeVar("T")


class VerificationError(SwarmgateError):
    """The first thing found that does not verify."""


def public_key(text: str) -> Ed25519PublicKey:
    try:
        return Ed25519PublicKey.from_public_bytes(base64.b64decode(text.strip(), validate=True))
    except ValueError:
        raise SwarmgateError("A public key is 32 bytes in base64, as `swarmgate audit key` prints it.") from None


def is_signed(key: Ed25519PublicKey, sig: str, text: bytes) -> bool:
    try:
        key.verify(base64.b64decode(sig, validate=True), text)
    except (InvalidSignature, ValueError):
        return False
    return True


def decode_payload(text: str, kind: type[T], name: str) -> T:
    try:
        return msgspec.json.decode(base64.b64decode(text, validate=True), type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise VerificationError(f"{name} has a payload that cannot be read: {error}") from None


def is_within(heads: dict[str, ChainHead], ends: dict[str, ChainHead]) -> bool:
    """Say whether each chain stops before its given end, or exactly at it."""
    return all(chain in ends and (head.seq < ends[chain].seq or head == ends[chain]) for chain, head in heads.items())


class Succession:
    def __init__(self, trusted: Ed25519PublicKey) -> None:
        self.masters = [b64(trusted.public_bytes_raw())]  # The oldest comes first.
        self.handovers: list[Handover] = []  # Each leads from the master key at its index to the next one.
        self._unlinked: dict[str, Handover] = {}  # These wait, by their new key, for a handover that leads on from it.

    def add(self, line: HandoverLine) -> Handover:
        handover, text = decode_payload(line.payload, Handover, "A handover"), handover_text(line.payload)
        signatures = (handover.old, line.sig), (handover.new, line.new_sig)
        try:
            is_true = all(is_signed(public_key(key), sig, text) for key, sig in signatures)
        except SwarmgateError:  # What it names is not a key at all.
            is_true = False
        if not is_true:
            raise VerificationError("A handover is not signed by both of its master keys.")
        if handover in self.handovers:
            return handover
        if handover.old == self.masters[-1] and handover.new not in self.masters:
            self.masters.append(handover.new)
            self.handovers.append(handover)
            return handover
        if handover.old in self.masters or handover.new in self.masters[1:]:
            raise VerificationError("Two different handovers name the same master key, so the history has forked.")
        self._unlinked[handover.new] = handover
        while (earlier := self._unlinked.pop(self.masters[0], None)) and earlier.old not in self.masters:
            self.masters.insert(0, earlier.old)
            self.handovers.insert(0, earlier)
        return handover

    def signer(self, sig: str, text: bytes) -> str | None:
        return next((key for key in reversed(self.masters) if is_signed(public_key(key), sig, text)), None)

    def since(self, master: str) -> list[Handover]:
        """Return the handovers that limit what a master key may sign. The newest key has none."""
        return self.handovers[self.masters.index(master) :]

    def check_record(self, name: str, master: str, chain: str, head: ChainHead) -> None:
        position = self.masters.index(master)
        for index, handover in enumerate(self.handovers):
            end = handover.heads.get(chain)
            is_after = end is None or head.seq > end.seq
            if is_after and position <= index:
                raise VerificationError(f"{name} is signed under a master key that had been replaced by then.")
            if not is_after and position > index:
                raise VerificationError(f"{name} is signed under a master key that was not yet in use.")
            if end and head.seq == end.seq and head != end:
                raise VerificationError(f"{name} is not the one that was handed over: the chain was written anew.")

    def check_checkpoint(self, master: str, checkpoint: Checkpoint) -> None:
        for handover in self.since(master):
            if not is_within(checkpoint.heads, handover.start if checkpoint.archived else handover.heads):
                raise VerificationError("The checkpoint is signed under a master key that had been replaced by then.")

    def finish(self) -> None:
        if self._unlinked:
            raise VerificationError("A handover is between other master keys than this one and its successors.")
