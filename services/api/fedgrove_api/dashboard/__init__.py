"""The dashboard. These modules render its pages, whose forms then call the operator API."""
