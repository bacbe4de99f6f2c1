"""The examples, and those in the README and the manual."""

import os
import sys
from pathlib import Path

import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import finite_volume
import heat
import meshes
import ndhalo
from support import launch, manual_examples, output_of

# More Gmsh files to try, from the folder that this variable names.
FOLDER = os.environ.get("NDHALO_TEST_MESHES")
OWN_MESHES = sorted(Path(FOLDER).glob("*.msh")) if FOLDER else []


@pytest.mark.parametrize("code", manual_examples(with_mpi=False))
def test_the_manual(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    meshio.write("mesh.msh", meshes.square(6), "gmsh22")
    exec(code, {"__name__": "__main__"})  # noqa: S102 - our own pages


def test_heat_is_a_plain_numpy_loop():
    plate = np.zeros((12, 12))
    for _ in range(30):
        wide = np.pad(plate, 1, "symmetric")
        wide[0], wide[-1] = 2 - wide[0], -wide[-1]
        around = (wide[:-2, 1:-1] + wide[2:, 1:-1]) + (wide[1:-1, :-2] + wide[1:-1, 2:])
        plate = plate + heat.RATE * (around - 4 * plate)
    for ranks in (1, 4):
        assert_array_equal(ndhalo.run(lambda comm: heat.solve(comm, 12, 30), ranks)[0], plate)


def drift(mesh, ranks):
    def main(comm):
        u, amounts = finite_volume.solve(ndhalo.Mesh.from_meshio(comm, mesh), 20)
        return u.gather(), amounts

    return ndhalo.run(main, ranks)[0]


@pytest.mark.parametrize(
    "mesh", [meshes.square(10), meshes.square(10, periodic=True), meshes.cube(5), *OWN_MESHES]
)
def test_finite_volumes_conserve_and_agree_on_any_rank_count(mesh):
    serial, (before, after) = drift(mesh, 1)
    assert before > 0
    assert_allclose(after, before, 1e-12)
    assert serial.min() >= 0
    for ranks in (2, 5):
        assert_array_equal(drift(mesh, ranks)[0], serial)


@pytest.mark.parametrize("mesh", [meshes.square(4), meshes.square(4, True), meshes.cube(3)])
def test_finite_volumes_fill_the_domain_and_close_their_cells(mesh):
    (geometry,) = ndhalo.run(
        lambda comm: finite_volume.geometry_of(ndhalo.Mesh.from_meshio(comm, mesh))
    )
    owned = geometry.inner.max() + 1
    assert_allclose(geometry.volumes[:owned].sum(), 1)
    towards = geometry.centres[geometry.outer] - geometry.centres[geometry.inner]
    assert ((towards * geometry.areas).sum(axis=1) > 0).all()
    if mesh.gmsh_periodic:
        assert_allclose(np.bincount(geometry.inner, geometry.areas[:, 0]), 0, atol=1e-15)


def test_the_finite_volume_command_writes_its_files(tmp_path):
    meshio.write(tmp_path / "mesh.msh", meshes.square(10), "gmsh22")
    options = ["mesh.msh", "--steps=20", "--output=u.npy", "--owners=owners.png"]
    output = output_of(launch([sys.executable, finite_volume.__file__, *options], cwd=tmp_path))
    assert output.startswith("amount ")
    assert_array_equal(np.load(tmp_path / "u.npy")[:, 0], drift(meshes.square(10), 1)[0])
    assert (tmp_path / "owners.png").read_bytes().startswith(b"\x89PNG")
