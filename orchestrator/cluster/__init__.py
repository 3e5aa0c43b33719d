"""Running entries on several hosts. Each step is a Dask task, which Dask places, and runs again if its host is lost."""
