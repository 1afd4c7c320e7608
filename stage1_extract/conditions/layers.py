"""The clean pass, read out at every layer."""

from stage1_extract.conditions.registry import Prompt, built_in


@built_in(keeps_layers=True)
def layers(prompt: Prompt) -> Prompt:
    """The clean prompt, with the output head's reading of every layer (DoLa and DeCo)."""
    return prompt
