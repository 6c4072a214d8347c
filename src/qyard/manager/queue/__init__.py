"""The routes that submit jobs, act on them, list them, explain them and wait for them."""
