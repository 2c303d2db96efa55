import asyncio

from vllm_fleet.controllers.jobs import Jobs

KEY = ("ml", "chat")


async def test_a_job_starts_once_and_wakes_its_deployment_with_each_new_result():
    woken, starts = asyncio.Queue(), []
    jobs = Jobs(woken.put_nowait)

    async def work(report):
        starts.append(1)
        for result in ("down", "down", "up"):
            report(result)

    assert jobs.result(KEY, "lookup", work) is None
    assert await woken.get() == KEY

    assert jobs.result(KEY, "lookup", work) == "up"
    assert (len(starts), woken.qsize()) == (1, 1)


async def test_a_job_is_cancelled_by_the_first_reconcile_that_does_not_ask_for_it():
    jobs, started, cancelled = Jobs(lambda key: None), asyncio.Event(), asyncio.Event()

    async def hang(report):
        started.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    jobs.result(KEY, "lookup", hang)
    jobs.sweep(KEY)
    await started.wait()
    assert not cancelled.is_set()

    jobs.sweep(KEY)

    await asyncio.wait_for(cancelled.wait(), 10)
