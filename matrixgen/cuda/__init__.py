"""Architecture codes and their spellings, loading rules, and the catalog of CUDA facts."""
