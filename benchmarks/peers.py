"""The peers, each installed in a virtual environment of its own."""

import os
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

HOME = Path(os.environ.get("ROLLICK_PEERS", Path(__file__).parents[1] / ".nox" / "peers"))

REQUIREMENTS = {
    "SB3": ["stable-baselines3==2.9.2"],
    "SBX": ["sbx-rl==0.28.0", "stable-baselines3==2.9.2", "jax==0.10.2"],
    "Ray": ["ray==2.61.0"],
    "RLlib": ["ray[rllib]==2.61.0"],
    "Sample Factory": ["sample-factory==2.1.1"],
    "Bytewax": ["bytewax==0.21.1"],
    "faster-fifo": ["faster-fifo==1.5.2"],
}

# At our own versions, so that every side steps the same envs on the same libraries.
_TRAINING = ["torch", "gymnasium", "mujoco", "imageio"]
SHARED = {
    "SB3": _TRAINING,
    "SBX": _TRAINING,
    "Ray": ["numpy", "psutil"],
    "faster-fifo": ["numpy"],
    "Bytewax": [],
}
# These two pin their own Gymnasium.
SHARED |= dict.fromkeys(["RLlib", "Sample Factory"], ("torch", "mujoco", "imageio"))


def python_for(side: str) -> str:
    """Return the interpreter for Rollick or a peer, installing the peer if need be."""
    if side not in REQUIREMENTS:
        return sys.executable
    wanted = [
        *REQUIREMENTS[side],
        *(f"{one}=={version(one).partition('+')[0]}" for one in SHARED[side]),
    ]
    home = HOME / side.lower().replace(" ", "-")
    python, stamp = home / ("Scripts" if os.name == "nt" else "bin") / "python", home / "installed"
    if not stamp.exists() or stamp.read_text().split() != wanted:
        print(f"Installing {side} into {home}", file=sys.stderr)
        venv.create(home, clear=True, with_pip=True, symlinks=os.name != "nt")
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        stamp.write_text("\n".join(wanted))
    return str(python)
