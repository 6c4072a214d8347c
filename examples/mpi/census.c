/* Counts the ranks of an MPI job, and the members and networks that they are in. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static int distinct(long mine, int rank, int size) {
    long *ours = calloc(size, sizeof(long)), *all = calloc(size, sizeof(long));
    int count = 0;
    ours[rank] = mine;
    MPI_Allreduce(ours, all, size, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < size; i++) {
        int first = 0;
        while (all[first] != all[i])
            first++;
        count += first == i;
    }
    free(ours);
    free(all);
    return count;
}

int main(int argc, char **argv) {
    int rank, size;
    struct stat network;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (stat("/proc/self/ns/net", &network) != 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
    const char *member = getenv("QYARD_NODE_RANK");
    int members = distinct(member ? atol(member) : 0, rank, size);
    int networks = distinct(network.st_ino, rank, size);
    if (rank == 0)
        printf("ranks %d, members %d, network namespaces %d\n", size, members, networks);
    return MPI_Finalize();
}
