"""The kernel of a differential, found from the graph alone.

A transition with du = a u(s′) − b u(s) and a, b > 0 fixes the ratio z(s′) / z(s) = b / a of any z with dz = 0. So a
connected component has at most one such z, up to scale: follow the ratios along a spanning tree, then test the other
transitions. Along a path z changes like γ to the power of its length, so the ratios are combined as logarithms.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

# With max z = 1, z counts as a kernel vector if no |dz| exceeds this. It plays the part of `rcond` in `lstsq`.
KERNEL_TOLERANCE = 1e-12


class Kernel(NamedTuple):
    """An orthogonal basis of the kernel, whose vectors have disjoint supports and so share one array.

    :param component: the connected component of each state
    :param vector: on each component its kernel vector, with a largest entry of 1, or zeros if it has none
    """

    component: np.ndarray
    vector: np.ndarray

    def remove(self, potential: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """Return the potential with the same differential and the least weighted norm."""
        overlap = np.bincount(self.component, weights * self.vector * potential)
        norm = np.bincount(self.component, weights * self.vector**2)
        share = np.divide(overlap, norm, out=np.zeros_like(norm), where=norm > 0)
        return potential - share[self.component] * self.vector

    def anchors(self, strength: np.ndarray) -> np.ndarray:
        """Return one state per kernel vector at which to hold the potential at zero, which makes it unique.

        Where the vector is small, that would add a huge multiple of it to the solution. Where the state's
        transitions have little weight (``strength``), the system would stay nearly singular.
        """
        best = _argmax_by(self.component, np.where(self.vector > 1e-3, self.vector * strength, -1.0))
        return best[self.vector[best] > 0]


def find_kernel(d: sparse.csr_array) -> Kernel:
    """Return the kernel of ``d``, whose rows hold no stored zero and either one entry or two of opposite sign."""
    first = d.indptr[:-1][np.diff(d.indptr) == 2]
    tail, head = d.indices[first], d.indices[first + 1]
    log_ratio = np.log(np.abs(d.data[first])) - np.log(np.abs(d.data[first + 1]))
    n_states = d.shape[1]
    links = sparse.csr_array((np.ones(len(tail)), (tail, head)), shape=(n_states, n_states))
    _, component = csgraph.connected_components(links, directed=False)

    log_vector = np.zeros(n_states)
    if log_ratio.any():
        _, parent = spanning_forest(links, component)
        step = np.zeros(n_states)
        down, up = parent[head] == tail, parent[tail] == head
        step[head[down]], step[tail[up]] = log_ratio[down], -log_ratio[up]
        # Long sums lose digits. Multiples of 2⁻²⁰ add up exactly, and what is left of each step is tiny.
        coarse = np.round(step * 2.0**20) / 2.0**20
        parts = [_sum_to_root(part, parent) for part in (coarse, step - coarse)]
        peak = _argmax_by(component, parts[0] + parts[1])[component]
        log_vector = (parts[0] - parts[0][peak]) + (parts[1] - parts[1][peak])
    with np.errstate(under="ignore"):
        vector = np.exp(log_vector)

    violated = np.abs(d @ vector) > KERNEL_TOLERANCE
    vector[np.isin(component, component[d.indices[d.indptr[:-1][violated]]])] = 0.0
    return Kernel(component, vector)


def spanning_forest(links: sparse.csr_array, component: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the states in breadth-first order, and the parent of each. A root is its own parent."""
    n_states = len(component)
    roots = np.unique(component, return_index=True)[1].astype(links.indices.dtype)
    # One search from an extra node, linked to every root, covers all components.
    indices = np.concatenate([links.indices, roots])
    indptr = np.append(links.indptr, len(indices)).astype(indices.dtype)
    joined = sparse.csr_array((np.ones(len(indices)), indices, indptr), shape=(n_states + 1, n_states + 1))
    order, parent = csgraph.breadth_first_order(joined, n_states, directed=False)
    parent[roots] = roots
    return order[1:], parent[:-1]


def _sum_to_root(step: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Sum ``step``, which is zero at the roots, along each state's path to its root, by pointer doubling."""
    while not np.array_equal(grandparent := parent[parent], parent):
        step, parent = step + step[parent], grandparent
    return step


def _argmax_by(group: np.ndarray, score: np.ndarray) -> np.ndarray:
    order = np.lexsort((-score, group))
    return order[np.flatnonzero(np.diff(group[order], prepend=-1))]
