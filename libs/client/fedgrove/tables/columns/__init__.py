"""Turns the cells of one column into values, missing values or an error that names the row."""
