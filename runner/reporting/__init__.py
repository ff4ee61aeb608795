"""Intervals, plots, tables and the HTML report that studies share."""
