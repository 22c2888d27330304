"""Puts the dashboard together."""

from fastapi import APIRouter

from fedgrove_api.dashboard import (
    accounts,
    assets,
    audit,
    fields,
    leaves,
    proof,
    rounds,
    run,
    settings,
    sign_in,
    sign_on,
    trees,
)
from fedgrove_api.results.cache import ResultCache


def routers(cache: ResultCache) -> list[APIRouter]:
    pages = (accounts, assets, audit, fields, leaves, rounds, run, settings, trees)
    modules = (*pages, proof, sign_in, sign_on)
    return [*(module.router for module in modules), rounds.downloads(cache)]
