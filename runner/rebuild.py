"""`clipskew store rebuild`: a past run's report and MLflow record, with no data and no compute."""

import time

from runner import locations
from runner.errors import InputError
from runner.output import OutputFolder
from runner.publishing import Computed, Finished, plan_of, publish
from runner.store.places import store_location
from runner.store.records import CONFIG, Record
from runner.studies import recall
from runner.tracking import Tracker


def rebuild(run: str, out: str | None) -> Finished:
    store = store_location()
    record = Record.find(store, run)
    summary, request = record.summary(), recall(record.read(CONFIG), f"{record.folder}/{CONFIG}")
    results, parquet = record.results()
    counts = {
        k: v
        for k, v in summary.items()
        if k.endswith(("_computed", "_embedded", "_reused", "_used", "_seconds"))
    }
    started = summary.get("started", time.time())
    computed = Computed(
        request,
        results,
        parquet,
        summary["notes"],
        counts,
        summary["executor"],
        summary["provenance"],
        started,
    )
    output = OutputFolder(out or f"{store}/runs/{locations.name(record.folder)}")
    if lost := output.models() - request.study.files(request.config, results, store).keys():
        raise InputError(
            f"This would remove {output.path}/{min(lost)}, which the store can't give back. Choose "
            "another --out."
        )
    with Tracker(store) as tracker:
        tracker.begin(plan_of(request, [results["key"]], started))
        return publish(computed, store, output, tracker)
