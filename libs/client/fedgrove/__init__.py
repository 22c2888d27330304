"""Fedgrove's SDK: `Client` for a site, and `Operator` for whoever runs the federation."""

from fedgrove.client import Client
from fedgrove.config import APIConfig, Credentials, RunConfig
from fedgrove.errors import (
    AnalyticsWarning,
    FedgroveError,
    InvalidInput,
    LocalStateWarning,
    MissingExtra,
    ResultExpired,
    RoundRefused,
    RunBlocked,
    ServerError,
    StaleUpdateWarning,
    Unauthorized,
    Unreachable,
    UploadDropped,
    UploadRejected,
)
from fedgrove.operator import Operator

__all__ = [
    "APIConfig",
    "AnalyticsWarning",
    "Client",
    "Credentials",
    "FedgroveError",
    "InvalidInput",
    "LocalStateWarning",
    "MissingExtra",
    "Operator",
    "ResultExpired",
    "RoundRefused",
    "RunBlocked",
    "RunConfig",
    "ServerError",
    "StaleUpdateWarning",
    "Unauthorized",
    "Unreachable",
    "UploadDropped",
    "UploadRejected",
]
