"""The self-contained HTML page: its rows, the overview of their errors, and the data that its script reads."""
