"""The program that follows a run's log, and sends it: `python -m ... TRACKER RUN_DIR`."""

import json
import os
import sys
import threading
import time
from pathlib import Path

from filelock import FileLock

from rlapp.configs.keys import flatten
from rlapp.configs.loader import read_config
from rlapp.configs.redaction import without_secrets
from rlapp.runs.storage import files
from rlapp.runs.storage.lookup import CONFIG, find_checkpoint
from rlapp.runs.storage.metrics import logged_rows
from rlapp.runs.trackers.clients import CLIENTS, Client
from rlapp.runs.trackers.senders import FOLDER

_PAUSE = 5.0
_LAST_SECONDS = 600.0  # After the run's end. A client may otherwise try for ever.


class Follower:
    """Its note holds the entry's id and the last step sent, from which a resumed run goes on."""

    def __init__(self, name: str, run_dir: Path) -> None:
        self._name, self._run_dir, self._path = name, run_dir, run_dir / FOLDER / f"{name}.json"
        self._note = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        self._client: Client | None = None

    def send(self, is_last: bool) -> None:
        if self._client is None:
            config = read_config(self._run_dir / CONFIG, import_agent=False)
            self._client = CLIENTS[self._name](self._run_dir, self._note.get("id"))
            self._remember(id=self._client.id)
            self._settings = flatten(without_secrets(config.as_table()))
        if self._settings:
            self._client.send_settings(self._settings)
            self._settings = {}
        rows = [
            row for row in logged_rows(self._run_dir) if row["step"] > self._note.get("step", -1)
        ]
        if rows:
            self._client.send_rows(rows)
            self._remember(step=rows[-1]["step"])
        if is_last:
            status = find_checkpoint(self._run_dir, last=True).progress.get("status")
            self._client.finish(find_checkpoint(self._run_dir).path.resolve(), bool(status))

    def _remember(self, **facts: object) -> None:
        self._note |= facts
        files.replace_file(self._path, json.dumps(self._note).encode())


def main(name: str, run_dir: Path) -> int:
    has_ended = threading.Event()

    def await_the_end() -> None:
        os.read(sys.stdin.fileno(), 1)
        has_ended.set()
        time.sleep(_LAST_SECONDS)
        os._exit(1)

    threading.Thread(target=await_the_end, daemon=True).start()
    with FileLock(run_dir / FOLDER / f".{name}.lock"):  # An earlier one may still be sending.
        follower, said = Follower(name, run_dir), ""
        while True:
            is_last = has_ended.is_set()
            try:
                follower.send(is_last)
            except Exception as error:  # Each client has its own. The next round tries again.
                if said != (said := f"{type(error).__name__}: {error}"):
                    print(said, flush=True)
                if is_last:
                    return 1
            if is_last:
                return 0
            has_ended.wait(_PAUSE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]).resolve()))
