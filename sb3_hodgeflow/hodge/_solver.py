"""Weighted least squares on a transition graph: the numerical side of the Poisson equation.

No one sparse method suits every graph. A factorisation fills in on a random graph, and plain conjugate gradients
need as many iterations as a chain has states. So three methods are tried in turn:

1. conjugate gradients, preconditioned by the heaviest spanning tree: exact on chains and trees, quick on random graphs;
2. conjugate gradients, preconditioned by algebraic multigrid, if PyAMG is installed: for grids and other graphs of
   large diameter;
3. an LU factorisation of the augmented system, which does not square the condition number as the Laplacian does.

Each is repeated on its own residual, and the size of the last correction is the estimate of its error.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.util import find_spec

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgWarning
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, SuperLU, cg, splu

from sb3_hodgeflow.hodge._kernel import find_kernel, spanning_forest

# Bounds on the estimated relative error: aimed for, returned without a warning, and returned at all.
_TARGET, _SILENT, _USABLE = 1e-9, 1e-6, 1e-2
_TREE_ITERATIONS, _MULTIGRID_ITERATIONS, _REFINEMENTS = 150, 500, 12
# Roughly the multiplications that a factorisation may take.
_FACTOR_BUDGET = 3e10
# With so few transitions the factorisation, which is the most accurate method, costs little and goes first.
_SMALL = 1000
# The augmented system is best conditioned with α near the smallest singular value, and small ones are what it is for.
_ALPHA = 1e-8


class PoissonSolver:
    """Solves dᵀW d u = dᵀW f + source for the u of least Euclidean norm.

    :param d: the differential, with one row per transition and one column per state
    :param weights: the diagonal of W
    """

    def __init__(self, d: sparse.csr_array, weights: np.ndarray) -> None:
        rows = np.flatnonzero((weights > 0) & (np.diff(d.indptr) > 0))
        self._rows = rows[np.argsort(d.indices[d.indptr[rows]])]  # In order of state, far fewer reads miss the cache.
        d = d[self._rows]
        self._n_states = d.shape[1]
        used = np.bincount(d.indices, minlength=self._n_states) > 0
        self.states = np.flatnonzero(used)
        if not len(self.states):
            return
        renumbered = (np.cumsum(used, dtype=np.int32) - 1)[d.indices]
        d = sparse.csr_array((d.data, renumbered, d.indptr.astype(np.int32)), shape=(d.shape[0], len(self.states)))
        self.kernel = find_kernel(d)

        # Components are independent, so each may have its own scale. A light one is then solved as well as any.
        weights, component = weights[self._rows], self.kernel.component[d.indices[d.indptr[:-1]]]
        mass = np.bincount(component, weights)
        self._mass, self._root_weights = mass[self.kernel.component], np.sqrt(weights / mass[component])
        d.data *= np.repeat(self._root_weights, np.diff(d.indptr))

        # The unknowns are x = u · strength, which gives the Laplacian a unit diagonal. Anchored states are left out.
        strength = np.zeros(d.shape[1])
        np.hypot.at(strength, d.indices, d.data)
        self._free = np.delete(np.arange(d.shape[1]), self.kernel.anchors(strength))
        self._strength = strength[self._free]
        d.data /= strength[d.indices]
        self._matrix = d[:, self._free]

    def solve(self, values: np.ndarray, source: np.ndarray | None = None) -> np.ndarray:
        """Return u. ``values`` is f. ``source`` has an entry for each of ``states``, orthogonal to the kernel."""
        potential = np.zeros(self._n_states)
        if not len(self.states) or not len(self._free):
            return potential
        target = self._root_weights * values[self._rows]
        load = np.zeros(len(self._free)) if source is None else (source / self._mass)[self._free] / self._strength
        scale = max(np.abs(target).max(), np.abs(load).max())
        if scale == 0:
            return potential
        with np.errstate(all="ignore"):  # A method that breaks down shows it in its error estimate.
            solution = self._best_solution(target / scale, load / scale)
            potential[self.states[self._free]] = solution / self._strength * scale
            potential[self.states] = self.kernel.remove(potential[self.states])
        if not np.isfinite(potential).all():
            raise np.linalg.LinAlgError("The potential overflows 64-bit floats: scale the values down")
        return potential

    def _best_solution(self, target: np.ndarray, load: np.ndarray) -> np.ndarray:
        best, best_error = load, math.inf
        for solution, error in self._attempts(target, load):
            if error < best_error:
                best, best_error = solution, error
            if error <= _TARGET:
                break
        if best_error <= _SILENT:
            return best
        cause = (
            "The Poisson equation is too ill-conditioned for 64-bit floats. The usual causes are weights that span "
            "many orders of magnitude (set the negligible ones to zero), and long one-way paths, along which the "
            "potential grows by 1/gamma a step (use a gamma nearer 1, or differential='plain')."
        )
        if not find_spec("pyamg"):
            cause += " A large graph may also need multigrid, which is not installed: pip install pyamg"
        if best_error > _USABLE:
            raise np.linalg.LinAlgError(f"The solver did not converge. {cause}")
        warnings.warn(f"The solver converged only to about {best_error:.0e}. {cause}", LinAlgWarning, stacklevel=4)
        return best

    def _attempts(self, target: np.ndarray, load: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Yield each method's solution and estimated error. A method is only set up when its turn comes."""
        methods: list[Callable[[], Iterator[np.ndarray]]] = [
            lambda: self._gradient_corrections(target, load, self._tree, _TREE_ITERATIONS),
            lambda: self._gradient_corrections(target, load, self._multigrid, _MULTIGRID_ITERATIONS),
            lambda: self._direct_corrections(target, load),
        ]
        if not find_spec("pyamg"):
            del methods[1]
        if len(target) <= _SMALL:
            methods.insert(0, methods.pop())
        for method in methods:
            try:
                yield self._refine(method(), target, load)
            except RuntimeError as error:  # SuperLU's way to report a zero pivot
                if "singular" not in str(error):
                    raise

    def _refine(
        self, corrections: Iterator[np.ndarray], target: np.ndarray, load: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Add up corrections for as long as they shrink. Errors are measured on u, so light states count in full."""
        solution, error = np.zeros(len(load)), math.inf
        floor = np.abs(target / self._root_weights).max()
        for count, correction in enumerate(corrections):
            solution += correction
            size = max(np.abs(solution / self._strength).max(), floor)
            previous, error = error, np.abs(correction / self._strength).max() / size if count else math.inf
            if count and (not _TARGET < error < previous or count == _REFINEMENTS):
                break
        # The Poisson equation must hold at every state, and du must survive the cancellation in a huge potential.
        imbalance = self._matrix.T @ (target - self._matrix @ solution) + load
        unsolved = np.abs(imbalance / self._strength).max() / max(np.abs(solution / self._strength).max(), floor)
        cancelled = np.finfo(float).eps * np.linalg.norm(solution) / np.linalg.norm(target) if target.any() else 0.0
        return solution, float(np.max([error, unsolved, cancelled]))

    def _gradient_corrections(
        self, target: np.ndarray, load: np.ndarray, preconditioner: LinearOperator, max_iterations: int
    ) -> Iterator[np.ndarray]:
        solution, tolerance = np.zeros(len(load)), 1e-12
        while True:
            # The residual comes from the transitions: forming the Laplacian has rounded its smallest eigenvalues.
            imbalance = self._matrix.T @ (target - self._matrix @ solution) + load
            correction, failed = cg(
                self._laplacian, imbalance, rtol=tolerance, maxiter=max_iterations, M=preconditioner
            )
            if failed:
                return
            yield correction
            solution, tolerance = solution + correction, 1e-5

    def _direct_corrections(self, target: np.ndarray, load: np.ndarray) -> Iterator[np.ndarray]:
        if self._augmented is None:
            return
        merge, system, factors = self._augmented
        right = np.concatenate([merge @ target, -load / _ALPHA])
        solution = np.zeros(len(right))
        while True:
            correction = factors.solve(right - system @ solution)
            yield correction[merge.shape[0] :]
            solution = solution + correction

    @cached_property
    def _augmented(self) -> tuple[sparse.csr_array, sparse.csc_array, SuperLU] | None:
        """The merger of repeated transitions, the system for (residual / α, x) and its factors, unless too costly."""
        if self._factor_cost() > _FACTOR_BUDGET:
            return None
        merge = _merge_parallel_rows(self._matrix)
        matrix = merge @ self._matrix
        blocks = [[_ALPHA * sparse.eye_array(matrix.shape[0]), matrix], [matrix.T, None]]
        system = sparse.block_array(blocks, format="csc")
        return merge, system, splu(system)

    @cached_property
    def _laplacian(self) -> sparse.csr_array:
        return self._matrix.T.tocsr() @ self._matrix

    @cached_property
    def _tree(self) -> LinearOperator:
        """The inverse of the Laplacian's diagonal plus its entries on a spanning tree, which factors without fill."""
        tree = csgraph.minimum_spanning_tree(sparse.triu(self._laplacian, k=1, format="csr"))  # Entries are negative.
        leaves_first = spanning_forest(tree, csgraph.connected_components(tree, directed=False)[1])[0][::-1]
        matrix = (tree + tree.T + sparse.diags_array(self._laplacian.diagonal()))[leaves_first][:, leaves_first]
        factors = splu(matrix.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0.0, relax=1, panel_size=1)
        back = np.argsort(leaves_first)
        return LinearOperator(matrix.shape, lambda vector: factors.solve(vector[leaves_first])[back], dtype=float)

    @cached_property
    def _multigrid(self) -> LinearOperator:
        import pyamg

        hierarchy = pyamg.smoothed_aggregation_solver(
            self._laplacian,
            B=self._strength[:, None],
            strength=("symmetric", {"theta": 0.05}),
            smooth=("jacobi", {"weighting": "local", "filter_entries": True}),  # The default draws from np.random.
            coarse_solver="splu",
            max_coarse=300,
        )
        return hierarchy.aspreconditioner()

    def _factor_cost(self) -> float:
        """Estimate the work of a factorisation, which is small if the graph is narrow or has few cycles."""
        order = csgraph.reverse_cuthill_mckee(self._laplacian, symmetric_mode=True)
        position = np.argsort(order)
        widths = position - np.minimum.reduceat(position[self._laplacian.indices], self._laplacian.indptr[:-1])
        n_cycles = (self._laplacian.nnz - 3 * len(order)) / 2 + self.kernel.component.max() + 1
        return min(float(np.square(widths, dtype=float).sum()), float(n_cycles) ** 3)


def _merge_parallel_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return Q with orthonormal rows such that Q @ matrix has one row for each set of proportional rows."""
    rows = np.flatnonzero(np.diff(matrix.indptr))
    first, last = matrix.indptr[rows], matrix.indptr[rows + 1] - 1
    lead = matrix.data[first]
    mantissa, exponent = np.frexp(matrix.data[last] / lead)
    keys = np.column_stack([matrix.indices[first], matrix.indices[last], exponent, mantissa.round(14)])
    group = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    norm = np.zeros(group.max() + 1)
    np.hypot.at(norm, group, lead)
    coordinates = (group.astype(np.int32), rows.astype(np.int32))
    return sparse.csr_array((lead / norm[group], coordinates), shape=(len(norm), matrix.shape[0]))
