"""Closed-form linear models, fitted once without each fold and once on all the images.

A tensor with a leading `F` axis has one entry for each fold, computed without that fold's images,
and a last one computed from them all. So any direction that is built from these statistics comes
with held-out scores at no extra cost.

Shape suffixes: N images, D features, C classes, F fits, K directions, M values of an attribute.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import Linear, mean_by, product

FOLDS = 5


def assign_folds(stratum_N: Tensor, unit_N: Tensor, seed: int) -> Tensor:
    """Deal the images into folds, evenly within each stratum, keeping each unit whole.

    Args:
        stratum_N: A number for each class, or for each group.
        unit_N: Images that share a number, as one patient's do, share a fold. A unit is dealt with
            the rarest stratum that it has an image in.
    """
    unit_N = unit_N.unique(return_inverse=True)[1]
    units = int(unit_N.max()) + 1
    rarity_rank_N = torch.bincount(stratum_N).argsort(stable=True).argsort()[stratum_N]
    stratum_U = unit_N.new_zeros(units).scatter_reduce(
        0, unit_N, rarity_rank_N, "amin", include_self=False
    )
    order_U = torch.randperm(units, generator=torch.Generator().manual_seed(seed)).to(unit_N.device)
    for key_U in (-torch.bincount(unit_N), stratum_U):
        order_U = order_U[key_U[order_U].argsort(stable=True)]
    return (order_U.argsort() % FOLDS)[unit_N]


class CrossFit:
    """The class means and the within-class covariance of some vectors, without each fold in turn.

    Args:
        x_ND: The vectors.
        y_N: Class indices. Every class from 0 to the largest has an image.
        fold_N: Each image's fold, as `assign_folds` gives it.
    """

    def __init__(self, x_ND: Tensor, y_N: Tensor, fold_N: Tensor) -> None:
        self.x_ND, self.y_N, self.fold_N = x_ND, y_N, fold_N
        self.classes = int(y_N.max()) + 1
        class_means_CD = mean_by(y_N, x_ND)
        self._centre_D = class_means_CD.mean(0)
        self._rows = [(fold_N == fold).nonzero()[:, 0] for fold in range(FOLDS)]
        self._parts = [x_ND[rows] - self._centre_D for rows in self._rows]

        counts_FC1 = self._class_sums(x_ND.new_ones(len(x_ND), 1))
        self._sizes_FC1 = counts_FC1.clamp(min=1)
        self._means_FCD = self._class_sums(x_ND - self._centre_D) / self._sizes_FC1
        self.means_FCD = self._means_FCD - self._means_FCD.mean(1, keepdim=True)
        """The class means, less their own mean."""

        scatters = []
        for rows in self._rows:
            residuals_DN = (x_ND[rows] - class_means_CD[y_N[rows]]).T.contiguous()
            scatters.append(product(residuals_DN, residuals_DN))
        # Those residuals are about means that the held-out fold helped to set. Left so, they would
        # tilt each discriminant towards that fold's labels.
        shifts_FCD = (self._means_FCD - self._means_FCD[-1]) * counts_FC1.sqrt()
        scatter_FDD = _without_each(scatters).baddbmm_(shifts_FCD.mT, shifts_FCD, alpha=-1)
        self.covariance_FDD = scatter_FDD / self._sizes_FC1.sum(1, keepdim=True)
        self._precisions: dict[tuple[float, bool], Tensor] = {}

    def precision(self, shrinkage: float, between_classes: bool = False) -> Tensor:
        """F × D × D: the inverse of the within-class covariance.

        Args:
            shrinkage: Added to every variance, in units of their mean.
            between_classes: Whether to add the covariance of the class means.
        """
        if (shrinkage, between_classes) not in self._precisions:
            variance = self.covariance_FDD[-1].diagonal().mean().clamp(min=1e-8)
            shrunk_FDD = self.covariance_FDD.clone()
            shrunk_FDD.diagonal(dim1=1, dim2=2).add_(shrinkage * variance)
            if between_classes:
                shrunk_FDD.baddbmm_(self.means_FCD.mT, self.means_FCD, alpha=1 / self.classes)
            inverse_FDD = torch.cholesky_inverse(torch.linalg.cholesky(shrunk_FDD))
            self._precisions[shrinkage, between_classes] = inverse_FDD
        return self._precisions[shrinkage, between_classes]

    def discriminant(self, shrinkage: float) -> Tensor:
        """F × C × D: the weights of a shrunk linear discriminant analysis of the classes."""
        return self.means_FCD @ self.precision(shrinkage)

    def held_out(self, weights_FKD: Tensor) -> Tensor:
        """N × K: each image's scores, under the weights that were fitted without its fold."""
        scores_NK = self.x_ND.new_empty(len(self.x_ND), weights_FKD.shape[1])
        for fold, (rows, part_ND) in enumerate(zip(self._rows, self._parts, strict=True)):
            weights_KD, centre_D = weights_FKD[fold], self._means_FCD[fold].mean(0)
            scores_NK[rows] = product(part_ND, weights_KD) - weights_KD @ centre_D
        return scores_NK

    def on_all(self, weights_FKD: Tensor) -> Linear:
        """The fit to all the images, which scores new ones as `held_out` scores these."""
        return Linear(weights_FKD[-1], -weights_FKD[-1] @ self._centre_D)

    def within_class(self, values_NK: Tensor) -> Tensor:
        """The values less the mean of each image's class."""
        return values_NK - mean_by(self.y_N, values_NK)[self.y_N]

    def spread(self, directions_KD: Tensor) -> Tensor:
        """The within-class standard deviation of the vectors along each direction."""
        variances_K = (product(directions_KD, self.covariance_FDD[-1]) * directions_KD).sum(1)
        return variances_K.clamp(min=1e-20).sqrt()

    def cross_products(self, values_NK: Tensor) -> Tensor:
        """F × K × D: the within-class sums of products of each column with the vectors."""
        products = [
            values_NK[rows].T @ part for rows, part in zip(self._rows, self._parts, strict=True)
        ]
        return _without_each(products) - self._class_sums(values_NK).mT @ self._means_FCD

    def effects(self, members_NM: Tensor) -> tuple[Tensor, Tensor]:
        """What each value of an attribute adds to a vector, by least squares within the classes.

        Comparing images of one class keeps the class out of the estimate.

        Args:
            members_NM: One-hot values. Several attributes may stand side by side.

        Returns:
            The effects (F × M × D), and each class's share of each value (F × C × M).
        """
        counts_FCM = self._class_sums(members_NM)
        shares_FCM = counts_FCM / self._sizes_FC1
        gram_FMM = _without_each([members_NM[rows].T @ members_NM[rows] for rows in self._rows])
        gram_FMM -= counts_FCM.mT @ shares_FCM
        inverse_FMM = torch.linalg.pinv(gram_FMM, atol=0.1, rtol=1e-5, hermitian=True)
        return inverse_FMM @ self.cross_products(members_NM), shares_FCM

    def _class_sums(self, values_NK: Tensor) -> Tensor:
        sums = values_NK.new_zeros(FOLDS * self.classes, values_NK.shape[1])
        sums.index_add_(0, self.fold_N * self.classes + self.y_N, values_NK)
        return _without_each(list(sums.view(FOLDS, self.classes, -1)))


def one_hot(values_N: Tensor, y_N: Tensor) -> Tensor:
    """N × M. An image whose value is unknown (-1) gets its class's shares, and so has no say.

    Nor has an image whose class is hidden (-1) any say in those shares.
    """
    members_NM = F.one_hot(values_N.clamp(min=0)).float()
    is_known_N = (values_N >= 0) & (y_N >= 0)
    shares_CM = mean_by(y_N[is_known_N], members_NM[is_known_N], int(y_N.max()) + 1)
    return members_NM.where(values_N[:, None] >= 0, shares_CM[y_N])


def _without_each(fold_sums: list[Tensor]) -> Tensor:
    sums = torch.stack(fold_sums)
    total = sums.sum(0, keepdim=True)
    return torch.cat([total - sums, total])
