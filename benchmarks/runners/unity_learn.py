"""Run a trainer's own command, and read its summary lines.

Arguments: rollick or mlagents, a config, a build, a seed, and the steps of warm-up. It runs on
ML-Agents' Python 3.10 too.
"""

import json
import re
import subprocess
import sys

SIDE, CONFIG, BUILD, SEED, WARM_UP = sys.argv[1:]
LINE = r"Step: (\d+)\. Time Elapsed: ([\d.]+) s\."
LINE += r"(?: Mean Reward: (\S+)\. (?:Mean Group Reward: (\S+)\. )?)?"

module = ["-m", "rollick.cli", "mlagents"]
if SIDE == "mlagents":
    module = ["-I", "-m", "mlagents.trainers.learn"]
command = [sys.executable, *module, CONFIG, "--env", BUILD, "--seed", SEED, "--no-graphics"]
ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
rows = re.findall(LINE, ran.stdout)
timed = [(int(step), float(seconds)) for step, seconds, *_ in rows if int(step) >= int(WARM_UP)]
# ML-Agents' export, which comes after its last summary, fails on any recent PyTorch.
if len(timed) < 2 or (ran.returncode and not (SIDE == "mlagents" and "onnx" in ran.stdout)):
    sys.exit(ran.stdout)
steps, seconds = (b - a for a, b in zip(timed[0], timed[-1], strict=True))
curve = [(int(step), float(own) + float(group or 0)) for step, _, own, group in rows if own]
print(json.dumps({"rate": steps / seconds, "steps": timed[-1][0], "curve": curve}))
