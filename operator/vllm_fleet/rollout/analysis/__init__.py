"""Whether a new build is worse than the old one, by the pods' own metrics.

An `Observer` folds readings into `Evidence`, and `rule` turns that into a verdict.
"""

from vllm_fleet.rollout.analysis.observer import Observation, Observer, Scrape
from vllm_fleet.rollout.analysis.readings import Counters, Reading
from vllm_fleet.rollout.analysis.ruling import Ruling, rule
from vllm_fleet.rollout.analysis.schedule import Schedule
from vllm_fleet.rollout.analysis.top_up import TopUp

__all__ = ["Counters", "Observation", "Observer", "Reading", "Ruling", "Schedule", "Scrape", "TopUp", "rule"]
