"""The causal branch of "In Pursuit of Causal Label Correlations", with no loop over confounders.

As written, label j's logit is Σ_c P(c)·fc2(Attn(x_j, X + c, X + c)). A vector that is added to
every key shifts all of a query's scores alike, and one that is added to every value passes through
the attention whole. So the sum collapses to one attention and a bias. docs/multilabel.md derives
this, and the other forms.

Shape suffixes: B images, N labels, Q queries, K keys, M confounders, D width, H heads, and
E head width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries_BQD: Tensor, keys_BKD: Tensor, values_BKD: Tensor) -> Tensor:
        scores_BHQK = self.scores(self.query(queries_BQD), self.split(self.key(keys_BKD)))
        mixed_BQD: Tensor = self.mix(self.average(scores_BHQK.softmax(-1), self.value(values_BKD)))
        return mixed_BQD

    def split(self, x_BKD: Tensor) -> Tensor:
        return x_BKD.view(*x_BKD.shape[:-1], self.heads, -1).transpose(-3, -2).contiguous()

    def scores(self, q_BQD: Tensor, k_BHKE: Tensor) -> Tensor:
        scores_BHQK = self.split(q_BQD * self.scale) @ k_BHKE.mT
        return scores_BHQK.to(self.mix.weight.dtype)  # a softmax needs more than bfloat16

    def average(self, weights_BHQK: Tensor, v_BKD: Tensor) -> Tensor:
        return (weights_BHQK.to(v_BKD.dtype) @ self.split(v_BKD)).transpose(-3, -2).flatten(-2)


class PerLabel(nn.Module):
    """A weight vector and a bias for each label."""

    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(labels, width).uniform_(-1, 1) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(labels))

    def forward(self, x_BND: Tensor) -> Tensor:
        return (x_BND * self.weight).sum(-1) + self.bias


class CausalBranch(nn.Module):
    def __init__(self, labels: int, width: int, heads: int, form: str) -> None:
        super().__init__()
        self.form, self.attention, self.fc2 = form, Attention(width, heads), PerLabel(labels, width)

    def forward(self, x_BND: Tensor, confounders_MD: Tensor, priors_M: Tensor) -> Tensor:
        attention = self.attention
        q_BND, k_BHNE = attention.query(x_BND), attention.split(attention.key(x_BND))
        scores_BHNN = attention.scores(q_BND, k_BHNE)
        if self.form == "interacting":
            shifts_BHMN = attention.scores(F.linear(confounders_MD, attention.query.weight), k_BHNE)
            weights_BHNN = _mean_softmax(scores_BHNN, shifts_BHMN, priors_M)
        else:
            weights_BHNN = scores_BHNN.softmax(-1)
        attended_BND = attention.average(weights_BHNN, attention.value(x_BND))

        values_MD = F.linear(confounders_MD, attention.value.weight)
        if self.form == "dictionary":
            likeness_BHNM = attention.scores(q_BND, attention.split(attention.key(confounders_MD)))
            posterior_BHNM = (likeness_BHNM + priors_M.log()).softmax(-1)
            attended_BND = attended_BND + attention.average(posterior_BHNM, values_MD)
        elif self.form != "zero":
            attended_BND = attended_BND + priors_M @ values_MD
        # fc2 is taken back through the output matrix once, which spares every image that product.
        weight_ND, bias_N = self.fc2.weight, self.fc2.bias + self.fc2.weight @ attention.mix.bias
        logits_BN: Tensor = (attended_BND * (weight_ND @ attention.mix.weight).to(bias_N)).sum(-1)
        return logits_BN + bias_N


def _mean_softmax(scores_BHNN: Tensor, shifts_BHMN: Tensor, priors_M: Tensor) -> Tensor:
    """Σ_c P(c)·softmax(scores + shifts_c), in two products, since exp(a + b) = exp(a)·exp(b).

    The two factors peak at different keys, so their product would underflow in float32.
    """
    device = "cpu" if scores_BHNN.is_mps else scores_BHNN.device  # MPS has no float64
    e_BHNN, g_BHMN = (
        (x - x.detach().amax(-1, keepdim=True)).to(device).double().exp()
        for x in (scores_BHNN, shifts_BHMN)
    )
    mean_BHNN = e_BHNN * ((priors_M.to(device).double() / (e_BHNN @ g_BHMN.mT)) @ g_BHMN)
    return mean_BHNN.to(scores_BHNN.dtype).to(scores_BHNN.device)
