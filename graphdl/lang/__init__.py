"""The .dlm language: from text to a ModelGraph."""

from graphdl.lang.elaborate.literals import parse_value
from graphdl.lang.elaborate.model_file import ModelFile
