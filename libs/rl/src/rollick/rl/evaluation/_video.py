"""Filming a policy."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from rollick.envs import BatchEnv, UsageError, import_extra
from rollick.rl._files import prepare_output, replacing
from rollick.rl.evaluation._evaluate import evaluate
from rollick.rl.policy import Player

_SUFFIXES = (".mp4", ".gif", ".webm", ".mkv", ".mov", ".avi")


def record_video(
    policies: Player | Mapping[str, Player],
    env: BatchEnv,
    path: str | PathLike[str],
    **options: Any,
) -> None:
    """Film one episode. This needs the ``video`` extra.

    Args:
        policies: Who plays.
        env: An env that was built to render.
        path: The file to create or replace. Its suffix chooses the format, such as mp4 or gif.
        **options: Passed on to :func:`evaluate`.
    """
    ffmpeg = import_extra("imageio_ffmpeg", "video")
    file = prepare_output(path)
    suffix = file.suffix.lower()
    if suffix not in _SUFFIXES:
        raise UsageError(f"The name of a video should end in one of {', '.join(_SUFFIXES)}.")
    env.reset(options.get("seed", 0))
    height, width, _ = env.render().shape
    by_suffix: dict[str, dict[str, Any]] = {
        ".gif": {"codec": "gif", "pix_fmt_out": "rgb8", "quality": None},
        ".webm": {"codec": "libvpx-vp9"},
    }
    with replacing(file) as partial:
        writer = ffmpeg.write_frames(
            str(partial.resolve()),
            (width, height),
            fps=env.render_fps,
            macro_block_size=2,
            ffmpeg_log_level="error",
            **by_suffix.get(suffix, {}),
        )
        writer.send(None)
        try:
            evaluate(
                policies, env, 1, on_step=lambda: writer.send(env.render().tobytes()), **options
            )
        finally:
            writer.close()
