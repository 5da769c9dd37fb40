"""The solvers and rotations, for any matrix."""
