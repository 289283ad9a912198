import itertools

import torch
from torch import linalg


def _regular(a):
    """Both triangles hold numbers, of which a solver must read only one."""
    return a / 4 + torch.eye(a.shape[-1], dtype=a.dtype) * 2


def _each_solve(square, cube):
    return tuple(
        linalg.solve_triangular(
            _regular(square), cube if left else cube.mT, upper=upper, left=left, unitriangular=unit
        )
        for upper, left, unit in itertools.product((False, True), repeat=3)
    )


def _in_blocks(photo, upper):
    """Its 168 rows make two full blocks and a part of one."""
    a = _regular(photo.view(168, 4) @ photo.view(4, 168) / 8)
    return linalg.solve_triangular(a, photo.view(2, 168, 2), upper=upper)


MATRICES = {
    "solve_triangular": _each_solve,
    "solve_in_batches": lambda query, square: linalg.solve_triangular(
        _regular(query[..., :5]), square[:, :2], upper=False
    ),
    "solve_one_equation": lambda positive: linalg.solve_triangular(
        positive[:1, :1], positive[1:2], upper=True
    ),
    "solve_in_blocks": lambda photo: (_in_blocks(photo, False), _in_blocks(photo, True)),
    "triangular_solve": lambda square, cube: tuple(
        torch.triangular_solve(cube, _regular(square), upper=False, transpose=True)
    ),
    "cholesky_solve": lambda square, cube: (
        cube.cholesky_solve(_regular(square).tril()),
        cube.cholesky_solve(_regular(square).triu(), upper=True),
    ),
    "cholesky_solve_reads_a_triangle": lambda square, cube: cube.cholesky_solve(
        _regular(square).detach()
    ),
    "cholesky_inverse": lambda query: _regular(query[..., :5]).tril().cholesky_inverse(),
    "householder_product": lambda stack, chance: (
        linalg.householder_product(stack, chance[:3, :4]),
        linalg.householder_product(stack[0], chance[0, :2]),
    ),
    # The matrices of this batch need different numbers of squarings.
    "matrix_exp": lambda cube: (
        cube[..., :5] * torch.tensor([[[0.0]], [[0.1]], [[1]]])
    ).matrix_exp(),
    "rotation": lambda square: ((square - square.T) * 2).matrix_exp(),
}
