"""Read once through copies of a data set. Arguments: its path, and the number of copies."""

import json
import sys
import time

from rollick.rl.offline import DatasetReader

sum(map(len, DatasetReader(sys.argv[1])))
began = time.perf_counter()
steps = sum(map(len, DatasetReader([sys.argv[1]] * int(sys.argv[2]))))
print(json.dumps({"rate": steps / (time.perf_counter() - began)}))
