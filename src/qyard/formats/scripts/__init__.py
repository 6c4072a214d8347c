"""#SBATCH and #PBS scripts. sbatch and srun load this at every start: keep its imports light."""
