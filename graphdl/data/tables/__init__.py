"""Tables and their columns: what every tabular reader returns, and how cells become numbers and labels."""
