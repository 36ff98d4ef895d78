"""The benchmark's `floor` section: the time that LiteLLM and MongoDB alone need for one task."""

import asyncio

from pymongo import WriteConcern

from script_support.measurement import UNIQUE_NAMES, BenchmarkInstance, measure_median_ms, print_metric
from trillian_actors.records.llm import ModelRequest

COMMIT_COUNT = 7
RESERVATION_COUNT = 6


def measure_floor(bench: BenchmarkInstance) -> None:
    from trillian_actors.llm.provider import Provider

    async def call_model() -> None:
        for request in requests:
            await provider.complete(request)

    def write_records() -> None:
        for _ in range(COMMIT_COUNT):
            session.with_transaction(write_minimal_step, write_concern=durable)
        for _ in range(RESERVATION_COUNT):
            records.update_one({"_id": "meter"}, {"$inc": {"used": 1}}, upsert=True)

    def write_minimal_step(session) -> None:
        """Write the epoch check, the step and one side effect."""
        records.update_one({"_id": "process"}, {"$inc": {"steps": 1}}, upsert=True, session=session)
        records.insert_many([{"_id": next(UNIQUE_NAMES)}, {"_id": next(UNIQUE_NAMES)}], session=session)

    bench.create_warm_trillian()
    settings = bench.instance.settings
    durable = WriteConcern("majority", j=True)
    requests = [
        ModelRequest([settings.model], request.messages, request.body["tools"])
        for request in bench.model.script.requests
    ]
    provider = Provider(settings)
    records = bench.store.client.floor.get_collection("records", write_concern=durable)
    with asyncio.Runner() as runner, bench.store.client.start_session() as session:
        model_ms = measure_median_ms(lambda: runner.run(call_model()), 30)
        print_metric(f"A task's {len(requests)} requests through LiteLLM alone (median of 30)", model_ms, "ms")
        print_metric(
            f"{COMMIT_COUNT} minimal commits and {RESERVATION_COUNT} journaled writes (median of 30)",
            measure_median_ms(write_records, 30),
            "ms",
        )
