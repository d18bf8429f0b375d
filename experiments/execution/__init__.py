"""The scheduler, and the local and Dask worker pools."""
