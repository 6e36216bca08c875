"""How well the served pipeline does on a labelled dataset: scores, figures and the report."""
