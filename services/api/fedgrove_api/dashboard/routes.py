"""Puts the dashboard together."""

from fastapi import APIRouter

from fedgrove_api.dashboard import (
    accounts,
    assets,
    audit,
    fields,
    leaves,
    rounds,
    run,
    settings,
    sign_in,
    trees,
)
from fedgrove_api.results.cache import ResultCache


def routers(cache: ResultCache) -> list[APIRouter]:
    modules = (accounts, assets, audit, fields, leaves, rounds, run, settings, sign_in, trees)
    return [*(module.router for module in modules), rounds.downloads(cache)]
