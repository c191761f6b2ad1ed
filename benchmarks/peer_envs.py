"""Each peer library runs in a virtual environment of its own, so its pins never meet ours."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
REQUIREMENTS = {
    "sb3": ["stable-baselines3", "gymnasium[box2d,mujoco,atari]", "opencv-python-headless"],
    "sbx": ["sbx-rl"],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "mctx": ["mctx"],
    "d3rlpy": ["d3rlpy", "gymnasium[mujoco]"],
}


def peer_python(name: str) -> Path:
    """The peer's interpreter under $RLAPP_PEERS, installed from PyPI on first use."""
    requirements = REQUIREMENTS[name]
    folder = Path(os.environ.get("RLAPP_PEERS", HERE / ".peers")).resolve() / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    unfinished = folder / "unfinished"  # outlives a failed or interrupted install
    if not python.exists() or unfinished.exists():
        print(f"Installing {name} into {folder}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
        venv.create(folder, with_pip=True)
        install = [python, "-m", "pip", "install", "--quiet", *requirements]
        subprocess.run(install, check=True, stdout=sys.stderr)
        unfinished.unlink()
    return python


def run_peer(name: str, script: str, *args: object) -> dict:
    """Run benchmarks/peers/<script> in the peer's environment; its last line is JSON."""
    command = [peer_python(name), HERE / "peers" / script, *map(str, args)]
    finished = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(finished.stdout.splitlines()[-1])
