"""S3 through a real server, rclone's, which this test starts on loopback. Run `nox -s s3`."""

import os
import socket
import subprocess
import time
from contextlib import suppress

import fsspec
import numpy as np
import pytest

from rollick.rl import SampleBatch
from rollick.rl.offline import DataError, DatasetReader, JsonWriter, ParquetWriter, convert

pytestmark = pytest.mark.s3


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "store/logs").mkdir(parents=True)
    for name in [one for one in os.environ if one.startswith(("AWS_", "RCLONE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "*")
    options = dict(key="dummy", secret="dummy-secret", endpoint_url=f"http://127.0.0.1:{port}")
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    serve = ["rclone", "serve", "s3", f"--addr=127.0.0.1:{port}", "--auth-key=dummy,dummy-secret"]
    with subprocess.Popen([*serve, tmp_path / "store"]) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield "s3://logs"
        finally:
            server.terminate()


@pytest.mark.parametrize("writer", [ParquetWriter, JsonWriter])
def test_data_is_written_read_and_converted_on_s3(bucket, writer):
    t, obs = np.arange(5000), np.random.default_rng(0).random((5001, 40))
    batch = SampleBatch(
        obs=obs[:-1], next_obs=obs[1:], actions=t % 3, rewards=t / 2, terminated=t == 4999,
        truncated=t < 0, agents=0 * t, t=t,
    )  # fmt: skip
    with writer(f"{bucket}/run", max_file_bytes=1) as out:
        out.write(batch)
        out.write(batch)
    convert(DatasetReader(f"{bucket}/run"), f"{bucket}/copy-v0", "minari")
    for path in ("run", "run/", "run/rollick-*", "copy-v0"):
        found = SampleBatch.concat(list(DatasetReader(f"{bucket}/{path}")))
        np.testing.assert_allclose(found["obs"], np.tile(obs[:-1], (2, 1)), rtol=1e-6)
        assert found["agents"].tolist() == [0] * 5000 + [1] * 5000
    with pytest.raises(DataError, match="no data at s3://logs/absent"):
        DatasetReader(f"{bucket}/absent")
    with pytest.raises(DataError, match="s3://logs/run"):
        DatasetReader(f"{bucket}/run", storage_options={"secret": "another"})
