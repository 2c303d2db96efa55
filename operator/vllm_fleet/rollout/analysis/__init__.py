"""Whether a new build is worse than the old one, by what its clients got.

An `Observer` folds the pods' request logs, or else their metrics, into `Evidence`. `evaluate` judges that.
"""

from vllm_fleet.rollout.analysis.activity import Scrape
from vllm_fleet.rollout.analysis.handover import after_promotion, against_earlier, next_step, without_target
from vllm_fleet.rollout.analysis.observer import Observation, Observer
from vllm_fleet.rollout.analysis.readings import Counters, Reading
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Schedule, Stage
from vllm_fleet.rollout.analysis.synthetic_traffic import SyntheticRates
from vllm_fleet.rollout.analysis.verdict import AnalysisResult, evaluate, wants_copies

__all__ = [
    "AnalysisMode",
    "AnalysisResult",
    "Counters",
    "Observation",
    "Observer",
    "Reading",
    "Schedule",
    "Scrape",
    "Stage",
    "SyntheticRates",
    "after_promotion",
    "against_earlier",
    "evaluate",
    "next_step",
    "wants_copies",
    "without_target",
]
