"""The views for a terminal, one subject to a module. `reconciler.report.text` gathers them."""
