"""Our method: the audit's own examination, on the training images."""

from runner.examine.attributes import Attribute, Inputs
from runner.examine.decision import worst_group
from runner.examine.examination import examine
from runner.methods import Candidate, Data, method


@method("class", needs=["vocabulary"], scores_itself=True, version=2)
def blind(data: Data) -> Candidate:
    return _examined(data, [])


@method("train_groups", needs=["vocabulary"], scores_itself=True, version=2)
def blind_groups(data: Data) -> Candidate:
    codes_N = data.train.context
    return _examined(data, [Attribute("the given groups", [], codes_N)])


def _examined(data: Data, known: list[Attribute]) -> Candidate:
    train = data.train
    examination = examine(
        Inputs(train.x, train.y, data.classes, known, (), data.vocabulary, seed=data.seed)
    )
    ignored = [attribute for attribute in examination.attributes if attribute.status == "shortcut"]
    note = "found no shortcut, so a plain probe"
    if ignored:
        note = f"ignores: {'; '.join(attribute.name for attribute in ignored)}"
    model = examination.model
    score = worst_group(model.logits_NC, train.y, [attribute.codes_N for attribute in ignored])
    return Candidate(model.classifier, score=score, note=note)
