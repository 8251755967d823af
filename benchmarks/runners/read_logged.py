"""Time reading a data set. Arguments: rollick, rllib or ray-data, and the path.

Each pass opens the data anew and ends with NumPy columns, whose rewards are summed. The first pass,
which pays for imports and for starting Ray, is not timed.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

side, source = sys.argv[1], Path(sys.argv[2])
# RLlib extracts a zip beside itself.
path = str((shutil.copytree if source.is_dir() else shutil.copy)(source, Path.cwd() / source.name))

if side == "rollick":
    from rollick.rl.offline import DatasetReader

    def batches():
        """Make one pass."""
        return DatasetReader(path)

elif side == "rllib":
    from ray.rllib.offline import JsonReader

    def batches():
        """Make one pass."""
        return JsonReader(path).read_all_files()

else:
    # The home is a new, empty one. These keep Ray from looking for a network or a cloud.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init("local", include_dashboard=False, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    blocks = {"override_num_blocks": int(sys.argv[3])} if len(sys.argv) > 3 else {}

    def batches():
        """Make one pass."""
        return ray.data.read_parquet(path, **blocks).iter_batches(batch_size=None)


def one_pass():
    """Return the steps and the reward sum."""
    found = [(len(batch["rewards"]), float(batch["rewards"].sum())) for batch in batches()]
    return [sum(column) for column in zip(*found, strict=True)]


steps, reward_sum = one_pass()
began, cpu, passes = time.perf_counter(), time.process_time(), 0
while time.perf_counter() - began < 3:
    assert one_pass()[0] == steps
    passes += 1
seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
result = {"rate": passes * steps / seconds, "cpu_rate": passes * steps / cpu, "sum": reward_sum}
print(json.dumps(result), flush=True)
