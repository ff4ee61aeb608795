"""Prompts as they are, alone and in ensembles (Radford et al. 2021)."""

from runner.methods import Data, Linear, method

_FORMS = (
    *("{}", "{}, close up", "{}, from far away", "{}, blurry", "{}, in bright light"),
    *("{}, in dim light", "{}, in black and white", "{}, cropped", "this is {}"),
)


@method("none", needs=["prompts"], deterministic=True)
def zero_shot(data: Data) -> Linear:
    return Linear.of(data.ensembles(data.prompts.classes))


@method("none", needs=["prompts"], deterministic=True)
def template_ensemble(data: Data) -> Linear:
    worded = [[form.format(p) for p in own for form in _FORMS] for own in data.prompts.classes]
    return Linear.of(data.ensembles(worded))


@method("none", needs=["prompts", "contexts"], deterministic=True)
def context_ensemble(data: Data) -> Linear:
    return Linear.of(data.ensembles(data.prompts.in_context))
