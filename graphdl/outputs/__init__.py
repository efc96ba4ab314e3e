"""Writers of users' files, such as predictions and reports, and the rules for what they may not overwrite."""
