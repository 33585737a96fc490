"""Taking up matrixgen in a repository that already builds: scan and init."""
