"""A Kubernetes cluster with simulated GPU nodes that needs no Docker, GPU or root."""

from e2e.lab.api import ApiError
from e2e.lab.errors import LabError
from e2e.lab.isolation import enter
from e2e.lab.lab import Lab
from e2e.lab.process import Process
from e2e.lab.registry import PushedImage
from e2e.lab.waiting import wait_for

__all__ = ["ApiError", "Lab", "LabError", "Process", "PushedImage", "enter", "wait_for"]
