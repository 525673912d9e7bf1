"""Tests run side by side, and one that dials a closed port must not reach another's server."""

import socket
import subprocess
import sys
from pathlib import Path

from tests.support.ports import claim, free_port


def test_a_port_stays_claimed_while_nothing_listens_on_it():
    program = f"from tests.support.ports import claim; print(claim({free_port()}))"
    other = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], capture_output=True)
    assert other.stdout.strip() == b"False"


def test_a_port_in_use_is_passed_over():
    with socket.create_server(("127.0.0.1", port := free_port())):
        assert not claim(port)
