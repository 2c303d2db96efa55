import json

from tests.rollout.analysis.traffic import Analysis, Pod, analysis
from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import MAX_BUCKETS, Evidence
from vllm_fleet.api.rollout import Analyze
from vllm_fleet.rollout.analysis import Schedule, TopUp


def test_72_hours_across_operator_restarts_stay_small():
    pods = (
        [Pod(f"{side}-{n}", refusing=0.003) for n in range(count)] for side, count in (("a", 2), ("b", 1))
    )
    run = Analysis(*pods, duration="72h")
    for _ in range(72):
        assert run.run(3600).ruling.result is Result.RUNNING
        stored = json.dumps(run.evidence.manifest(), allow_nan=False)
        assert len(stored) < 3000
        assert Evidence.model_validate_json(stored) == run.evidence
        run.now += 1000
        run.restart_operator(Evidence.model_validate_json(stored))
    assert run.evidence.observed_seconds == 72 * 3600
    assert run.run(60).ruling.result is Result.PASS


def test_many_pods_and_buckets_stay_small():
    buckets = tuple(n / 100 for n in range(1, 300))
    run = Analysis(*([Pod(f"{side}{n}", buckets=buckets) for n in range(50)] for side in "ab")).run(70)
    assert 0 < len(run.evidence.target.first_token_buckets.bounds) <= MAX_BUCKETS
    assert len(json.dumps(run.evidence.manifest())) < 4000


def test_a_counter_reset_loses_one_interval_and_no_more():
    run = analysis(new={"swell": (1,)}).run(50)
    run.new[0] = Pod("new", swell=(1,))
    run.run(50)
    assert (run.evidence.observed_seconds, run.evidence.target.requests.answered) == (95, 380)


def test_a_pod_that_joins_brings_no_history():
    run, veteran = analysis().run(50), Pod("veteran", refusing=1)
    veteran.serve(1000)
    veteran.refusing = 0
    run.new.append(veteran)
    assert run.run(50).evidence.target.requests.refused == 0
    assert run.evidence.target.pods == 2


def test_a_restart_is_seen_though_the_pod_was_unready_meanwhile():
    run = analysis().run(50)
    run.new.clear()
    assert run.run(300).evidence.observed_seconds == 50
    run.new.append(Pod("new", restarts=1))
    assert run.run(5).ruling.message.startswith("restarts: a new pod restarted")


def test_time_needs_every_new_pod_and_one_old_pod():
    run = Analysis([Pod("a"), Pod("b", readable=False)], [Pod("c"), Pod("d")]).run(50)
    run.new[1].readable = False
    assert run.run(50).evidence.observed_seconds == 50
    run.new[1].readable, run.old[0].readable = True, False
    assert run.run(50).evidence.observed_seconds == 50


def test_the_achieved_weight_is_recent_and_leaves_our_requests_out():
    run = analysis({"rate": 4, "synthetic_rate": 2}, {"rate": 1, "synthetic_rate": 2}).run(100)
    assert run.observer.achieved_weight == 20
    run.new[0].rate = 4
    assert run.run(300).observer.achieved_weight == 50
    run.old[0].rate = run.new[0].rate = 0
    assert run.run(300).observer.achieved_weight is None


def test_the_last_scrape_lands_on_the_end():
    schedule = Schedule.of(Analyze(duration="1h", warmup="0s"))
    assert [schedule.next_scrape_in(observed) for observed in (0, 3590, 3600)] == [15, 10, 15]


def topped_up(run, seconds, **settings):
    top_up = TopUp(Analyze(**settings))
    return sum(top_up.due(run.run(5).observer) for _ in range(seconds // 5))


def test_only_thin_traffic_is_topped_up():
    assert topped_up(analysis(), 1500) == 0
    assert topped_up(analysis(new={"rate": 0}), 600, synthetic_traffic=False) == 0
    assert 145 <= topped_up(analysis(new={"rate": 0}), 600) <= 150


def test_topping_up_ends_with_the_analysis():
    for rate in (0, 0.2):
        run = analysis(new={"rate": rate}).finish()
        assert topped_up(run, 600) == 0


def test_steady_unmatched_load_is_stirred_in_overtime():
    run = analysis({"rate": 2, "swell": (1,)}, {"rate": 8, "swell": (1,)})
    assert topped_up(run, 655) == 0
    assert topped_up(run, 100) > 0
