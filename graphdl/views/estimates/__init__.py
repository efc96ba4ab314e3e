"""The table of a fit's estimates: each parameter by name, with its standard error and interval."""

from graphdl.views.estimates.summary import Estimate, Summary, is_worth_listing, summarise

__all__ = ["Estimate", "Summary", "is_worth_listing", "summarise"]
