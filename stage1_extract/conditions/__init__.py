"""The conditions under which a model is run. Importing this registers the built-in ones."""

from stage1_extract.conditions import later, paper

__all__ = ["later", "paper"]
