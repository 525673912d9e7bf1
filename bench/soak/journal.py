"""What reached the upstreams. It is a file, since their process is killed in every round."""

import json
import time
from pathlib import Path


class Journal:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, **fields):
        with self.path.open("a") as file:
            file.write(json.dumps({"time": time.time(), **fields}) + "\n")

    def read(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]
