#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --output=census.out
srun --label printenv QYARD_NODE
mpirun ./census
