#ifndef AUTOPAR_C_TOPOLOGY_H
#define AUTOPAR_C_TOPOLOGY_H

/* Ranks, coordinates and groups of a mesh, in libautopar_runtime. autopar/Core/Topology.h defines
 * each query. Any number of threads may query one topology at once.
 *
 * `axes` is an axis's name or several fused, as in "dp+sep". A list is written to the caller's
 * array of `capacity` elements, and it is an error if that is too short. */

#include "autopar-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct AutoparTopology AutoparTopology;

/* A coordinate or a degree. */
typedef struct AutoparAxisValue {
  const char *axis;
  int value;
} AutoparAxisValue;

typedef struct AutoparStage {
  int index;
  /* 0 or 1. */
  int isFirst, isLast;
  /* These wrap around. */
  int previousRank, nextRank;
  /* The two-rank groups, sender first. */
  int sendNext[2], receiveNext[2], sendPrevious[2], receivePrevious[2];
} AutoparStage;

/* `mesh` is as in a strategy: "dp=2,tp=4". */
AutoparStatus autoparTopologyCreate(const char *mesh, AutoparTopology **topology);
/* The mesh dp, pp, sharding, sep, tp. A degree that is left out is 1. */
AutoparStatus autoparTopologyCreateFromDegrees(const AutoparAxisValue *degrees, size_t count,
                                               AutoparTopology **topology);
void autoparTopologyDestroy(AutoparTopology *topology);

/* What these return lives as long as the topology. */
const char *autoparTopologyMesh(const AutoparTopology *topology);
const char *const *autoparTopologyNames(const AutoparTopology *topology, size_t *count);
const char *autoparTopologyParallelMode(const AutoparTopology *topology);

int autoparTopologyNumRanks(const AutoparTopology *topology);
AutoparStatus autoparTopologySize(const AutoparTopology *topology, const char *axes, int *size);

AutoparStatus autoparTopologyRank(const AutoparTopology *topology,
                                  const AutoparAxisValue *coordinates, size_t count, int *rank);
AutoparStatus autoparTopologyWithCoordinates(const AutoparTopology *topology, int rank,
                                             const AutoparAxisValue *coordinates, size_t count,
                                             int *result);
/* One for each name. */
AutoparStatus autoparTopologyCoordinates(const AutoparTopology *topology, int rank,
                                         int *coordinates, size_t capacity);
AutoparStatus autoparTopologyIndex(const AutoparTopology *topology, int rank, const char *axes,
                                   int *index);
AutoparStatus autoparTopologyStage(const AutoparTopology *topology, int rank, AutoparStage *stage);

/* As many ranks as the size of `axes`. The group's first rank is ranks[0]. */
AutoparStatus autoparTopologyGroup(const AutoparTopology *topology, int rank, const char *axes,
                                   int *ranks, size_t capacity);
/* All ranks, group after group. */
AutoparStatus autoparTopologyGroups(const AutoparTopology *topology, const char *axes, int *ranks,
                                    size_t capacity);
/* These two give the number of ranks divided by the size of `axes`. */
AutoparStatus autoparTopologyRanksAt(const AutoparTopology *topology, const char *axes, int index,
                                     int *ranks, size_t capacity);
AutoparStatus autoparTopologyCheckGroup(const AutoparTopology *topology, int rank, const char *axes,
                                        int *ranks, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif /* AUTOPAR_C_TOPOLOGY_H */
