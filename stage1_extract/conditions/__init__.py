"""The conditions under which a model is run. Importing this registers the built-in ones."""

from stage1_extract.conditions import inside, later, layers, paper

__all__ = ["inside", "later", "layers", "paper"]
