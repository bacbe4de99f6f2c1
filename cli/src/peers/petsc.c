/* The calls that petsc.rs makes, with types that do not depend on how PETSc was configured.
 * An error inside PETSc prints its trace and aborts the job. */
#include <petscsf.h>
#include <stdbool.h>
#include <stddef.h>

#define CHECK(call) PetscCallAbort(MPI_COMM_WORLD, call)

typedef struct {
  size_t position, source_rank, source_position;
} Arrival;

PetscSF ndhalo_forest_create(MPI_Comm comm, size_t cells, size_t ghosts, const Arrival *arrivals) {
  PetscSF forest;
  PetscInt *leaves;
  PetscSFNode *roots;
  if (!PetscInitializeCalled) CHECK(PetscInitializeNoArguments());
  CHECK(PetscMalloc1(ghosts, &leaves));
  CHECK(PetscMalloc1(ghosts, &roots));
  for (size_t i = 0; i < ghosts; i++) {
    leaves[i] = (PetscInt)arrivals[i].position;
    roots[i].rank = (PetscInt)arrivals[i].source_rank;
    roots[i].index = (PetscInt)arrivals[i].source_position;
  }
  CHECK(PetscSFCreate(comm, &forest));
  CHECK(PetscSFSetGraph(forest, (PetscInt)cells, (PetscInt)ghosts, leaves, PETSC_OWN_POINTER, roots,
                        PETSC_OWN_POINTER));
  CHECK(PetscSFSetUp(forest));
  return forest;
}

void ndhalo_forest_move(PetscSF forest, double *array, bool reduce) {
  if (reduce) {
    CHECK(PetscSFReduceBegin(forest, MPI_DOUBLE, array, array, MPI_SUM));
    CHECK(PetscSFReduceEnd(forest, MPI_DOUBLE, array, array, MPI_SUM));
  } else {
    CHECK(PetscSFBcastBegin(forest, MPI_DOUBLE, array, array, MPI_REPLACE));
    CHECK(PetscSFBcastEnd(forest, MPI_DOUBLE, array, array, MPI_REPLACE));
  }
}

void ndhalo_forest_destroy(PetscSF forest) { CHECK(PetscSFDestroy(&forest)); }

void ndhalo_petsc_finalize(void) {
  if (PetscInitializeCalled) CHECK(PetscFinalize());
}
