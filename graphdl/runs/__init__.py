"""Running a model file from start to end: training it into a run folder, scoring it and giving its outputs."""
