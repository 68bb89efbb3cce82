"""What the benchmark scripts share: where things are, and how to run them."""

import json
import os
import secrets
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GRADWIRE = ROOT / "bin" / "gradwire"
WANRIG = ROOT / "bench" / "rig" / "wanrig"
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
# All workers share this machine's cores.
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "GRADWIRE_THREADS": "1"}
# The rig's hosts are beyond loopback to each other, and so need a secret, which brings TLS.
SECRET = {"GRADWIRE_SECRET": secrets.token_urlsafe(32)}


def output(*command, **variables):
    """Runs a command with these variables, and returns what it printed. On the rig it has the secret."""
    words = [str(word) for word in command]
    environment = {**ONE_THREAD, **(SECRET if command[0] == WANRIG else {}), **variables}
    try:
        done = subprocess.run(words, env=environment, text=True, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise SystemExit(f"cannot run {words[0]}: {error.strerror}") from None
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout.strip()


def run(*command, **variables):
    """The same for a command that prints JSON objects, one a line."""
    return [json.loads(line) for line in output(*command, **variables).splitlines()]


def build():
    """Call it first, since the rig's hosts cannot reach Maven's repository."""
    subprocess.run([GRADWIRE, "classpath"], stdout=subprocess.DEVNULL, check=True)
