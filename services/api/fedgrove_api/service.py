"""Puts the API together."""

from fastapi import APIRouter

from fedgrove_api.dashboard import pages
from fedgrove_api.dashboard import routes as dashboard
from fedgrove_api.leaves import downloads, progress, reports, start, upload, withdrawal
from fedgrove_api.operators import (
    accounts,
    aggregations,
    assignments,
    audit,
    branches,
    fields,
    holdup_log,
    holdups,
    keys,
    leaves,
    members,
    metrics,
    runs,
    settings,
    trees,
)
from fedgrove_api.results.cache import ResultCache
from fedgrove_api.results.outcomes import Outcomes
from fedgrove_backend.backend import Backend
from fedgrove_backend.chores import every
from fedgrove_backend.http.host import Microservice


def build(backend: Backend) -> Microservice:
    cache, outcomes = ResultCache(backend), Outcomes(backend)
    routers: list[APIRouter] = [
        upload.router(backend, outcomes, cache),
        *downloads.routers(backend, outcomes, cache),
        withdrawal.router,
        start.router,
        progress.router,
        reports.router,
        metrics.router,
        trees.router,
        branches.router,
        settings.router,
        assignments.router,
        runs.router,
        holdups.router,
        fields.router,
        leaves.router,
        aggregations.router(cache),
        audit.router,
        accounts.router,
        keys.router,
        members.router,
        *dashboard.routers(cache),
    ]
    backend.bus.listen("tokens.retired", backend.wakeups.hear)  # An upload may have been dropped.
    chores = [every(5, cache.evict), every(10, holdup_log.record_holdups, backend)]
    return Microservice(routers, chores, hears_notices=True, not_found=pages.not_found)
