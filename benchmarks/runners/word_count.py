"""Count the words of 200,000 lines, 10 each of 5,000. Arguments: rollick or bytewax, and processes.

The lines are in two files. Time runs from starting the job and its processes to having counts.
"""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

FOLDER = Path("lines")


def with_rollick(processes):
    """Return the counts."""
    from rollick.streaming import StreamingContext

    words = StreamingContext(parallelism=processes).read_text(FOLDER).flat_map(str.split)
    return words.key_by(lambda word: word).count().collect()


def bytewax_process(processes, index):
    """Return the counts of one process."""
    import bytewax.operators as op
    from bytewax.connectors.files import DirSource
    from bytewax.dataflow import Dataflow
    from bytewax.testing import TestingSink, cluster_main, run_main

    flow, counts = Dataflow("count"), []
    words = op.flat_map("split", op.input("read", flow, DirSource(FOLDER)), str.split)
    op.output("keep", op.count_final("count", words, lambda word: word), TestingSink(counts))
    if processes == 1:
        run_main(flow)
    else:
        cluster_main(flow, [f"127.0.0.1:{2101 + n}" for n in range(processes)], index)
    return counts


def with_bytewax(processes):
    """Return the counts of all processes, of which this is the first."""
    commands = (
        [sys.executable, __file__, "other", str(processes), str(n)] for n in range(1, processes)
    )
    others = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    counts = bytewax_process(processes, 0)
    return counts + [
        pair for one in others for pair in json.loads(one.communicate()[0].splitlines()[-1])
    ]


if sys.argv[1] == "other":
    print(json.dumps(bytewax_process(int(sys.argv[2]), int(sys.argv[3]))))
else:
    rng, vocabulary = random.Random(0), [f"word{number}" for number in range(5000)]
    lines = [rng.choices(vocabulary, k=10) for _ in range(200_000)]
    FOLDER.mkdir()
    for half in range(2):
        (FOLDER / f"{half}.txt").write_text(
            "".join(" ".join(line) + "\n" for line in lines[half::2])
        )
    wanted = Counter(word for line in lines for word in line)
    del lines
    began = time.perf_counter()
    found = (with_rollick if sys.argv[1] == "rollick" else with_bytewax)(int(sys.argv[2]))
    seconds = time.perf_counter() - began
    assert dict(found) == wanted
    print(json.dumps({"rate": wanted.total() / seconds}))
