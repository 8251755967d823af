"""The peers, each installed in a virtual environment of its own."""

import os
import shutil
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

HOME = Path(os.environ.get("ROLLICK_PEERS", Path(__file__).parents[1] / ".nox" / "peers"))

REQUIREMENTS = {
    "SB3": ["stable-baselines3==2.9.2", "sb3-contrib==2.9.2", "opencv-python-headless==5.1.0.95"],
    "SBX": ["sbx-rl==0.28.0", "stable-baselines3==2.9.2", "jax==0.10.2"],
    "Ray": ["ray==2.61.0"],
    "RLlib": ["ray[rllib]==2.61.0"],
    "Sample Factory": ["sample-factory==2.1.1"],
    "d3rlpy": ["d3rlpy==2.8.1"],
    "Bytewax": ["bytewax==0.21.1"],
    "faster-fifo": ["faster-fifo==1.5.2"],
}

# At our own versions, so that every side steps the same envs on the same libraries.
_TRAINING = ["torch", "gymnasium", "mujoco", "imageio"]
SHARED = {
    "SB3": [*_TRAINING, "ale-py"],
    "SBX": _TRAINING,
    "Ray": ["numpy", "psutil"],
    "faster-fifo": ["numpy"],
    "Bytewax": [],
    "d3rlpy": ["torch"],
}
# These two pin their own Gymnasium.
SHARED |= dict.fromkeys(["RLlib", "Sample Factory"], ("torch", "mujoco", "imageio"))
SHARED["RLlib"] += ("pettingzoo", "mpe2", "pygame-ce")

# ML-Agents runs only on Python 3.10 with old libraries, which conda-forge supplies. Its own pins
# on Python's patch level and on NumPy cannot be met, so its dependencies are listed here.
_MLAGENTS_CONDA = ["python=3.10", "pytorch=*=cpu*", "numpy=1.23", "pip", "setuptools<70"]
_MLAGENTS = ["mlagents==1.1.0", "mlagents-envs==1.1.0"]
_MLAGENTS_NEEDS = [
    *("numpy<1.24", "protobuf<3.21", "grpcio==1.48.2", "Pillow", "pyyaml", "cloudpickle"),
    *("filelock", "h5py", "tensorboard<2.17", "six", "attrs", "cattrs<1.7", "onnx==1.15.0"),
    "huggingface_hub",
]


def python_for(side: str) -> str:
    """Return the interpreter for Rollick or a peer, installing the peer if need be."""
    if side == "ML-Agents":
        return _python_for_mlagents()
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


def _python_for_mlagents() -> str:
    home = HOME / "ml-agents"
    python, stamp = home / "bin" / "python", home / "installed"
    wanted = [*_MLAGENTS_CONDA, *_MLAGENTS, *_MLAGENTS_NEEDS]
    if not stamp.exists() or stamp.read_text().split() != wanted:
        if not (micromamba := shutil.which("micromamba") or os.environ.get("MAMBA_EXE")):
            sys.exit("Installing ML-Agents takes micromamba: https://mamba.readthedocs.io")
        print(f"Installing ML-Agents into {home}", file=sys.stderr)
        shutil.rmtree(home, ignore_errors=True)
        create = [micromamba, "create", "--yes", "--quiet", "--prefix", str(home)]
        channel = ["--override-channels", "--channel=conda-forge"]
        subprocess.run([*create, *channel, *_MLAGENTS_CONDA], check=True, stdout=sys.stderr)
        pip = [str(python), "-I", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "--ignore-requires-python", "--no-deps", *_MLAGENTS], check=True)
        subprocess.run([*pip, "--no-warn-conflicts", *_MLAGENTS_NEEDS], check=True)
        stamp.write_text("\n".join(wanted))
    return str(python)
