"""Group the items, for subprofiles."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from boxkernels._extras import import_extra
from boxkernels.recommender.base.ids import Positions

# Above this share of nonzero features, clustering is quicker on a dense array.
_DENSE_SHARE = 0.1


def k_means(features: csr_array, clusters: int, seed: int) -> Positions:
    """Each row's cluster. There are fewer than `clusters` if there are fewer distinct rows."""
    return _k_means(_points(features), clusters, seed)


def x_means(features: csr_array, most: int, seed: int) -> Positions:
    """Pelleg and Moore (2000): halve clusters, best first, for as long as that improves the BIC."""
    points = _points(features)
    labels = _k_means(points, min(2, most), seed)

    def proposal(cluster: int) -> tuple[float, int, Positions]:
        members = np.flatnonzero(labels == cluster)
        inside = points[members]
        halves = _k_means(inside, 2, seed)
        splits = len(members) > 2 and halves.any()
        gain = _bic(inside, halves) - _bic(inside, 0 * halves) if splits else 0
        return gain, cluster, members[halves == 1]

    proposals = [proposal(cluster) for cluster in range(labels.max() + 1)]
    while len(proposals) < most:
        gain, cluster, leaving = max(proposals, key=lambda found: found[0])
        if gain <= 0:
            break
        labels[leaving] = len(proposals)
        proposals.append(proposal(len(proposals)))
        proposals[cluster] = proposal(cluster)
    return labels


def _points(features: csr_array) -> Any:
    if features.nnz > _DENSE_SHARE * math.prod(features.shape):
        return features.toarray()
    # scikit-learn takes only 32-bit indices.
    parts = features.data, features.indices.astype(np.int32), features.indptr.astype(np.int32)
    return csr_array(parts, features.shape).sorted_indices()


def _k_means(points: Any, clusters: int, seed: int) -> Positions:
    model = import_extra("sklearn.cluster", "clustering").KMeans(
        min(clusters, points.shape[0]), n_init=1, random_state=seed
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        return np.unique(model.fit_predict(points), return_inverse=True)[1]


def _bic(points: Any, labels: Positions) -> float:
    """Of spherical Gaussians that share a variance."""
    count, dims = points.shape
    sizes = np.bincount(labels)
    sums = np.eye(len(sizes), dtype=np.float32)[:, labels] @ points
    scatter = float((points * points).sum()) - float(((sums**2).sum(1) / sizes).sum())
    freedom = dims * (count - len(sizes))
    variance = max(scatter / freedom, 1e-12)
    likelihood = (sizes * np.log(sizes / count)).sum() - freedom / 2
    likelihood -= count * dims / 2 * math.log(2 * math.pi * variance)
    return float(likelihood - len(sizes) * (dims + 1) / 2 * math.log(count))
