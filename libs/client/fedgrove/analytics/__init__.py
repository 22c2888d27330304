"""Statistics of records that stay at their sites."""

from fedgrove.analytics.bundles import ColumnStatistics, read_analytics
from fedgrove.analytics.description import Categories, Description, Histogram, Numbers, Times
from fedgrove.errors import AnalyticsWarning

__all__ = [
    "AnalyticsWarning",
    "Categories",
    "ColumnStatistics",
    "Description",
    "Histogram",
    "Numbers",
    "Times",
    "read_analytics",
]
