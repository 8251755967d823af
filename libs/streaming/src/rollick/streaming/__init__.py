"""Flow-controlled channels between processes, and dataflows on top of them."""

from rollick.streaming.channels import Channel, DataReader, DataWriter
from rollick.streaming.dataflow import JobError, Sink, Source, StreamingContext

__all__ = ["Channel", "DataReader", "DataWriter", "JobError", "Sink", "Source", "StreamingContext"]
