"""Which device a trace runs on, and how many GPUs its trainers take."""

from tensorsight.worker.devices.choice import DeviceChoice
from tensorsight.worker.devices.real_gpu import RealGpu
from tensorsight.worker.devices.trainers import TrainersOnOneGpu

__all__ = ["DeviceChoice", "RealGpu", "TrainersOnOneGpu"]
