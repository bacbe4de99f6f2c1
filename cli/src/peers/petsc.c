/* The calls that petsc.rs makes, with types that do not depend on how PETSc was configured.
 * An error inside PETSc prints its trace and aborts the job. */
#include <petscdmda.h>
#include <petscsf.h>
#include <stdbool.h>
#include <stddef.h>

#define CHECK(call) PetscCallAbort(MPI_COMM_WORLD, call)

typedef struct {
  size_t position, source_rank, source_position;
} Arrival;

typedef struct {
  DM dm;
  Vec local;
} Dmda;

static void start(void) {
  if (!PetscInitializeCalled) CHECK(PetscInitializeNoArguments());
}

PetscSF ndhalo_forest_create(MPI_Comm comm, size_t cells, size_t ghosts, const Arrival *arrivals) {
  PetscSF forest;
  PetscInt *leaves;
  PetscSFNode *roots;
  start();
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

/* `ranks` is slowest axis first, and PETSc's x is the fastest axis. */
Dmda *ndhalo_dmda_create(MPI_Comm comm, size_t side, size_t width, const size_t ranks[3],
                         double *array) {
  const PetscInt x = (PetscInt)ranks[2], y = (PetscInt)ranks[1], z = (PetscInt)ranks[0];
  const PetscInt n = (PetscInt)side, ghosted = (PetscInt)(side + 2 * width);
  Dmda *dmda;
  start();
  CHECK(PetscNew(&dmda));
  CHECK(DMDACreate3d(comm, DM_BOUNDARY_PERIODIC, DM_BOUNDARY_PERIODIC, DM_BOUNDARY_PERIODIC,
                     DMDA_STENCIL_BOX, n * x, n * y, n * z, x, y, z, 1, (PetscInt)width, NULL, NULL,
                     NULL, &dmda->dm));
  CHECK(DMSetUp(dmda->dm));
  CHECK(VecCreateSeqWithArray(PETSC_COMM_SELF, 1, ghosted * ghosted * ghosted, array, &dmda->local));
  return dmda;
}

void ndhalo_dmda_exchange(Dmda *dmda) {
  CHECK(DMLocalToLocalBegin(dmda->dm, dmda->local, INSERT_VALUES, dmda->local));
  CHECK(DMLocalToLocalEnd(dmda->dm, dmda->local, INSERT_VALUES, dmda->local));
}

void ndhalo_dmda_destroy(Dmda *dmda) {
  CHECK(VecDestroy(&dmda->local));
  CHECK(DMDestroy(&dmda->dm));
  CHECK(PetscFree(dmda));
}

void ndhalo_petsc_finalize(void) {
  if (PetscInitializeCalled) CHECK(PetscFinalize());
}
